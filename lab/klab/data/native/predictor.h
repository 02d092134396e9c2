// A branch predictor: a tournament of a per-branch and a global-history table for conditional branches,
// a target table for indirect ones, and a stack of 16 return addresses.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { DIRECTIONS = 1 << 16, TARGETS = 1 << 12, RETURNS = 16 };

struct predictor {
    uint8_t by_branch[DIRECTIONS], by_history[DIRECTIONS], trusts_history[DIRECTIONS];  // two-bit counters
    uint64_t targets[TARGETS], returns[RETURNS];
    uint16_t history;
    unsigned top, depth;
};

static inline uint16_t scatter(uint64_t address) { return address * 0x9e3779b97f4a7c15 >> 48; }

static inline void nudge(uint8_t *counter, bool up) { *counter += up ? *counter < 3 : -(*counter > 0); }

static inline bool mispredicts_direction(struct predictor *p, uint64_t branch, bool taken) {
    uint16_t own = scatter(branch), shared = own ^ p->history;
    bool branch_says = p->by_branch[own] > 1, history_says = p->by_history[shared] > 1;
    bool predicted = p->trusts_history[own] > 1 ? history_says : branch_says;
    if (branch_says != history_says) nudge(&p->trusts_history[own], history_says == taken);
    nudge(&p->by_branch[own], taken);
    nudge(&p->by_history[shared], taken);
    p->history = p->history << 1 | taken;
    return predicted != taken;
}

static inline bool mispredicts_target(struct predictor *p, uint64_t branch, uint64_t target) {
    uint64_t *slot = &p->targets[(scatter(branch) ^ p->history) % TARGETS], predicted = *slot;
    *slot = target;
    return predicted != target;
}

static inline void expect_return(struct predictor *p, uint64_t address) {
    p->returns[++p->top % RETURNS] = address;
    p->depth += p->depth < RETURNS;
}

// A retpoline overwrites its return address, and so is always mispredicted.
static inline bool mispredicts_return(struct predictor *p, uint64_t branch, uint64_t target) {
    if (!p->depth) return mispredicts_target(p, branch, target);
    p->depth--;
    return p->returns[p->top-- % RETURNS] != target;
}
