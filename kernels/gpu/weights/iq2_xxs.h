#pragma once

#include "kernels/formats/iq2_xxs.h"
#include "kernels/gpu/weights/codebook.h"

/* An entry as the other IQ2 types' codebooks have theirs. */
DEVICE uint32_t iq2_xxs_picks(uint32_t entry) {
    uint64_t picks = iq2_xxs_codebook()[entry] >> 4 & 0x0303030303030303; /* 8, 25, 43 */
    return (uint32_t)picks | (uint32_t)(picks >> 32) << 4;
}

DEVICE packed_unit iq2_xxs_scales(float scale, uint32_t signs) {
    packed_unit unit;
    unit.d = scale * 0.125f;
    unit.sub_scales[0] = unit.sub_scales[1] = (int32_t)(signs >> 28) * 2 + 1;
    return unit;
}

struct iq2_xxs_weights : quantised_weights<block_iq2_xxs, SUPER_UNITS> {
    static constexpr uint32_t TABLE_WORDS = IQ2_XXS_ENTRIES;

    DEVICE uint32_t table_word(uint32_t index) {
        return iq2_xxs_picks(entry_in_word(index));
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(reader<ALIGN> at, const block *from, uint32_t u,
                            const lookup_tables &tables) {
        words<2> data = read_words<8>(at, &from->units[u]);
        packed_unit unit = iq2_xxs_scales(read_half(at, &from->scale), data[1]);
        for (uint32_t e = 0; e < 4; e++)
            set_iq2_codes(unit, e, look_up_entry(tables.words, data[0], e),
                          spread_seven_signs(data[1] >> 7 * e & 127));
        return unit;
    }
};
