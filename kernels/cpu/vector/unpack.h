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

/* In each quad, out[j] is word j of each of the four rows. */
VECTOR void transpose(const words rows[4], words out[4]) {
    words low01 = zip_low_words(rows[0], rows[1]), high01 = zip_high_words(rows[0], rows[1]);
    words low23 = zip_low_words(rows[2], rows[3]), high23 = zip_high_words(rows[2], rows[3]);
    out[0] = zip_low_pairs(low01, low23);
    out[1] = zip_high_pairs(low01, low23);
    out[2] = zip_low_pairs(high01, high23);
    out[3] = zip_high_pairs(high01, high23);
}

/* out[j] is word j of each unit's 16 bytes. Units are `unit_bytes` apart within a run of eight. */
VECTOR void transpose_units(const void *field, size_t unit_bytes, size_t eight_bytes,
                            words out[4]) {
    words rows[4];
    UNROLLED for (size_t i = 0; i < 4; i++) rows[i] = load_quads(
        (const uint8_t *)field + i * unit_bytes, (struct strides){4 * unit_bytes, eight_bytes});
    transpose(rows, out);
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

/* The same, but each nibble chooses one of 16 levels. */
VECTOR void look_up_levels(words levels, words codes[UNIT_WORDS]) {
    UNROLLED for (int j = 0; j < 4; j++) {
        codes[j + 4] = look_up_nibbles(levels, codes[j] >> 4);
        codes[j] = look_up_nibbles(levels, codes[j]);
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
    load_columns(block->codes, sizeof *block, tile->codes);
    look_up_levels(load_quads(BIASED, (struct strides){0}), tile->codes);
    tile->d = load_powers_of_two(block);
}

VECTOR words unit_in_block(void) {
    return lane_numbers() % SUPER_UNITS;
}

/* Moves the `width` bits at bit `from` of each byte to bit `to`, and clears the others. */
VECTOR words move_bits(words bytes, int from, int width, int to) {
    return (from > to ? bytes >> (from - to) : bytes << (to - from)) &
           each_byte(((1 << width) - 1) << to);
}

/* Half of each quad's row, where rows of 32 bytes are `stride` apart. */
VECTOR words half_rows(const uint8_t row[32], size_t stride, size_t block_bytes, size_t half) {
    return load_quads(row + 16 * half, (struct strides){stride, block_bytes});
}

/* Half of a row that holds 1 bit of all eight units, with a quad's own in the low nibbles. */
VECTOR words half_row_of_bits(const uint8_t row[32], size_t block_bytes, size_t half) {
    return half_rows(row, 0, block_bytes, half) >> unit_in_block() / 4 * 4;
}

VECTOR void unpack_q2_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q2_k *block = blocks;
    *tile = (struct weight_tile){.scaling = SCALED_BY_HALF, .has_minimum = true};
    set_two_bit_codes(tile, block->codes, sizeof *block);
    words subs = load_widened(block->subs, sizeof *block);
    tile->sub_scales = subs & each_int16(15);
    tile->sub_minimums = shift_int16_right(subs, 4);
    load_scales_and_minimums(&block->scale, sizeof *block, tile);
}

VECTOR void unpack_q3_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q3_k *block = blocks;
    *tile = (struct weight_tile){.bias = 4, .largest_code = 7, .scaling = SCALED_BY_HALF};
    UNROLLED for (size_t half = 0; half < 2; half++) {
        words low = half_rows(block->low[0], 32, sizeof *block, half);
        words high = half_row_of_bits(block->high, sizeof *block, half), units[4];
        UNROLLED for (int u = 0; u < 4; u++) units[u] =
            move_bits(low, 2 * u, 2, 0) | move_bits(high, u, 1, 2);
        transpose(units, tile->codes + 4 * half);
    }
    words subs = load_quads(block->sub_low, (struct strides){0, sizeof *block});
    words low = widen_bytes(subs) >> unit_in_block() / 4 * 4 & each_int16(15);
    words high = widen_bytes(spread(subs, 2)) >> unit_in_block() / 2 * 2 & each_int16(3);
    tile->sub_scales = subtract_int16(low | high << 4, each_int16(32));
    tile->d = load_block_scales(&block->scale, sizeof *block);
}

