/* Products with quantised weights. A tile is unpacked once and meets every input of the batch. */
#pragma once

#include "kernels/cpu/vector/avx2.h"
#include "kernels/cpu/vector/unpack_iq.h"
#include "kernels/formats/iq2_xxs.h"

#include <string.h>

enum {
    ROUND_VECTORS = DOT_LANES / LANES,
    MOST_TILE_BYTES = LANES * sizeof(struct block_q8_0) + OVERREAD_BYTES,
};

/* Adds a tile's products with a strip of rounded inputs to the lanes that they belong to. */
VECTOR floats add_tile(floats lanes, const struct weight_tile *tile, const words x[ROUNDED_WORDS]) {
    words q_sums = x[ROUNDED_SUMS];
    floats dx = (floats)x[ROUNDED_DX];
    lanes = X86(fmadd_ps)(tile->d * dx, unit_sums(tile, x, q_sums), lanes);
    if (!tile->has_minimum) return lanes;
    return X86(fnmadd_ps)(tile->m * dx, to_floats(dot_int16_pairs(q_sums, tile->sub_minimums)),
                          lanes);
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
    bool may_end_short; /* a row need not be whole tiles */
    bool is_tailored;
};

VECTOR void unpack(struct format format, const void *blocks, struct weight_tile *tile) {
#ifdef TAILORED_UNPACK
    if (format.is_tailored) {
        TAILORED_UNPACK(blocks, tile);
        return;
    }
#endif
#define UNPACK(NAME, name, block_units)                                                            \
    if (format.type == TYPE_##NAME) unpack_##name(blocks, tile);
    VECTOR_FORMATS(UNPACK)
}

/* A tile that starts after `last_whole` would reach past the weights, and is read from here. */
struct ending {
    uintptr_t last_whole;
    uint8_t padded[2 * MOST_TILE_BYTES];
};

static void copy_ending(struct ending *ending, const uint8_t *weights, size_t bytes, size_t reach) {
    size_t copied = bytes < reach ? bytes : reach;
    memcpy(ending->padded + reach - copied, weights + bytes - copied, copied);
    memset(ending->padded + reach, 0, reach);
}

/* Past a row's end the inputs are zero, so with these scales a unit adds zero. No lane is -0. */
VECTOR void keep_first_units(struct weight_tile *tile, int units) {
    words kept = (words)((ints)lane_numbers() < units);
    tile->d = (floats)((words)tile->d & kept);
    tile->m = (floats)((words)tile->m & kept);
}

struct rows {
    const uint8_t *first;
    size_t count, bytes; /* of each */
    int units;
};

/* The rows meet a strip of the inputs in turn, while that is in the nearest cache. `lanes` is
 * [ROUND_VECTORS][GROUP_ROWS][count]. */
VECTOR void add_rows(struct format format, struct rows rows, const struct ending *ending,
                     const void *const *inputs, size_t count, floats *lanes) {
    const uint8_t *blocks = rows.first, *ahead = blocks + (rows.count - 1) * rows.bytes;
    size_t place = 0;
    for (size_t v = 0; rows.units > 0; rows.units -= LANES, blocks += format.tile_bytes) {
        floats *own = lanes + v * GROUP_ROWS * count;
        ROLLED for (size_t r = 0; r < rows.count; r++, ahead += format.tile_bytes) {
            prefetch_ahead(ahead, format.tile_bytes);
            const uint8_t *at = blocks + r * rows.bytes;
            if (__builtin_expect((uintptr_t)at > ending->last_whole, 0))
                at = ending->padded + ((uintptr_t)at - ending->last_whole);
            struct weight_tile tile = {0};
            unpack(format, at, &tile);
            if (format.may_end_short && __builtin_expect(rows.units < LANES, 0))
                keep_first_units(&tile, rows.units);
            ROLLED for (size_t i = 0; i < count; i++, own++) *own =
                add_tile(*own, &tile, (const words *)inputs[i] + place);
        }
        v = (v + 1) % ROUND_VECTORS;
        place += ROUNDED_WORDS;
    }
}

/* The tree's first two steps. It leaves the lanes zero. */
VECTOR __m256 fold_lanes(floats *lanes, size_t step) {
    floats sixteen[ROUND_VECTORS / 2];
    UNROLLED for (size_t v = 0; v < ROUND_VECTORS / 2; v++) {
        floats *low = lanes + v * step, *high = low + ROUND_VECTORS / 2 * step;
        sixteen[v] = *low + *high;
        *low = *high = (floats){0};
    }
    __m256 eights[2];
    memcpy(eights, sixteen, sizeof eights);
    return eights[0] + eights[1];
}

/* `together` is 1 or GROUP_ROWS. */
VECTOR void multiply_rows(struct format format, const struct matrix *run, size_t together,
                          const struct ending *ending, const void *const *inputs, size_t count,
                          floats *lanes, float out[][RUN_ROWS]) {
    struct rows rows = {.first = run->data, .units = (int)(run->cols / UNIT_VALUES)};
    rows.bytes = format.tile_bytes * rows.units / LANES;
    prefetch(run->data, (together - 1) * rows.bytes + PREFETCH_BYTES);
    memset(lanes, 0, sizeof *lanes * ROUND_VECTORS * GROUP_ROWS * count);
    for (size_t r = 0, end = run->rows; r < end;
         r += together, rows.first += together * rows.bytes) {
        rows.count = together == 1 || end - r >= together ? together : end - r;
        add_rows(format, rows, ending, inputs, count, lanes + r % GROUP_ROWS * count);
        if ((r + together) % GROUP_ROWS != 0 && r + together < end) continue;
        ROLLED for (size_t i = 0; i < count; i++) {
            __m256 eights[GROUP_ROWS];
            UNROLLED for (size_t k = 0; k < GROUP_ROWS; k++) eights[k] =
                fold_lanes(lanes + k * count + i, GROUP_ROWS * count);
            _mm_storeu_ps(&out[i][r - r % GROUP_ROWS], sums_of_eights(eights));
        }
    }
}

/* A whole batch strains the nearest cache, which only the large codebooks repay. */
VECTOR size_t inputs_per_unpacking(enum tensor_type type) {
    bool is_costly = type == TYPE_IQ1_S || type == TYPE_IQ1_M || type == TYPE_IQ2_XS ||
                     type == TYPE_IQ2_S || type == TYPE_IQ3_XXS || type == TYPE_IQ3_S;
    return is_costly ? BATCH_INPUTS : BATCH_INPUTS / 2;
}

/* A second loop doubles the time to compile, which is long under a sanitizer. */
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define ONE_INPUT_HAS_ITS_OWN_LOOP true
#else
#define ONE_INPUT_HAS_ITS_OWN_LOOP false
#endif

VECTOR void multiply_run(struct format format, const struct matrix *run, const struct batch *batch,
                         float out[][RUN_ROWS]) {
    size_t bytes = format.tile_bytes * (run->cols / UNIT_VALUES) / LANES * run->rows;
    size_t reach = format.tile_bytes + OVERREAD_BYTES;
    struct ending ending;
    ending.last_whole = UINTPTR_MAX;
    if (batch->bytes_after_run < reach) {
        ending.last_whole = (uintptr_t)run->data + bytes - reach;
        copy_ending(&ending, run->data, bytes, reach);
    }
    floats lanes[GROUP_ROWS * BATCH_INPUTS * ROUND_VECTORS];
    const void *first = batch->inputs[0];
    if (ONE_INPUT_HAS_ITS_OWN_LOOP && batch->count == 1) {
        multiply_rows(format, run, 1, &ending, &first, 1, lanes, out);
        return;
    }
    size_t most = inputs_per_unpacking(format.type);
    for (size_t i = 0, count = batch->count; i < count; i += most)
        multiply_rows(format, run, GROUP_ROWS, &ending, batch->inputs + i,
                      count - i < most ? count - i : most, lanes, out + i);
}

#define DEFINE_PRODUCT(NAME, name, block_units)                                                    \
    __attribute__((target(TARGET))) static void multiply_##name(                                   \
        const struct matrix *run, const struct batch *batch, float out[][RUN_ROWS]) {              \
        struct format format = {TYPE_##NAME, sizeof(struct block_##name) * LANES / (block_units),  \
                                (block_units) < LANES, false};                                     \
        multiply_run(format, run, batch, out);                                                     \
    }
VECTOR_FORMATS(DEFINE_PRODUCT)

static void multiply_rounded(const struct matrix *run, const struct batch *batch,
                             float out[][RUN_ROWS]) {
#define PRODUCT(NAME, name, block_units) [TYPE_##NAME] = multiply_##name,
    static product_kernel *const PRODUCTS[TYPE_ID_LIMIT] = {VECTOR_FORMATS(PRODUCT)};
    if (PRODUCTS[run->type])
        PRODUCTS[run->type](run, batch, out);
    else
        scalar_multiply_rounded(LANES, run, batch, out);
}
