/* Products with quantised weights in AVX-512 with VNNI, VBMI and GFNI, as on Ice Lake, Zen 4 and
 * later: sixteen units at a time. */
#include "kernels/cpu/vector/tuning.h"

#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#define LANES 16
#define TARGET AVX2_TARGET ",avx512f,avx512bw,avx512vl,avx512vnni,avx512vbmi,gfni"
#define X86(intrinsic) _mm512_##intrinsic
#define native_words __m512i
#define native_floats __m512
#define TAILORED_UNPACK unpack_iq2_xxs_by_value
#include "kernels/cpu/vector/avx512_codebooks.h"

#include <pthread.h>

VECTOR words load_quads(const void *first, struct strides strides) {
    const uint8_t *low = first, *high = low + strides.eight;
    __m512i quads = _mm512_broadcast_i32x4(_mm_loadu_si128(first));
    if (strides.eight)
        quads = _mm512_mask_broadcast_i32x4(quads, 0xff00, _mm_loadu_si128((const void *)high));
    if (!strides.quad) return (words)quads;
    quads = _mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(low + strides.quad)), 1);
    return (words)_mm512_inserti32x4(quads, _mm_loadu_si128((const void *)(high + strides.quad)),
                                     3);
}

/* A word is broadcast as it is loaded, and a halfword is not. */
VECTOR floats load_pairs_of_halves(const void *first, size_t stride) {
    return _mm512_cvtph_ps(
        _mm256_blend_epi32(_mm256_set1_epi32((int)word_at(first)),
                           _mm256_set1_epi32((int)word_at((const uint8_t *)first + stride)), 0xf0));
}

VECTOR floats load_block_scales(const void *first, size_t stride) {
    return _mm512_moveldup_ps(load_pairs_of_halves(first, stride));
}

VECTOR void load_scales_and_minimums(const void *first, size_t stride, struct weight_tile *tile) {
    floats both = load_pairs_of_halves(first, stride);
    tile->d = _mm512_moveldup_ps(both);
    tile->m = _mm512_movehdup_ps(both);
}

VECTOR words load_widened(const void *first, size_t stride) {
    return (words)_mm512_cvtepu8_epi16(
        _mm256_loadu2_m128i((const void *)((const uint8_t *)first + stride), first));
}

VECTOR floats floats_from_low_halves(words halves) {
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

/* Four vectors hold the sixteen exponents, each in another word. */
VECTOR floats load_powers_of_two(const void *blocks) {
    const __m512i_u *vectors = blocks;
    __m512i merged = vectors[0];
    UNROLLED for (int i = 1; i < 4; i++) merged =
        _mm512_mask_mov_epi32(merged, (__mmask16)(0x1111 << i), vectors[i]);
    words places = lane_numbers() * (uint32_t)sizeof(struct block_mxfp4);
    words exponents =
        (words)_mm512_maskz_permutexvar_epi8(0x1111111111111111, (__m512i)places, merged);
    return _mm512_scalef_ps(_mm512_set1_ps(1), to_floats(exponents - 128));
}

/* The quads of a table are alike, so the bits that choose among them do no harm. */
VECTOR words look_up_nibbles(words table, words bytes) {
    return (words)_mm512_permutexvar_epi8((__m512i)bytes, (__m512i)table);
}

VECTOR words add_products(words sum, const struct weight_tile *tile, int first, int count,
                          const words q[UNIT_WORDS]) {
    UNROLLED for (int j = first; j < first + count; j++) sum =
        (words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)tile->codes[j], (__m512i)q[j]);
    return sum;
}

VECTOR words scaled_halves(const struct weight_tile *tile, const words q[UNIT_WORDS]) {
    words low = without_excess(tile, add_products(each_word(0), tile, 0, 4, q));
    words high = add_products(each_word(0), tile, 4, 4, q);
    words scales = tile->sub_scales;
    if (16 * tile->largest_code * 127 > INT16_MAX)
        return low * (words)((ints)(scales << 16) >> 16) +
               without_excess(tile, high) * (words)((ints)scales >> 16);
    return dot_int16_pairs(select_bits(each_word(0xffff), low, high << (16 - tile->excess)),
                           scales);
}

VECTOR floats unit_sums(const struct weight_tile *tile, const words q[UNIT_WORDS], words q_sums) {
    words biases = each_int16(-tile->bias), sum = {0};
    if (tile->scaling == SCALED_BY_HALF) {
        sum = scaled_halves(tile, q);
        if (tile->bias)
            sum = (words)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)q_sums,
                                             (__m512i)multiply_int16(tile->sub_scales, biases));
        return to_floats(sum);
    }
    if (tile->bias) sum = tile->bias_is_in_sums ? q_sums : dot_int16_pairs(q_sums, biases);
    floats unscaled = to_floats(add_products(sum, tile, 0, UNIT_WORDS, q));
    if (tile->scaling == UNSCALED) return unscaled;
    /* Both factors are exact, so this rounds as the integer product would. */
    return unscaled * to_floats(tile->sub_scales);
}

/* The codes stay where they are in their bytes; only their sums are shifted down. */
VECTOR void set_two_bit_codes(struct weight_tile *tile, const uint8_t rows[2][32],
                              size_t block_bytes) {
    tile->has_excess = true;
    tile->excess = lane_numbers() % 4 * 2;
    tile->largest_code = 3;
    __m512i near = _mm512_loadu_si512(rows),
            far = _mm512_loadu_si512((const uint8_t *)rows + block_bytes);
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        (words)_mm512_permutex2var_epi32(near, (__m512i)(lane_numbers() / 4 * 8 + j), far) &
        each_byte(3) << tile->excess;
}

VECTOR void take_codes_as_signed(struct weight_tile *tile) {
    tile->bias = 128;
    tile->largest_code = 255;
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] ^= each_byte(128);
}

VECTOR words gather(const uint32_t *table, words indices) {
    return (words)_mm512_i32gather_epi32((__m512i)indices, table, sizeof *table);
}

const struct cpu_kernels *avx512_kernels(void) {
    static const struct cpu_kernels kernels = {
        "avx512", avx2_round_in_sixteens,
        .tailored = {TYPE_IQ2_XXS, round_by_value, multiply_iq2_xxs_by_value},
        .multiply_rounded = multiply_rounded, AVX2_FLOAT_KERNELS};
    static pthread_once_t tabulated = PTHREAD_ONCE_INIT;
    if (!avx2_kernels() || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512vl") || !__builtin_cpu_supports("avx512vnni") ||
        !__builtin_cpu_supports("avx512vbmi") || !__builtin_cpu_supports("gfni"))
        return NULL;
    pthread_once(&tabulated, tabulate_codebooks);
    return &kernels;
}
#else
const struct cpu_kernels *avx512_kernels(void) {
    return NULL;
}
#endif
