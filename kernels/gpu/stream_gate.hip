/* The way from a stream gate's low rank to the blend of the streams, for one token, in one launch.
 * Each of its operations has the bits that it has alone.
 *
 * A block takes the same few columns of every stream, so it has all that their blend needs. */
#include "kernels/gpu/fusion.h"
#include "kernels/gpu/vector_block.h"

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / WARP;
/* A warp's rows, which it takes in pairs. */
constexpr uint32_t WARP_ROWS = 4, BLOCK_ROWS = WARPS * WARP_ROWS;

struct gate_product {
    const uint8_t *weights;
    float *out;
    tensor_type type;
    uint32_t row_bytes, cols;
    uint32_t block_cols; /* of each stream */
};

/* This awaits the inputs. */
DEVICE void stage_gated(const gate_op &gate, const gate_product &up, staged_input &staged) {
    await_inputs();
    uint32_t octets = up.cols / OCTET_VALUES;
    if (vector_block::warp_start() >= octets) return;
    octet x = octet_within(gate.x, threadIdx.x, up.cols);
    octet gates = octet_within(gate.gates, threadIdx.x, up.cols);
#pragma unroll
    for (uint32_t i = 0; i < OCTET_VALUES; i++) x.at[i] *= sigmoid(gates.at[i]);
    if (blockIdx.x == 0 && threadIdx.x < octets) write_octet(gate.out, threadIdx.x, x);
    vector_block::stage_octet(x, threadIdx.x, octets, up.type == TYPE_Q8_0, staged);
}

/* The lower half of the warp gets the first row's sum, and the upper half the second's. */
template <typename W>
DEVICE float multiply_pair(const uint8_t *row, const gate_product &up, staged_input &staged) {
    [[maybe_unused]] __shared__ lookup_tables unused;
    if constexpr (W::QUANTISED) {
        row += unit_pair<W>::offset();
        float2 lanes =
            multiply_rounded<W>({{row, row + up.row_bytes}}, up.cols, staged.units(), unused);
        return sum_two_rows(lanes.x, lanes.y);
    } else {
        float kept = 0;
#pragma unroll 1
        for (uint32_t which = 0; which < 2; which++, row += up.row_bytes) {
            float sum = lanes_sum(multiply_floats<W>(row, up.cols, staged, unused));
            if (threadIdx.x % WARP / (WARP / 2) == which) kept = sum;
        }
        return kept;
    }
}

__global__ void RESIDENT(THREADS, 4)
    stream_gate_kernel(gate_op gate, gate_product up, stream_blend_op blend, float share) {
    fetch_arguments(gate, up, blend, share);
    __shared__ staged_input staged;
    __shared__ float weights[BLOCK_ROWS], values[BLOCK_ROWS]; /* [stream][column] */
    uint32_t lane = threadIdx.x % WARP, place = threadIdx.x / WARP * WARP_ROWS;
    uint32_t stream = place / up.block_cols, first_column = blockIdx.x * up.block_cols;
    uint32_t row = stream * blend.width + first_column + place - stream * up.block_cols;
    const uint8_t *rows = up.weights + (size_t)row * up.row_bytes;
    if (!PREFETCHES_BY_LOADING && lane == 0) prefetch(rows, WARP_ROWS * up.row_bytes);
    stage_gated(gate, up, staged);
    float value = blend.streams[row + lane % WARP_ROWS];
    __syncthreads();
#pragma unroll 1
    for (uint32_t pair = 0; pair < WARP_ROWS; pair += 2, rows += (size_t)2 * up.row_bytes) {
        float sum = up.type == TYPE_Q8_0   ? multiply_pair<q8_0_weights>(rows, up, staged)
                    : up.type == TYPE_F16  ? multiply_pair<f16_weights>(rows, up, staged)
                    : up.type == TYPE_BF16 ? multiply_pair<bf16_weights>(rows, up, staged)
                                           : multiply_pair<f32_weights>(rows, up, staged);
        uint32_t own = pair + lane / (WARP / 2);
        if (lane % (WARP / 2) != 0) continue;
        up.out[row + own] = sum;
        weights[place + own] = share * sigmoid(sum);
    }
    if (lane < WARP_ROWS) values[place + lane] = value;
    __syncthreads();
    if (threadIdx.x >= up.block_cols) return;
    float sum = 0.0f;
    for (uint32_t at = threadIdx.x; at < BLOCK_ROWS; at += up.block_cols)
        sum = fmaf(weights[at], values[at], sum);
    blend.out[first_column + threadIdx.x] = sum;
}

} // namespace

bool is_stream_gate(const gate_op &gate, const batch &work, const stream_blend_op &blend) {
    const batch_part &part = work.parts[0];
    bool gates_input = gate.out == work.x && !gate.norm && gate.curve == GATE_SIGMOID &&
                       gate.gate_stride == gate.head_size &&
                       gate.heads * gate.head_size == work.cols;
    bool is_plain = work.inputs == 1 && work.count == 1 && work.groups == 1 &&
                    work.finishing == FINISH_STORE && work.scale == 1 && !part.bias &&
                    work.cols <= THREADS * OCTET_VALUES &&
                    has_only(work, TYPE_Q8_0, TYPE_F16, TYPE_BF16, TYPE_F32);
    return gates_input && is_plain && blend.tokens == 1 && blend.gates == part.out &&
           blend.count * blend.width == part.rows && WARPS % blend.count == 0 &&
           blend.width % (BLOCK_ROWS / blend.count) == 0;
}

device_fault launch_stream_gate(const queue &on, const gate_op &gate, const batch &work,
                                const stream_blend_op &blend) {
    const batch_part &part = work.parts[0];
    gate_product up = {part.weights,   part.out,  part.type,
                       part.row_bytes, work.cols, BLOCK_ROWS / blend.count};
    return launch(on, stream_gate_kernel, blend.width / up.block_cols, THREADS, gate, up, blend,
                  1.0f / (float)blend.count);
}