/* A unit's sub-scale in byte 1 of its word, and its sub-minimum in byte 3. Their bytes are first
 * put in bytes 0 and 2; an index of 0x80 gives zero. */
VECTOR words q4_k_subs(words header) {
    words late = (words)(unit_in_block() >= 4), column = lane_numbers() % 4 * each_int16(1);
    words own = column + 0x80088004, shared = column + 0x800c800c;
    words low = multiply_int16(look_up_bytes(header, select_bits(late, shared, own)),
                               select_bits(late, each_word(0x00100100), each_int16(0x100)));
    words high = look_up_bytes(header, own) << 6;
    return (low & select_bits(late, each_int16(0x0f00), each_int16(0x3f00))) |
           (high & (late & each_int16(0x3000)));
}

/* The first 16 bytes, which Q4_K and Q5_K have in common. */
VECTOR void unpack_q4_k_header(const void *blocks, size_t block_bytes, struct weight_tile *tile) {
    *tile = (struct weight_tile){.scaling = SCALED_BY_UNIT, .has_minimum = true};
    words subs = q4_k_subs(load_quads(blocks, (struct strides){0, block_bytes}));
    words word = lane_numbers() % 4 * each_int16(4);
    tile->sub_scales = look_up_bytes(subs, word + 0x80808001);
    tile->sub_minimums = look_up_bytes(subs, word + 0x80038003);
    load_scales_and_minimums(blocks, block_bytes, tile);
}

VECTOR void unpack_q4_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q4_k *block = blocks;
    unpack_q4_k_header(block, sizeof *block, tile);
    tile->largest_code = 15;
    UNROLLED for (size_t half = 0; half < 2; half++) {
        words rows[2] = {half_rows(block->codes[0], 64, sizeof *block, half),
                         half_rows(block->codes[1], 64, sizeof *block, half)};
        words units[4];
        UNROLLED for (int u = 0; u < 4; u++) units[u] = move_bits(rows[u / 2], u % 2 * 4, 4, 0);
        transpose(units, tile->codes + 4 * half);
    }
}

VECTOR void unpack_q5_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q5_k *block = blocks;
    unpack_q4_k_header(block, sizeof *block, tile);
    tile->largest_code = 31;
    UNROLLED for (size_t half = 0; half < 2; half++) {
        words low[2] = {half_rows(block->low[0], 64, sizeof *block, half),
                        half_rows(block->low[1], 64, sizeof *block, half)};
        words high = half_row_of_bits(block->high, sizeof *block, half), units[4];
        UNROLLED for (int u = 0; u < 4; u++) units[u] =
            move_bits(low[u / 2], u % 2 * 4, 4, 0) | move_bits(high, u, 1, 4);
        transpose(units, tile->codes + 4 * half);
    }
}

VECTOR void unpack_q6_k(const void *blocks, struct weight_tile *tile) {
    const struct block_q6_k *block = blocks;
    *tile = (struct weight_tile){.bias = 32, .largest_code = 63, .scaling = SCALED_BY_HALF};
    UNROLLED for (size_t half = 0; half < 2; half++) {
        words low[2] = {half_rows(block->low[0][0], 64, sizeof *block, half),
                        half_rows(block->low[0][1], 64, sizeof *block, half)};
        words high = half_rows(block->high[0], 32, sizeof *block, half), units[4];
        UNROLLED for (int u = 0; u < 4; u++) units[u] =
            move_bits(low[u % 2], u / 2 * 4, 4, 0) | move_bits(high, 2 * u, 2, 4);
        transpose(units, tile->codes + 4 * half);
    }
    words subs = load_widened(block->subs, sizeof *block);
    tile->sub_scales = subtract_int16(subs ^ each_int16(128), each_int16(128));
    tile->d = load_block_scales(&block->scale, sizeof *block);
}
