/* Splits the evaluating thread's time by what it was waiting for. Every moment is charged to
 * exactly one cause, so the parts add up to the whole. It costs a few clock reads a layer. */
#pragma once

#include "base/clock.h"

enum time_cause {
    TIME_DEVICE,      /* queueing kernels, and waiting for them */
    TIME_COPIES,      /* the kernels were waiting for an expert to cross the bus */
    TIME_DISK,        /* the layer had nothing to compute until a read ended */
    TIME_CPU_EXPERTS, /* computing misses in RAM */
    TIME_OTHER,       /* embeddings, the pager's bookkeeping, the caller's callbacks */
    TIME_CAUSES,
};

struct timeline {
    double seconds[TIME_CAUSES];
    double mark;
};

/* Charges the time since the last charge, and returns it. */
static inline double timeline_charge(struct timeline *timeline, enum time_cause cause) {
    double start = timeline->mark;
    timeline->mark = clock_seconds();
    timeline->seconds[cause] += timeline->mark - start;
    return timeline->mark - start;
}

static inline double timeline_total(const struct timeline *timeline) {
    double total = 0;
    for (int cause = 0; cause < TIME_CAUSES; cause++) total += timeline->seconds[cause];
    return total;
}
