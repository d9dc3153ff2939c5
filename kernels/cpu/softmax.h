/* The softmax of attention, taken a block of rows at a time. */
#pragma once

#include "kernels/cpu/kernels.h"

/* `sum` and `total` are relative to the highest score so far. */
struct running_softmax {
    float peak, total;
    float sum[V4_MAX_HEAD_SIZE];
};

_Static_assert(+ATTENTION_MAX_HEAD_SIZE <= +V4_MAX_HEAD_SIZE, "`sum` holds a head of either kind");

/* Turns a block's scores into weights, rescaling what came before if they hold a new peak. */
static inline void softmax_weigh(struct running_softmax *softmax, const struct cache_rows *block,
                                 float scale, float *scores) {
    float peak = softmax->peak;
    for (uint32_t p = 0; p < block->count; p++) {
        scores[p] *= scale;
        peak = scores[p] > peak ? scores[p] : peak;
    }
    float fade = expf(softmax->peak - peak), total = 0;
    for (uint32_t i = 0; i < block->size; i++) softmax->sum[i] *= fade;
    for (uint32_t p = 0; p < block->count; p++) total += scores[p] = expf(scores[p] - peak);
    softmax->total = softmax->total * fade + total;
    softmax->peak = peak;
}
