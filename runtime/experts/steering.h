/* Decides how much of a layer's misses the CPU computes, from times observed while decoding. It is
 * given the time, and reads no clock.
 *
 * A CPU that is slow, busy or held to a quota shows as a high mean time, stalls included, and is
 * then left out. It is tried again in short trials that cost a fixed small share of the time. */
#pragma once

#include "ds4pager/engine.h"
#include "offload/engine_side.h"

struct steering {
    ds4p_switch mode;
    /* Sums over the CPU's errands, of their work and the time it took. All fade. */
    double errands, bytes, seconds, bytes_squared, byte_seconds;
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

struct layer_misses {
    struct by_link on;
    double expert_bytes;
    /* How many tokens chose each, in the order that the CPU would take them; NULL for one each. */
    const uint32_t *uses;
    double splittable;     /* the most of an expert's bytes that a split can give the CPU; or 0 */
    struct by_link staged; /* of those `on` a link, the first so many are not pinned */
    double cpu_backlog_seconds; /* before the CPU could start on any */
};

/* What goes to the CPU instead. */
struct cpu_share {
    struct by_link whole;
    double split; /* of the bytes of one more, which the main card's link would carry; or 0 */
};

/* The share with which the layer ends soonest. */
struct cpu_share steering_cpu_share(const struct steering *steering, struct layer_misses misses,
                                    const struct conditions *conditions);

/* The same, but for real: it may start or continue a trial. */
struct cpu_share steering_assign(struct steering *steering, struct layer_misses misses,
                                 const struct conditions *conditions, double now);

/* The CPU's work on an expert with so many uses, against one with a single use. */
double steering_work(uint32_t uses);

/* `bytes` are each expert's, times its work. */
void steering_observe(struct steering *steering, double bytes, double seconds, double now);
