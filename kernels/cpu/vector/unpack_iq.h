/* The IQ formats, unpacked a tile at a time as in unpack.h. Each instruction set has its own way
 * with the codebooks of two and three bits. */
#pragma once

#include "kernels/cpu/vector/unpack.h"
#include "kernels/formats/palette_types.h"

/* ---- Fields of blocks of eight units ---- */

/* From arrays with one, two, four or eight bytes for each unit. */
VECTOR words unit_bytes(const void *field, size_t block_bytes) {
    return look_up_bytes(load_quads(field, (struct strides){4, block_bytes}),
                         lane_numbers() % 4 | 0x80808000);
}

VECTOR words unit_halfwords(const void *field, size_t block_bytes) {
    return look_up_bytes(load_quads(field, (struct strides){8, block_bytes}),
                         lane_numbers() % 4 * 0x0202 + 0x80800100);
}

VECTOR words unit_words(const void *field, size_t block_bytes) {
    return load_quads(field, (struct strides){16, block_bytes});
}

VECTOR void unit_word_pairs(const void *field, size_t block_bytes, words pair[2]) {
    struct strides strides = {32, block_bytes};
    words near = load_quads(field, strides), far = load_quads((const uint8_t *)field + 16, strides);
    pair[0] = SHUFFLE(near, far, 0, 2, 0, 2);
    pair[1] = SHUFFLE(near, far, 1, 3, 1, 3);
}

/* A word of the block, in the lanes of all its units. */
VECTOR words block_word(const void *field, size_t block_bytes) {
    return spread(load_quads(field, (struct strides){0, block_bytes}), 0);
}

VECTOR words field_of(words source, int index, int width) {
    return source >> index * width & ((1u << width) - 1);
}

/* The levels of the first unit's palette, which are those of all. */
VECTOR words levels_of(struct palette_unit unit) {
    return load_quads(unit.levels, (struct strides){0});
}

/* iq2_xxs_signs() of each byte. */
VECTOR words add_eighth_signs(words sevens) {
    static const uint8_t PARITY[16] = {0,   128, 128, 0,   128, 0,   0,   128,
                                       128, 0,   0,   128, 0,   128, 128, 0};
    return sevens | look_up_bytes(load_quads(PARITY, (struct strides){0}),
                                  (sevens ^ sevens >> 4) & each_byte(15));
}

/* The same of a word's four fields of seven bits. */
VECTOR words sign_bytes(words fields) {
    words pairs = (fields & 0x3fff) | (fields << 2 & 0x3fff0000);
    return add_eighth_signs(pairs + (pairs & each_int16(0x3f80)));
}

/* Values 8 * e to 8 * e + 7 of each unit, from a word of picks. */
VECTOR void set_eight(struct weight_tile *tile, int e, words levels, words picks) {
    int j = 2 * e;
    tile->codes[j] = look_up_nibbles(levels, picks);
    tile->codes[j + 1] = look_up_nibbles(levels, picks >> 4);
}

/* odd_scale() for each half of a unit. */
VECTOR words odd_scales(words front, words back) {
    return front << 1 | back << 17 | each_int16(1);
}

/* ---- Four bits ---- */

VECTOR void look_up_iq4(const uint8_t codes[16], struct weight_tile *tile) {
    look_up_levels(levels_of(iq4_nibbles(0, 1, codes)), tile->codes);
    take_codes_as_signed(tile);
}

VECTOR void unpack_iq4_nl(const void *blocks, struct weight_tile *tile) {
    const struct block_iq4_nl *block = blocks;
    load_columns(block->codes, sizeof *block, tile->codes);
    look_up_iq4(block->codes, tile);
    tile->d = floats_from_low_halves(load_column(block, sizeof *block));
}

VECTOR void unpack_iq4_xs(const void *blocks, struct weight_tile *tile) {
    const struct block_iq4_xs *block = blocks;
    *tile = (struct weight_tile){.scaling = SCALED_BY_UNIT};
    transpose_units(block->codes, sizeof *block->codes, sizeof *block, tile->codes);
    look_up_iq4(block->codes[0], tile);
    words low = block_word(block->sub_low, sizeof *block) >> unit_in_block() * 4 & 15;
    words high = block_word(&block->sub_high, sizeof *block) >> unit_in_block() * 2 & 3;
    tile->sub_scales = (low | high << 4) - 32;
    tile->d = load_block_scales(&block->scale, sizeof *block);
}

/* ---- Three ---- */

enum { IQ3_S_ENTRIES = 512, IQ3_XXS_ENTRIES = 256 };

VECTOR void set_iq3_s_codes(struct weight_tile *, const struct block_iq3_s *, words signs);
VECTOR void set_iq3_xxs_codes(struct weight_tile *, const struct block_iq3_xxs *, words signs);

