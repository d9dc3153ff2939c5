/* The inner loops of the CPU backend, in one version for each instruction set. All versions give
 * the same bits. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/device.h"
#include "kernels/rounded_tile.h"

enum {
    RUN_ROWS = 32,           /* the most rows in one call of a product */
    BATCH_INPUTS = 32,       /* and the most inputs; more would push their tiles out of the cache */
    FLOAT_BATCH_INPUTS = 16, /* or if they are not rounded */
    GROUP_ROWS = 4, /* a run is best a multiple of these, whose trees share their shuffles */
};

/* Rows of floats, or of rounded tiles. */
struct batch {
    const void *inputs[BATCH_INPUTS];
    uint32_t count;
    bool eight_sums;        /* matrix arithmetic's order for float weights, which batches better */
    size_t bytes_after_run; /* that a kernel may read too, which spares it some care */
};

/* out[i][r] = row r . input i. The rest of out[i] may be overwritten. */
typedef void product_kernel(const struct matrix *run, const struct batch *, float out[][RUN_ROWS]);

/* Rows of F16 or F32 values, `stride` bytes apart; `size` is a multiple of 8. */
struct cache_rows {
    const void *data;
    size_t stride;
    enum tensor_type type;
    uint32_t count, size;
};

typedef void rounding_kernel(const float *x, uint32_t cols, struct rounded_tile *tiles);

/* A faster product for inputs that only weights of one type read, with its own way to round. */
struct tailored_product {
    enum tensor_type type;
    rounding_kernel *round; /* NULL if there is none */
    product_kernel *multiply;
};

struct cpu_kernels {
    const char *name;
    rounding_kernel *round;
    product_kernel *multiply_rounded; /* quantised weights */
    product_kernel *multiply_floats;  /* any weights, expanded */
    struct tailored_product tailored;
    void (*activate)(enum activation, const float *gate, const float *up, float limit,
                     uint32_t count, float *out);
    /* scores[r] = row r . query */
    void (*score)(const struct cache_rows *, const float *query, float *scores);
    /* sum += weights[r] * row r, in rising order */
    void (*blend)(const struct cache_rows *, const float *weights, float *sum);
};

extern const struct cpu_kernels SCALAR_KERNELS;

/* Its functions for rounded inputs, with the strips of any instruction set. */
void scalar_round(size_t strip_units, const float *x, uint32_t cols, struct rounded_tile *tiles);
void scalar_multiply_rounded(size_t strip_units, const struct matrix *run, const struct batch *,
                             float out[][RUN_ROWS]);

/* NULL if this processor cannot run them. */
const struct cpu_kernels *avx2_kernels(void);
const struct cpu_kernels *avx512_kernels(void);

/* The best that this processor runs, no higher than $DS4P_CPU_ISA. */
device_fault cpu_kernels_choose(const struct cpu_kernels **kernels);
