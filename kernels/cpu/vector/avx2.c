/* Products with quantised weights in AVX2: eight units at a time. */
#include "kernels/cpu/vector/tuning.h"

#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#define LANES 8
#define TARGET AVX2_TARGET
#define X86(intrinsic) _mm256_##intrinsic
#define native_words __m256i
#define native_floats __m256
#include "kernels/cpu/vector/multiply.h"

#include <cpuid.h>
#include <pthread.h>

BINARY(dot_byte_pairs, maddubs_epi16)
BINARY(apply_signs, sign_epi8)

VECTOR words load_quads(const void *first, struct strides strides) {
    const uint8_t *second = (const uint8_t *)first + strides.quad;
    return (words)_mm256_loadu2_m128i((const __m128i_u *)second, (const __m128i_u *)first);
}

VECTOR floats load_block_scales(const void *first, size_t stride) {
    (void)stride;
    return _mm256_cvtph_ps(_mm_set1_epi16(*(const int16_t *)first));
}

VECTOR void load_scales_and_minimums(const void *first, size_t stride, struct weight_tile *tile) {
    tile->d = load_block_scales(first, stride);
    tile->m = load_block_scales((const uint16_t *)first + 1, stride);
}

VECTOR words load_widened(const void *first, size_t stride) {
    (void)stride;
    return (words)_mm256_cvtepu8_epi16(_mm_loadu_si128(first));
}

VECTOR floats floats_from_low_halves(words halves) {
    __m256i low = (__m256i)(halves & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

/* The two smallest are denormal, where the first formula gives less than the second. */
VECTOR floats load_powers_of_two(const void *blocks) {
    words exponent = load_column(blocks, sizeof(struct block_mxfp4)) & 255;
    return (floats)_mm256_max_epi32((__m256i)((exponent - 1) << 23),
                                    (__m256i)((exponent + 1) << 21));
}

VECTOR words look_up_nibbles(words table, words bytes) {
    return look_up_bytes(table, bytes & each_byte(15));
}

/* Sums in 16 bits for as long as the largest code allows, and scales as it widens. */
VECTOR floats unit_sums(const struct weight_tile *tile, const words q[UNIT_WORDS], words q_sums) {
    int words_that_fit = INT16_MAX / (2 * 127 * tile->largest_code);
    int words_alike = tile->scaling == SCALED_BY_HALF ? UNIT_WORDS / 2 : UNIT_WORDS;
    words sum = {0}, narrow = {0}, scales = each_int16(1);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
        words x = tile->has_signs ? apply_signs(q[j], tile->signs[j]) : q[j];
        words pairs = dot_byte_pairs(tile->codes[j], x);
        narrow = j % words_alike % words_that_fit ? add_int16(narrow, pairs) : pairs;
        if (tile->scaling != UNSCALED) scales = repeat_int16(tile->sub_scales, j / words_alike);
        if ((j + 1) % words_alike % words_that_fit == 0) sum += dot_int16_pairs(narrow, scales);
    }
    sum = without_excess(tile, sum);
    if (!tile->bias) return to_floats(sum);
    if (tile->scaling == SCALED_BY_HALF) scales = tile->sub_scales;
    return to_floats(sum - dot_int16_pairs(q_sums, multiply_int16(scales, each_int16(tile->bias))));
}

/* A biased code of up to 255 would saturate dot_byte_pairs(). */
VECTOR void take_codes_as_signed(struct weight_tile *tile) {
    tile->has_signs = true;
    tile->largest_code = 128;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
        tile->signs[j] = tile->codes[j];
        tile->codes[j] = (words)_mm256_abs_epi8((__m256i)tile->codes[j]);
    }
}

VECTOR void negate_codes(struct weight_tile *tile, words signs) {
    /* The sum carries a byte's own sign bit to its top, and is never zero. */
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->signs[j] =
        add_bytes(repeat_byte(signs, j / 2) & 0x08040201u << j % 2 * 4, each_byte(127));
    tile->has_signs = true;
}

/* Odd units keep their codes two bits up, which spares most shifts. */
VECTOR void set_two_bit_codes(struct weight_tile *tile, const uint8_t rows[2][32],
                              size_t block_bytes) {
    tile->has_excess = true;
    tile->excess = lane_numbers() % 2 * 2;
    tile->largest_code = 12;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) {
        words packed = half_rows(rows[0], 32, block_bytes, j / 4);
        tile->codes[j] = spread_pair(packed, packed >> 4, j % 4) & each_byte(3) << tile->excess;
    }
}

/* Broadcasts and blends are as fast as a gather on Zen 3, and do not depend on a fast one. Without
 * `volatile`, the compiler would extract the indices one by one. */
VECTOR words gather(const uint32_t *table, words indices) {
    volatile words stored = indices;
    const volatile uint32_t *at = (const volatile uint32_t *)&stored;
    __m256i each[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) each[i] = _mm256_set1_epi32((int)table[at[i]]);
    UNROLLED for (int i = 0; i < LANES; i += 2) each[i] =
        _mm256_blend_epi32(each[i], each[i + 1], 0xaa);
    return (words)_mm256_blend_epi32(_mm256_blend_epi32(each[0], each[2], 0xcc),
                                     _mm256_blend_epi32(each[4], each[6], 0xcc), 0xf0);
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

const struct cpu_kernels *avx2_kernels(void) {
    static const struct cpu_kernels kernels = {
        "avx2", avx2_round_in_eights, .multiply_rounded = multiply_rounded, AVX2_FLOAT_KERNELS};
    static pthread_once_t tabulated = PTHREAD_ONCE_INIT;
    unsigned eax, ebx, ecx, edx;
    bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
    if (!has_f16c || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    pthread_once(&tabulated, tabulate_iq3);
    return &kernels;
}
#else
const struct cpu_kernels *avx2_kernels(void) {
    return NULL;
}
#endif
