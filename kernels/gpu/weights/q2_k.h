#pragma once

#include "kernels/formats/q2_k.h"
#include "kernels/gpu/weights/unit.h"

struct q2_k_weights : quantised_weights<block_q2_k, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool HAS_MINIMUM = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.set_scale_and_minimum(read_words<4>(at, &from->scale)[0]);
        uint32_t subs = read_value(at, (const uint16_t *)from->subs + u);
        for (uint32_t half = 0; half < 2; half++) {
            unit.sub_scales[half] = subs >> 8 * half & 15;
            unit.sub_minimums[half] = subs >> (8 * half + 4) & 15;
        }
        words<8> codes = read_words<32>(at, from->codes[u / 4]);
        for (uint32_t i = 0; i < 8; i++) unit.codes[i] = fields<2>(codes[i], u % 4);
        return unit;
    }
};
