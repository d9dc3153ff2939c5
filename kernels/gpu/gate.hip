/* Gating the heads that attention and the delta net give. */
#include "kernels/arithmetic.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"

namespace {

constexpr uint32_t THREADS = 128, LANE_VALUES = ATTENTION_MAX_HEAD_SIZE / WARP;

/* A warp for each head. */
__global__ void __launch_bounds__(THREADS) gate_kernel(gate_op op) {
    fetch_arguments(op);
    await_inputs();
    size_t head = (size_t)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP;
    if (head >= op.heads) return;
    const float *x = op.x + head * op.head_size;
    float values[LANE_VALUES], gates[LANE_VALUES], weights[LANE_VALUES], squares = 0.0f;
#pragma unroll
    for (uint32_t k = 0; k < LANE_VALUES; k++) {
        uint32_t i = k * WARP + threadIdx.x % WARP;
        values[k] = i < op.head_size ? x[i] : 0.0f;
        gates[k] = i < op.head_size ? op.gates[head * op.gate_stride + i] : 0.0f;
        weights[k] = i < op.head_size && op.norm ? op.norm[i] : 1.0f;
    }
#pragma unroll
    for (uint32_t k = 0; k < LANE_VALUES; k++) squares = fmaf(values[k], values[k], squares);
    float factor = op.norm ? inverse_rms(lanes_sum(squares), op.head_size, op.epsilon) : 1.0f;
#pragma unroll
    for (uint32_t k = 0; k < LANE_VALUES; k++) {
        uint32_t i = k * WARP + threadIdx.x % WARP;
        if (i >= op.head_size) continue;
        float opening = sigmoid(gates[k]) * (op.curve == GATE_SILU ? gates[k] : 1.0f);
        op.out[head * op.head_size + i] = values[k] * factor * weights[k] * opening;
    }
}

} // namespace

device_fault launch_gate(const queue &on, const op &work) {
    gate_op gate = work.gate;
    if (!gate.out) gate.out = gate.x;
    return launch(on, gate_kernel, divide_up(gate.heads, THREADS / WARP), THREADS, gate);
}
