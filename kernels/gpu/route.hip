/* The two ends of a mixture: choosing experts, and summing what they give. */
#include "kernels/deepseek4_math.h"
#include "kernels/gpu/combine.h"
#include "kernels/gpu/move.h"
#include "kernels/gpu/primitives/collective.h"

namespace {

constexpr uint32_t COMBINE_THREADS = 128;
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
DEVICE uint32_t place_of(uint32_t key, uint32_t top_k, uint32_t threads) {
    __shared__ uint64_t ranks[ROUTE_MAX_EXPERTS], finalists[ROUTE_MAX_EXPERTS];
    uint32_t warp = threadIdx.x / WARP;
    uint64_t rank = ranks[threadIdx.x] = (uint64_t)key << 32 | ~threadIdx.x;
    __syncthreads();
    uint32_t place = count_above(&ranks[warp * WARP], WARP, rank);
    if (place < top_k) finalists[warp * top_k + place] = rank;
    __syncthreads();
    return place < top_k ? count_above(finalists, threads / WARP * top_k, rank) : top_k;
}

/* A block for each token, with a thread for each expert. Further blocks make the move. */
__global__ void __launch_bounds__(ROUTE_MAX_EXPERTS) route_kernel(route_op op, uint32_t threads) {
    fetch_arguments(op, threads);
    __shared__ float scores[ROUTE_MAX_EXPERTS];
    __shared__ uint32_t chosen[ROUTE_MAX_TOP_K];
    uint32_t expert = threadIdx.x;
    bool exists = expert < op.experts;
    float bias = exists && op.bias ? op.bias[expert] : 0.0f;
    await_inputs();
    if (blockIdx.x >= op.tokens) return move_share(op.beside, blockIdx.x - op.tokens, threads);
    size_t use = (size_t)blockIdx.x * op.top_k + threadIdx.x;
    float logit = exists ? op.logits[(size_t)blockIdx.x * op.experts + expert] : -INFINITY;
    if (op.forced && threadIdx.x < op.top_k) chosen[threadIdx.x] = op.forced[use];
    float score = scores[expert] = score_of(op.scoring, logit, threads);
    if (!op.forced) {
        uint32_t place = place_of(exists ? v4_score_rank(score + bias) : 0, op.top_k, threads);
        if (place < op.top_k) chosen[place] = expert;
    }
    __syncthreads();
    if (threadIdx.x >= op.top_k) return;

    op.ids[use] = chosen[threadIdx.x];
    float total = 0.0f;
    for (uint32_t k = 0; k < op.top_k; k++) total += scores[chosen[k]];
    float weight = op.scale * scores[chosen[threadIdx.x]];
    op.weights[use] = op.normalise ? weight / (total + ROUTE_EPSILON) : weight;
}

/* A thread for each quad of the output. */
__global__ void __launch_bounds__(COMBINE_THREADS) combine_kernel(combine_op op) {
    fetch_arguments(op);
    await_inputs();
    uint32_t token = blockIdx.x, column = (blockIdx.y * COMBINE_THREADS + threadIdx.x) * 4;
    if (column >= op.width) return;
    store_quad(op.out + (size_t)token * op.width + column, combined(op, token, column));
}

} // namespace

device_fault launch_route(const queue &on, const op &work) {
    uint32_t threads = divide_up(work.route.experts, WARP) * WARP;
    uint32_t blocks = work.route.tokens + move_blocks(work.route.beside, threads);
    return launch(on, route_kernel, blocks, threads, work.route, threads);
}

device_fault launch_combine(const queue &on, const op &work) {
    dim3 grid(work.combine.tokens, divide_up(work.combine.width, COMBINE_THREADS * 4));
    return launch(on, combine_kernel, grid, COMBINE_THREADS, work.combine);
}
