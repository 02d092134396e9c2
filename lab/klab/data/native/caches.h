// Least-recently-used caches, indexed by virtual address. Each set runs from its newest entry to its oldest.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { LINE_SHIFT = 6, L1_SETS = 64, L1_WAYS = 8 };  // 32 KiB
enum { MOST_SETS = 256 };
enum { PAGE_SHIFT = 12, HUGE_PAGE_SHIFT = 21, TLB_SETS = 128, TLB_WAYS = 12 };

typedef uint64_t l1_set[L1_WAYS];
typedef uint64_t tlb[TLB_SETS][TLB_WAYS];

static inline bool misses(uint64_t *set, int ways, uint64_t tag) {
    uint64_t displaced = set[0];
    set[0] = tag;
    for (int way = 1; way < ways && displaced != tag; way++) {
        uint64_t older = set[way];
        set[way] = displaced;
        displaced = older;
    }
    return displaced != tag;
}

// The number of sets is a power of two.
static inline unsigned l1_misses(l1_set *cache, unsigned sets, uint64_t first_byte, uint64_t last_byte) {
    unsigned missed = 0;
    for (uint64_t line = first_byte >> LINE_SHIFT; line <= last_byte >> LINE_SHIFT; line++)
        missed += misses(cache[line & (sets - 1)], L1_WAYS, line);
    return missed;
}

// A plugin cannot see page sizes, so kernel addresses count as huge pages and user addresses as small ones.
static inline bool tlb_misses(tlb entries, uint64_t address) {
    uint64_t kernel = address >> 63, page = address >> (kernel ? HUGE_PAGE_SHIFT : PAGE_SHIFT);
    return misses(entries[page % TLB_SETS], TLB_WAYS, page | kernel << 63);
}

// As on a CPU without PCID, whose kernel pages are global.
static inline void drop_user_pages(tlb entries) {
    for (int set = 0; set < TLB_SETS; set++)
        for (int way = 0; way < TLB_WAYS; way++)
            if (!(entries[set][way] >> 63)) entries[set][way] = 0;
}
