/* DeepSeek V4's hyper-connections, in two kernels. The first merges y into slices of the streams
 * and multiplies each slice by fn. The second adds up the slices and applies the gates that they
 * give. */
#include "kernels/deepseek4_math.h"
#include "kernels/formats/floats.h"
#include "kernels/gpu/combine.h"
#include "kernels/gpu/primitives/collective.h"

namespace {

constexpr uint32_t STREAMS = V4_MAX_STREAMS, PRODUCTS = (2 + STREAMS) * STREAMS;
constexpr uint32_t WARPS = 8, WARP_PRODUCTS = PRODUCTS / WARPS;
/* Scratch is [tokens][V4_MIX_SUMS][slices]: the products, then the streams' sum of squares. */
constexpr uint32_t SQUARES = PRODUCTS;
static_assert(V4_MIX_SUMS == PRODUCTS + 1 && V4_MIX_SLICE == WARP * 4);

DEVICE float *find_sums(const v4_mix_op &op, float *scratch, uint32_t token, uint32_t sum) {
    return scratch + ((size_t)token * V4_MIX_SUMS + sum) * divide_up(op.width, V4_MIX_SLICE);
}

DEVICE float *find_stream(const v4_mix_op &op, uint32_t token, uint32_t stream) {
    return op.streams + ((size_t)token * op.count + stream) * op.width;
}

DEVICE float *find_gates(const v4_mix_op &op, uint32_t token) {
    return op.gates + (size_t)token * (1 + op.count) * op.count;
}

template <tensor_type TYPE>
DEVICE float4 load_fn(const matrix &fn, size_t at) {
    if constexpr (TYPE == TYPE_F32) {
        return load_quad(static_cast<const float *>(fn.data) + at);
    } else {
        uint2 bits = static_cast<const uint2 *>(fn.data)[at / 4];
        if (TYPE == TYPE_F16) return quad_from_halves(bits.x, bits.y);
        return make_float4(float_from_bf16((uint16_t)bits.x), float_from_bf16(bits.x >> 16),
                           float_from_bf16((uint16_t)bits.y), float_from_bf16(bits.y >> 16));
    }
}

/* Updates one quad of each stream, and leaves the new values in `merged`. Everything is loaded
 * before y is summed, which may wait for the bus. */
DEVICE void merge_streams(const v4_mix_op &op, uint32_t token, uint32_t column,
                          float4 (&merged)[STREAMS]) {
    uint32_t n = op.count;
    bool first = op.stage == V4_MIX_FIRST;
    const float *gates = find_gates(op, token);
    float4 old[STREAMS];
    float post[STREAMS], c[STREAMS][STREAMS];
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++) {
        bool held = !first && i < n;
        old[i] = held ? load_quad(find_stream(op, token, i) + column) : zero_quad();
        post[i] = held ? gates[i] : i < n ? 1.0f : 0.0f;
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++)
            c[i][j] = held && j < n ? gates[(1 + i) * n + j] : 0.0f;
    }
    float4 y = op.mixture.top_k > 0 ? combined(op.mixture, token, column)
                                    : load_quad(op.y + (size_t)token * op.width + column);
#pragma unroll
    for (uint32_t j = 0; j < STREAMS; j++) {
        merged[j] = scaled(y, post[j]);
#pragma unroll
        for (uint32_t i = 0; i < STREAMS; i++) merged[j] = add_scaled(merged[j], c[i][j], old[i]);
        if (j < n) store_quad(find_stream(op, token, j) + column, merged[j]);
    }
}

/* The grid is (slices, runs of tokens). Each warp merges one token, then multiplies all the block's
 * tokens by its own rows of fn. */
