#include "kernels/tensor_type.h"

#include "kernels/formats/iq2_xxs.h"
#include "kernels/formats/mxfp4.h"
#include "kernels/formats/palette_types.h"
#include "kernels/formats/planar.h"
#include "kernels/formats/q2_k.h"
#include "kernels/formats/q3_k.h"
#include "kernels/formats/q4_0.h"
#include "kernels/formats/q4_k.h"
#include "kernels/formats/q5_0.h"
#include "kernels/formats/q5_k.h"
#include "kernels/formats/q6_k.h"
#include "kernels/formats/q8_0.h"

#include <string.h>

/* X(type, format, values in a block, whether it has a minimum) */
#define QUANTISED_TYPES(X)                                                                         \
    X(Q4_0, q4_0, UNIT_VALUES, false)                                                              \
    X(Q5_0, q5_0, UNIT_VALUES, false)                                                              \
    X(Q8_0, q8_0, UNIT_VALUES, false)                                                              \
    X(Q2_K, q2_k, SUPER_VALUES, true)                                                              \
    X(Q3_K, q3_k, SUPER_VALUES, false)                                                             \
    X(Q4_K, q4_k, SUPER_VALUES, true)                                                              \
    X(Q5_K, q5_k, SUPER_VALUES, true)                                                              \
    X(Q6_K, q6_k, SUPER_VALUES, false)                                                             \
    X(IQ2_XXS, iq2_xxs, SUPER_VALUES, false)                                                       \
    X(MXFP4, mxfp4, UNIT_VALUES, false)                                                            \
    PALETTE_TYPES(X)

#define DEFINE_UNIT(NAME, format, block_values, has_minimum)                                       \
    static void format##_unit(const void *blocks, uint32_t index, struct unit *unit) {             \
        const struct block_##format *first = blocks;                                               \
        uint32_t units = (block_values) / UNIT_VALUES;                                             \
        expand_palette(format##_palette(first + index / units, index % units), unit);              \
    }
PALETTE_TYPES(DEFINE_UNIT)

static void dequantise_f32(const void *blocks, float *values, size_t count) {
    memcpy(values, blocks, count * sizeof *values);
}

static void dequantise_f16(const void *blocks, float *values, size_t count) {
    const uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++) values[i] = float_from_half(halves[i]);
}

static void dequantise_bf16(const void *blocks, float *values, size_t count) {
    const uint16_t *halves = blocks;
    for (size_t i = 0; i < count; i++) values[i] = float_from_bf16(halves[i]);
}

static void dequantise_e4m3(const void *blocks, float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = planar_number(NUMBER_E4M3, blocks, i);
}

static void dequantise_mxfp8(const void *blocks, float *values, size_t count) {
    for (size_t i = 0; i < count; i++) values[i] = planar_number(NUMBER_MXFP8, blocks, i);
}

static void dequantise_units(enum tensor_type type, const void *blocks, float *values,
                             size_t count) {
    const struct type_info *info = type_info(type);
    struct unit unit = {0};
    for (size_t u = 0; u < count / UNIT_VALUES; u++, values += UNIT_VALUES) {
        info->unpack(blocks, (uint32_t)u, &unit);
        for (int i = 0; i < UNIT_VALUES; i++) values[i] = unit.d * unit.w[i] - unit.m * unit.b[i];
    }
}

#define DEFINE_DEQUANTISE(NAME, format, block_values, has_minimum)                                 \
    static void dequantise_##format(const void *blocks, float *values, size_t count) {             \
        dequantise_units(TYPE_##NAME, blocks, values, count);                                      \
    }
QUANTISED_TYPES(DEFINE_DEQUANTISE)

#define QUANTISED(NAME, format, block_values, has_minimum)                                         \
    [TYPE_##NAME] = {#NAME,                                                                        \
                     block_values,                                                                 \
                     sizeof(struct block_##format),                                                \
                     dequantise_##format,                                                          \
                     format##_unit,                                                                \
                     has_minimum,                                                                  \
                     NUMBER_NONE},
#define FLOAT(NAME, bytes, expand) [TYPE_##NAME] = {#NAME, 1, bytes, .dequantise = (expand)}
#define MEASURED(id, NAME, values, bytes) [id] = {#NAME, values, .block_bytes = (bytes)}

static const struct type_info TYPES[TYPE_ID_LIMIT] = {
    FLOAT(F32, 4, dequantise_f32),
    FLOAT(F16, 2, dequantise_f16),
    FLOAT(BF16, 2, dequantise_bf16),
    [TYPE_F8_E4M3] = {"F8_E4M3", 1, 1, dequantise_e4m3, .planar = NUMBER_E4M3},
    [TYPE_MXFP8] = {"MXFP8", MXFP8_VALUES, 1 + MXFP8_VALUES, dequantise_mxfp8,
                    .planar = NUMBER_MXFP8},
    MEASURED(9, Q8_1, 32, 40),
    MEASURED(15, Q8_K, 256, 292),
    MEASURED(TYPE_I8, I8, 1, 1),
    MEASURED(25, I16, 1, 2),
    MEASURED(TYPE_I32, I32, 1, 4),
    MEASURED(27, I64, 1, 8),
    MEASURED(28, F64, 1, 8),
    MEASURED(34, TQ1_0, 256, 54),
    MEASURED(35, TQ2_0, 256, 66),
    MEASURED(40, NVFP4, 64, 36),
    MEASURED(41, Q1_0, 128, 18),
    QUANTISED_TYPES(QUANTISED)};

const struct type_info *type_info(uint32_t id) {
    return id < TYPE_ID_LIMIT && TYPES[id].name ? &TYPES[id] : NULL;
}

size_t type_bytes(enum tensor_type type, size_t count) {
    return count / TYPES[type].block_values * TYPES[type].block_bytes;
}

bool type_is_palette(enum tensor_type type) {
#define IS(NAME, format, block_values, has_minimum) || type == TYPE_##NAME
    return false PALETTE_TYPES(IS);
#undef IS
}
