#pragma once

#include "kernels/formats/q3_k.h"
#include "kernels/gpu/weights/unit.h"

/* A unit whose codes, if it is the odd twin, are four times too large. */
struct q3_k_twin {
    packed_unit unit;
    uint32_t odd;
};

struct q3_k_weights : quantised_weights<block_q3_k, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr bool BULKY = true;
    static constexpr uint32_t TWIN = 1;

    /* Unit `u + next`, from words that are shifted for unit `u`. `next` is 0, or for an even `u` 1.
     */
    template <uint32_t WIDTH, uint32_t ALIGN>
    DEVICE packed_unit read(reader<ALIGN> at, const block *from, uint32_t u, uint32_t next) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale);
        uint32_t sub_low = read_shifted_words<4>(at, from->sub_low + u / 2 % 2 * 4, u / 4 * 4)[0];
        uint32_t sub_high = read_shifted_words<4>(at, from->sub_high, u / 2 * 2)[0];
        uint32_t subs =
            centred<32>(fields<4>(sub_low, 0) + fields<2>(sub_high, 0) * 16) >> (u + next) % 2 * 16;
        for (uint32_t half = 0; half < 2; half++)
            unit.sub_scales[half] = (int8_t)byte_of(subs, half);
        words<8> low = read_shifted_words<32, WIDTH>(at, from->low[u / 4], u % 4 * 2);
        words<8> high = read_shifted_words<32, WIDTH>(at, from->high, u);
        /* Without its high bit, a code is its low two less 4. */
        uint32_t less = next ? (uint8_t)-16 / 2 : (uint8_t)-4;
        for (uint32_t i = 0; i < 8; i++)
            unit.codes[i] =
                (low[i] & 0x03030303 << 2 * next) + (~high[i] & 0x01010101 << next) * less;
        return unit;
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        return read<4>(at, from, u, 0);
    }

    template <uint32_t ALIGN>
    DEVICE q3_k_twin load(reader<ALIGN> at, const block *from, uint32_t first,
                          const lookup_tables &, uint32_t twin) {
        uint32_t odd = (first ^ twin) % 2;
        return {read<8>(at, from, first / 2 * 2, odd), odd};
    }
};
