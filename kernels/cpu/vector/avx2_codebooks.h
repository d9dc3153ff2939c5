/* The codebooks of two and three bits in AVX2, whose entries are loaded one by one. */
#pragma once

#include "kernels/cpu/vector/multiply.h"

BINARY(apply_signs, sign_epi8)

/* Negates code i of a unit where bit i of its word is set. */
VECTOR void negate_codes(struct weight_tile *tile, words signs) {
    /* The sum carries a byte's own sign bit to its top, and is never zero. */
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->signs[j] =
        add_bytes(repeat_byte(signs, j / 2) & 0x08040201u << j % 2 * 4, each_byte(127));
    tile->has_signs = true;
}

enum { IQ3_S_BIAS = 15 };

/* The IQ3 codebooks as magnitudes, laid out so that a blend can read its lane from them. */
static struct {
    words iq3_s[IQ3_S_ENTRIES];                        /* biased, and in every lane */
    uint32_t iq3_xxs[LANES + IQ3_XXS_ENTRIES + LANES]; /* read at any offset */
} blendable;

static uint32_t magnitudes_of(struct palette_unit unit, uint32_t picks) {
    uint32_t magnitudes = 0;
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t pick = word_field(picks, i, 8);
        magnitudes |= word_field(unit.levels[pick / 4], pick % 4, 8) << 8 * i;
    }
    return magnitudes;
}

__attribute__((target(TARGET))) static void tabulate_iq3(void) {
    struct palette_unit s = iq3_s_palette(&(struct block_iq3_s){0}, 0);
    struct palette_unit xxs = iq3_xxs_palette(&(struct block_iq3_xxs){0}, 0);
    for (int entry = 0; entry < IQ3_S_ENTRIES; entry++)
        blendable.iq3_s[entry] =
            each_word(magnitudes_of(s, iq3_s_codebook()[entry])) + each_byte(IQ3_S_BIAS);
    for (int entry = 0; entry < IQ3_XXS_ENTRIES; entry++)
        blendable.iq3_xxs[LANES + entry] = magnitudes_of(xxs, iq3_xxs_codebook()[entry]);
}

/* `into`, with one lane from the vector at `from`. */
VECTOR words blend_lane(words into, const void *from, int lane) {
    __m256i source = _mm256_loadu_si256(from);
#define BLEND(LANE)                                                                                \
    if (lane == (LANE)) return (words)_mm256_blend_epi32((__m256i)into, source, 1 << (LANE));
    BLEND(1) BLEND(2) BLEND(3) BLEND(4) BLEND(5) BLEND(6) BLEND(7) return (words)source;
}

/* Of sixteen entries of the codebook, in steps of 8 bytes, which an address can scale for free. */
VECTOR words iq3_s_offsets(const struct block_iq3_s *block, size_t first_unit) {
    words low = (words)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)block->low[first_unit]));
    words high = (words)_mm256_set1_epi16(*(const int16_t *)&block->high[first_unit]);
    high &= each_word(0x00020001) << lane_numbers() * 2;
    return (low | (words)_mm256_min_epu16((__m256i)high, _mm256_set1_epi16(1)) << 8) *
           (uint32_t)(sizeof(words) / 8);
}

VECTOR void set_iq3_s_codes(struct weight_tile *tile, const struct block_iq3_s *block,
                            words signs) {
    volatile union {
        words vectors[4];
        uint64_t fours[SUPER_UNITS][2];
    } offsets;
    UNROLLED for (size_t i = 0; i < 4; i++) offsets.vectors[i] = iq3_s_offsets(block, 2 * i);
    UNROLLED for (int half = 0; half < 2; half++) {
        UNROLLED for (int u = 0; u < SUPER_UNITS; u++) {
            uint64_t four = offsets.fours[u][half];
            UNROLLED for (int j = 4 * half; j < 4 * half + 4; j++, four >>= 16) tile->codes[j] =
                blend_lane(tile->codes[j], (const uint64_t *)blendable.iq3_s + (uint16_t)four, u);
        }
    }
    /* For an odd m, 15 - m is (15 + m) ^ 30. The top bit of a byte of signs negates its 30. */
    tile->bias = IQ3_S_BIAS;
    tile->largest_code = 2 * IQ3_S_BIAS;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] ^=
        apply_signs(each_word(j % 2 ? 0xe21e1e1e : 0x1e1e1e1e),
                    repeat_byte(signs, j / 2) & 0x08040201u << j % 2 * 4);
}

