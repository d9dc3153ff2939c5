/* IQ3_S: 256 values, each four of them a codebook entry, with a sign for every value. */
#pragma once

#include "kernels/formats/codebooks/iq3_s.h"
#include "kernels/formats/palette.h"

struct block_iq3_s {
    uint16_t scale;
    uint16_t low[SUPER_UNITS][4]; /* 8 bits of each entry */
    uint8_t high[SUPER_UNITS];    /* and the ninth */
    uint8_t signs[SUPER_UNITS][4];
    uint8_t subs[4]; /* 4 bits for each unit */
};

PORTABLE struct palette_unit iq3_s_palette(const struct block_iq3_s *block, uint32_t u) {
    int sub_scale = odd_scale(word_field(word_at(block->subs), u, 4));
    struct palette_unit unit = new_palette_unit(block->scale, 1, sub_scale, sub_scale);
    set_magnitudes(&unit, four_levels(1, 3, 5, 7), four_levels(9, 11, 13, 15));
    uint32_t signs = word_at(block->signs[u]);
    for (uint32_t e = 0; e < 4; e++) {
        uint32_t low = block->low[u][e], high = word_field(block->high[u], e, 2);
        unit.picks[e] = iq3_s_codebook()[(low & 255) | (high & 1) << 8] |
                        iq3_s_codebook()[low >> 8 | (high & 2) << 7] << 4 |
                        sign_picks(word_field(signs, e, 8));
    }
    return unit;
}
