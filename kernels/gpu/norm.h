/* RMS normalisation, in one order for every kernel that does it: of up to NORM_THREADS threads, the
 * i-th takes every NORM_THREADS-th octet from the i-th on. */
#pragma once

#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"
#include "kernels/gpu/rounding.h"

constexpr uint32_t NORM_THREADS = 512;

static inline uint32_t norm_threads(uint32_t cols) {
    return std::min(divide_up(cols, OCTET_VALUES * WARP) * WARP, NORM_THREADS);
}

/* Zeros past the end of the row. */
DEVICE octet octet_within(const float *row, uint32_t index, uint32_t cols) {
    return index * OCTET_VALUES < cols ? read_octet(row, index) : octet{};
}

DEVICE void write_octet(float *row, size_t index, const octet &values) {
    const float *at = values.at;
    store_quad(row + index * OCTET_VALUES, make_float4(at[0], at[1], at[2], at[3]));
    store_quad(row + index * OCTET_VALUES + 4, make_float4(at[4], at[5], at[6], at[7]));
}

/* Ones if there are no weights. An index past the end repeats the last. */
DEVICE octet norm_weights(const float *weights, uint32_t index, uint32_t cols) {
    if (!weights) return {{1, 1, 1, 1, 1, 1, 1, 1}};
    weights += min(index * OCTET_VALUES, cols - OCTET_VALUES);
    return octet_of(load_weight_quad(weights), load_weight_quad(weights + 4));
}

DEVICE float add_squares(float sum, const octet &x) {
    for (float value : x.at) sum = fmaf(value, value, sum);
    return sum;
}

DEVICE octet normalised(octet x, float factor, const octet &weights) {
    for (uint32_t i = 0; i < OCTET_VALUES; i++) x.at[i] = x.at[i] * factor * weights.at[i];
    return x;
}
