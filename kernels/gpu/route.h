/* Choosing a token's experts, by a block with a thread for each expert, or more. */
#pragma once

#include "kernels/deepseek4_math.h"
#include "kernels/gpu/primitives/collective.h"

static_assert(+ROUTE_MAX_EXPERTS <= +MAX_BLOCK_THREADS && +ROUTE_MAX_TOP_K <= +WARP);

/* A thread without an expert brings -INFINITY. */
DEVICE float score_of(route_scoring scoring, float logit, uint32_t threads) {
    if (scoring == SCORING_SQRT_SOFTPLUS)
        return sqrtf(fmaxf(logit, 0.0f) + log1pf(expf(-fabsf(logit))));
    float weight = expf(logit - block_max(logit, threads));
    return weight / block_sum(weight, threads);
}

DEVICE uint32_t count_above(const uint64_t *rivals, uint32_t count, uint64_t rank) {
    uint32_t above = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < count; i++) above += rivals[i] > rank;
    return above;
}

/* An expert's place is the number that beat it, so no choice waits for another. Only the best of
 * each warp go on to meet the others. */
template <uint32_t MAX_THREADS>
DEVICE uint32_t place_of(uint32_t key, uint32_t top_k, uint32_t warps) {
    __shared__ uint64_t ranks[MAX_THREADS], finalists[MAX_THREADS];
    uint32_t warp = threadIdx.x / WARP;
    uint64_t rank = ranks[threadIdx.x] = (uint64_t)key << 32 | ~threadIdx.x;
    __syncthreads();
    uint32_t place = warp < warps ? count_above(&ranks[warp * WARP], WARP, rank) : top_k;
    if (place < top_k) finalists[warp * top_k + place] = rank;
    __syncthreads();
    return place < top_k ? count_above(finalists, warps * top_k, rank) : top_k;
}

/* It reads only weights. */
DEVICE float bias_of(const route_op &op) {
    return threadIdx.x < op.experts && op.bias ? op.bias[threadIdx.x] : 0.0f;
}

template <uint32_t MAX_THREADS>
DEVICE void choose_experts(const route_op &op, uint32_t token, float bias, uint32_t threads) {
    __shared__ float scores[MAX_THREADS];
    __shared__ uint32_t chosen[ROUTE_MAX_TOP_K];
    uint32_t expert = threadIdx.x;
    bool exists = expert < op.experts;
    size_t use = (size_t)token * op.top_k + threadIdx.x;
    float logit = exists ? op.logits[(size_t)token * op.experts + expert] : -INFINITY;
    if (op.forced && threadIdx.x < op.top_k) chosen[threadIdx.x] = op.forced[use];
    float score = scores[expert] = score_of(op.scoring, logit, threads);
    if (!op.forced) {
        uint32_t place = place_of<MAX_THREADS>(exists ? v4_score_rank(score + bias) : 0, op.top_k,
                                               divide_up(op.experts, WARP));
        if (place < op.top_k) chosen[place] = expert;
    }
    __syncthreads();
    if (threadIdx.x >= op.top_k) return;

    op.ids[use] = chosen[threadIdx.x];
    if (op.places) op.chosen_places[use] = op.places[chosen[threadIdx.x]];
    float total = 0.0f;
    for (uint32_t k = 0; k < op.top_k; k++) total += scores[chosen[k]];
    float weight = op.scale * scores[chosen[threadIdx.x]];
    op.weights[use] = op.normalise ? weight / (total + ROUTE_EPSILON) : weight;
}
