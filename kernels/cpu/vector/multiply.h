/* Products with quantised weights. A tile is unpacked once and meets every input of the batch. */
#pragma once

#include "kernels/cpu/vector/avx2.h"
#include "kernels/cpu/vector/unpack_iq.h"
#include "kernels/formats/iq2_xxs.h"

#include <string.h>

enum { ROUND_VECTORS = DOT_LANES / LANES };

/* The integer S of docs/arithmetic.md, for each unit. */
VECTOR words integer_sums(const struct weight_tile *tile, const words q[UNIT_WORDS], words q_sums) {
    words low = dot_half(tile, 0, q), high = dot_half(tile, 4, q);
    if (tile->scaling != SCALED_BY_HALF) {
        words sum = low + high;
        if (tile->bias) sum -= dot_int16_pairs(q_sums, each_int16(tile->bias));
        if (tile->scaling == SCALED_BY_UNIT) sum *= tile->sub_scales;
        return sum;
    }
    words scales = tile->sub_scales, sum;
    if (16 * tile->largest_code * 127 <= INT16_MAX)
        sum = dot_int16_pairs((low & 0xffff) | high << 16, scales);
    else
        sum = low * (words)((ints)(scales << 16) >> 16) + high * (words)((ints)scales >> 16);
    if (tile->bias) sum -= dot_int16_pairs(q_sums, multiply_int16(scales, each_int16(tile->bias)));
    return sum;
}

VECTOR floats add_scaled(floats sums, floats scales, words integers) {
    return X86(fmadd_ps)(scales, __builtin_convertvector((ints)integers, floats), sums);
}

/* Adds the tile that starts at unit `first` of a row to the lanes that it belongs to. */
VECTOR floats add_tile(floats lanes, const struct weight_tile *tile, const struct rounded_tile *x,
                       uint32_t first) {
    x += first / TILE_UNITS;
    uint32_t u = first % TILE_UNITS / LANES * LANES;
    words q[UNIT_WORDS], q_sums = *(const words *)x->sums[u];
    floats dx = *(const floats *)&x->dx[u];
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) q[j] = *(const words *)x->q[j][u];
    lanes = add_scaled(lanes, tile->d * dx, integer_sums(tile, q, q_sums));
    if (!tile->has_minimum) return lanes;
    return add_scaled(lanes, -(tile->m * dx), dot_int16_pairs(q_sums, tile->sub_minimums));
}

/* X(type, format, units in a block). Any other type takes the scalar loop. */
#define VECTOR_FORMATS(X)                                                                          \
    X(Q2_0, q2_0, 2)                                                                               \
    X(Q4_1, q4_1, 1)                                                                               \
    X(Q5_1, q5_1, 1)                                                                               \
    X(Q4_0, q4_0, 1)                                                                               \
    X(Q5_0, q5_0, 1)                                                                               \
    X(Q8_0, q8_0, 1)                                                                               \
    X(MXFP4, mxfp4, 1)                                                                             \
    X(Q2_K, q2_k, SUPER_UNITS)                                                                     \
    X(Q3_K, q3_k, SUPER_UNITS)                                                                     \
    X(Q4_K, q4_k, SUPER_UNITS)                                                                     \
    X(Q5_K, q5_k, SUPER_UNITS)                                                                     \
    X(Q6_K, q6_k, SUPER_UNITS)                                                                     \
    X(IQ1_S, iq1_s, SUPER_UNITS)                                                                   \
    X(IQ1_M, iq1_m, SUPER_UNITS)                                                                   \
    X(IQ2_XXS, iq2_xxs, SUPER_UNITS)                                                               \
    X(IQ2_XS, iq2_xs, SUPER_UNITS)                                                                 \
    X(IQ2_S, iq2_s, SUPER_UNITS)                                                                   \
    X(IQ3_XXS, iq3_xxs, SUPER_UNITS)                                                               \
    X(IQ3_S, iq3_s, SUPER_UNITS)                                                                   \
    X(IQ4_XS, iq4_xs, SUPER_UNITS)                                                                 \
    X(IQ4_NL, iq4_nl, 1)

