// Follows each task's calls and returns in the kernel, and keeps counts for every call path.
#pragma once
#include "blocks.h"
#include "counts.h"

enum { DEEPEST_STACK = 128, PATH_BUCKETS = 1 << 18, AFTER_INTERRUPT = 0 };

struct path {
    struct path *caller, *same_bucket, *newer;
    uint64_t function;
    unsigned number;
    struct counts counts;
};

struct stack {
    struct path *running;
    unsigned depth;
    struct {
        uint64_t return_address;
        struct path *caller;
    } frames[DEEPEST_STACK];
};

static struct path root_path, *newest_path = &root_path, *paths[PATH_BUCKETS];

static struct path *path_to(struct path *caller, uint64_t function) {
    struct path **bucket = &paths[((function ^ caller->number) * 0x9e3779b97f4a7c15 >> 40) % PATH_BUCKETS];
    for (struct path *path = *bucket; path; path = path->same_bucket)
        if (path->caller == caller && path->function == function) return path;
    struct path *path = malloc(sizeof *path);
    *path = (struct path){caller, *bucket, NULL, function, newest_path->number + 1};
    return *bucket = newest_path = newest_path->newer = path;
}

static void push_frame(struct stack *stack, uint64_t return_address) {
    if (stack->depth == DEEPEST_STACK || !stack->running) return;
    stack->frames[stack->depth].return_address = return_address;
    stack->frames[stack->depth++].caller = stack->running;
}

// A return without a frame belongs to a call from before tracing, or to a retpoline.
static void pop_frame(struct stack *stack, uint64_t return_address) {
    for (unsigned depth = stack->depth; depth--;)
        if (stack->frames[depth].return_address == return_address) {
            stack->depth = depth;
            return;
        }
}

// Returns the call path on which `to` runs. A tail call replaces the function that made it.
static struct path *follow_stack(struct stack *stack, const struct block *from, const struct block *to) {
    if (!in_kernel(from) || to->role == TASK_START) stack->depth = 0;
    else if (to->role == INTERRUPT_ENTRY && from->role != INTERRUPT_ENTRY) push_frame(stack, AFTER_INTERRUPT);
    else if (from->flow == INTERRUPT_RETURN) pop_frame(stack, AFTER_INTERRUPT);
    else if (from->flow == RETURN) pop_frame(stack, to->first);
    else if (is_call(from) && from->function != to->function) push_frame(stack, from->end);
    else if (from->function == to->function && stack->running) return stack->running;
    return path_to(stack->depth ? stack->frames[stack->depth - 1].caller : &root_path, to->function);
}

// Writes each caller before its callees. A path's number is its 1-based index in the list.
static void write_stacks(FILE *file) {
    fputs("\"paths\":[", file);
    for (struct path *path = root_path.newer; path; path = path->newer) {
        fprintf(file, "\n[%u,%" PRIu64 ",", path->caller->number, path->function - slide);
        write_counts(file, &path->counts);
        fputs(path->newer ? "]," : "]", file);
    }
    fputc(']', file);
}
