/* The formats of kernels/formats/palette.h, read by their own definitions. */
#pragma once

#include "kernels/formats/palette_types.h"
#include "kernels/gpu/weights/iq1.h"
#include "kernels/gpu/weights/iq2.h"
#include "kernels/gpu/weights/iq3.h"
#include "kernels/gpu/weights/iq4.h"
#include "kernels/gpu/weights/q2_0.h"
#include "kernels/gpu/weights/q4_1.h"

DEVICE palette_unit read_palette(uint32_t type, const uint8_t *row, uint32_t index) {
    switch (type) {
#define ROW(NAME, format, block_values, has_minimum)                                               \
    case TYPE_##NAME:                                                                              \
        return format##_palette((const block_##format *)row +                                      \
                                    index / ((block_values) / UNIT_VALUES),                        \
                                index % ((block_values) / UNIT_VALUES));
        PALETTE_TYPES(ROW)
#undef ROW
    default:
        __builtin_unreachable();
    }
}

DEVICE packed_unit look_up_levels(const palette_unit &from) {
    packed_unit unit;
    unit.d = half_to_float(from.scale) * from.factor;
    unit.m = half_to_float(from.minimum);
    for (uint32_t half = 0; half < 2; half++) {
        unit.sub_scales[half] = from.sub_scales[half];
        unit.sub_minimums[half] = from.b;
    }
    uint4 levels = make_uint4(from.levels[0], from.levels[1], from.levels[2], from.levels[3]);
    for (uint32_t e = 0; e < 4; e++) {
        uint2 found = look_up_in_16(levels, from.picks[e]);
        unit.codes[2 * e] = found.x;
        unit.codes[2 * e + 1] = found.y;
    }
    if (from.fifth_bits)
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] |= bits_to_bytes(from.fifth_bits >> 4 * i & 15) << 4;
    return unit;
}

/* All the formats as one, which share a copy of each loop. The table holds the type. Where a format
 * has no minimum, its step adds -0, which changes no bit. */
struct palette_weights : quantised_weights<uint16_t, 1> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool HAS_MINIMUM = true;
    static constexpr bool ANY_TYPE = true;

    DEVICE packed_unit load(const uint8_t *row, uint32_t index, const lookup_tables &tables) {
        return look_up_levels(read_palette(tables.words[0], row, index));
    }
};

/* One format by itself, which is quicker if it is in the list below. */
template <tensor_type TYPE, typename Block, uint32_t UNITS, bool MINIMUM>
struct one_palette_weights : quantised_weights<Block, UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool HAS_MINIMUM = MINIMUM;
    static constexpr bool BULKY = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const Block *from, uint32_t u,
                            const lookup_tables &) {
        return look_up_levels(read_palette(TYPE, (const uint8_t *)from + at.ahead, u));
    }
};

#define TUNED(NAME, format)                                                                        \
    template <uint32_t UNITS, bool MINIMUM>                                                        \
    struct one_palette_weights<TYPE_##NAME, block_##format, UNITS, MINIMUM> : format##_weights {};
TUNED(Q2_0, q2_0)
TUNED(Q4_1, q4_1)
TUNED(Q5_1, q5_1)
TUNED(IQ1_S, iq1_s)
TUNED(IQ1_M, iq1_m)
TUNED(IQ2_XS, iq2_xs)
TUNED(IQ2_S, iq2_s)
TUNED(IQ3_XXS, iq3_xxs)
TUNED(IQ3_S, iq3_s)
TUNED(IQ4_NL, iq4_nl)
TUNED(IQ4_XS, iq4_xs)
#undef TUNED

#define ONE_PALETTE_WEIGHTS(NAME, format, block_values, has_minimum)                               \
    one_palette_weights<TYPE_##NAME, block_##format, (block_values) / UNIT_VALUES, has_minimum>

/* Calls use(W()) with a struct for `type` alone, for the kernel that is worth a loop for each. */
template <typename Use>
DEVICE void with_one_palette(tensor_type type, Use use) {
    switch (type) {
#define ROW(NAME, format, block_values, has_minimum)                                               \
    case TYPE_##NAME:                                                                              \
        return use(ONE_PALETTE_WEIGHTS(NAME, format, block_values, has_minimum)());
        PALETTE_TYPES(ROW)
#undef ROW
    default:
        return;
    }
}
