/* Products with quantised weights in AVX2: eight units at a time. */
#include "kernels/cpu/vector/tuning.h"

#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#define LANES 8
#define TARGET AVX2_TARGET
#define X86(intrinsic) _mm256_##intrinsic
#define native_words __m256i
#define native_floats __m256
#include "kernels/cpu/vector/avx2_codebooks.h"

#include <cpuid.h>
#include <pthread.h>

BINARY(dot_byte_pairs, maddubs_epi16)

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
