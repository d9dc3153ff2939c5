#pragma once

#include "kernels/formats/q6_k.h"
#include "kernels/gpu/weights/unit.h"

struct q6_k_weights : quantised_weights<block_q6_k, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool BULKY = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(const block *from, uint32_t u, const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(&from->scale);
        uint32_t subs = load_constant((const uint16_t *)from->subs + u);
        for (uint32_t half = 0; half < 2; half++)
            unit.sub_scales[half] = (int8_t)byte_of(subs, half);
        words<8> low = read_words<32, ALIGN>(from->low[u / 4][u % 2]);
        words<8> high = read_words<32, ALIGN>(from->high[u / 4]);
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] =
                centred<32>(fields<4>(low[i], u / 2 % 2) | fields<2>(high[i], u % 4) << 4);
        return unit;
    }
};