template <tensor_type TYPE>
__global__ void __launch_bounds__(WARPS *WARP) merge_kernel(v4_mix_op op, float *scratch) {
    fetch_arguments(op, scratch);
    __shared__ float4 slices[WARPS][STREAMS][WARP];
    uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    uint32_t column = blockIdx.x * V4_MIX_SLICE + lane * 4;
    /* Weights that do not exist repeat others. They meet zeros, or give sums that nothing reads. */
    float4 weights[WARP_PRODUCTS][STREAMS];
#pragma unroll
    for (uint32_t r = 0; r < WARP_PRODUCTS; r++) {
        size_t start = (size_t)min(r * WARPS + warp, op.fn.rows - 1) * op.fn.cols;
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++)
            weights[r][j] =
                load_fn<TYPE>(op.fn, start + min(j * op.width + column, op.fn.cols - 4));
    }
    await_inputs();

    uint32_t first = blockIdx.y * WARPS, tokens = min(op.tokens - first, WARPS);
    if (warp < tokens) {
        float4 merged[STREAMS] = {};
        if (column < op.width) merge_streams(op, first + warp, column, merged);
        float squares = 0.0f;
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++) {
            slices[warp][j][lane] = merged[j];
            squares = add_dot(squares, merged[j], merged[j]);
        }
        squares = lanes_sum(squares);
        if (lane == 0) find_sums(op, scratch, first + warp, SQUARES)[blockIdx.x] = squares;
    }
    __syncthreads();
#pragma unroll 1
    for (uint32_t t = 0; t < tokens; t++) {
        float sums[WARP_PRODUCTS] = {};
#pragma unroll
        for (uint32_t r = 0; r < WARP_PRODUCTS; r++) {
#pragma unroll
            for (uint32_t j = 0; j < STREAMS; j++)
                sums[r] = add_dot(sums[r], weights[r][j], slices[t][j][lane]);
            sums[r] = lanes_sum(sums[r]);
        }
#pragma unroll
        for (uint32_t r = 0; r < WARP_PRODUCTS; r++)
            if (lane == 0)
                find_sums(op, scratch, first + t, r * WARPS + warp)[blockIdx.x] = sums[r];
    }
}

DEVICE void add_slices(const v4_mix_op &op, float *scratch, uint32_t token, float *totals,
                       uint32_t threads) {
    uint32_t slices = divide_up(op.width, V4_MIX_SLICE), lane = threadIdx.x % WARP;
#pragma unroll 1
    for (uint32_t sum = threadIdx.x / WARP; sum < V4_MIX_SUMS; sum += threads / WARP) {
        const float *shares = find_sums(op, scratch, token, sum);
        float total = 0.0f;
#pragma unroll 1
        for (uint32_t slice = lane; slice < slices; slice += WARP) total += shares[slice];
        total = lanes_sum(total);
        if (lane == 0) totals[sum] = total;
    }
}

/* How one of the products becomes a gate's logit. */
struct logit_source {
    uint32_t product;
    float scale, base;
};

DEVICE logit_source find_source(const v4_mix_op &op, uint32_t product) {
    return {product, op.scale[min(product / op.count, 2u)], op.base[product]};
}

/* The whole block calls this. */
DEVICE float logit_of(const v4_mix_op &op, float *scratch, logit_source from, uint32_t threads) {
    __shared__ float totals[V4_MIX_SUMS];
    add_slices(op, scratch, blockIdx.x, totals, threads);
    __syncthreads();
    float factor = inverse_rms(totals[SQUARES], op.fn.cols, op.epsilon);
    return from.scale * (totals[from.product] * factor) + from.base;
}

/* Divides by epsilon plus the sum of four lanes, `stride` apart. Forty of these run one after
 * another, so the division is the quick kind. */
DEVICE float balanced(float entry, uint32_t stride, float epsilon) {
    return entry * rough_inverse((entry + epsilon + shuffle_xor(entry, stride)) +
                                 (shuffle_xor(entry, 2 * stride) + shuffle_xor(entry, 3 * stride)));
}

