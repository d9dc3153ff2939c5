#include "runtime/steering.h"

#include <math.h>

/* Observations fade by 1/e in this time: long enough to take in a busy machine's rare stalls. */
static const double MEMORY_SECONDS = 2;
static const double TRIAL_SHARE = 0.01;
/* A copied expert has still to be computed. */
static const double KERNEL_SECONDS = 10e-6;
/* The next layer's kernels are queued during a copy, but only after the CPU's work. */
static const double HANDOFF_SECONDS = 30e-6;
/* Long enough for the workers to be awake for most of it. */
enum { TRIAL_LAYERS = 12 };

double steering_cpu_seconds(const struct steering *steering, double expert_bytes) {
    return steering->bytes > 0 ? expert_bytes * steering->seconds / steering->bytes : 0;
}

uint32_t steering_cpu_share(const struct steering *steering, uint32_t misses, double expert_bytes,
                            struct conditions conditions) {
    if (steering->mode != DS4P_SWITCH_AUTO) return steering->mode == DS4P_SWITCH_ON ? misses : 0;
    if (steering->bytes == 0 || conditions.copy_bytes_per_second == 0) return 0;
    double cpu = steering_cpu_seconds(steering, expert_bytes);
    double copy = expert_bytes / conditions.copy_bytes_per_second;
    /* The first queued copy is half done, on average. */
    double backlog = conditions.queued_copies ? (conditions.queued_copies - 0.5) * copy : 0;
    uint32_t best = 0;
    double soonest = INFINITY;
    for (uint32_t share = 0; share <= misses; share++) {
        double bus = share < misses ? backlog + (misses - share) * copy + KERNEL_SECONDS : 0;
        double end = fmax(share ? share * cpu + HANDOFF_SECONDS : 0, bus);
        if (end >= soonest) continue;
        soonest = end;
        best = share;
    }
    return best;
}

uint32_t steering_assign(struct steering *steering, uint32_t misses, double expert_bytes,
                         struct conditions conditions, double now) {
    if (misses == 0) return 0;
    uint32_t share = steering_cpu_share(steering, misses, expert_bytes, conditions);
    if (steering->mode != DS4P_SWITCH_AUTO || conditions.copy_bytes_per_second == 0) return share;
    if (share == 0 && steering->trial_layers == 0 && now >= steering->next_trial_at) {
        steering->trial_layers = TRIAL_LAYERS;
        steering->trial_seconds = 0;
    }
    return share == 0 && steering->trial_layers > 0 ? 1 : share;
}

void steering_observe(struct steering *steering, double bytes, double seconds, double now) {
    double kept = exp((steering->observed_at - now) / MEMORY_SECONDS);
    steering->bytes = steering->bytes * kept + bytes;
    steering->seconds = steering->seconds * kept + seconds;
    steering->observed_at = now;
    if (steering->trial_layers == 0) return;
    steering->trial_seconds += seconds;
    if (--steering->trial_layers == 0)
        steering->next_trial_at = now + steering->trial_seconds / TRIAL_SHARE;
}
