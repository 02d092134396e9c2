// How often each block ran and each branch was taken: what a profile is made of.
#pragma once
#include "blocks.h"

struct edge {
    uint64_t target, count;
    struct edge *next;
};

static void record_edge(struct block *from, uint64_t target) {
    struct edge **link = &from->edges;
    while (*link && (*link)->target != target) link = &(*link)->next;
    struct edge *edge = *link;
    if (edge) {
        *link = edge->next;
    } else {
        edge = calloc(1, sizeof *edge);
        edge->target = target;
    }
    // Move the edge to the front of the list, because the return of a small function has hundreds of targets.
    edge->next = from->edges;
    from->edges = edge;
    edge->count++;
}

static void write_row(FILE *file, const char **separator, uint64_t from, uint64_t to, uint64_t count) {
    fprintf(file, "%s\n[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "]", *separator, from - slide, to - slide, count);
    *separator = ",";
}

static bool in_trace(const struct block *block) {
    return block->count && !is_thunk(block);
}

static void write_edges(FILE *file, const struct block *blocks) {
    const char *separator = "";
    fputs("\"blocks\":[", file);
    for (const struct block *block = blocks; block; block = block->next)
        if (in_trace(block)) write_row(file, &separator, block->first, block->last, block->count);
    fputs("],\"edges\":[", file);
    separator = "";
    for (const struct block *block = blocks; block; block = block->next)
        for (struct edge *edge = in_trace(block) ? block->edges : NULL; edge; edge = edge->next)
            write_row(file, &separator, block->last, edge->target, edge->count);
    fputc(']', file);
}
