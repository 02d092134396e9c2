// What GCC's instrumented code calls, and the records that it emits, from GCC 12 on.
#pragma once
#include "dump.h"
#include "records.h"

#if __GNUC__ > 16
#error "kpgo knows the counters of GCC 12 to 16"
#endif

enum { KPGO_KINDS = 8 + (__GNUC__ >= 14) + (__GNUC__ >= 15), KPGO_WORDS_PER_SITE = 3 };

struct kpgo_function {
    const struct kpgo_unit *unit;
    u32 id, line_checksum, checksum;
    struct kpgo_counters {
        u32 count;
        u64 *words;
    } counters[];  // one for each kind that the unit has
};

struct kpgo_unit {
    u32 version;
    void *next;
    u32 stamp, checksum;
    const char *file;
    u64 has_kind[KPGO_KINDS];
    u32 function_count;
    const struct kpgo_function *const *functions;
};

struct kpgo_call {
    void *callee;
    u64 *site;
};
DEFINE_PER_CPU(struct kpgo_call, __gcov_indirect_call);
EXPORT_PER_CPU_SYMBOL(__gcov_indirect_call);
EXPORT_SYMBOL(kpgo_recording);

u64 __gcov_time_profiler_counter;
EXPORT_SYMBOL(__gcov_time_profiler_counter);

#define KPGO_PROFILER(name, ...) \
    void name(__VA_ARGS__);      \
    EXPORT_SYMBOL(name);         \
    notrace void name(__VA_ARGS__)

// An interrupt or a move to another CPU between caller and callee loses that one call.
KPGO_PROFILER(__gcov_indirect_call_profiler_v4_atomic, u64 id, void *callee) {
    u64 site;

    if (!READ_ONCE(kpgo_recording) || raw_cpu_read(__gcov_indirect_call.callee) != callee) return;
    site = (u64)raw_cpu_read(__gcov_indirect_call.site);
    raw_cpu_write(__gcov_indirect_call.callee, NULL);
    raw_cpu_write(__gcov_indirect_call.site, NULL);
    if (site) kpgo_count_value(site, id);
}

KPGO_PROFILER(__gcov_topn_values_profiler_atomic, u64 *site, u64 value) { kpgo_count_value((u64)site, value); }

KPGO_PROFILER(__gcov_interval_profiler_atomic, u64 *counters, s64 value, int start, unsigned steps) {
    s64 step = value - start;

    kpgo_add(counters[step < 0 ? steps + 1 : step < steps ? step : steps], 1);
}

KPGO_PROFILER(__gcov_pow2_profiler_atomic, u64 *counters, u64 value) {
    kpgo_add(counters[value && !(value & (value - 1))], 1);
}

KPGO_PROFILER(__gcov_average_profiler_atomic, u64 *counters, u64 value) {
    kpgo_add(counters[0], value);
    kpgo_add(counters[1], 1);
}

// Only the low bits tell an alignment, and the rest would give kernel addresses away.
KPGO_PROFILER(__gcov_ior_profiler_atomic, u64 *counters, u64 address) {
    __atomic_fetch_or(counters, address % 4096 + 4096, __ATOMIC_RELAXED);
}

static notrace void kpgo_reset_function(const struct kpgo_function *function) {
    const struct kpgo_counters *counters = function->counters;
    int kind;

    for (kind = 0; kind < KPGO_KINDS; kind++)
        if (function->unit->has_kind[kind]) kpgo_clear(counters->words, counters->count), counters++;
}

static notrace void kpgo_write_function(const struct kpgo_function *function) {
    const struct kpgo_counters *counters = function->counters;
    int kind;

    if (!kpgo_ran(counters->words, counters->count)) return;
    kpgo_put((u64)function->line_checksum << 32 | function->id);
    kpgo_put(function->checksum);
    kpgo_put(function->id);
    for (kind = 0; kind < KPGO_KINDS; kind++) {
        if (!function->unit->has_kind[kind]) continue;
        if (kind == KPGO_VALUES || kind == KPGO_CALLS)
            kpgo_put_sites(kind, (u64)counters->words, 8 * KPGO_WORDS_PER_SITE, counters->count / KPGO_WORDS_PER_SITE);
        else
            kpgo_put_counters(kind, counters->words, counters->count);
        counters++;
    }
    kpgo_put(KPGO_END);
}

static __always_inline void kpgo_each(const struct kpgo_records *records, void (*visit)(const struct kpgo_function *)) {
    const struct kpgo_unit *const *unit;
    u32 i;

    for (unit = records->start; (const void *)unit < records->end; unit++)
        for (i = 0; i < (*unit)->function_count; i++)
            if ((*unit)->functions[i] && (*unit)->functions[i]->unit == *unit) visit((*unit)->functions[i]);
}

static notrace void kpgo_reset(const struct kpgo_records *records) { kpgo_each(records, kpgo_reset_function); }

static notrace void kpgo_write(const struct kpgo_records *records) { kpgo_each(records, kpgo_write_function); }
