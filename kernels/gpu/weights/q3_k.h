#pragma once

#include "kernels/formats/q3_k.h"
#include "kernels/gpu/weights/unit.h"

struct q3_k_weights : quantised_weights<block_q3_k, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool BULKY = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale);
        uint32_t sub_low = read_value(at, (const uint16_t *)from->sub_low + u % 4);
        uint32_t sub_high = read_value(at, (const uint16_t *)from->sub_high + u % 2);
        uint32_t subs = fields<4>(sub_low, u / 4) | fields<2>(sub_high, u / 2) << 4;
        for (uint32_t half = 0; half < 2; half++) unit.sub_scales[half] = byte_of(subs, half) - 32;
        words<8> low = read_shifted_words<32>(at, from->low[u / 4], u % 4 * 2);
        words<8> high = read_shifted_words<32>(at, from->high, u);
        /* Without its high bit, a code is its low two less 4. */
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] = fields<2>(low[i], 0) + fields<1>(~high[i], 0) * (uint8_t)-4;
        return unit;
    }
};
