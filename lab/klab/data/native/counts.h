// What the tracer counts. The names match those in klab/guest/metrics.py.
#pragma once
#include <inttypes.h>
#include <stdio.h>

#define EACH_COUNT(X)                                                                                   \
    X(kernel_instructions) X(user_instructions) X(taken_branches) X(indirect_branches) X(mispredictions) \
    X(icache_misses) X(kernel_entries) X(page_table_switches) X(string_operations) X(string_bytes)       \
    X(locked_operations) X(timestamp_reads) X(dcache_misses) X(tlb_misses)

#define DECLARE(name) uint64_t name;
struct counts {
    EACH_COUNT(DECLARE)
};

static inline void add_counts(struct counts *sum, const struct counts *more) {
#define ADD(name) sum->name += more->name;
    EACH_COUNT(ADD)
}

// Writes the counts that are not zero, as a JSON object.
static void write_counts(FILE *file, const struct counts *counts) {
    const char *separator = "";
    fputc('{', file);
#define WRITE(name) \
    if (counts->name) fprintf(file, "%s\"" #name "\":%" PRIu64, separator, counts->name), separator = ",";
    EACH_COUNT(WRITE)
    fputc('}', file);
}
