/* The halves of a v4_mix_op in launches of their own. */
#include "kernels/gpu/combine.h"
#include "kernels/gpu/deepseek4_mix.h"

namespace v4_mix {
namespace {

constexpr uint32_t WARPS = 8, WARP_PRODUCTS = PRODUCTS / WARPS;

/* Updates one quad of each stream. Everything is loaded before y is summed, which may wait for the
 * bus. */
DEVICE stream_quads merge_streams(const v4_mix_op &op, uint32_t token, uint32_t column) {
    old_streams old(op, token, column);
    float4 y = op.mixture.top_k > 0 ? combined(op.mixture, token, column)
                                    : load_quad(op.y + (size_t)token * op.width + column);
    stream_quads merged = old.carry().with(y);
    store_streams(op, token, column, merged);
    return merged;
}

/* The grid is (slices, runs of tokens). Each warp merges one token, then multiplies all the block's
 * tokens by its own rows of fn. */
template <tensor_type TYPE>
__global__ void __launch_bounds__(WARPS *WARP)
    merge_kernel(v4_mix_op op, partial_sums sums, uint32_t run) {
    fetch_arguments<ALONE>(op, sums, run);
    __shared__ float4 slices[WARPS][STREAMS][WARP];
    uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    uint32_t column = blockIdx.x * V4_MIX_SLICE + lane * 4;
    stream_quads weights[WARP_PRODUCTS];
#pragma unroll
    for (uint32_t r = 0; r < WARP_PRODUCTS; r++)
        weights[r] = load_fn<TYPE>(op, r * WARPS + warp, column);
    await_inputs();

    uint32_t first = blockIdx.y * run, tokens = min(op.tokens - first, run);
    if (warp < tokens) {
        stream_quads merged = {};
        if (column < op.width) merged = merge_streams(op, first + warp, column);
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++) slices[warp][j][lane] = merged.of[j];
        float squares = piece_sum<V4_MIX_SLICE>(merged, merged);
        if (lane == 0) sums.of(first + warp, 0)[blockIdx.x] = squares;
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t t = 0; t < tokens; t++) {
        stream_quads merged;
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++) merged.of[j] = slices[t][j][lane];
        float products[WARP_PRODUCTS];
#pragma unroll
        for (uint32_t r = 0; r < WARP_PRODUCTS; r++)
            products[r] = piece_sum<V4_MIX_SLICE>(weights[r], merged);
#pragma unroll
        for (uint32_t r = 0; r < WARP_PRODUCTS; r++)
            if (lane == 0) sums.of(first + t, 1 + r * WARPS + warp)[blockIdx.x] = products[r];
    }
}

/* The grid is (tokens, parts of x and then one more), so that Sinkhorn's iteration runs beside the
 * rest. */
__global__ void __launch_bounds__(NORM_THREADS)
    gate_kernel(v4_mix_op op, partial_sums sums, uint32_t threads) {
    fetch_arguments<ALONE>(op, sums, threads);
    uint32_t token = blockIdx.x, first = blockIdx.y * threads, index = first + threadIdx.x;
    if (first * OCTET_VALUES >= op.width) return write_gates(op, sums, token, threads);
    octet x = input_octet<true>(op, sums, token, index, threads);
    if (index * OCTET_VALUES < op.width) write_octet(op.x + (size_t)token * op.width, index, x);
}

} // namespace

device_fault launch_merge(const queue &on, const v4_mix_op &op, const partial_sums &sums) {
    auto *merge = op.fn.type == TYPE_F16    ? merge_kernel<TYPE_F16>
                  : op.fn.type == TYPE_BF16 ? merge_kernel<TYPE_BF16>
                                            : merge_kernel<TYPE_F32>;
    /* A block takes its tokens in turn, so a few are spread over the card. */
    uint32_t run = std::clamp(divide_up(op.tokens * sums.slices, on.processors), 2u, WARPS);
    return launch(on, merge, dim3(sums.slices, divide_up(op.tokens, run)), WARPS * WARP, op, sums,
                  run);
}

device_fault launch_gate(const queue &on, const v4_mix_op &op, const partial_sums &sums,
                         bool writes_gates) {
    uint32_t threads = norm_threads(op.width);
    uint32_t parts =
        divide_up(op.width, threads * OCTET_VALUES) + (writes_gates && op.stage != V4_MIX_LAST);
    return launch(on, gate_kernel, dim3(op.tokens, parts), threads, op, sums, threads);
}

} // namespace v4_mix

device_fault launch_v4_mix(const queue &on, const op &work) {
    v4_mix::partial_sums sums = v4_mix::sums_in(work, 1);
    TRY(v4_mix::launch_merge(on, work.v4_mix, sums));
    return v4_mix::launch_gate(on, work.v4_mix, sums, true);
}
