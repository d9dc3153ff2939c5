#pragma once

#include "kernels/formats/iq1_m.h"
#include "kernels/gpu/weights/codebook.h"

template <typename Block>
struct iq1_weights : quantised_weights<Block, SUPER_UNITS> {
    static constexpr uint32_t LARGE_TABLE_WORDS = 2048;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq1_codebook()[entry_in_word(index)];
    }

    DEVICE uint2 levels(bool shifts_down) {
        return make_uint2(shifts_down ? four_levels(-9, -1, 7, 0) : four_levels(-7, 1, 9, 0), 0);
    }
};

struct iq1_s_weights : iq1_weights<block_iq1_s> {
    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        unit.d = read_half(at, &from->scale) * 0.125f;
        uint32_t low = read_word(at, from->low[u]), high = read_value(at, &from->high[u]);
        unit.sub_scales[0] = unit.sub_scales[1] = odd_scale(word_field(high, 4, 3));
        for (uint32_t e = 0; e < 4; e++) {
            uint32_t picks = look_up_entry(large_table(), low, e, word_field(high, e, 3));
            unit.set_eight(e, look_up_in_8(levels(high & 0x8000), picks));
        }
        return unit;
    }
};

struct iq1_m_weights : iq1_weights<block_iq1_m> {
    static constexpr bool SCALES_HALVES = true;

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &) {
        packed_unit unit;
        words<2> subs = read_words<8>(at, from->subs);
        /* The scale's nibbles, two in each half of a word. */
        uint32_t pieces = (subs[0] >> 12 & 0x000f000f) | (subs[1] >> 4 & 0x0f000f00);
        unit.d = half_to_float((uint16_t)(pieces | pieces >> 12)) * 0.125f;
        uint32_t own = (u < 4 ? subs[0] : subs[1]) >> (u / 2 % 2 * 16 + u % 2 * 6);
        for (uint32_t half = 0; half < 2; half++)
            unit.sub_scales[half] = odd_scale(word_field(own, half, 3));
        uint32_t low = read_word(at, from->low[u]), high = read_value(at, &from->high[u]);
        for (uint32_t e = 0; e < 4; e++) {
            uint32_t picks = look_up_entry(large_table(), low, e, high >> 4 * e & 7);
            unit.set_eight(e, look_up_in_8(levels(high & 8 << 4 * e), picks));
        }
        return unit;
    }
};
