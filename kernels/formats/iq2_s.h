/* IQ2_S: IQ2_XS with twice the codebook, and a sign for every value. */
#pragma once

#include "kernels/formats/codebooks/iq2_s.h"
#include "kernels/formats/iq2_xs.h"

struct block_iq2_s {
    uint16_t scale;
    uint8_t low[SUPER_UNITS][4]; /* 8 bits of each entry */
    uint8_t signs[SUPER_UNITS][4];
    uint8_t high[SUPER_UNITS]; /* and 2 more */
    uint8_t subs[SUPER_UNITS];
};

PORTABLE struct palette_unit iq2_s_palette(const struct block_iq2_s *block, uint32_t u) {
    struct palette_unit unit = iq2_scales(block->scale, block->subs[u]);
    uint32_t low = word_at(block->low[u]), signs = word_at(block->signs[u]);
    for (uint32_t e = 0; e < 4; e++) {
        uint32_t entry = word_field(low, e, 8) | word_field(block->high[u], e, 2) << 8;
        unit.picks[e] = iq2_s_codebook()[entry] | sign_picks(word_field(signs, e, 8));
    }
    return unit;
}
