/* Chooses how many drafts a pass tries, from the times that passes have taken. It is given those,
 * and reads no clock. A row that is rejected costs its misses, so with a slow disk none may pay. */
#pragma once

#include "runtime/drafting/draft.h"

/* All times are judged against a single pass's, so one must be run at least this often. */
enum { MOST_PASSES_UNTIMED = 32 };

/* It starts zeroed. */
struct depth {
    double single_seconds; /* of a pass without drafts, lately; 0 until one has been seen */
    uint32_t untimed;      /* passes since the last of those */
    /* By the count of drafts: passes' times over that, and their number. Both fade. */
    double costs[MOST_DRAFTS + 1], passes[MOST_DRAFTS + 1];
};

/* What a further row adds to a pass, over the time of a single one. */
double depth_row_cost(const struct depth *depth);

/* How many of the first drafts give the least time for each token kept. */
uint32_t depth_choose(const struct depth *depth, const struct draft *draft);

/* A pass's time, less what cannot have been its own doing. */
double depth_without_stall(const struct depth *depth, uint32_t drafts, double seconds);

void depth_observe(struct depth *depth, uint32_t drafts, double seconds);
