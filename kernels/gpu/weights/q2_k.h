#pragma once

#include "kernels/formats/q2_k.h"
#include "kernels/gpu/weights/unit.h"

/* A unit whose codes still lie among those of three others. */
struct q2_k_unit_in_place {
    words<8> rows;
    uint32_t field, subs; /* the latter a byte for each half, and then any two */
    uint32_t scale_and_minimum;

    __device__ __forceinline__ operator packed_unit() const {
        packed_unit unit;
        unit.set_scale_and_minimum(scale_and_minimum);
        for (uint32_t half = 0; half < 2; half++) {
            unit.sub_scales[half] = subs >> 8 * half & 15;
            unit.sub_minimums[half] = subs >> (8 * half + 4) & 15;
        }
        for (uint32_t i = 0; i < 8; i++) unit.codes[i] = fields<2>(rows[i], field);
        return unit;
    }
};

struct q2_k_weights : quantised_weights<block_q2_k, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool HAS_MINIMUM = true;
    static constexpr uint32_t TWIN = 1;

    template <uint32_t ALIGN>
    DEVICE q2_k_unit_in_place load(reader<ALIGN> at, const block *from, uint32_t first,
                                   const lookup_tables &, uint32_t twin = 0) {
        uint32_t u = first ^ twin;
        return {read_shifted_words<32, 8>(at, from->codes[first / 4], 0), u % 4,
                read_word(at, from->subs + first / 2 * 4) >> u % 2 * 16,
                read_word(at, &from->scale)};
    }
};