VECTOR void unpack_iq3_s(const void *blocks, struct weight_tile *tile) {
    const struct block_iq3_s *block = blocks;
    *tile = (struct weight_tile){.scaling = SCALED_BY_UNIT};
    set_iq3_s_codes(tile, block, unit_words(block->signs, sizeof *block));
    tile->sub_scales = (block_word(block->subs, sizeof *block) >> unit_in_block() * 4 & 15) * 2 + 1;
    tile->d = load_block_scales(&block->scale, sizeof *block);
}

VECTOR void unpack_iq3_xxs(const void *blocks, struct weight_tile *tile) {
    const struct block_iq3_xxs *block = blocks;
    *tile = (struct weight_tile){.scaling = SCALED_BY_UNIT};
    words fields = unit_words(block->signs, sizeof *block);
    set_iq3_xxs_codes(tile, block, sign_bytes(fields));
    tile->sub_scales = fields >> 27 | 1;
    tile->d = load_block_scales(&block->scale, sizeof *block) * 0.25f;
}

/* ---- Two ---- */

VECTOR void set_iq2_xs_codes(struct weight_tile *, const struct block_iq2_xs *);
VECTOR void set_iq2_s_codes(struct weight_tile *, const struct block_iq2_s *);

VECTOR void start_iq2(const void *blocks, const uint8_t *subs, size_t block_bytes,
                      struct weight_tile *tile) {
    *tile = (struct weight_tile){.largest_code = 43, .scaling = SCALED_BY_HALF};
    words both = unit_bytes(subs, block_bytes);
    tile->sub_scales = odd_scales(both & 15, both >> 4);
    tile->d = load_block_scales(blocks, block_bytes) * 0.125f;
}

VECTOR void unpack_iq2_xs(const void *blocks, struct weight_tile *tile) {
    const struct block_iq2_xs *block = blocks;
    start_iq2(block, block->subs, sizeof *block, tile);
    set_iq2_xs_codes(tile, block);
}

VECTOR void unpack_iq2_s(const void *blocks, struct weight_tile *tile) {
    const struct block_iq2_s *block = blocks;
    start_iq2(block, block->subs, sizeof *block, tile);
    set_iq2_s_codes(tile, block);
}

/* ---- One ---- */

enum { IQ1_BIAS = 9 };

/* `shifts_down` is 0 or 1. */
VECTOR void set_iq1_eight(struct weight_tile *tile, int e, words entries, words shifts_down) {
    words levels = add_bytes(levels_of(iq1_scales(0, 0, 0)), each_byte(IQ1_BIAS));
    set_eight(tile, e, levels, gather(iq1_codebook(), entries) | (-shifts_down & 0x44444444));
}

VECTOR void unpack_iq1_s(const void *blocks, struct weight_tile *tile) {
    const struct block_iq1_s *block = blocks;
    *tile = (struct weight_tile){
        .bias = IQ1_BIAS, .largest_code = 2 * IQ1_BIAS, .scaling = SCALED_BY_UNIT};
    words low = unit_words(block->low, sizeof *block);
    words high = unit_halfwords(block->high, sizeof *block);
    UNROLLED for (int e = 0; e < 4; e++)
        set_iq1_eight(tile, e, field_of(low, e, 8) | field_of(high, e, 3) << 8, high >> 15);
    tile->sub_scales = field_of(high, 4, 3) * 2 + 1;
    tile->d = load_block_scales(&block->scale, sizeof *block) * 0.125f;
}

VECTOR void unpack_iq1_m(const void *blocks, struct weight_tile *tile) {
    const struct block_iq1_m *block = blocks;
    *tile = (struct weight_tile){
        .bias = IQ1_BIAS, .largest_code = 2 * IQ1_BIAS, .scaling = SCALED_BY_HALF};
    words low = unit_words(block->low, sizeof *block);
    words high = unit_halfwords(block->high, sizeof *block);
    UNROLLED for (int e = 0; e < 4; e++) {
        words nibble = field_of(high, e, 4);
        set_iq1_eight(tile, e, field_of(low, e, 8) | (nibble & 7) << 8, nibble >> 3);
    }
    words front = block_word(block->subs, sizeof *block);
    words back = block_word(block->subs + 2, sizeof *block);
    words subs = select_bits((words)(unit_in_block() < 4), front, back) >>
                 (lane_numbers() % 4 / 2 * 16 + lane_numbers() % 2 * 6);
    tile->sub_scales = odd_scales(subs & 7, subs >> 3 & 7);
    words scale =
        (front >> 12 & 0xf) | (front >> 24 & 0xf0) | (back >> 4 & 0xf00) | (back >> 16 & 0xf000);
    tile->d = floats_from_low_halves(scale) * 0.125f;
}
