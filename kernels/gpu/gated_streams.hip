/* The operations of kernels/ops_streams.h. */
#include "kernels/gpu/combine.h"
#include "kernels/gpu/fusion.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"
#include "kernels/streams_math.h"

namespace {

constexpr uint32_t THREADS = 256, STRIDE = THREADS * 4;

/* The grid is (tokens, streams). Up to the usual widths a thread has one quad, and so waits for
 * memory once. It reads any others again, having written them itself. If it COMBINES, each stream's
 * block makes y for itself, and the first writes it. */
template <bool COMBINES>
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    merge_kernel(stream_merge_op op, uint32_t threads, combine_op combine) {
    fetch_arguments(op, threads, combine);
    uint32_t own = threadIdx.x * 4;
    const float *norm = op.norm + (size_t)blockIdx.y * op.width;
    float4 weights = load_weight_quad(norm + min(own, op.width - 4)), quad = zero_quad();
    await_inputs();
    size_t index = (size_t)blockIdx.x * op.count + blockIdx.y;
    float *x = op.streams + index * op.width, squares = 0.0f;
    float gate = op.gates ? op.gates[index] : 0.0f;
    for (uint32_t i = own; i < op.width; i += threads * 4) {
        float4 merged = op.y && !op.gates ? zero_quad() : load_quad(x + i);
        if (op.y) {
            size_t at = (size_t)blockIdx.x * op.width + i;
            float4 y = COMBINES ? combined(combine, blockIdx.x, i) : load_quad(op.y + at);
            if (COMBINES && blockIdx.y == 0) store_quad(combine.out + at, y);
            merged = add_scaled(merged, op.gates ? 2.0f * sigmoid(gate) : 1.0f, y);
            store_quad(x + i, merged);
        }
        squares = add_dot(squares, merged, merged);
        if (i == own) quad = merged;
    }
    float factor = inverse_rms(block_sum(squares, threads), op.width, op.epsilon);
    float *normed = op.normed + index * (op.width + op.normed_gap);
    for (uint32_t i = own; i < op.width; i += threads * 4) {
        if (i > own) quad = load_quad(x + i), weights = load_weight_quad(norm + i);
        store_quad(normed + i, scaled(scaled(quad, factor), weights));
    }
}

/* The grid is (tokens, runs of columns). */
__global__ void __launch_bounds__(THREADS) blend_kernel(stream_blend_op op, float share) {
    fetch_arguments(op, share);
    await_inputs();
    size_t token = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x;
    if (column >= op.width) return;
    float sum = 0.0f;
    size_t at = token * op.count * op.width + column;
    uint32_t stream = 0;
    do {
        sum = fmaf(share * sigmoid(op.gates[at]), op.streams[at], sum);
        at += op.width;
    } while (++stream < op.count);
    op.out[token * op.width + column] = sum;
}

/* The grid is (tokens, streams). */
__global__ void __launch_bounds__(THREADS) recall_kernel(ngram_recall_op op, float scale) {
    fetch_arguments(op, scale);
    await_inputs();
    size_t at = ((size_t)blockIdx.x * op.count + blockIdx.y) * op.width;
    float dot = 0.0f;
    for (uint32_t i = threadIdx.x * 4; i < op.width; i += STRIDE)
        dot = add_dot(dot, load_quad(op.keys + at + i), load_quad(op.queries + at + i));
    float gate = recall_gate(block_sum(dot, THREADS) * scale);
    for (uint32_t i = threadIdx.x * 4; i < op.width; i += STRIDE) {
        float4 values = load_quad(op.values + (size_t)blockIdx.x * op.width + i);
        store_quad(op.keys + at + i, scaled(values, gate));
        store_quad(op.streams + at + i, add_scaled(load_quad(op.streams + at + i), gate, values));
    }
}

/* The grid is (tokens, runs of channels). */
__global__ void __launch_bounds__(THREADS) convolve_kernel(ngram_convolve_op op) {
    fetch_arguments(op);
    await_inputs();
    size_t channel = blockIdx.y * THREADS + threadIdx.x;
    if (channel < op.channels)
        op.out[(size_t)blockIdx.x * op.channels + channel] +=
            ngram_convolved(&op, blockIdx.x, channel);
}

template <bool COMBINES>
device_fault launch_merge(const queue &on, const stream_merge_op &merge,
                          const combine_op &combine) {
    uint32_t threads =
        std::min(divide_up(merge.width, 4 * WARP) * WARP, (uint32_t)MAX_BLOCK_THREADS);
    return launch(on, merge_kernel<COMBINES>, dim3(merge.tokens, merge.count), threads, merge,
                  threads, combine);
}

} // namespace

device_fault launch_stream_merge(const queue &on, const op &work) {
    return launch_merge<false>(on, work.stream_merge, {});
}

device_fault launch_combined_merge(const queue &on, const combine_op &combine,
                                   const stream_merge_op &merge) {
    return launch_merge<true>(on, merge, combine);
}

device_fault launch_stream_blend(const queue &on, const op &work) {
    const stream_blend_op &blend = work.stream_blend;
    dim3 grid(blend.tokens, divide_up(blend.width, THREADS));
    return launch(on, blend_kernel, grid, THREADS, blend, 1.0f / (float)blend.count);
}

device_fault launch_ngram_recall(const queue &on, const op &work) {
    const ngram_recall_op &recall = work.ngram_recall;
    return launch(on, recall_kernel, dim3(recall.tokens, recall.count), THREADS, recall,
                  1.0f / sqrtf((float)recall.width));
}

device_fault launch_ngram_convolve(const queue &on, const op &work) {
    const ngram_convolve_op &convolve = work.ngram_convolve;
    dim3 grid(convolve.tokens, divide_up(convolve.channels, THREADS));
    return launch(on, convolve_kernel, grid, THREADS, convolve);
}
