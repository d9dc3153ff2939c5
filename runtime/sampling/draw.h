/* Draws a token from a row of logits, by temperature, top-k, top-p and min-p. */
#pragma once

#include "base/list.h"
#include "ds4pager/engine.h"
#include "kernels/arithmetic.h"

#include <math.h>

/* This far below the best, in nats, a million tokens together are less likely than 2^-23. */
static const float NEGLIGIBLE = 30;

/* A vocabulary is large enough to cost a twentieth of a token's time, so it is taken in runs, by
 * loops that the compiler vectorises. */
enum { RUN = 64, LANES = 8 };

struct candidate {
    float logit; /* relative to the best */
    ds4p_token token;
};

struct tally {
    size_t count;
    double mass;
};

struct leaning {
    uint32_t times_chosen;
    float bias;
};

struct ds4p_sampler {
    ds4p_sampler_options options;
    uint32_t vocabulary;
    uint64_t state;
    float *adjusted;          /* the logits after penalties, biases and a filter */
    struct leaning *leanings; /* for each token; NULL without penalties or biases */
    double *run_masses;       /* for each run of candidates */
    LIST(ds4p_token) counted; /* by the penalties, if they have a window */
    struct candidate candidates[];
};

/* Negative if the logits are no distribution. */
ds4p_token sampler_draw(ds4p_sampler *sampler, const float *logits);

/* In [0, 1), by SplitMix64, so that a seed means the same on every machine. */
double sampler_uniform(ds4p_sampler *sampler);

/* How far below the best a token can be and still matter. */
float sampler_reach(const ds4p_sampler_options *options);

/* Of the tokens above `bar`. It leaves each run's mass in `run_masses`. */
struct tally sampler_weigh_tokens(ds4p_sampler *sampler, const float *logits, float peak, float bar,
                                  float temperature);

/* Keeps the likeliest candidates: `most` of them, or as few as reach the mass `enough`. A heap
 * orders only those that are kept, which end up at the end of the array. */
struct candidate *candidates_keep_likeliest(struct candidate *all, size_t *count, size_t most,
                                            double enough);

static inline size_t run_end(size_t first, size_t count) {
    return count - first < RUN ? count : first + RUN;
}

/* exp(x) to five digits, for x up to 0; or 0 far below that. Unlike expf(), it vectorises. */
static inline float odds(float x) {
    static const float ROUNDER = 0x1.8p23f;
    float twos = x * 0x1.715476p+0f, shifted = twos + ROUNDER;
    float r = (twos - (shifted - ROUNDER)) * 0x1.62e43p-1f;
    float series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120)))));
    uint32_t in_range = -(uint32_t)(x > -80);
    return float_from_bits((float_bits(series) + (float_bits(shifted) << 23)) & in_range);
}

static inline bool likelier(struct candidate a, struct candidate b) {
    return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

/* Of the first `count` logits, which are relative to the best. It leaves their odds in `run`. */
static inline double run_mass(float run[RUN], size_t count, float temperature) {
    float lanes[LANES] = {0};
    for (size_t i = count; i < RUN; i++) run[i] = -INFINITY;
    for (size_t i = 0; i < RUN; i++) run[i] = odds(run[i] / temperature);
    for (size_t i = 0; i < RUN; i += LANES)
        for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += run[i + lane];
    double sum = 0;
    for (size_t lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

/* Tokens within `reach` of the peak are above this. */
static inline float bar_below(float peak, float reach) {
    return nextafterf(peak - reach, -INFINITY);
}

static inline bool has_top_p(const ds4p_sampler_options *options) {
    return options->top_p > 0 && options->top_p < 1;
}
