// Writes the counters between "start" and "stop" as 64-bit words, which kpgo/profile/formats/counters.py reads. It
// calls nothing that is instrumented, so the dump does not count itself.
//   dump:     MAGIC function... END
//   function: id checksum address counters... END
//   counters: kind length word...       with GCC's kinds, and words as in a .gcda file
#pragma once
#include "values.h"

#define KPGO_MAGIC 0x31706d756467706bULL  // "kpgdump1"
#define KPGO_END (~0ULL)
enum { KPGO_ARCS = 0, KPGO_VALUES = 3, KPGO_CALLS = 4, KPGO_DUMP_WORDS = 4 << 20 };

static u64 *kpgo_dump;
static size_t kpgo_length;  // past KPGO_DUMP_WORDS, the dump did not fit

static notrace void kpgo_put(u64 word) {
    if (kpgo_length < KPGO_DUMP_WORDS) kpgo_dump[kpgo_length] = word;
    kpgo_length++;
}

static notrace void kpgo_amend(size_t place, u64 word) {
    if (place < KPGO_DUMP_WORDS) kpgo_dump[place] = word;
}

static notrace void kpgo_put_counters(u64 kind, const u64 *counters, size_t count) {
    kpgo_put(kind);
    kpgo_put(count);
    while (count--) kpgo_put(READ_ONCE(*counters++));
}

// Writes each value site as: total, number of values, then (value, count) pairs.
static notrace void kpgo_put_sites(u64 kind, u64 site, u64 step, size_t count) {
    size_t start = kpgo_length + 2;

    kpgo_put(kind);
    kpgo_put(0);
    for (; count--; site += step) {
        const struct kpgo_slot *slot = kpgo_slots_of(site), *end = slot + KPGO_SLOTS_PER_SITE;
        size_t head = kpgo_length;
        u64 total = 0;

        kpgo_put(0);
        kpgo_put(0);
        for (; slot < end; slot++) {
            if (__atomic_load_n(&slot->site, __ATOMIC_ACQUIRE) != site) continue;
            kpgo_put(slot->value);
            kpgo_put(slot->count);
            total += slot->count;
        }
        kpgo_amend(head, total);
        kpgo_amend(head + 1, (kpgo_length - head - 2) / 2);
    }
    kpgo_amend(start - 1, kpgo_length - start);
}

static notrace bool kpgo_ran(const u64 *counters, size_t count) {
    while (count--)
        if (READ_ONCE(*counters++)) return true;
    return false;
}

// A word at a time, so that an atomic add on another CPU comes wholly before or after.
static notrace void kpgo_clear(u64 *counters, size_t count) {
    while (count--) WRITE_ONCE(*counters++, 0);
}
