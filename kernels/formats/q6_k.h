/* Q6_K: 256 codes of 6 bits, centred on 32, with a signed 8-bit scale for every 16. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q6_k {
    uint8_t low[2][2][32]; /* of four units, 0 and 2 share a row, as do 1 and 3 */
    uint8_t high[2][32];   /* each row holds four units */
    int8_t subs[16];
    uint16_t scale;
};

PORTABLE void q6_k_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q6_k *block = (const struct block_q6_k *)blocks + index / SUPER_UNITS;
    uint32_t u = index % SUPER_UNITS;
    unit->d = float_from_half(block->scale);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        int low = bit_field(block->low[u / 4][u % 2][i], u / 2 % 2, 4);
        int high = bit_field(block->high[u / 4][i], u % 4, 2);
        unit->w[i] = (int16_t)(block->subs[2 * u + i / 16] * ((low | high << 4) - 32));
    }
}
