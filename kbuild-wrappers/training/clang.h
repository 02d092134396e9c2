// What Clang's instrumented code calls, and the records that it emits: version 10 of the raw profile, or 11
// from Clang 23 on.
#pragma once
#include "dump.h"
#include "records.h"

#if __clang_major__ > 23
#error "kpgo knows the counters of Clang 19 to 23; choose one with --llvm"
#endif

struct kpgo_function {
    u64 name_hash, checksum;
    s64 counters_offset;
#if __clang_major__ >= 23
    s64 gpu_counters_offset;
#endif
    s64 bitmap_offset;
    u64 address, unused_values;
    u32 counter_count;
    u16 call_sites, size_sites, vtable_sites;
    u32 bitmap_bytes;
};

// A value site's key is the address of its function's record plus the site's index, shifted into the upper 32 bits,
// which are the same in all these addresses.
#define KPGO_SITE_STEP (1ULL << 32)
#define kpgo_site(function, number) ((u64)(function) + (number) * KPGO_SITE_STEP)

void __llvm_profile_instrument_target(u64 target, void *function, u32 site);
notrace void __llvm_profile_instrument_target(u64 target, void *function, u32 site) {
    kpgo_count_value(kpgo_site(function, site), target);
}
EXPORT_SYMBOL(__llvm_profile_instrument_target);

// LLVM specialises a copy for sizes up to 8 and for powers of two, and wants the others in ranges.
void __llvm_profile_instrument_memop(u64 size, void *function, u32 site);
notrace void __llvm_profile_instrument_memop(u64 size, void *function, u32 site) {
    if (size > 512) size = 513;
    else if (size > 8 && size & (size - 1)) size = (1ULL << (63 - __builtin_clzll(size))) + 1;
    kpgo_count_value(kpgo_site(function, site), size);
}
EXPORT_SYMBOL(__llvm_profile_instrument_memop);

static notrace u64 *kpgo_counters_of(const struct kpgo_function *function) {
    return (u64 *)((u64)function + function->counters_offset);
}

static notrace void kpgo_reset(const struct kpgo_records *records) {
    const struct kpgo_function *function;

    for (function = records->start; (const void *)function < records->end; function++)
        kpgo_clear(kpgo_counters_of(function), function->counter_count);
}

static notrace void kpgo_write(const struct kpgo_records *records) {
    const struct kpgo_function *function;

    for (function = records->start; (const void *)function < records->end; function++) {
        if (!kpgo_ran(kpgo_counters_of(function), function->counter_count)) continue;
        kpgo_put(function->name_hash);
        kpgo_put(function->checksum);
        kpgo_put(function->address);
        kpgo_put_counters(KPGO_ARCS, kpgo_counters_of(function), function->counter_count);
        kpgo_put_sites(KPGO_CALLS, kpgo_site(function, 0), KPGO_SITE_STEP, function->call_sites);
        kpgo_put_sites(KPGO_VALUES, kpgo_site(function, function->call_sites), KPGO_SITE_STEP, function->size_sites);
        kpgo_put(KPGO_END);
    }
}
