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

PORTABLE struct delta_rates delta_rates_of(const struct delta_net_op *op, size_t token,
                                           uint32_t head) {
    size_t at = token * op->value_heads + head;
    float step = softplus(op->alpha[at] + op->alpha_bias[head]);
    struct delta_rates rates = {expf(op->decay_rates[head] * step), sigmoid(op->beta[at])};
    return rates;
}

/* What a head of the convolved channels is multiplied by, given the sum of its squares. Heads are
 * numbered through q, then k, then v. */
PORTABLE float delta_head_scale(const struct delta_net_op *op, uint32_t head, float squares) {
    if (head >= 2 * op->key_heads) return 1.0f;
    float unit = 1.0f / sqrtf(squares + 1e-6f);
    return head < op->key_heads ? unit / sqrtf((float)op->size) : unit;
}

/* Scratch holds q, k and v in the shape of `mixed`, and then the rates as [tokens][value_heads]. */
PORTABLE struct delta_rates *delta_scratch_rates(const struct delta_net_op *op, float *scratch) {
    return (struct delta_rates *)(scratch + op->tokens * delta_channels(op));
}

PORTABLE size_t delta_scratch_bytes(const struct delta_net_op *op) {
    return op->tokens *
           (delta_channels(op) * sizeof(float) + op->value_heads * sizeof(struct delta_rates));
}
