/* The codebooks of two and three bits in AVX-512. They are recast for byte permutes, which look up
 * 64 values at once, faster than a gather takes 16. */
#pragma once

#include "kernels/cpu/vector/multiply.h"

/* ---- Permutes ---- */

/* Each look-up ignores the bits of an index that its table does not need. */
VECTOR words look_up_64(const uint8_t *table, words indices) {
    return (words)_mm512_permutexvar_epi8((__m512i)indices, _mm512_load_si512(table));
}

/* Masked permutes from one vector cost Intel's processors less than permutes from two. */
VECTOR words look_up_256(const uint8_t *table, words indices) {
    __mmask64 upper = _mm512_movepi8_mask((__m512i)indices),
              odd = _mm512_movepi8_mask((__m512i)add_bytes(indices, indices));
    __mmask64 masks[] = {odd, upper, _kand_mask64(odd, upper)};
    __m512i values = (__m512i)look_up_64(table, indices);
    UNROLLED for (size_t i = 0; i < 3; i++) values = _mm512_mask_permutexvar_epi8(
        values, masks[i], (__m512i)indices, _mm512_load_si512(table + 64 * (i + 1)));
    return (words)values;
}

VECTOR words look_up_512(const uint8_t *table, words indices, __mmask64 ninth_bits) {
    return (words)_mm512_mask_blend_epi8(ninth_bits, (__m512i)look_up_256(table, indices),
                                         (__m512i)look_up_256(table + 256, indices));
}

VECTOR __mmask64 has_bits(words bytes, words bits) {
    return _mm512_test_epi8_mask((__m512i)bytes, (__m512i)bits);
}

/* Byte i of each word starts at bit first + i * step of that word. */
VECTOR words cut_into_bytes(words source, int first, int step) {
    words starts = lane_numbers() % 2 * each_byte(32) + each_byte(64 + first) + step * 0x03020100u;
    return (words)_mm512_multishift_epi64_epi8((__m512i)starts, (__m512i)source);
}

/* Sixteen bits from each pair of bytes: pairs 0 and 2 of a word, then 1 and 3. */
VECTOR void join_bytes(words low, words high, words joined[2]) {
    joined[0] = select_bits(each_int16(255), low, high << 8);
    joined[1] = select_bits(each_int16(255), low >> 8, high);
}

/* From 64 bytes in each block: the first word of each unit's two, or the second. */
VECTOR words every_other_word(const void *field, size_t block_bytes, int half) {
    return (words)_mm512_permutex2var_epi32(
        _mm512_loadu_si512(field), (__m512i)(lane_numbers() * 2 + half),
        _mm512_loadu_si512((const uint8_t *)field + block_bytes));
}

/* Bit i of each byte becomes the parity of the bits that byte 7 - i of `matrix` selects. So 0x7f
 * gives the eighth sign. */
VECTOR words mix_bits(words bytes, uint64_t matrix) {
    return (words)_mm512_gf2p8affine_epi64_epi8((__m512i)bytes, _mm512_set1_epi64((int64_t)matrix),
                                                0);
}

/* ---- Two bits ---- */

enum { IQ2_BIAS = 64, IQ2_XS_ENTRIES = 512, IQ2_S_ENTRIES = 1024 };

/* For mix_bits(): from seven signs to those of values 0, 4, 1, 5, 2, 6, 3 and 7. */
#define SIGNS_BY_PAIR UINT64_C(0x011002200440087f)

/* Values i and i + 4 of an entry travel together as pair i: 2 bits for each magnitude, and a bit
 * for each sign. A codebook has the magnitudes of pairs 0 and 1, and then of 2 and 3. */
static struct {
    alignas(64) uint8_t xxs[2][IQ2_XXS_ENTRIES];
    uint8_t xs[2][IQ2_XS_ENTRIES];
    uint32_t s[IQ2_S_ENTRIES]; /* but here each pair has a byte */
    uint8_t values[2][64]; /* the biased first and second of a pair, by signs << 4 | magnitudes */
    uint8_t values_by_signs_last[2][64]; /* the same by magnitudes << 2 | signs */
} pairs;

static void tabulate_pairs(void) {
    static const int MAGNITUDES[4] = {8, 25, 43};
    for (int i = 0; i < 8; i++) {
        int pair = i % 4, second = i / 4, to = pair % 2 * 4 + second * 2, pick = 2 * pair + second;
        for (int entry = 0; entry < IQ2_XXS_ENTRIES; entry++)
            pairs.xxs[pair / 2][entry] |= (uint8_t)(iq2_xxs_codebook()[entry] >> 8 * i) / 16 << to;
        for (int entry = 0; entry < IQ2_XS_ENTRIES; entry++)
            pairs.xs[pair / 2][entry] |= word_field(iq2_xs_codebook()[entry], pick, 4) << to;
        for (int entry = 0; entry < IQ2_S_ENTRIES; entry++)
            pairs.s[entry] |= word_field(iq2_s_codebook()[entry], pick, 4)
                              << (8 * pair + 2 * second);
    }
    for (int second = 0; second < 2; second++)
        for (int index = 0; index < 64; index++) {
            int sign = 1 - 2 * bit_field(index, 4 + second, 1);
            pairs.values[second][index] = IQ2_BIAS + sign * MAGNITUDES[bit_field(index, second, 2)];
            pairs.values_by_signs_last[second][index % 16 * 4 + index / 16] =
                pairs.values[second][index];
        }
}

