/* Chooses how many drafts a pass tries, from the times that passes have taken. It is given those,
 * and reads no clock. A row that is rejected costs its misses, so with a slow disk none may pay. */
#pragma once

#include "runtime/drafting/draft.h"

/* It starts zeroed. */
struct depth {
    double single_seconds;  /* of a pass without drafts, lately; 0 until one has been seen */
    uint64_t age, timed_at; /* in passes: now, and at the last of those */
    uint64_t due_at;        /* of the next */
    /* By the count of drafts: passes' times over that, and their number. Both fade. */
    double costs[MOST_DRAFTS + 1], passes[MOST_DRAFTS + 1];
};

/* All times are judged against a single pass's, so one must be run now and then. */
static inline bool depth_wants_single(const struct depth *depth) {
    return depth->age >= depth->due_at;
}

/* What a further row adds to a pass, over the time of a single one. */
double depth_row_cost(const struct depth *depth);

/* How many of the first drafts give the least time for each token kept. */
uint32_t depth_choose(const struct depth *depth, const struct draft *draft);

/* A pass's time, less what cannot have been its own doing. */
double depth_without_stall(const struct depth *depth, uint32_t drafts, double seconds);

void depth_observe(struct depth *depth, uint32_t drafts, double seconds);
