/* The formats of kernels/formats/ but for the IQ ones, unpacked a tile at a time. These may read up
 * to OVERREAD_BYTES past the tile's blocks. */
#pragma once

#include "kernels/cpu/vector/tile.h"
#include "kernels/formats/mxfp4.h"
#include "kernels/formats/q2_0.h"
#include "kernels/formats/q2_k.h"
#include "kernels/formats/q3_k.h"
#include "kernels/formats/q4_0.h"
#include "kernels/formats/q5_0.h"
#include "kernels/formats/q5_1.h"
#include "kernels/formats/q5_k.h"
#include "kernels/formats/q6_k.h"
#include "kernels/formats/q8_0.h"

enum { OVERREAD_BYTES = 16 };

/* out[j] is word j of each unit's 16 bytes. Units are `unit_bytes` apart within a run of eight. */
VECTOR void transpose_units(const void *field, size_t unit_bytes, size_t eight_bytes,
                            words out[4]) {
    words rows[4];
    UNROLLED for (size_t i = 0; i < 4; i++) rows[i] = load_quads(
        (const uint8_t *)field + i * unit_bytes, (struct strides){4 * unit_bytes, eight_bytes});
    words low01 = zip_low_words(rows[0], rows[1]), high01 = zip_high_words(rows[0], rows[1]);
    words low23 = zip_low_words(rows[2], rows[3]), high23 = zip_high_words(rows[2], rows[3]);
    out[0] = zip_low_pairs(low01, low23);
    out[1] = zip_high_pairs(low01, low23);
    out[2] = zip_low_pairs(high01, high23);
    out[3] = zip_high_pairs(high01, high23);
}

/* The same, for formats with a block to each unit. */
VECTOR void load_columns(const void *field, size_t block_bytes, words out[4]) {
    transpose_units(field, block_bytes, 8 * block_bytes, out);
}

VECTOR words load_column(const void *field, size_t block_bytes) {
    words columns[4];
    load_columns(field, block_bytes, columns);
    return columns[0];
}

/* The first four words hold the last four in their high nibbles. */
VECTOR void split_nibbles(words codes[UNIT_WORDS]) {
    UNROLLED for (int j = 0; j < 4; j++) {
        codes[j + 4] = codes[j] >> 4 & each_byte(15);
        codes[j] &= each_byte(15);
    }
}

VECTOR void load_nibbles(const uint8_t field[16], size_t block_bytes, words codes[UNIT_WORDS]) {
    load_columns(field, block_bytes, codes);
    split_nibbles(codes);
}

/* The product moves bit i of a nibble to bit 4 of byte i. */
VECTOR void add_fifth_bits(words bits, words codes[UNIT_WORDS]) {
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) codes[j] |=
        (bits >> 4 * j & 15) * 0x02040810 & each_byte(16);
}

VECTOR void unpack_q8_0(const void *blocks, struct weight_tile *tile) {
    const struct block_q8_0 *block = blocks;
    load_columns(block->codes, sizeof *block, tile->codes);
    load_columns(block->codes + 16, sizeof *block, tile->codes + 4);
    take_codes_as_signed(tile);
    tile->d = floats_from_low_halves(load_column(block, sizeof *block));
}

VECTOR void unpack_q4_0(const void *blocks, struct weight_tile *tile) {
    const struct block_q4_0 *block = blocks;
    *tile = (struct weight_tile){.bias = 8, .largest_code = 15};
    load_nibbles(block->codes, sizeof *block, tile->codes);
    tile->d = floats_from_low_halves(load_column(block, sizeof *block));
}

VECTOR void unpack_q5_0(const void *blocks, struct weight_tile *tile) {
    const struct block_q5_0 *block = blocks;
    *tile = (struct weight_tile){.bias = 16, .largest_code = 31};
    load_nibbles(block->low, sizeof *block, tile->codes);
    words header[4];
    load_columns(block, sizeof *block, header);
    add_fifth_bits(header[0] >> 16 | header[1] << 16, tile->codes);
    tile->d = floats_from_low_halves(header[0]);
}

