/* DeepSeek V4's hyper-connections, in two halves. The merge takes y into slices of the streams and
 * multiplies each slice by fn. The gate adds up the slices and applies the gates that they give.
 * Either half has the same bits in its own kernel and in a product's. */
#pragma once

#include "kernels/deepseek4_math.h"
#include "kernels/formats/floats.h"
#include "kernels/gpu/norm.h"

namespace v4_mix {

constexpr uint32_t STREAMS = V4_MAX_STREAMS, PRODUCTS = (2 + STREAMS) * STREAMS;
static_assert(V4_MIX_SUMS == 1 + PRODUCTS && V4_MIX_SLICE == WARP * 4);

/* A slice's sum is a tree over its quads, neighbours first. A product's block is too narrow for a
 * slice, and leaves the sum of a strip, whose tree the gate finishes. */
constexpr uint32_t STRIP_COLS = V4_MIX_SLICE / V4_MIX_STRIPS;

/* [tokens][V4_MIX_SUMS][pieces], in scratch: the streams' sum of squares, then the products. */
struct partial_sums {
    float *memory;
    uint32_t slices;
    uint32_t slice_pieces; /* 1, or V4_MIX_STRIPS */

    __device__ __forceinline__ float *of(uint32_t token, uint32_t sum) const {
        return memory + ((size_t)token * V4_MIX_SUMS + sum) * slices * slice_pieces;
    }
};

static inline partial_sums sums_in(const op &work, uint32_t slice_pieces) {
    return {static_cast<float *>(work.scratch), divide_up(work.v4_mix.width, V4_MIX_SLICE),
            slice_pieces};
}

/* Each half in a launch of its own. A later launch may call write_gates() instead of the gate's. */
device_fault launch_merge(const queue &on, const v4_mix_op &op, const partial_sums &sums);
device_fault launch_gate(const queue &on, const v4_mix_op &op, const partial_sums &sums,
                         bool writes_gates);

DEVICE float *find_stream(const v4_mix_op &op, uint32_t token, uint32_t stream) {
    return op.streams + ((size_t)token * op.count + stream) * op.width;
}

DEVICE float *find_gates(const v4_mix_op &op, uint32_t token) {
    return op.gates + (size_t)token * (1 + op.count) * op.count;
}

/* ---- The merge ---- */

/* The quad at one column, of each stream or of each stream's weights. */
struct stream_quads {
    float4 of[STREAMS];
};

/* Weights that do not exist repeat others. They meet zeros, or give sums that nothing reads. */
template <tensor_type TYPE>
DEVICE stream_quads load_fn(const v4_mix_op &op, uint32_t product, uint32_t column) {
    stream_quads weights;
    size_t start = (size_t)min(product, op.fn.rows - 1) * op.fn.cols;
#pragma unroll
    for (uint32_t j = 0; j < STREAMS; j++) {
        size_t at = start + min(j * op.width + column, op.fn.cols - 4);
        if constexpr (TYPE == TYPE_F32) {
            weights.of[j] = load_quad(static_cast<const float *>(op.fn.data) + at);
        } else {
            uint2 bits = static_cast<const uint2 *>(op.fn.data)[at / 4];
            weights.of[j] =
                TYPE == TYPE_F16
                    ? quad_from_halves(bits.x, bits.y)
                    : make_float4(float_from_bf16((uint16_t)bits.x), float_from_bf16(bits.x >> 16),
                                  float_from_bf16((uint16_t)bits.y), float_from_bf16(bits.y >> 16));
        }
    }
    return weights;
}

/* The merged streams but for y: stream j will be carried.of[j] + post[j] * y. */
struct awaiting_y {
    stream_quads carried;
    float post[STREAMS];

    __device__ __forceinline__ stream_quads with(float4 y) const {
        stream_quads merged;
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++) merged.of[j] = add_scaled(carried.of[j], post[j], y);
        return merged;
    }
};

/* What the merge of one quad loads besides y. Streams that do not exist are zero. */
struct old_streams {
    stream_quads quads;
    float post[STREAMS], c[STREAMS][STREAMS];

    __device__ __forceinline__ old_streams(const v4_mix_op &op, uint32_t token, uint32_t column) {
        uint32_t n = op.count;
        const float *gates = find_gates(op, token);
#pragma unroll
        for (uint32_t i = 0; i < STREAMS; i++) {
            bool held = op.stage != V4_MIX_FIRST && i < n;
            quads.of[i] = held ? load_quad(find_stream(op, token, i) + column) : zero_quad();
            post[i] = held ? gates[i] : i < n ? 1.0f : 0.0f;
#pragma unroll
            for (uint32_t j = 0; j < STREAMS; j++)
                c[i][j] = held && j < n ? gates[(1 + i) * n + j] : 0.0f;
        }
    }

    __device__ __forceinline__ awaiting_y carry() const {
        awaiting_y next = {};
#pragma unroll
        for (uint32_t j = 0; j < STREAMS; j++) {
            next.post[j] = post[j];
#pragma unroll
            for (uint32_t i = 0; i < STREAMS; i++)
                next.carried.of[j] = add_scaled(next.carried.of[j], c[i][j], quads.of[i]);
        }
        return next;
    }
};

DEVICE void store_streams(const v4_mix_op &op, uint32_t token, uint32_t column,
                          const stream_quads &merged) {
#pragma unroll
    for (uint32_t j = 0; j < STREAMS; j++)
        if (j < op.count) store_quad(find_stream(op, token, j) + column, merged.of[j]);
}