/* Entry e of each unit, with a pair's magnitudes in the low nibble of each byte. */
VECTOR void set_iq2_entry(struct weight_tile *tile, int e, words magnitudes, words signs_by_pair) {
    tile->bias = IQ2_BIAS;
    tile->largest_code = IQ2_BIAS + 43;
    words indices =
        select_bits(each_byte(15), magnitudes, cut_into_bytes(signs_by_pair, 8 * e - 4, 2));
    UNROLLED for (int second = 0; second < 2; second++) tile->codes[2 * e + second] =
        look_up_64(pairs.values[second], indices);
}

/* Byte e of each word is entry e's. */
VECTOR void set_iq2_codes(struct weight_tile *tile, const words magnitudes[2],
                          words signs_by_pair) {
    words joined[2];
    join_bytes(magnitudes[0], magnitudes[1], joined);
    UNROLLED for (int e = 0; e < 4; e++)
        set_iq2_entry(tile, e, cut_into_bytes(joined[e % 2], e / 2 * 16, 4), signs_by_pair);
}

VECTOR void set_iq2_xs_codes(struct weight_tile *tile, const struct block_iq2_xs *block) {
    words bytes[2], magnitudes[2];
    UNROLLED for (int i = 0; i < 2; i++) bytes[i] = (words)_mm512_permutex2var_epi8(
        _mm512_loadu_si512(block[0].codes),
        (__m512i)(lane_numbers() * each_byte(8) + 0x06040200 + each_byte(i)),
        _mm512_loadu_si512(block[1].codes));
    UNROLLED for (int i = 0; i < 2; i++) magnitudes[i] =
        look_up_512(pairs.xs[i], bytes[0], has_bits(bytes[1], each_byte(1)));
    /* The signs lie one bit higher. */
    set_iq2_codes(tile, magnitudes, mix_bits(bytes[1], SIGNS_BY_PAIR << 1));
}

/* This codebook is too large for permutes to pay. */
VECTOR void set_iq2_s_codes(struct weight_tile *tile, const struct block_iq2_s *block) {
    words low = unit_words(block->low, sizeof *block),
          high = unit_bytes(block->high, sizeof *block);
    /* The eighth sign is stored. */
    words signs = mix_bits(unit_words(block->signs, sizeof *block), SIGNS_BY_PAIR ^ 0xff);
    UNROLLED for (int e = 0; e < 4; e++) set_iq2_entry(
        tile, e, gather(pairs.s, field_of(low, e, 8) | field_of(high, e, 2) << 8), signs);
}

/* A byte for each entry of a unit. */
struct iq2_xxs_entries {
    words magnitudes[2], seven_signs;
};

VECTOR struct iq2_xxs_entries start_iq2_xxs(const struct block_iq2_xxs *block,
                                            struct weight_tile *tile) {
    *tile = (struct weight_tile){
        .bias = IQ2_BIAS, .largest_code = IQ2_BIAS + 43, .scaling = SCALED_BY_UNIT};
    words entries = every_other_word(block->units, sizeof *block, 0);
    words fields = every_other_word(block->units, sizeof *block, 1);
    tile->sub_scales = fields >> 27 | 1;
    tile->d = load_block_scales(&block->scale, sizeof *block);
    return (struct iq2_xxs_entries){
        {look_up_256(pairs.xxs[0], entries), look_up_256(pairs.xxs[1], entries)},
        cut_into_bytes(fields, 0, 7)};
}

VECTOR void unpack_iq2_xxs(const void *blocks, struct weight_tile *tile) {
    struct iq2_xxs_entries entries = start_iq2_xxs(blocks, tile);
    set_iq2_codes(tile, entries.magnitudes, mix_bits(entries.seven_signs, SIGNS_BY_PAIR));
    tile->d *= 0.125f;
}

/* The tailored product has value j of each of a unit's four entries in word j, so that no byte of
 * the weights changes its place. The inputs also take over the bias and the eighth. */
__attribute__((target(TARGET))) static void round_by_value(const float *x, uint32_t cols,
                                                           struct rounded_tile *tiles) {
    avx2_round_in_sixteens(x, cols, tiles);
    for (uint32_t first = 0; first < cols; first += TILE_VALUES, tiles++) {
        words *strip = (words *)tiles, joined[2][2][2];
        UNROLLED for (int half = 0; half < 2; half++) {
            join_bytes(strip[half], strip[2 + half], joined[half][0]);
            join_bytes(strip[4 + half], strip[6 + half], joined[half][1]);
        }
        UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
            words front = joined[j / 4][0][j % 2], back = joined[j / 4][1][j % 2];
            strip[j] =
                j % 4 < 2 ? (front & 0xffff) | back << 16 : front >> 16 | (back & 0xffff0000);
        }
        /* No dx is small enough for this to round. */
        strip[ROUNDED_DX] = (words)((floats)strip[ROUNDED_DX] * 0.125f);
        strip[ROUNDED_SUMS] = dot_int16_pairs(strip[ROUNDED_SUMS], each_int16(-IQ2_BIAS));
    }
}

