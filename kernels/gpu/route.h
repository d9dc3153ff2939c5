/* Choosing a token's experts, by a block with a thread for each expert, or more. */
#pragma once

#include "kernels/deepseek4_math.h"
#include "kernels/gpu/primitives/collective.h"

static_assert(+ROUTE_MAX_EXPERTS <= +MAX_BLOCK_THREADS && +ROUTE_MAX_TOP_K <= +WARP);

/* A thread without an expert brings -INFINITY. */
DEVICE float score_of(route_scoring scoring, float logit, uint32_t threads) {
    if (scoring == SCORING_SQRT_SOFTPLUS)
        return sqrtf(fmaxf(logit, 0.0f) + log1pf(expf(-fabsf(logit))));
    if (scoring == SCORING_SIGMOID) return 1.0f / (1.0f + expf(-logit));
    float weight = expf(logit - block_max(logit, threads));
    return weight / block_sum(weight, threads);
}

/* `count` is a multiple of four. The code is kept short, since one block runs it, and finds little
 * of it in any cache. */
DEVICE uint32_t count_above(const uint64_t *rivals, uint32_t count, uint64_t rank) {
    uint32_t above = 0;
#pragma unroll 1
    for (const uint64_t *end = rivals + count; rivals < end; rivals += 4)
        above += (rivals[0] > rank) + (rivals[1] > rank) + (rivals[2] > rank) + (rivals[3] > rank);
    return above;
}

/* In __shared__ memory. */
template <uint32_t MAX_THREADS>
struct alignas(16) route_workspace {
    uint64_t ranks[MAX_THREADS], finalists[MAX_THREADS];
    float scores[MAX_THREADS];
    uint32_t chosen[ROUTE_MAX_TOP_K];
};

/* An expert's place is the number that beat it, so no choice waits for another. Only the best of
 * each warp go on to meet the others. */
DEVICE uint32_t place_of(uint32_t key, uint32_t top_k, uint32_t warps, uint64_t *ranks,
                         uint64_t *finalists) {
    uint32_t warp = threadIdx.x / WARP, best = divide_up(top_k, 4) * 4;
    uint64_t rank = ranks[threadIdx.x] = (uint64_t)key << 32 | ~threadIdx.x;
    __syncthreads();
    uint32_t place = warp < warps ? count_above(&ranks[warp * WARP], WARP, rank) : best;
    if (place < best) finalists[warp * best + place] = rank;
    __syncthreads();
    return place < top_k ? count_above(finalists, warps * best, rank) : top_k;
}

/* It reads only weights. */
DEVICE float bias_of(const route_op &op) {
    return threadIdx.x < op.experts && op.bias ? op.bias[threadIdx.x] : 0.0f;
}

template <uint32_t MAX_THREADS>
DEVICE void choose_experts(const route_op &op, uint32_t token, float bias, uint32_t threads,
                           route_workspace<MAX_THREADS> &shared) {
    auto &[ranks, finalists, scores, chosen] = shared;
    uint32_t expert = threadIdx.x;
    bool exists = expert < op.experts;
    size_t first = (size_t)token * op.top_k;
    float logit = exists ? op.logits[(size_t)token * op.experts + expert] : -INFINITY;
    /* Read before it is known to be needed, which saves waiting for memory again. */
    const void *gate = nullptr, *up = nullptr, *down = nullptr;
    uint64_t row = 0;
    if (exists && op.places) {
        const expert_place &own = op.places[expert];
        gate = own.gate, up = own.up, down = own.down, row = own.expert;
    }
    if (op.forced && threadIdx.x < op.top_k) {
        uint32_t id = chosen[threadIdx.x] = op.forced[first + threadIdx.x];
        if (op.places) op.chosen_places[first + threadIdx.x] = op.places[id];
    }
    float score = scores[expert] = score_of(op.scoring, logit, threads);
    if (!op.forced) {
        uint32_t place = place_of(exists ? v4_score_rank(score + bias) : 0, op.top_k,
                                  divide_up(op.experts, WARP), ranks, finalists);
        if (place < op.top_k) chosen[place] = expert;
        if (place < op.top_k && op.places) op.chosen_places[first + place] = {gate, up, down, row};
    }
    __syncthreads();
    if (threadIdx.x >= WARP) return;

    bool has_choice = threadIdx.x < op.top_k;
    uint32_t id = chosen[has_choice ? threadIdx.x : 0];
    if (has_choice) op.ids[first + threadIdx.x] = id;
    float total = lanes_sum(has_choice ? scores[id] : 0.0f), weight = op.scale * scores[id];
    if (has_choice)
        op.weights[first + threadIdx.x] = op.normalise ? weight / (total + ROUTE_EPSILON) : weight;
}
