/* The two ends of a mixture: choosing experts, and summing what they give. */
#include "kernels/deepseek4_math.h"
#include "kernels/gpu/collective.h"
#include "kernels/gpu/quads.h"

namespace {

constexpr uint32_t ROUTE_THREADS = 256, COMBINE_THREADS = 128, COMBINE_BATCH = 8;

/* Each thread writes the scores of its own experts. */
DEVICE void score_softmax(const float *logits, uint32_t experts, float *scores) {
    float peak = -INFINITY, total = 0.0f;
    for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) peak = fmaxf(peak, logits[e]);
    peak = block_max(peak);
    for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x)
        total += scores[e] = expf(logits[e] - peak);
    total = block_sum(total);
    for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) scores[e] /= total;
}

DEVICE void score_sqrt_softplus(const float *logits, uint32_t experts, float *scores) {
    for (uint32_t e = threadIdx.x; e < experts; e += blockDim.x) {
        float z = logits[e];
        scores[e] = sqrtf(fmaxf(z, 0.0f) + log1pf(expf(-fabsf(z))));
    }
}

/* An expert's place is the number of experts that beat it, so no choice waits for another. */
DEVICE void choose(const route_op &op, const float *scores, uint32_t *chosen) {
    __shared__ uint64_t ranks[ROUTE_MAX_EXPERTS];
    for (uint32_t e = threadIdx.x; e < op.experts; e += blockDim.x)
        ranks[e] = (uint64_t)v4_score_rank(scores[e] + (op.bias ? op.bias[e] : 0.0f)) << 32 | ~e;
    __syncthreads();
    for (uint32_t e = threadIdx.x; e < op.experts; e += blockDim.x) {
        uint32_t place = 0;
#pragma unroll 16
        for (uint32_t rival = 0; rival < op.experts; rival++) place += ranks[rival] > ranks[e];
        if (place < op.top_k) chosen[place] = e;
    }
}

/* A block for each token. */
__global__ void __launch_bounds__(ROUTE_THREADS) route_kernel(route_op op) {
    __shared__ float scores[ROUTE_MAX_EXPERTS];
    __shared__ uint32_t chosen[ROUTE_MAX_TOP_K];
    await_inputs();
    size_t use = (size_t)blockIdx.x * op.top_k + threadIdx.x;
    const float *logits = op.logits + (size_t)blockIdx.x * op.experts;
    if (op.scoring == SCORING_SOFTMAX)
        score_softmax(logits, op.experts, scores);
    else
        score_sqrt_softplus(logits, op.experts, scores);
    if (!op.forced)
        choose(op, scores, chosen);
    else if (threadIdx.x < op.top_k)
        chosen[threadIdx.x] = op.forced[use];
    __syncthreads();
    if (threadIdx.x >= op.top_k) return;

    op.ids[use] = chosen[threadIdx.x];
    float total = 0.0f;
    for (uint32_t k = 0; k < op.top_k; k++) total += scores[chosen[k]];
    float weight = op.scale * scores[chosen[threadIdx.x]];
    op.weights[use] = op.normalise ? weight / total : weight;
}

/* A thread for each quad of the output. */
__global__ void __launch_bounds__(COMBINE_THREADS) combine_kernel(combine_op op) {
    await_inputs();
    uint32_t token = blockIdx.x, column = (blockIdx.y * COMBINE_THREADS + threadIdx.x) * 4;
    if (column >= op.width) return;
    size_t at = (size_t)token * op.width + column;
    float4 sum = op.shared ? load_quad(op.shared + at) : zero_quad();
    float4 held = op.accumulate ? load_quad(op.out + at) : zero_quad();
    /* Rows are fetched in batches, since each one in host memory is a trip across the bus. */
    for (uint32_t first = 0; first < op.top_k; first += COMBINE_BATCH) {
        float4 rows[COMBINE_BATCH] = {};
        float weights[COMBINE_BATCH] = {};
#pragma unroll
        for (uint32_t k = 0; k < COMBINE_BATCH; k++) {
            if (first + k >= op.top_k) continue;
            size_t use = (size_t)token * op.top_k + first + k;
            bool on_host = use < 64 && op.host_uses >> use & 1;
            rows[k] = load_quad((on_host ? op.host_rows : op.rows) + use * op.width + column);
            weights[k] = op.weights[use];
        }
#pragma unroll
        for (uint32_t k = 0; k < COMBINE_BATCH; k++) sum = add_scaled(sum, weights[k], rows[k]);
    }
    store_quad(op.out + at, add_scaled(held, op.scale, sum));
}

} // namespace

device_fault launch_route(const queue &on, const op &work) {
    uint32_t threads = std::min(divide_up(work.route.experts, WARP) * WARP, ROUTE_THREADS);
    return launch(on, route_kernel, work.route.tokens, threads, work.route);
}

device_fault launch_combine(const queue &on, const op &work) {
    dim3 grid(work.combine.tokens, divide_up(work.combine.width, COMBINE_THREADS * 4));
    return launch(on, combine_kernel, grid, COMBINE_THREADS, work.combine);
}
