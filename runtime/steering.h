/* Decides how many of a layer's misses the CPU computes, from times observed while decoding. It is
 * given the time, and reads no clock.
 *
 * A CPU that is slow, busy or held to a quota shows as a high mean time, stalls included, and is
 * then left out. It is tried again in short trials that cost a fixed small share of the time. */
#pragma once

#include "ds4pager/engine.h"
#include "offload/survey.h"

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

/* How many of `misses` experts in RAM should go to the CPU, so that the layer ends soonest. */
uint32_t steering_cpu_share(const struct steering *steering, uint32_t misses, double expert_bytes,
                            struct conditions conditions);

/* The same, but for real: it may start or continue a trial. */
uint32_t steering_assign(struct steering *steering, uint32_t misses, double expert_bytes,
                         struct conditions conditions, double now);

void steering_observe(struct steering *steering, double bytes, double seconds, double now);
