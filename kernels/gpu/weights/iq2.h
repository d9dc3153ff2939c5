#pragma once

#include "kernels/formats/iq2_s.h"
#include "kernels/gpu/weights/codebook.h"

template <uint32_t ALIGN>
DEVICE void set_iq2_scales(packed_unit &unit, reader<ALIGN> at, const uint16_t *scale,
                           const uint8_t *subs) {
    unit.d = read_half(at, scale) * 0.125f;
    uint32_t both = read_value(at, subs);
    for (uint32_t half = 0; half < 2; half++)
        unit.sub_scales[half] = odd_scale(word_field(both, half, 4));
}

struct iq2_xs_weights : quantised_weights<block_iq2_xs, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr uint32_t LARGE_TABLE_WORDS = 512;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq2_xs_codebook()[index];
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        set_iq2_scales(unit, at, &from->scale, &from->subs[u]);
        words<2> codes = read_words<8>(at, from->codes[u]);
        for (uint32_t e = 0; e < 4; e++) {
            uint32_t code = word_field(codes[e / 2], e % 2, 16);
            set_iq2_codes(unit, e, large_table()[code & 511], spread_seven_signs(code >> 9));
        }
        return unit;
    }
};

struct iq2_s_weights : quantised_weights<block_iq2_s, SUPER_UNITS> {
    static constexpr bool SCALES_HALVES = true;
    static constexpr uint32_t LARGE_TABLE_WORDS = 1024;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq2_s_codebook()[entry_in_word(index)];
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        set_iq2_scales(unit, at, &from->scale, &from->subs[u]);
        uint32_t low = read_word(at, from->low[u]), high = read_value(at, &from->high[u]);
        uint32_t signs = read_word(at, from->signs[u]);
        for (uint32_t e = 0; e < 4; e++)
            set_iq2_codes(unit, e, look_up_entry(large_table(), low, e, word_field(high, e, 2)),
                          spread_eight_signs(word_field(signs, e, 8)));
        return unit;
    }
};
