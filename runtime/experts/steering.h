/* Decides how many of a layer's misses the CPU computes, from times observed while decoding. It is
 * given the time, and reads no clock.
 *
 * A CPU that is slow, busy or held to a quota shows as a high mean time, stalls included, and is
 * then left out. It is tried again in short trials that cost a fixed small share of the time. */
#pragma once

#include "ds4pager/engine.h"
#include "offload/engine_side.h"

struct steering {
    ds4p_switch mode;
    /* The CPU's work and the time it took, both fading. */
    double bytes, seconds;
    double observed_at;
    double next_trial_at;
    uint32_t trial_layers; /* left in this trial */
    double trial_seconds;
};

/* The time for the CPU to compute an expert; 0 until it has been seen to. */
double steering_cpu_seconds(const struct steering *steering, double expert_bytes);

/* Misses in RAM, by the card whose link would carry them. */
struct by_link {
    uint32_t misses[MAX_CARDS];
};

/* Those that should go to the CPU instead, so that the layer ends soonest. */
struct by_link steering_cpu_share(const struct steering *steering, struct by_link misses,
                                  double expert_bytes, const struct conditions *conditions);

/* The same, but for real: it may start or continue a trial. */
struct by_link steering_assign(struct steering *steering, struct by_link misses,
                               double expert_bytes, const struct conditions *conditions,
                               double now);

void steering_observe(struct steering *steering, double bytes, double seconds, double now);
