#pragma once

#include "kernels/formats/iq3_s.h"
#include "kernels/formats/iq3_xxs.h"
#include "kernels/gpu/weights/codebook.h"

/* The tables hold magnitudes, where the codebooks hold picks. */
struct iq3_xxs_weights : quantised_weights<block_iq3_xxs, SUPER_UNITS> {
    static constexpr uint32_t LARGE_TABLE_WORDS = 256;

    DEVICE uint32_t table_word(uint32_t index) {
        uint2 magnitudes = make_uint2(four_levels(4, 12, 20, 28), four_levels(36, 44, 52, 62));
        return look_up_in_8(magnitudes, iq3_xxs_codebook()[entry_in_word(index)]).x;
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale) * 0.25f;
        words<2> entries = read_words<8>(at, from->entries[u]);
        uint32_t signs = read_word(at, from->signs[u]);
        unit.sub_scales[0] = unit.sub_scales[1] = odd_scale(signs >> 28);
        auto four = [&](uint32_t i) { return look_up_entry(large_table(), entries[i / 4], i % 4); };
        for (uint32_t e = 0; e < 4; e++)
            set_iq3_codes(unit, e, make_uint2(four(2 * e), four(2 * e + 1)),
                          spread_seven_signs(word_field(signs, e, 7)));
        return unit;
    }
};

struct iq3_s_weights : quantised_weights<block_iq3_s, SUPER_UNITS> {
    static constexpr uint32_t LARGE_TABLE_WORDS = 512;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq3_s_codebook()[entry_in_word(index)] * 2 + 0x01010101;
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale);
        uint32_t subs = read_value(at, &from->subs[u / 2]);
        unit.sub_scales[0] = unit.sub_scales[1] = odd_scale(word_field(subs, u % 2, 4));
        words<2> low = read_words<8>(at, from->low[u]);
        uint32_t high = read_value(at, &from->high[u]), signs = read_word(at, from->signs[u]);
        auto four = [&](uint32_t i) {
            return look_up_entry(large_table(), low[i / 4], i % 4, word_field(high, i, 1));
        };
        for (uint32_t e = 0; e < 4; e++)
            set_iq3_codes(unit, e, make_uint2(four(2 * e), four(2 * e + 1)),
                          spread_eight_signs(word_field(signs, e, 8)));
        return unit;
    }
};
