// QEMU's translation blocks, and the map file that gives each function its role: thunk, interrupt entry and so on.
#pragma once
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "x86.h"

// The letters are those of the map file.
enum role {
    UNRESOLVED,
    ORDINARY = 'o',
    OUTSIDE_IMAGE = 'x',
    INDIRECT_THUNK = 'i',
    RETURN_THUNK = 'r',
    INTERRUPT_ENTRY = 'v',
    INTERRUPT_HANDLER = 'h',  // only in the map: resolves to INTERRUPT_ENTRY at its first byte, else ORDINARY
    TASK_SWITCH = 's',
    TASK_START = 'n',
};

struct block {
    uint64_t first, last, end;  // the first and last instructions, and the byte after them
    uint64_t function;          // the function's address; outside the kernel image, the block's own
    uint16_t instructions, locked_operations, timestamp_reads, page_table_switches;
    uint8_t flow, element_bytes;  // of the last instruction
    uint8_t role;
    bool is_split_off;  // the last instruction of one of QEMU's blocks, which the tracer counts apart
    uint64_t count;
    struct edge *edges;
    struct block *next;
};

static struct region {
    uint64_t start, end;
    char role;
} *regions;
static size_t region_count;
static uint64_t linked_syscall_entry, slide;

static inline bool in_kernel(const struct block *block) { return block->first >> 63; }

static inline bool is_thunk(const struct block *block) {
    return block->role == INDIRECT_THUNK || block->role == RETURN_THUNK;
}

static inline bool is_call(const struct block *block) {
    return block->flow == CALL || block->flow == INDIRECT_CALL;
}

static inline bool is_indirect(const struct block *block) {
    return block->flow == INDIRECT_JUMP || block->flow == INDIRECT_CALL;
}

static int locate(const void *address, const void *candidate) {
    const struct region *region = candidate;
    return *(const uint64_t *)address < region->start ? -1 : *(const uint64_t *)address >= region->end;
}

static void resolve(struct block *block) {
    uint64_t address = block->first - slide;
    const struct region *region = bsearch(&address, regions, region_count, sizeof *regions, locate);
    block->function = region ? region->start + slide : block->first;
    bool lone_indirect_jump = block->instructions == 1 && block->flow == INDIRECT_JUMP && !block->is_split_off;
    if (!region)  // The ITS mitigation allocates thunks at boot, each a lone indirect jump.
        block->role = lone_indirect_jump ? INDIRECT_THUNK : OUTSIDE_IMAGE;
    else if (region->role == INTERRUPT_HANDLER)
        block->role = address == region->start ? INTERRUPT_ENTRY : ORDINARY;
    else
        block->role = region->role;
}

// The map has the linked address of the system call entry and the number of regions, then a
// "role start end" line for each, in address order.
static bool read_map(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    bool whole = fscanf(file, "%" SCNx64 " %zu", &linked_syscall_entry, &region_count) == 2;
    regions = calloc(region_count, sizeof *regions);
    for (struct region *region = regions; whole && region < regions + region_count; region++)
        whole = fscanf(file, " %c %" SCNx64 " %" SCNx64, &region->role, &region->start, &region->end) == 3;
    fclose(file);
    return whole;
}
