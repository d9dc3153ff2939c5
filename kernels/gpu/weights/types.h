/* The types that the GPU multiplies: the palette formats, and those below with loops of their own.
 */
#pragma once

#include "kernels/gpu/weights/floats.h"
#include "kernels/gpu/weights/iq2_xxs.h"
#include "kernels/gpu/weights/mxfp4.h"
#include "kernels/gpu/weights/palette.h"
#include "kernels/gpu/weights/q2_k.h"
#include "kernels/gpu/weights/q3_k.h"
#include "kernels/gpu/weights/q4_0.h"
#include "kernels/gpu/weights/q4_k.h"
#include "kernels/gpu/weights/q5_0.h"
#include "kernels/gpu/weights/q5_k.h"
#include "kernels/gpu/weights/q6_k.h"
#include "kernels/gpu/weights/q8_0.h"

#define WEIGHT_TYPES(ROW)                                                                          \
    ROW(TYPE_F32, f32_weights)                                                                     \
    ROW(TYPE_F16, f16_weights)                                                                     \
    ROW(TYPE_BF16, bf16_weights)                                                                   \
    ROW(TYPE_Q8_0, q8_0_weights)                                                                   \
    ROW(TYPE_Q4_0, q4_0_weights)                                                                   \
    ROW(TYPE_Q5_0, q5_0_weights)                                                                   \
    ROW(TYPE_Q2_K, q2_k_weights)                                                                   \
    ROW(TYPE_Q3_K, q3_k_weights)                                                                   \
    ROW(TYPE_Q4_K, q4_k_weights)                                                                   \
    ROW(TYPE_Q5_K, q5_k_weights)                                                                   \
    ROW(TYPE_Q6_K, q6_k_weights)                                                                   \
    ROW(TYPE_IQ2_XXS, iq2_xxs_weights)                                                             \
    ROW(TYPE_MXFP4, mxfp4_weights)

/* Calls use(W()) with the struct of `type`. */
template <typename Use>
DEVICE void with_weights(tensor_type type, Use use) {
    switch (type) {
#define ROW(id, weights)                                                                           \
    case id:                                                                                       \
        return use(weights());
        WEIGHT_TYPES(ROW)
#undef ROW
#define ROW(NAME, format, block_values, has_minimum) case TYPE_##NAME:
        PALETTE_TYPES(ROW)
#undef ROW
        return use(palette_weights());
    default:
        return;
    }
}

/* A few comparisons, where with_weights() would jump through a table. */
DEVICE bool is_quantised(tensor_type type) {
    bool floats = false;
#define ROW(id, weights) floats |= type == (id) && !weights::QUANTISED;
    WEIGHT_TYPES(ROW)
#undef ROW
    return !floats;
}

struct weight_layout {
    uint32_t block_values, block_bytes, best_align;
    bool quantised, palette;
};

template <typename W>
constexpr weight_layout LAYOUT = {W::BLOCK_VALUES, sizeof(typename W::block), BEST_ALIGN<W>,
                                  W::QUANTISED, false};

/* All zero for a type that is not in the table. */
static inline weight_layout layout_of(tensor_type type) {
    switch (type) {
#define ROW(id, weights)                                                                           \
    case id:                                                                                       \
        return LAYOUT<weights>;
        WEIGHT_TYPES(ROW)
#undef ROW
#define ROW(NAME, format, block_values, has_minimum)                                               \
    case TYPE_##NAME:                                                                              \
        return {block_values, sizeof(block_##format),                                              \
                BEST_ALIGN<ONE_PALETTE_WEIGHTS(NAME, format, block_values, has_minimum)>, true,    \
                true};
        PALETTE_TYPES(ROW)
#undef ROW
    default:
        return {};
    }
}