VECTOR void unpack_iq2_xxs_by_value(const void *blocks, struct weight_tile *tile) {
    struct iq2_xxs_entries entries = start_iq2_xxs(blocks, tile);
    tile->bias_is_in_sums = true;
    UNROLLED for (int i = 0; i < 2; i++) {
        /* Those of the even pair go to bits 4 and 5, and of the odd to bits 0 and 1. */
        words signs = mix_bits(entries.seven_signs, i ? 0x087f000004400000 : 0x0220000001100000);
        words even = select_bits(each_byte(15), entries.magnitudes[i], signs);
        words odd = select_bits(each_byte(3), signs, entries.magnitudes[i] >> 2);
        UNROLLED for (int second = 0; second < 2; second++) {
            tile->codes[4 * second + 2 * i] = look_up_64(pairs.values[second], even);
            tile->codes[4 * second + 2 * i + 1] =
                look_up_64(pairs.values_by_signs_last[second], odd);
        }
    }
}

__attribute__((target(TARGET))) static void multiply_iq2_xxs_by_value(const struct matrix *run,
                                                                      const struct batch *batch,
                                                                      float out[][RUN_ROWS]) {
    struct format format = {TYPE_IQ2_XXS, 2 * sizeof(struct block_iq2_xxs), .may_end_short = true,
                            .is_tailored = true};
    multiply_run(format, run, batch, out);
}

/* ---- Three ---- */

enum { IQ3_BIAS = 64 };

struct iq3_tables {
    alignas(64) uint8_t picks[2][IQ3_S_ENTRIES]; /* of values 0 and 1, and of 2 and 3 */
    uint8_t values[64];                          /* biased, by sign << 3 | pick */
};

static struct iq3_tables iq3_s_tables, iq3_xxs_tables;

static void tabulate_iq3(const uint32_t *codebook, int entries, struct palette_unit unit,
                         struct iq3_tables *tables) {
    for (int entry = 0; entry < entries; entry++)
        for (uint32_t i = 0; i < 4; i++)
            tables->picks[i / 2][entry] |= word_field(codebook[entry], i, 8) << i % 2 * 4;
    for (uint32_t index = 0; index < 64; index++)
        tables->values[index] =
            (uint8_t)(IQ3_BIAS + word_field(unit.levels[index / 4 % 4], index % 4, 8));
}

static void tabulate_codebooks(void) {
    tabulate_pairs();
    tabulate_iq3(iq3_s_codebook(), IQ3_S_ENTRIES, iq3_s_palette(&(struct block_iq3_s){0}, 0),
                 &iq3_s_tables);
    tabulate_iq3(iq3_xxs_codebook(), IQ3_XXS_ENTRIES,
                 iq3_xxs_palette(&(struct block_iq3_xxs){0}, 0), &iq3_xxs_tables);
}

/* Byte e of picks[0] and picks[1] is entry e's of that half of a unit. */
VECTOR void set_iq3_half(struct weight_tile *tile, const struct iq3_tables *tables, int half,
                         const words picks[2], words signs) {
    tile->bias = IQ3_BIAS;
    tile->largest_code = 2 * IQ3_BIAS;
    words joined[2];
    join_bytes(picks[0], picks[1], joined);
    UNROLLED for (int e = 0; e < 4; e++) {
        int j = 4 * half + e;
        tile->codes[j] = look_up_64(
            tables->values, select_bits(each_byte(7), cut_into_bytes(joined[e % 2], e / 2 * 16, 4),
                                        cut_into_bytes(signs, 4 * j - 3, 1)));
    }
}

VECTOR void set_iq3_s_codes(struct weight_tile *tile, const struct block_iq3_s *block,
                            words signs) {
    words high = repeat_byte(unit_bytes(block->high, sizeof *block), 0);
    UNROLLED for (int half = 0; half < 2; half++) {
        words low = every_other_word(block->low, sizeof *block, half), picks[2];
        __mmask64 ninth = has_bits(high, each_word(0x08040201u << 4 * half));
        UNROLLED for (int i = 0; i < 2; i++) picks[i] =
            look_up_512(iq3_s_tables.picks[i], low, ninth);
        set_iq3_half(tile, &iq3_s_tables, half, picks, signs);
    }
}

VECTOR void set_iq3_xxs_codes(struct weight_tile *tile, const struct block_iq3_xxs *block,
                              words signs) {
    UNROLLED for (int half = 0; half < 2; half++) {
        words entries = every_other_word(block->entries, sizeof *block, half), picks[2];
        UNROLLED for (int i = 0; i < 2; i++) picks[i] =
            look_up_256(iq3_xxs_tables.picks[i], entries);
        set_iq3_half(tile, &iq3_xxs_tables, half, picks, signs);
    }
}
