// Tells the load generator's tasks from the rest, without knowing any kernel structure.
// A task is known by the address from which __switch_to_asm loads its stack pointer.
#pragma once
#include "stacks.h"

enum side { WORKLOAD, LOAD_GENERATOR, SIDES };
enum { ADDRESS_BUCKETS = 1 << 12 };

struct task {
    enum side side;
    bool newborn;  // it has not reached user space yet
    struct stack stack;
};

typedef struct entry {
    uint64_t address;
    struct entry *next;
    _Alignas(8) char value[];
} *address_map[ADDRESS_BUCKETS];

static address_map tasks, syscall_sites;

// Finds the value for this address, or inserts one that is all zeros.
static void *value_at(address_map map, uint64_t address, size_t size) {
    struct entry **link = &map[(address * 0x9e3779b97f4a7c15 >> 40) % ADDRESS_BUCKETS];
    while (*link && (*link)->address != address) link = &(*link)->next;
    if (!*link) {
        *link = calloc(1, sizeof **link + size);
        (*link)->address = address;
    }
    return (*link)->value;
}

static struct task *task_at(uint64_t address) { return value_at(tasks, address, sizeof(struct task)); }

// Whether the workload or the load generator last made the system call that returns to this user address. A new
// task starts at the return address of its parent's clone(), and so inherits the parent's side.
static enum side *side_at(uint64_t address) { return value_at(syscall_sites, address, sizeof(enum side)); }
