/* Q3_K: 256 codes of 3 bits, centred on 4, with a 6-bit scale, centred on 32, for every 16. */
#pragma once

#include "kernels/formats/unit.h"

struct block_q3_k {
    uint8_t high[32];   /* bit u belongs to unit u */
    uint8_t low[2][32]; /* each row holds four units */
    uint8_t sub_low[8], sub_high[4];
    uint16_t scale;
};

PORTABLE int q3_k_sub_scale(const struct block_q3_k *block, uint32_t sub) {
    int low = bit_field(block->sub_low[sub % 8], sub / 8, 4);
    int high = bit_field(block->sub_high[sub % 4], sub / 4, 2);
    return (low | high << 4) - 32;
}

PORTABLE void q3_k_unit(const void *blocks, uint32_t index, struct unit *unit) {
    const struct block_q3_k *block = (const struct block_q3_k *)blocks + index / SUPER_UNITS;
    uint32_t u = index % SUPER_UNITS;
    unit->d = float_from_half(block->scale);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        int low = bit_field(block->low[u / 4][i], u % 4, 2);
        int high = bit_field(block->high[i], u, 1);
        unit->w[i] = (int16_t)(q3_k_sub_scale(block, 2 * u + i / 16) * ((low | high << 2) - 4));
    }
}
