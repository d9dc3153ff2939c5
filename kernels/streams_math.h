/* The scalar steps of ops_streams.h that host and GPU code share. */
#pragma once

#include "kernels/arithmetic.h"

PORTABLE float recall_gate(float score) {
    float root = sqrtf(fmaxf(fabsf(score), 1e-6f));
    return sigmoid(score > 0.0f ? root : score < 0.0f ? -root : 0.0f);
}

/* What ngram_convolve_op adds to one channel of one token. */
PORTABLE float ngram_convolved(const struct ngram_convolve_op *op, uint32_t token, size_t channel) {
    float sum = 0.0f;
    for (uint32_t k = 0; k < NGRAM_TAPS; k++) {
        uint32_t back = (NGRAM_TAPS - 1 - k) * op->dilation, position = op->position + token;
        if (back > position) continue;
        const float *row =
            back <= token ? op->x + (size_t)(token - back) * op->channels
                          : op->earlier + (size_t)((position - back) % op->ring) * op->channels;
        sum = fmaf(op->taps[channel * NGRAM_TAPS + k], row[channel], sum);
    }
    return sum * sigmoid(sum);
}