VECTOR void set_iq3_xxs_codes(struct weight_tile *tile, const struct block_iq3_xxs *block,
                              words signs) {
    UNROLLED for (size_t half = 0; half < 2; half++) {
        UNROLLED for (int u = 0; u < SUPER_UNITS; u++) {
            uint32_t four = word_at(&block->entries[u][2 * half]);
            UNROLLED for (size_t j = 4 * half; j < 4 * half + 4; j++, four >>= 8) tile->codes[j] =
                blend_lane(tile->codes[j], &blendable.iq3_xxs[LANES - u] + (uint8_t)four, u);
        }
    }
    tile->largest_code = 62;
    negate_codes(tile, signs);
}

/* Entry e of units u, u + 1, u + 4 and u + 5. */
VECTOR words codebook_entries(const struct block_iq2_xxs *block, int u, int e) {
    __m256i each[4];
    UNROLLED for (int i = 0; i < 4; i++) each[i] = _mm256_set1_epi64x(
        (int64_t)iq2_xxs_codebook()[block->units[u + i % 2 + i / 2 * 4].entries[e]]);
    return (words)_mm256_blend_epi32(_mm256_blend_epi32(each[0], each[1], 0xcc),
                                     _mm256_blend_epi32(each[2], each[3], 0xcc), 0xf0);
}

VECTOR void unpack_iq2_xxs(const void *blocks, struct weight_tile *tile) {
    const struct block_iq2_xxs *block = blocks;
    *tile = (struct weight_tile){.largest_code = 43, .scaling = SCALED_BY_UNIT};
    struct strides strides = {.quad = 4 * sizeof *block->units};
    words fields = SHUFFLE(load_quads(&block->units[0], strides),
                           load_quads(&block->units[2], strides), 1, 3, 1, 3);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j += 2) {
        words near = codebook_entries(block, 0, j / 2), far = codebook_entries(block, 2, j / 2);
        tile->codes[j] = SHUFFLE(near, far, 0, 2, 0, 2);
        tile->codes[j + 1] = SHUFFLE(near, far, 1, 3, 1, 3);
    }
    negate_codes(tile, sign_bytes(fields));
    tile->sub_scales = fields >> 27 | 1;
    tile->d = load_block_scales(&block->scale, sizeof *block) * 0.125f;
}

VECTOR void set_iq2_xs_codes(struct weight_tile *tile, const struct block_iq2_xs *block) {
    words codes[2], sevens = {0};
    unit_word_pairs(block->codes, sizeof *block, codes);
    UNROLLED for (int e = 0; e < 4; e++) {
        words code = field_of(codes[e / 2], e % 2, 16);
        set_eight(tile, e, levels_of(iq2_scales(0, 0)), gather(iq2_xs_codebook(), code & 511));
        sevens |= code >> 9 << 8 * e;
    }
    negate_codes(tile, add_eighth_signs(sevens));
}

VECTOR void set_iq2_s_codes(struct weight_tile *tile, const struct block_iq2_s *block) {
    words low = unit_words(block->low, sizeof *block),
          high = unit_bytes(block->high, sizeof *block);
    UNROLLED for (int e = 0; e < 4; e++) {
        words entries = field_of(low, e, 8) | field_of(high, e, 2) << 8;
        set_eight(tile, e, levels_of(iq2_scales(0, 0)), gather(iq2_s_codebook(), entries));
    }
    negate_codes(tile, unit_words(block->signs, sizeof *block));
}