/* a . b over the COLS columns that neighbouring lanes hold. */
template <uint32_t COLS>
DEVICE float piece_sum(const stream_quads &a, const stream_quads &b) {
    float sum = 0.0f;
#pragma unroll
    for (uint32_t j = 0; j < STREAMS; j++) sum = add_dot(sum, a.of[j], b.of[j]);
#pragma unroll
    for (uint32_t step = 1; step < COLS / 4; step *= 2) sum += shuffle_xor(sum, step);
    return sum;
}

/* ---- The gate ---- */

DEVICE float slice_sum(const partial_sums &sums, const float *pieces, uint32_t slice) {
    static_assert(V4_MIX_STRIPS == 4);
    if (sums.slice_pieces == 1) return pieces[slice];
    float4 strips = load_quad(pieces + slice * V4_MIX_STRIPS);
    return (strips.x + strips.y) + (strips.z + strips.w);
}

/* How one of the products becomes a gate's logit. */
struct logit_source {
    uint32_t product;
    float scale, base;
};

DEVICE logit_source find_source(const v4_mix_op &op, uint32_t product) {
    return {product, op.scale[(product >= op.count) + (product >= 2 * op.count)], op.base[product]};
}

/* The whole block calls this, for any of the first COUNT products. */
template <uint32_t COUNT>
DEVICE float logit_of(const v4_mix_op &op, const partial_sums &sums, uint32_t token,
                      logit_source from, uint32_t threads) {
    __shared__ float totals[1 + COUNT];
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll 1
    for (uint32_t sum = threadIdx.x / WARP; sum <= COUNT; sum += threads / WARP) {
        float total = 0.0f;
#pragma unroll 1
        for (uint32_t slice = lane; slice < sums.slices; slice += WARP)
            total += slice_sum(sums, sums.of(token, sum), slice);
        total = lanes_sum(total);
        if (lane == 0) totals[sum] = total;
    }
    __syncthreads();
    float factor = inverse_rms(totals[0], op.fn.cols, op.epsilon);
    return from.scale * (totals[1 + from.product] * factor) + from.base;
}

/* Divides by epsilon plus the sum of four lanes, `stride` apart. Forty of these run one after
 * another, so the division is the quick kind. */
DEVICE float balanced(float entry, uint32_t stride, float epsilon) {
    return entry * rough_inverse((entry + epsilon + shuffle_xor(entry, stride)) +
                                 (shuffle_xor(entry, 2 * stride) + shuffle_xor(entry, 3 * stride)));
}

/* v4_merge_gates(), by a block that does nothing else; it awaits the inputs. The first warp has
 * C[i][j] in lane 4i + j, and post in the next four. */
DEVICE void write_gates(const v4_mix_op &op, const partial_sums &sums, uint32_t token,
                        uint32_t threads) {
    uint32_t n = op.count, i = threadIdx.x / STREAMS, j = threadIdx.x % STREAMS;
    bool in_c = i < n && j < n, in_post = i == STREAMS && j < n;
    logit_source source = find_source(op, in_c ? (2 + i) * n + j : in_post ? n + j : 0);
    await_inputs();
    float logit = logit_of<PRODUCTS>(op, sums, token, source, threads);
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
        find_gates(op, token)[source.product - n] = in_c ? entry : 2 * sigmoid(logit);
}

struct stream_octets {
    octet of[STREAMS];
};

/* Streams that do not exist repeat the last. */
DEVICE stream_octets load_streams(const v4_mix_op &op, uint32_t token, uint32_t index) {
    stream_octets octets;
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++)
        octets.of[i] = octet_within(find_stream(op, token, min(i, op.count - 1)), index, op.width);
    return octets;
}

DEVICE octet collapsed(const stream_octets &streams, const float (&pre)[STREAMS]) {
    octet x = {};
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++)
        for (uint32_t k = 0; k < OCTET_VALUES; k++)
            x.at[k] = fmaf(pre[i], streams.of[i].at[k], x.at[k]);
    return x;
}

/* Octet `index` of x, where `index` is the thread's own plus a multiple of `threads`. The whole
 * block calls this, and measures all of x, which is no wider than the block unless WIDE. Only
 * then may the operation have a `later_pre`. It awaits the inputs. */
template <bool WIDE>
DEVICE octet input_octet(const v4_mix_op &op, const partial_sums &sums, uint32_t token,
                         uint32_t index, uint32_t threads) {
    uint32_t lane = threadIdx.x % WARP;
    logit_source source = find_source(op, min(lane, op.count - 1));
    octet norm = norm_weights(op.norm, index, op.width);
    await_inputs();
    stream_octets streams = load_streams(op, token, index);
    float gate = sigmoid(logit_of<STREAMS>(op, sums, token, source, threads)) + op.gate_epsilon;
    if (WIDE && op.later_pre && lane < op.count) {
        size_t at = (size_t)token * op.count + lane;
        if (index < op.count) op.later_pre[at] = gate;
        gate = op.earlier_pre ? op.earlier_pre[at] : (float)(lane == 0);
    }
    float pre[STREAMS];
#pragma unroll
    for (uint32_t i = 0; i < STREAMS; i++) pre[i] = shuffle(lane < op.count ? gate : 0.0f, i);
    octet own = collapsed(streams, pre);
    float squares = WIDE ? 0.0f : add_squares(0.0f, own);
    if constexpr (WIDE) {
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i * OCTET_VALUES < op.width; i += threads)
            squares =
                add_squares(squares, i == index ? own : collapsed(load_streams(op, token, i), pre));
    }
    float factor = inverse_rms(block_sum(squares, threads), op.width, op.epsilon);
    return normalised(own, op.norm ? factor : 1.0f, norm);
}

} // namespace v4_mix
