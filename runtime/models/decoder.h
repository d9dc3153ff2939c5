/* The pre-norm decoder that most families are. Each layer does
 *
 *   residual += output . mixer(norm(residual))
 *   residual += experts(norm(residual))
 *
 * so a family only has to describe itself: a mixer and a mixture of experts for each layer. */
#pragma once

#include "runtime/network/bind_experts.h"
#include "runtime/network/step.h"

/* The token mixer, which carries information from token to token: attention, or a recurrent layer.
 * It is the first member of a kind's own struct. */
struct mixer {
    /* Scratch is needed only during mix(), so all layers are given the same. */
    void (*lay_out)(struct mixer *, struct workspace *);
    /* From x, [tokens][width], to `mixed`, [tokens][output.cols]. */
    void (*mix)(const struct mixer *, struct step *, const float *x, float *mixed);
    /* As in struct architecture; NULL if it has no state_rolling() memory. */
    void (*replay)(const struct mixer *, struct step *, float *mixed);
    /* For a draft head: queues only what it keeps of the step's tokens. NULL if it cannot. */
    void (*store)(const struct mixer *, struct step *, const float *x);
    struct matrix output;     /* o_proj */
    const float *output_bias; /* or NULL */
};

struct decoder_layer {
    struct mixer *mixer;
    const float *mixer_norm, *moe_norm; /* input_layernorm and post_attention_layernorm */
    struct matrix dense[EXPERT_PARTS];  /* in a block without experts */
};

struct decoder {
    float epsilon;
    float residual_scale, logit_scale; /* 1 unless the family changes them */
    struct decoder_layer *layers;      /* by block: the dense ones, and then the network's layers */
    const float *output_norm;
    struct matrix output; /* lm_head */
    float *normed, *mixed;
    size_t scratch_start; /* all that follows it in the arena is free after head() */
};

/* Makes the network's body, and binds its head. NULL after a failure. */
struct decoder *decoder_bind(struct binder *binder);

/* The same, for a body that starts with one. */
struct decoder *decoder_bind_body(struct binder *binder, size_t body_bytes);

/* Gives layer `index` its mixer and its two norms; families differ in the second's name. */
void decoder_bind_layer(struct binder *binder, struct decoder_layer *layer, uint32_t index,
                        struct mixer *mixer, const char *moe_norm);

/* Once every block is bound so far, takes the leading ones without experts out of the network's
 * layers. From then on, the binder's layers are the network's. */
void decoder_bind_dense_blocks(struct binder *binder);

/* These also serve a decoder that is a draft head. A layer works on the step's
 * embeddings, up to the start of its experts, which are the network's `index`. */
void decoder_lay_out_layers(struct decoder *decoder, uint32_t count, uint32_t width,
                            struct workspace *workspace);
void decoder_start_layer(const struct decoder *decoder, const struct decoder_layer *layer,
                         uint32_t index, struct step *step);

void decoder_lay_out(struct network *, struct workspace *);
void decoder_forward(const struct network *, struct step *, uint32_t index);
void decoder_head(const struct network *, struct step *, uint32_t first, uint32_t count,
                  float *logits);
void decoder_replay(const struct network *, struct step *);

/* Its describe(), and any further fields. */
#define DECODER_ARCHITECTURE(gguf_name, ...)                                                       \
    {.name = (gguf_name),                                                                          \
     .describe = __VA_ARGS__,                                                                      \
     .lay_out = decoder_lay_out,                                                                   \
     .forward = decoder_forward,                                                                   \
     .head = decoder_head,                                                                         \
     .replay = decoder_replay}

/* Queues out = norm(x) * weight, row by row. Unless it works in place, it is held for the
 * products that read `out`. */
void step_rms_norm(struct step *step, const float *x, const float *weight, float *out,
                   uint32_t rows, uint32_t cols, float epsilon);
