/* The float types, which kernels read an octet, eight values, at a time. */
#pragma once

#include "kernels/gpu/weights/unit.h"

enum { OCTET_VALUES = 8 };

struct octet {
    float at[OCTET_VALUES];
};

template <typename Value>
struct float_weights {
    struct block {
        Value values[OCTET_VALUES];
    };
    static constexpr bool QUANTISED = false, ANY_TYPE = false;
    static constexpr uint32_t BLOCK_VALUES = OCTET_VALUES;
    static constexpr uint32_t TABLE_WORDS = 0, LARGE_TABLE_WORDS = 0;
};

struct f32_weights : float_weights<float> {
    DEVICE float value(const words<8> &bits, uint32_t i) {
        return float_from_bits(bits[i]);
    }
};

struct f16_weights : float_weights<uint16_t> {
    DEVICE float value(const words<4> &bits, uint32_t i) {
        return half_to_float((uint16_t)(bits[i / 2] >> i % 2 * 16));
    }
};

struct bf16_weights : float_weights<uint16_t> {
    DEVICE float value(const words<4> &bits, uint32_t i) {
        return float_from_bf16((uint16_t)(bits[i / 2] >> i % 2 * 16));
    }
};

/* Octet `index` of a row of any type. For a quantised type this is slow. */
template <typename W, uint32_t ALIGN>
DEVICE octet load_octet(const uint8_t *row, uint32_t index,
                        [[maybe_unused]] const lookup_tables &tables) {
    octet weights;
    if constexpr (W::QUANTISED) {
        packed_unit unit = load_unit<W, ALIGN>(row, index / 4, tables);
        drop_words_if<4>(index & 2, unit.codes);
        drop_words_if<2>(index & 1, unit.codes);
        int32_t scale = index & 2 ? +unit.sub_scales[1] : +unit.sub_scales[0];
        int32_t minimum = index & 2 ? +unit.sub_minimums[1] : +unit.sub_minimums[0];
        for (uint32_t i = 0; i < OCTET_VALUES; i++) {
            int32_t code = (int8_t)byte_of(unit.codes[i / 4], i % 4);
            weights.at[i] = unit.d * (float)(scale * code) - unit.m * (float)minimum;
        }
    } else {
        using block = typename W::block;
        auto bits = read_words<sizeof(block), ALIGN>((const block *)row + index);
        for (uint32_t i = 0; i < OCTET_VALUES; i++) weights.at[i] = W::value(bits, i);
    }
    return weights;
}
