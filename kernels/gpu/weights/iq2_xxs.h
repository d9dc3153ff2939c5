#pragma once

#include "kernels/formats/iq2_xxs.h"
#include "kernels/gpu/weights/unit.h"

/* Eight values are a nibble each, in look_up_in_8()'s order. The table's nibbles choose a
 * magnitude, and a sign moves the choice to the negated ones. */
struct iq2_xxs_weights : quantised_weights<block_iq2_xxs, SUPER_UNITS> {
    static constexpr uint32_t TABLE_WORDS = IQ2_XXS_ENTRIES;

    /* In the order of the entries as signed bytes. */
    DEVICE uint32_t table_word(uint32_t index) {
        uint64_t picks = iq2_xxs_codebook()[index ^ 128] >> 4 & 0x0303030303030303; /* 8, 25, 43 */
        return (uint32_t)picks | (uint32_t)(picks >> 32) << 4;
    }

    /* One dot product takes byte `e` of the word and makes an address of it. */
    DEVICE uint32_t entry_picks(const lookup_tables &tables, uint32_t entries, uint32_t e) {
        constexpr uint32_t WORD = sizeof(uint32_t);
        return *(const uint32_t *)((const uint8_t *)&tables.words[128] +
                                   dot4(entries, WORD << 8 * e, 0));
    }

    /* Four copies, seven bits apart, put each sign in its nibble. The eighth is the parity. */
    DEVICE uint32_t sign_picks(uint32_t seven) {
        return (seven * 0x00810204 + ((uint32_t)__popc(seven) << 30)) & 0x44444444;
    }

    template <uint32_t ALIGN>
    DEVICE packed_unit load(const block *from, uint32_t u, const lookup_tables &tables) {
        packed_unit unit;
        unit.d = read_half(&from->scale) * 0.125f;
        words<2> data = read_words<8, ALIGN>(&from->units[u]);
        unit.sub_scales[0] = unit.sub_scales[1] = (int32_t)(data[1] >> 28) * 2 + 1;
        uint2 magnitudes = make_uint2(0x002b1908, 0x00d5e7f8);
        for (uint32_t e = 0; e < 4; e++) {
            uint32_t picks = entry_picks(tables, data[0], e) | sign_picks(data[1] >> 7 * e & 127);
            uint2 found = look_up_in_8(magnitudes, picks);
            unit.codes[2 * e] = found.x;
            unit.codes[2 * e + 1] = found.y;
        }
        return unit;
    }
};