/* v4_merge_gates() by one warp, with C[i][j] in lane 4i + j and post in the next four. */
DEVICE void write_gates(const v4_mix_op &op, float *scratch, uint32_t threads) {
    uint32_t n = op.count, i = threadIdx.x / STREAMS, j = threadIdx.x % STREAMS;
    bool in_c = i < n && j < n, in_post = i == STREAMS && j < n;
    logit_source source = find_source(op, in_c ? (2 + i) * n + j : in_post ? n + j : 0);
    await_inputs();
    float logit = logit_of(op, scratch, source, threads);
    if (threadIdx.x >= WARP) return;
    float peak = lanes_max<STREAMS>(in_c ? logit : -INFINITY);
    /* Lanes outside C hold zero, and must not divide by it. */
    float epsilon = in_c ? op.gate_epsilon : 1.0f;
    float entry = balanced(in_c ? fixed_exp(logit - peak) : 0.0f, 1, in_c ? 0.0f : 1.0f);
    if (in_c) entry += epsilon;
#pragma unroll 1
    for (uint32_t half = 1; half < 2 * op.sinkhorn_iterations; half++)
        entry = balanced(entry, half % 2 ? STREAMS : 1, epsilon);
    if (in_c || in_post)
        find_gates(op, blockIdx.x)[source.product - n] = in_c ? entry : 2 * sigmoid(logit);
}

struct stream_quads {
    float4 of[STREAMS];
};

/* Streams that do not exist repeat the last. */
DEVICE stream_quads load_streams(const v4_mix_op &op, uint32_t column) {
    stream_quads quads = {};
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++)
        if (column < op.width)
            quads.of[i] = load_quad(find_stream(op, blockIdx.x, min(i, op.count - 1)) + column);
    return quads;
}

DEVICE float4 collapsed(const stream_quads &quads, const float (&pre)[STREAMS]) {
    float4 x = zero_quad();
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++) x = add_scaled(x, pre[i], quads.of[i]);
    return x;
}

/* Every block of a token measures all of x, and writes a quad of it for each thread. */
DEVICE void write_input(const v4_mix_op &op, float *scratch, uint32_t own_column,
                        uint32_t threads) {
    uint32_t lane = threadIdx.x % WARP;
    logit_source source = find_source(op, min(lane, op.count - 1));
    float4 norm = own_column < op.width ? load_weight_quad(op.norm + own_column) : zero_quad();
    await_inputs();
    stream_quads streams = load_streams(op, own_column);
    float gate = sigmoid(logit_of(op, scratch, source, threads)) + op.gate_epsilon, pre[STREAMS];
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++) pre[i] = shuffle(lane < op.count ? gate : 0.0f, i);
    float4 own = collapsed(streams, pre);
    float squares = 0.0f;
#pragma unroll 1
    for (uint32_t column = threadIdx.x * 4; column < op.width; column += threads * 4) {
        float4 x = column == own_column ? own : collapsed(load_streams(op, column), pre);
        squares = add_dot(squares, x, x);
    }
    float factor = inverse_rms(block_sum(squares, threads), op.width, op.epsilon);
    if (own_column < op.width)
        store_quad(op.x + (size_t)blockIdx.x * op.width + own_column,
                   scaled(scaled(own, factor), norm));
}

/* The grid is (tokens, parts of x and then one more), so that Sinkhorn's iteration runs beside the
 * rest. */
__global__ void __launch_bounds__(MAX_BLOCK_THREADS)
    gate_kernel(v4_mix_op op, float *scratch, uint32_t threads) {
    fetch_arguments<ALONE>(op, scratch, threads);
    uint32_t first_column = blockIdx.y * threads * 4;
    if (first_column < op.width)
        write_input(op, scratch, first_column + threadIdx.x * 4, threads);
    else
        write_gates(op, scratch, threads);
}

} // namespace

device_fault launch_v4_mix(const queue &on, const op &work) {
    const v4_mix_op &mix = work.v4_mix;
    float *scratch = static_cast<float *>(work.scratch);
    auto *merge = mix.fn.type == TYPE_F16    ? merge_kernel<TYPE_F16>
                  : mix.fn.type == TYPE_BF16 ? merge_kernel<TYPE_BF16>
                                             : merge_kernel<TYPE_F32>;
    uint32_t slices = divide_up(mix.width, V4_MIX_SLICE);
    dim3 grid(slices, divide_up(mix.tokens, WARPS));
    TRY(launch(on, merge, grid, WARPS * WARP, mix, scratch));
    uint32_t threads = std::min(slices * WARP, (uint32_t)MAX_BLOCK_THREADS);
    uint32_t parts = divide_up(mix.width, threads * 4) + (mix.stage != V4_MIX_LAST);
    return launch(on, gate_kernel, dim3(mix.tokens, parts), threads, mix, scratch, threads);
}
