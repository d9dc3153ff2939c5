/* The sum of a mixture's rows, for the kernels that begin with one. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/gpu/primitives/quads.h"

constexpr uint32_t COMBINE_BATCH = 8;

/* Bit k is set if the row of use `first + k` is on the host, for a batch of at most `left`. */
DEVICE uint32_t host_choices(const combine_op &op, size_t first, uint32_t left) {
    uint32_t choices = first < 64 ? (uint32_t)(op.host_uses >> first) : 0;
    if (!op.on_host) return choices;
#pragma unroll
    for (uint32_t k = 0; k < COMBINE_BATCH; k++)
        choices |= (uint32_t)(op.on_host[first + min(k, left - 1)] != 0) << k;
    return choices;
}

/* The quad of the output at `column`. */
DEVICE float4 combined(const combine_op &op, uint32_t token, uint32_t column) {
    constexpr uint32_t BATCH = COMBINE_BATCH;
    size_t at = (size_t)token * op.width + column;
    float4 sum = op.shared ? load_quad(op.shared + at) : zero_quad();
    if (op.shared_gates) sum = scaled(sum, sigmoid(op.shared_gates[token]));
    float4 held = op.accumulate ? load_quad(op.out + at) : zero_quad();
    /* Choosing between the fields themselves would keep `op` in scratch memory. */
    const float *host_rows = op.host_rows, *device_rows = op.rows;
    /* Rows are fetched in batches, since each one in host memory is a trip across the bus. */
    for (uint32_t first = 0; first < op.top_k; first += BATCH) {
        float4 rows[BATCH] = {};
        float weights[BATCH] = {};
        uint32_t on_host = host_choices(op, (size_t)token * op.top_k + first, op.top_k - first);
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            if (first + k >= op.top_k) continue;
            size_t use = (size_t)token * op.top_k + first + k;
            rows[k] =
                load_quad((on_host >> k & 1 ? host_rows : device_rows) + use * op.width + column);
            weights[k] = op.weights[use];
        }
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) sum = add_scaled(sum, weights[k], rows[k]);
    }
    return add_scaled(held, op.scale, sum);
}
