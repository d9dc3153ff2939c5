/* Formats in which each value picks one of 16 levels. Such a format's header gives its block and
 * NAME_palette(), which reads unit `u` of one. That one definition serves the reference and the
 * GPU, so it must index no local array by a variable. palette_types.h lists the formats. */
#pragma once

#include "kernels/formats/unit.h"

/* Weight i, in half h = i / 16, is d * sub_scales[h] * (its level + 16 * bit i of fifth_bits)
 * - m * b, where d is scale * factor and m is minimum. */
struct palette_unit {
    uint32_t picks[4];   /* eight each: four in the bytes' low nibbles, then four in the high */
    uint32_t levels[4];  /* 16 signed bytes */
    uint32_t fifth_bits; /* only where b is not zero, and the levels are 0..15 */
    int32_t sub_scales[2], b;
    uint16_t scale, minimum; /* halves */
    float factor;
};

PORTABLE struct palette_unit new_palette_unit(uint16_t scale, float factor, int front, int back) {
    struct palette_unit unit = {{0}, {0}, 0, {front, back}, 0, scale, 0, factor};
    return unit;
}

/* From an even address. */
PORTABLE uint32_t word_at(const void *bytes) {
    uint32_t word;
    __builtin_memcpy(&word, __builtin_assume_aligned(bytes, 2), sizeof word);
    return word;
}

/* bit_field() of a word. */
PORTABLE uint32_t word_field(uint32_t word, uint32_t index, uint32_t width) {
    return word >> (index * width) & ((1u << width) - 1);
}

PORTABLE int odd_scale(uint32_t field) {
    return (int)field * 2 + 1;
}

PORTABLE uint32_t four_levels(int a, int b, int c, int d) {
    return (uint8_t)a | (uint32_t)(uint8_t)b << 8 | (uint32_t)(uint8_t)c << 16 |
           (uint32_t)(uint8_t)d << 24;
}

/* Eight magnitudes, and then the same negated: the top bit of a pick is a sign. */
PORTABLE void set_magnitudes(struct palette_unit *unit, uint32_t low, uint32_t high) {
    unit->levels[0] = low;
    unit->levels[1] = high;
    unit->levels[2] = (0x80808080 - low) ^ 0x80808080;
    unit->levels[3] = (0x80808080 - high) ^ 0x80808080;
}

/* Takes each of eight bits to the top of its pick. */
PORTABLE uint32_t sign_picks(uint32_t signs) {
    return ((signs & 15) * 0x01020408 & 0x08080808) | ((signs >> 4) * 0x10204080 & 0x80808080);
}

/* From 16 bytes with values 0..15 in the low nibbles and 16..31 in the high. */
PORTABLE void set_nibble_picks(struct palette_unit *unit, const uint8_t codes[16]) {
    for (size_t e = 0; e < 2; e++) {
        uint32_t first = word_at(codes + 8 * e), second = word_at(codes + 8 * e + 4);
        unit->picks[e] = (first & 0x0f0f0f0f) | (second << 4 & 0xf0f0f0f0);
        unit->picks[e + 2] = (first >> 4 & 0x0f0f0f0f) | (second & 0xf0f0f0f0);
    }
}

static inline void expand_palette(struct palette_unit from, struct unit *unit) {
    unit->d = float_from_half(from.scale) * from.factor;
    unit->m = float_from_half(from.minimum);
    for (uint32_t i = 0; i < UNIT_VALUES; i++) {
        uint32_t pick = word_field(from.picks[i / 8], i % 4 * 2 + i / 4 % 2, 4);
        int level = (int)(word_field(from.levels[pick / 4], pick % 4, 8) ^ 128) - 128;
        level += 16 * (int)word_field(from.fifth_bits, i, 1);
        unit->w[i] = (int16_t)(from.sub_scales[i / 16] * level);
        unit->b[i] = (int16_t)from.b;
    }
}
