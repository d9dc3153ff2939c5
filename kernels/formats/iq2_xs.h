/* IQ2_XS: 256 values, each eight a codebook entry and seven signs, with a scale for every 16. */
#pragma once

#include "kernels/formats/codebooks/iq2_xs.h"
#include "kernels/formats/iq2_xxs.h"
#include "kernels/formats/palette.h"

struct block_iq2_xs {
    uint16_t scale;
    uint16_t codes[SUPER_UNITS][4]; /* 9 bits of entry, then the signs */
    uint8_t subs[SUPER_UNITS];
};

PORTABLE struct palette_unit iq2_scales(uint16_t scale, uint32_t subs) {
    struct palette_unit unit =
        new_palette_unit(scale, 0.125f, odd_scale(subs & 15), odd_scale(subs >> 4));
    set_magnitudes(&unit, four_levels(8, 25, 43, 0), 0);
    return unit;
}

PORTABLE struct palette_unit iq2_xs_palette(const struct block_iq2_xs *block, uint32_t u) {
    struct palette_unit unit = iq2_scales(block->scale, block->subs[u]);
    for (uint32_t e = 0; e < 4; e++) {
        uint32_t code = block->codes[u][e];
        unit.picks[e] = iq2_xs_codebook()[code & 511] | sign_picks(iq2_xxs_signs(code >> 9));
    }
    return unit;
}