/* A constant wherever it is used, so each format gets its own loop. */
struct format {
    enum tensor_type type;
    size_t tile_bytes;
};

VECTOR void unpack(struct format format, const void *blocks, struct weight_tile *tile) {
#define UNPACK(NAME, name, block_units)                                                            \
    if (format.type == TYPE_##NAME) unpack_##name(blocks, tile);
    VECTOR_FORMATS(UNPACK)
}

static __attribute__((noinline)) const uint8_t *pad_with_zeros(uint8_t *room, size_t room_bytes,
                                                               const uint8_t *from, size_t bytes) {
    memset(room + bytes, 0, room_bytes - bytes);
    return memcpy(room, from, bytes);
}

/* The last tile of a row may be short. What follows it is unpacked too, but never added. */
VECTOR void multiply_row(struct format format, const uint8_t *blocks, const uint8_t *end,
                         uint32_t units, const struct batch *batch, uint32_t inputs,
                         floats lanes[][ROUND_VECTORS]) {
    alignas(64) uint8_t padded[LANES * sizeof(struct block_q8_0) + OVERREAD_BYTES];
    for (uint32_t first = 0; first < units; first += LANES) {
        const uint8_t *at = blocks + first / LANES * format.tile_bytes;
        prefetch_ahead(at, format.tile_bytes);
        if (__builtin_expect((size_t)(end - at) < format.tile_bytes + OVERREAD_BYTES, 0))
            at = pad_with_zeros(padded, sizeof padded, at, end - at);
        struct weight_tile tile = {0};
        unpack(format, at, &tile);
        ROLLED for (uint32_t i = 0; i < inputs; i++) {
            floats *own = &lanes[i][first / LANES % ROUND_VECTORS];
            floats sums = add_tile(*own, &tile, batch->inputs[i], first);
            if (__builtin_expect(units - first >= LANES, 1))
                *own = sums;
            else
                store_first_lanes(own, sums, units - first);
        }
    }
}

VECTOR void multiply_run(struct format format, const struct matrix *run, const struct batch *batch,
                         float out[][RUN_ROWS]) {
    size_t row_bytes = type_bytes(run->type, run->cols);
    const uint8_t *row = run->data, *end = row + run->rows * row_bytes;
    uint32_t units = run->cols / UNIT_VALUES, inputs = batch->count;
    prefetch(row, PREFETCH_BYTES);
    floats lanes[BATCH_INPUTS][ROUND_VECTORS];
    memset(lanes, 0, inputs * sizeof *lanes);
    for (uint32_t r = 0; r < run->rows; r++, row += row_bytes) {
        if (inputs == 1)
            multiply_row(format, row, end, units, batch, 1, lanes);
        else
            multiply_row(format, row, end, units, batch, inputs, lanes);
        ROLLED for (uint32_t i = 0; i < inputs; i++) {
            out[i][r] = sum_tree((const __m256 *)lanes[i]);
            UNROLLED for (int v = 0; v < ROUND_VECTORS; v++) lanes[i][v] = (floats){0};
        }
    }
}

#define DEFINE_PRODUCT(NAME, name, block_units)                                                    \
    __attribute__((target(TARGET))) static void multiply_##name(                                   \
        const struct matrix *run, const struct batch *batch, float out[][RUN_ROWS]) {              \
        struct format format = {TYPE_##NAME, sizeof(struct block_##name) * LANES / (block_units)}; \
        multiply_run(format, run, batch, out);                                                     \
    }
VECTOR_FORMATS(DEFINE_PRODUCT)

static void multiply_rounded(const struct matrix *run, const struct batch *batch,
                             float out[][RUN_ROWS]) {
#define PRODUCT(NAME, name, block_units) [TYPE_##NAME] = multiply_##name,
    static product_kernel *const PRODUCTS[TYPE_ID_LIMIT] = {VECTOR_FORMATS(PRODUCT)};
    product_kernel *product = PRODUCTS[run->type];
    (product ? product : SCALAR_KERNELS.multiply_rounded)(run, batch, out);
}
