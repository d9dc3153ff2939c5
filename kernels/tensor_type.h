/* The element types of tensors. */
#pragma once

#include "kernels/planar.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values are GGUF's type ids. */
enum tensor_type {
    TYPE_F32 = 0,
    TYPE_F16 = 1,
    TYPE_Q4_0 = 2,
    TYPE_Q4_1 = 3,
    TYPE_Q5_0 = 6,
    TYPE_Q5_1 = 7,
    TYPE_Q8_0 = 8,
    TYPE_Q2_K = 10,
    TYPE_Q3_K = 11,
    TYPE_Q4_K = 12,
    TYPE_Q5_K = 13,
    TYPE_Q6_K = 14,
    TYPE_IQ2_XXS = 16,
    TYPE_IQ2_XS = 17,
    TYPE_IQ3_XXS = 18,
    TYPE_IQ1_S = 19,
    TYPE_IQ4_NL = 20,
    TYPE_IQ3_S = 21,
    TYPE_IQ2_S = 22,
    TYPE_IQ4_XS = 23,
    TYPE_I8 = 24,
    TYPE_I32 = 26,
    TYPE_IQ1_M = 29,
    TYPE_BF16 = 30,
    TYPE_MXFP4 = 39,
    TYPE_Q2_0 = 42,
    TYPE_F8_E4M3 = 43,
    TYPE_MXFP8 = 63, /* ours: GGUF has no id for it, and files borrow another type's */
    TYPE_ID_LIMIT = 64,
};

struct unit;

struct type_info {
    const char *name;
    uint32_t block_values;
    uint32_t block_bytes;
    /* Expands `count` values, a whole number of blocks. NULL for a type that we can name and
     * measure but not multiply. */
    void (*dequantise)(const void *blocks, float *values, size_t count);
    /* The definition of a quantised type, from kernels/formats/; NULL for the others. */
    void (*unpack)(const void *blocks, uint32_t index, struct unit *unit);
    bool has_minimum;
    enum number_format planar; /* unless none, a matrix of it is multiplied as planar weights */
};

/* Describes every type that GGUF defines, and ours; NULL for any other id. */
const struct type_info *type_info(uint32_t id);

/* Whether it can be the `type` of an operation's matrix. `info` may be NULL. */
static inline bool type_has_kernels(const struct type_info *info) {
    return info && info->dequantise && !info->planar;
}

/* One of kernels/formats/palette_types.h. A GPU multiplies those in launches of their own. */
bool type_is_palette(enum tensor_type type);

/* The size of `count` values, a whole number of blocks. */
size_t type_bytes(enum tensor_type type, size_t count);

#ifdef __cplusplus
}
#endif
