#pragma once

#include "kernels/formats/q6_k.h"
#include "kernels/gpu/weights/unit.h"

struct q6_k_weights : quantised_weights<block_q6_k, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool BULKY = true;
    static constexpr uint32_t TWIN = 2;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t first,
                            const lookup_tables &, uint32_t twin = 0) {
        uint32_t u = first ^ twin;
        packed_unit unit;
        unit.d = read_half(at, &from->scale);
        uint32_t subs = read_value(at, (const uint16_t *)from->subs + u);
        for (uint32_t half = 0; half < 2; half++)
            unit.sub_scales[half] = (int8_t)byte_of(subs, half);
        words<8> low =
            read_shifted_words<32, 8>(at, from->low[first / 4][first % 2], u / 2 % 2 * 4);
        words<8> high = read_shifted_words<32, 8>(at, from->high[first / 4], u % 4 * 2);
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] = centred<32>(fields<4>(low[i], 0) + fields<2>(high[i], 0) * 16);
        return unit;
    }
};
