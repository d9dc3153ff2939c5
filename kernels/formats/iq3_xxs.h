/* IQ3_XXS: 256 values, each eight of them two codebook entries and seven sign bits. */
#pragma once

#include "kernels/formats/codebooks/iq3_xxs.h"
#include "kernels/formats/iq2_xxs.h"
#include "kernels/formats/palette.h"

struct block_iq3_xxs {
    uint16_t scale;
    uint16_t entries[SUPER_UNITS][4]; /* a byte each */
    uint8_t signs[SUPER_UNITS][4];    /* four fields of 7 sign bits, then a 4-bit sub-scale */
};

PORTABLE struct palette_unit iq3_xxs_palette(const struct block_iq3_xxs *block, uint32_t u) {
    uint32_t signs = word_at(block->signs[u]);
    int sub_scale = odd_scale(signs >> 28);
    struct palette_unit unit = new_palette_unit(block->scale, 0.25f, sub_scale, sub_scale);
    set_magnitudes(&unit, four_levels(4, 12, 20, 28), four_levels(36, 44, 52, 62));
    for (uint32_t e = 0; e < 4; e++) {
        uint32_t pair = block->entries[u][e];
        unit.picks[e] = iq3_xxs_codebook()[pair & 255] | iq3_xxs_codebook()[pair >> 8] << 4 |
                        sign_picks(iq2_xxs_signs(word_field(signs, e, 7)));
    }
    return unit;
}
