/* Grouped-query attention with rotary positions, as a decoder's mixer. */
#pragma once

#include "runtime/models/decoder.h"
#include "runtime/models/rope.h"

enum qk_norm { QK_NORM_NONE, QK_NORM_EACH_HEAD, QK_NORM_ALL_HEADS };

/* What a family implies and its files do not say. */
struct attention_style {
    enum qk_norm qk_norm;
    /* The converter reorders the rows of Q and K for the families that pair adjacent values. */
    enum rope_pairing pairing;
    bool gated; /* the rows of each head of Q are followed by those of a gate for its result */
    bool biased_inputs, biased_output; /* the products for q, k and v; and the last */
    bool sinks;                        /* as in attention_op */
    bool exact_yarn;                   /* as in struct rope */
    bool indexed;                      /* a layer may have a block_index */
};

/* What a network's attention layers have in common. */
struct attention_shape {
    struct attention_style style;
    uint32_t heads, kv_heads, head_size;
    uint32_t rotary; /* rotary_dim: the values of a head that are rotated */
    float epsilon, scale;
    struct rope rope;
    float magnitude;          /* YaRN's mscale */
    const float *frequencies; /* inv_freq */
};

/* NULL after a failure. */
struct attention_shape *attention_read(struct binder *binder, struct attention_style style);

/* For layer `index`. A token sees the last `window` positions, or all if that is zero. NULL after a
 * failure. */
struct mixer *attention_bind(struct binder *binder, const struct attention_shape *shape,
                             uint32_t index, uint32_t window);
