/* DeepSeek's hyper-connections (arXiv 2512.24880): several residual streams, which each sublayer
 * reads and writes through gates. See v4_mix_op.
 *
 * Each sublayer reads `x`. The next connection merges its result into the streams, and makes the
 * next x. A mixer leaves that result in the step's embeddings; the experts leave their rows for the
 * connection to sum. */
#pragma once

#include "runtime/network/binder.h"
#include "runtime/network/step.h"

struct hyper_streams {
    uint32_t count, width, sinkhorn_iterations;
    float epsilon, gate_epsilon;
    bool lags; /* each x is made with the `pre` of the connection before */
    float *values, *gates, *x;
    float *pre[2]; /* if it lags: by the connection that leaves it */
};

/* Where a draft head wants the mean of the streams, for a step's last `rows` tokens at most. */
struct hyper_tap {
    float *out;
    uint32_t rows, stride; /* no rows if it does not */
};

/* With the norm of the sublayer that it feeds. */
struct hyper_connection {
    struct matrix fn;
    const float *expanded_fn; /* stands in for fn.data if the file's is quantised */
    const float *base, *scale, *norm;
    bool feeds_experts;
    bool is_even;         /* it has no weights */
    struct hyper_tap tap; /* once it has merged; never in one before experts */
};

struct hyper_layer {
    struct hyper_connection before_mixer, before_experts; /* hc_attn and hc_ffn */
};

void hyper_read_streams(struct binder *binder, struct hyper_streams *streams);
void hyper_bind_layer(struct binder *binder, const struct hyper_streams *streams,
                      struct hyper_layer *layer, uint32_t index);

/* The kinds that end a network, without their norm. The second's x is the streams' mean, unless
 * they lag. */
void hyper_bind_last(struct binder *binder, const struct hyper_streams *streams,
                     struct hyper_connection *connection, uint32_t index, const char *stem);
void hyper_bind_even(struct binder *binder, const struct hyper_streams *streams,
                     struct hyper_connection *connection);

static inline size_t hyper_gate_count(const struct hyper_streams *streams) {
    return (size_t)(1 + streams->count) * streams->count;
}

/* Gates for so many tokens, with which a merge adds y with that weight, and mixes nothing. */
void hyper_bind_plain_gates(struct binder *binder, const struct hyper_streams *streams,
                            const float **gates, uint32_t tokens, float weight);

/* All but x. */
void hyper_lay_out(struct hyper_streams *streams, struct workspace *workspace);

/* Merges `mixture`, or without one the step's embeddings. Only a last one is not held. */
void hyper_mix(const struct hyper_streams *streams, struct step *step,
               const struct hyper_connection *connection, enum v4_mix_stage stage,
               const struct combine_op *mixture);

void hyper_read_tap(const struct hyper_streams *streams, struct step *step,
                    const struct hyper_tap *tap);
