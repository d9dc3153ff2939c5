/* The vector kernel's inner loops: a warp's lanes of a task, from an input in __shared__ memory. */
#pragma once

#include "kernels/gpu/product.h"

constexpr uint32_t MAX_UNITS = 512;
constexpr uint32_t STAGED_BYTES = MAX_UNITS * ROUNDED_UNIT_BYTES;
constexpr uint32_t MAX_OCTETS = STAGED_BYTES / sizeof(octet);

/* The input: rounded_units, or the front and back halves of float octets as two arrays. */
union staged_input {
    uint4 rounded[STAGED_BYTES / sizeof(uint4)];
    float4 floats[2][MAX_OCTETS];
};

/* What a warp reads of a row at a time: a unit, or an octet, for each lane. */
template <typename W>
constexpr uint32_t ROUND_BYTES = WARP * sizeof(typename W::block) *
                                 (W::QUANTISED ? +UNIT_VALUES : +OCTET_VALUES) / W::BLOCK_VALUES;

/* Each of these loads all its weights before it uses any. `rows` point at the round of `unit`, so
 * that where a lane's weights lie within a round is worked out only once. */
template <typename W, uint32_t ROUNDS>
DEVICE void add_units(float2 &lanes, task &rows, uint32_t &unit, staged_input &staged,
                      const lookup_tables &tables) {
    decltype(load_stored_unit<W, BEST_ALIGN<W>>(nullptr, 0, tables)) weights[ROUNDS][2];
#pragma unroll
    for (uint32_t i = 0; i < 2 * ROUNDS; i++)
        weights[i / 2][i % 2] = load_stored_unit<W, BEST_ALIGN<W>>(
            rows.rows[i % 2], threadIdx.x % WARP, tables, i / 2 * ROUND_BYTES<W>);
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++, unit += WARP) {
        rounded_unit x = rounded_units{staged.rounded, MAX_UNITS}[unit];
        lanes.x = add_unit<W>(lanes.x, weights[i][0], x);
        lanes.y = add_unit<W>(lanes.y, weights[i][1], x);
    }
    for (const uint8_t *&row : rows.rows) row += ROUNDS * ROUND_BYTES<W>;
}

template <typename W, uint32_t ROUNDS>
DEVICE void add_octets(octet &sums, const uint8_t *row, uint32_t index, const staged_input &staged,
                       const lookup_tables &tables) {
    octet weights[ROUNDS];
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++)
        weights[i] = load_octet<W, BEST_ALIGN<W>>(row + i * ROUND_BYTES<W>, index, tables);
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++, index += WARP)
        add_octet(sums, weights[i], octet_of(staged.floats[0][index], staged.floats[1][index]));
}

template <typename W>
DEVICE float2 multiply_rounded(task rows, uint32_t cols, staged_input &staged,
                               const lookup_tables &tables) {
    float2 lanes = make_float2(0, 0);
    uint32_t units = cols / UNIT_VALUES, unit = threadIdx.x % WARP;
    constexpr uint32_t ROUNDS = W::BULKY ? 1 : 2;
#pragma unroll 1
    while (unit + (ROUNDS - 1) * WARP < units)
        add_units<W, ROUNDS>(lanes, rows, unit, staged, tables);
    if constexpr (ROUNDS > 1)
        if (unit < units) add_units<W, 1>(lanes, rows, unit, staged, tables);
    return lanes;
}

template <typename W>
DEVICE float multiply_floats(const uint8_t *row, uint32_t cols, const staged_input &staged,
                             const lookup_tables &tables) {
    constexpr uint32_t ROUNDS = 128 / sizeof(typename W::block);
    uint32_t octets = cols / OCTET_VALUES, index = threadIdx.x % WARP;
    octet sums = {};
#pragma unroll 1
    for (; index + (ROUNDS - 1) * WARP < octets; index += ROUNDS * WARP)
        add_octets<W, ROUNDS>(sums, row, index, staged, tables);
    if (index + (ROUNDS / 2 - 1) * WARP < octets) {
        add_octets<W, ROUNDS / 2>(sums, row, index, staged, tables);
        index += ROUNDS / 2 * WARP;
    }
#pragma unroll 1
    for (; index < octets; index += WARP) add_octets<W, 1>(sums, row, index, staged, tables);
    return lane_of(sums);
}
