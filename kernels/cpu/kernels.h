/* The inner loops of the CPU backend, in one version for each instruction set. All versions give
 * the same bits. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/device.h"

#include <stdalign.h>

enum {
    TILE_UNITS = 16,
    TILE_VALUES = TILE_UNITS * UNIT_VALUES,
    UNIT_WORDS = UNIT_VALUES / 4,
    RUN_ROWS = 32,    /* the most rows in one call of a product */
    BATCH_INPUTS = 8, /* and the most inputs */
};

/* Rounded activations, transposed so that each 32-bit lane of a vector follows one unit and a
 * product needs no sums across lanes. Units past the end of a row are zero. */
struct rounded_tile {
    alignas(64) int8_t q[UNIT_WORDS][TILE_UNITS][4]; /* value i of unit u is q[i / 4][u][i % 4] */
    float dx[TILE_UNITS];
    int16_t sums[TILE_UNITS][2]; /* of q, over each half of the unit */
};

/* Rows of floats, or of rounded tiles. */
struct batch {
    const void *inputs[BATCH_INPUTS];
    uint32_t count;
    bool eight_sums; /* matrix arithmetic's order for float weights, which batches better */
};

/* out[i][r] = row r . input i */
typedef void product_kernel(const struct matrix *run, const struct batch *, float out[][RUN_ROWS]);

/* Rows of F16 or F32 values, `stride` bytes apart; `size` is a multiple of 8. */
struct cache_rows {
    const void *data;
    size_t stride;
    enum tensor_type type;
    uint32_t count, size;
};

struct cpu_kernels {
    const char *name;
    void (*round)(const float *x, uint32_t cols, struct rounded_tile *tiles);
    product_kernel *multiply_rounded; /* quantised weights */
    product_kernel *multiply_floats;  /* any weights, expanded */
    void (*activate)(enum activation, const float *gate, const float *up, float limit,
                     uint32_t count, float *out);
    /* scores[r] = row r . query */
    void (*score)(const struct cache_rows *, const float *query, float *scores);
    /* sum += weights[r] * row r, in rising order */
    void (*blend)(const struct cache_rows *, const float *weights, float *sum);
};

extern const struct cpu_kernels SCALAR_KERNELS;

/* NULL if this processor cannot run them. */
const struct cpu_kernels *avx2_kernels(void);
const struct cpu_kernels *avx512_kernels(void);

/* The best that this processor runs, no higher than $DS4P_CPU_ISA. */
device_fault cpu_kernels_choose(const struct cpu_kernels **kernels);
