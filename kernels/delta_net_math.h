/* The scalar steps of the gated delta net, and its scratch, for host and GPU code. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/ops.h"

PORTABLE size_t delta_channels(const struct delta_net_op *op) {
    return (2 * (size_t)op->key_heads + op->value_heads) * op->size;
}

PORTABLE uint32_t delta_key_head(const struct delta_net_op *op, uint32_t value_head) {
    return op->grouped ? value_head / (op->value_heads / op->key_heads)
                       : value_head % op->key_heads;
}

/* How much of its state a head keeps at one token, and how much of its error it corrects. */
struct delta_rates {
    float kept, learned;
};

PORTABLE struct delta_rates delta_rates_of(const struct delta_net_op *op, bool has_floor,
                                           size_t token, uint32_t head) {
    size_t at = token * op->value_heads + head;
    struct delta_rates rates = {1.0f, sigmoid(op->beta[at])};
    if (!has_floor)
        rates.kept = expf(op->decay_rates[head] * softplus(op->alpha[at] + op->alpha_bias[head]));
    return rates;
}

/* With a floor, each channel of the key has first kept this much. */
PORTABLE float delta_channel_kept(const struct delta_net_op *op, size_t token, uint32_t head,
                                  uint32_t channel) {
    size_t at = (size_t)head * op->size + channel;
    float alpha = op->alpha[token * op->value_heads * op->size + at] + op->alpha_bias[at];
    return expf(op->decay_floor * sigmoid(-op->decay_rates[head] * alpha));
}

/* Where a head's channels lie before the convolution. */
struct delta_source {
    const float *inputs, *taps;
    size_t stride; /* of a token's inputs */
};

PORTABLE struct delta_source delta_source_of(const struct delta_net_op *op, bool has_floor,
                                             uint32_t head) {
    struct delta_source source = {op->mixed, op->taps, delta_channels(op)};
    if (has_floor) {
        uint32_t part = (head >= op->key_heads) + (head >= 2 * op->key_heads);
        source.inputs = part == 0 ? op->mixed : part == 1 ? op->keys : op->values;
        source.taps = part == 0 ? op->taps : part == 1 ? op->key_taps : op->value_taps;
        source.stride = (size_t)op->key_heads * op->size;
        head -= part * op->key_heads;
    }
    source.inputs += (size_t)head * op->size;
    source.taps += (size_t)head * op->size * DELTA_TAPS;
    return source;
}

/* What a head of the convolved channels is multiplied by, given the sum of its squares. Heads are
 * numbered through q, then k, then v. */
PORTABLE float delta_head_scale(const struct delta_net_op *op, uint32_t head, float squares) {
    if (head >= 2 * op->key_heads) return 1.0f;
    float unit = 1.0f / sqrtf(squares + 1e-6f);
    return head < op->key_heads ? unit / sqrtf((float)op->size) : unit;
}

/* Scratch holds each token's q, k and v; then with a floor, what each channel keeps, in the shape
 * of alpha; and then the rates as [tokens][value_heads]. */
PORTABLE float *delta_scratch_kept(const struct delta_net_op *op, float *scratch) {
    return scratch + op->tokens * delta_channels(op);
}

PORTABLE size_t delta_scratch_floats(const struct delta_net_op *op, bool has_floor) {
    return op->tokens * (delta_channels(op) + (has_floor ? op->value_heads * op->size : 0));
}

PORTABLE struct delta_rates *delta_scratch_rates(const struct delta_net_op *op, bool has_floor,
                                                 float *scratch) {
    return (struct delta_rates *)(scratch + delta_scratch_floats(op, has_floor));
}

PORTABLE size_t delta_scratch_bytes(const struct delta_net_op *op) {
    return delta_scratch_floats(op, op->decay_floor < 0.0f) * sizeof(float) +
           (size_t)op->tokens * op->value_heads * sizeof(struct delta_rates);
}