/* `header` has the scale, then the minimum. */
VECTOR void set_scale_and_minimum(words header, struct weight_tile *tile) {
    tile->d = floats_from_low_halves(header);
    tile->m = floats_from_low_halves(header >> 16);
    tile->sub_minimums = each_int16(-1);
}

VECTOR void unpack_q4_1(const void *blocks, struct weight_tile *tile) {
    const struct block_q4_1 *block = blocks;
    *tile = (struct weight_tile){.largest_code = 15, .has_minimum = true};
    load_nibbles(block->codes, sizeof *block, tile->codes);
    set_scale_and_minimum(load_column(block, sizeof *block), tile);
}

VECTOR void unpack_q5_1(const void *blocks, struct weight_tile *tile) {
    const struct block_q5_1 *block = blocks;
    *tile = (struct weight_tile){.largest_code = 31, .has_minimum = true};
    load_nibbles(block->low, sizeof *block, tile->codes);
    words header[4];
    load_columns(block, sizeof *block, header);
    add_fifth_bits(header[1], tile->codes);
    set_scale_and_minimum(header[0], tile);
}

VECTOR void unpack_q2_0(const void *blocks, struct weight_tile *tile) {
    const struct block_q2_0 *block = blocks;
    *tile = (struct weight_tile){.bias = 1, .largest_code = 3};
    struct strides strides = {2 * sizeof *block, 4 * sizeof *block};
    words near = load_quads(block[0].codes, strides), far = load_quads(block[1].codes, strides);
    words packed[2] = {SHUFFLE(near, far, 0, 2, 0, 2), SHUFFLE(near, far, 1, 3, 1, 3)};
    /* A code is left in either half of a nibble. */
    static const uint8_t CODES[16] = {0, 1, 2, 3, [4] = 1, [8] = 2, [12] = 3};
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
        words fields = repeat_byte(packed[j / 4], j % 4) & 0xc0300c03;
        tile->codes[j] = look_up_bytes(load_quads(CODES, (struct strides){0}),
                                       (fields | fields >> 4) & each_byte(15));
    }
    tile->d = floats_from_low_halves(
        spread_pair(load_quads(&block[0], strides), load_quads(&block[1], strides), 0));
}

VECTOR void unpack_mxfp4(const void *blocks, struct weight_tile *tile) {
    const struct block_mxfp4 *block = blocks;
    *tile = (struct weight_tile){.bias = 12, .largest_code = 24};
    static const uint8_t BIASED[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    words biased = load_quads(BIASED, (struct strides){0});
    load_nibbles(block->codes, sizeof *block, tile->codes);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        look_up_bytes(biased, tile->codes[j]);
    words exponent = load_column(block, sizeof *block) & 255;
    tile->d = (floats)select_bits((words)((ints)exponent < 2), (exponent + 1) << 21,
                                  (exponent - 1) << 23);
}

VECTOR words unit_in_block(void) {
    return lane_numbers() % SUPER_UNITS;
}

/* Word j of each unit, from rows of 32 bytes that each hold 2 bits of four units. */
VECTOR words two_bit_codes(const uint8_t rows[2][32], size_t block_bytes, int j) {
    words packed = load_quads(&rows[0][j / 4 * 16L], (struct strides){32, block_bytes});
    return spread(packed, j % 4) >> lane_numbers() % 4 * 2 & each_byte(3);
}

/* The same from one row that holds 1 bit of all eight. */
VECTOR words one_bit_codes(const uint8_t row[32], size_t block_bytes, int j) {
    words packed = load_quads(&row[j / 4 * 16L], (struct strides){0, block_bytes});
    return spread(packed, j % 4) >> unit_in_block() & each_byte(1);
}

/* Word j of a quad's two rows of nibbles: the first row's twice, then the second's. */
VECTOR words nibble_rows(const uint8_t rows[][32], size_t block_bytes, int j) {
    struct strides strides = {64, block_bytes};
    return spread_pair(load_quads(&rows[0][j / 4 * 16L], strides),
                       load_quads(&rows[1][j / 4 * 16L], strides), j % 4);
}

VECTOR words four_bit_codes(const uint8_t rows[4][32], size_t block_bytes, int j) {
    return nibble_rows(rows, block_bytes, j) >> lane_numbers() % 2 * 4 & each_byte(15);
}

VECTOR void unpack_q2_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q2_k *block = blocks;
    *tile = (struct weight_tile){.largest_code = 3, .scaling = SCALED_BY_HALF, .has_minimum = true};
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        two_bit_codes(block->codes, sizeof *block, j);
    words subs = widen_bytes(load_quads(block->subs, (struct strides){8, sizeof *block}));
    tile->sub_scales = subs & each_int16(15);
    tile->sub_minimums = subs >> 4 & each_int16(15);
    tile->d = load_block_scales(&block->scale, sizeof *block);
    tile->m = load_block_scales(&block->minimum, sizeof *block);
}

