#include "runtime/latency.h"

#include <math.h>

static const double SHORTEST = 1e-6;

void latencies_add(struct latencies *latencies, double seconds) {
    double step = log2(fmax(seconds / SHORTEST, 1)) * LATENCY_STEPS_PER_OCTAVE;
    latencies->buckets[(int)fmin(step, LATENCY_BUCKETS - 1)]++;
    latencies->count++;
    latencies->longest = fmax(latencies->longest, seconds);
}

double latencies_quantile(const struct latencies *latencies, double share) {
    int step = 0;
    for (uint64_t seen = latencies->buckets[0]; (double)seen < share * (double)latencies->count;)
        seen += latencies->buckets[++step];
    return fmin(SHORTEST * exp2((step + 0.5) / LATENCY_STEPS_PER_OCTAVE), latencies->longest);
}
