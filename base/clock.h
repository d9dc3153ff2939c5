/* The clock that every duration is measured with. */
#pragma once

#include <time.h>

static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* For a timed wait on a condition that condition_init() made. */
static inline struct timespec clock_deadline(double seconds) {
    const double longest = 1e9;
    if (!(seconds > 0)) seconds = 0;
    double when = clock_seconds() + (seconds < longest ? seconds : longest);
    time_t whole = (time_t)when;
    return (struct timespec){whole, (long)((when - (double)whole) * 1e9)};
}