VECTOR void unpack_q3_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q3_k *block = blocks;
    *tile = (struct weight_tile){.bias = 4, .largest_code = 7, .scaling = SCALED_BY_HALF};
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        two_bit_codes(block->low, sizeof *block, j) | one_bit_codes(block->high, sizeof *block, j)
                                                          << 2;
    words subs = load_quads(block->sub_low, (struct strides){0, sizeof *block});
    words low = widen_bytes(subs) >> unit_in_block() / 4 * 4 & each_int16(15);
    words high = widen_bytes(spread(subs, 2)) >> unit_in_block() / 2 * 2 & each_int16(3);
    tile->sub_scales = subtract_int16(low | high << 4, each_int16(32));
    tile->d = load_block_scales(&block->scale, sizeof *block);
}

VECTOR words q4_k_subs(words header, int which) {
    words byte = lane_numbers() % 4 * 8;
    words own = spread(header, 1 + which) >> byte, shared = spread(header, 3) >> byte;
    return select_bits((words)(unit_in_block() < 4), own & 63,
                       (shared >> 4 * which & 15) | (own >> 2 & 48));
}

/* The first 16 bytes, which Q4_K and Q5_K have in common. */
VECTOR void unpack_q4_k_header(const void *blocks, size_t block_bytes, struct weight_tile *tile) {
    *tile = (struct weight_tile){.scaling = SCALED_BY_UNIT, .has_minimum = true};
    words header = load_quads(blocks, (struct strides){0, block_bytes});
    words minimums = q4_k_subs(header, SUB_MINIMUM);
    tile->sub_scales = q4_k_subs(header, SUB_SCALE);
    tile->sub_minimums = minimums | minimums << 16;
    tile->d = load_block_scales(blocks, block_bytes);
    tile->m = load_block_scales((const uint16_t *)blocks + 1, block_bytes);
}

VECTOR void unpack_q4_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q4_k *block = blocks;
    unpack_q4_k_header(block, sizeof *block, tile);
    tile->largest_code = 15;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        four_bit_codes(block->codes, sizeof *block, j);
}

VECTOR void unpack_q5_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q5_k *block = blocks;
    unpack_q4_k_header(block, sizeof *block, tile);
    tile->largest_code = 31;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        four_bit_codes(block->low, sizeof *block, j) | one_bit_codes(block->high, sizeof *block, j)
                                                           << 4;
}

VECTOR void unpack_q6_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q6_k *block = blocks;
    *tile = (struct weight_tile){.bias = 32, .largest_code = 63, .scaling = SCALED_BY_HALF};
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
        words rows = nibble_rows(block->low[0], sizeof *block, j);
        words low = SHUFFLE(rows, rows, 0, 2, 0, 2) >> lane_numbers() % 4 / 2 * 4 & each_byte(15);
        tile->codes[j] = low | two_bit_codes(block->high, sizeof *block, j) << 4;
    }
    words subs = widen_bytes(load_quads(block->subs, (struct strides){8, sizeof *block}));
    tile->sub_scales = subtract_int16(subs ^ each_int16(128), each_int16(128));
    tile->d = load_block_scales(&block->scale, sizeof *block);
}
