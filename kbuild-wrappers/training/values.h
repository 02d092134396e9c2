// Counts the values seen at each site: call targets, sizes, divisors. Any CPU may call it at any time, in an
// NMI too, so it takes no lock, never waits, allocates nothing and calls nothing that is instrumented.
#pragma once

enum { KPGO_SLOT_BITS = 18, KPGO_SLOTS_PER_SITE = 64, KPGO_SLOTS = (1 << KPGO_SLOT_BITS) + KPGO_SLOTS_PER_SITE };
enum { KPGO_FREE, KPGO_CLAIMED };

static struct kpgo_slot {
    u64 site, value, count;
} *kpgo_slots;

// In .data, because early boot code reads this flag before .bss is cleared.
u64 kpgo_recording __section(".data");

#define kpgo_add(counter, amount) __atomic_fetch_add(&(counter), amount, __ATOMIC_RELAXED)

static __always_inline struct kpgo_slot *kpgo_slots_of(u64 site) {
    return &kpgo_slots[site * 0x9e3779b97f4a7c15 >> (64 - KPGO_SLOT_BITS)];
}

// Two CPUs may each claim a slot for one value, and the reader adds them up. A site drops the values that
// come after its slots are full.
static __always_inline void kpgo_count_value(u64 site, u64 value) {
    struct kpgo_slot *slot, *end;

    if (!__atomic_load_n(&kpgo_recording, __ATOMIC_ACQUIRE)) return;
    for (slot = kpgo_slots_of(site), end = slot + KPGO_SLOTS_PER_SITE; slot < end; slot++) {
        u64 owner = __atomic_load_n(&slot->site, __ATOMIC_ACQUIRE);

        if (owner == site && slot->value == value) {
            kpgo_add(slot->count, 1);
            return;
        }
        if (owner == KPGO_FREE &&
            __atomic_compare_exchange_n(&slot->site, &owner, KPGO_CLAIMED, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
            slot->value = value;
            slot->count = 1;
            __atomic_store_n(&slot->site, site, __ATOMIC_RELEASE);
            return;
        }
    }
}
