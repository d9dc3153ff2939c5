/* Percentiles of token times, to about 1%, in constant memory. */
#pragma once

#include <stdint.h>

/* From a microsecond to over an hour. */
enum { LATENCY_STEPS_PER_OCTAVE = 32, LATENCY_BUCKETS = 32 * LATENCY_STEPS_PER_OCTAVE };

struct latencies {
    uint64_t count;
    double longest;
    uint64_t buckets[LATENCY_BUCKETS];
};

void latencies_add(struct latencies *latencies, double seconds);

/* The time that this share of the tokens stayed within; 0 if there were none. */
double latencies_quantile(const struct latencies *latencies, double share);
