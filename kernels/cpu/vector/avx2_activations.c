/* Rounding a product's inputs, and an expert's activation, in AVX2. */
#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#include "kernels/cpu/vector/avx2.h"

#include <string.h>

enum { UNIT_VECTORS = UNIT_VALUES / 8, EIGHT_UNITS = 8 * UNIT_VALUES };

/* Magnitudes order as their bits do, with NaN above infinity. */
AVX2_INLINE __m256i largest_magnitudes(const float *x) {
    __m256i each[8], twos[4], fours[2];
    for (size_t u = 0; u < 8; u++, x += UNIT_VALUES) {
        each[u] = _mm256_setzero_si256();
        for (size_t v = 0; v < UNIT_VECTORS; v++)
            each[u] = _mm256_max_epu32(each[u], (__m256i)_mm256_loadu_ps(x + 8 * v) &
                                                    _mm256_set1_epi32(INT32_MAX));
    }
    for (size_t i = 0; i < 4; i++)
        twos[i] = _mm256_max_epu32(_mm256_unpacklo_epi32(each[2 * i], each[2 * i + 1]),
                                   _mm256_unpackhi_epi32(each[2 * i], each[2 * i + 1]));
    for (size_t i = 0; i < 2; i++)
        fours[i] = _mm256_max_epu32(_mm256_unpacklo_epi64(twos[2 * i], twos[2 * i + 1]),
                                    _mm256_unpackhi_epi64(twos[2 * i], twos[2 * i + 1]));
    return _mm256_max_epu32(_mm256_permute2x128_si256(fours[0], fours[1], 0x20),
                            _mm256_permute2x128_si256(fours[0], fours[1], 0x31));
}

/* Packing leaves a unit's even words in the low half and its odd words in the high. */
AVX2_INLINE __m256i round_unit(const float *x, float factor) {
    __m256i q[UNIT_VECTORS];
    for (size_t v = 0; v < UNIT_VECTORS; v++)
        q[v] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * v) * factor);
    return _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
}

/* pairs[k] has word 2k of four units, then word 2k + 1. */
AVX2_INLINE void round_four_units(const float *x, const float *factors, __m256i pairs[4]) {
    __m256i units[4];
    for (size_t u = 0; u < 4; u++) units[u] = round_unit(x + u * UNIT_VALUES, factors[u]);
    __m256i low01 = _mm256_unpacklo_epi32(units[0], units[1]),
            high01 = _mm256_unpackhi_epi32(units[0], units[1]);
    __m256i low23 = _mm256_unpacklo_epi32(units[2], units[3]),
            high23 = _mm256_unpackhi_epi32(units[2], units[3]);
    pairs[0] = _mm256_unpacklo_epi64(low01, low23);
    pairs[1] = _mm256_unpackhi_epi64(low01, low23);
    pairs[2] = _mm256_unpacklo_epi64(high01, high23);
    pairs[3] = _mm256_unpackhi_epi64(high01, high23);
}

AVX2_INLINE __m256i sum_of_half(const __m256i words[4]) {
    __m256i sum = _mm256_setzero_si256();
    for (size_t j = 0; j < 4; j++)
        sum = _mm256_add_epi16(sum, _mm256_maddubs_epi16(_mm256_set1_epi8(1), words[j]));
    return _mm256_madd_epi16(sum, _mm256_set1_epi16(1));
}

/* Their words go `step` vectors apart. */
AVX2 static void round_eight_units(const float *x, __m256i *to, size_t step) {
    __m256 peaks = (__m256)largest_magnitudes(x);
    __m256i finite = (__m256i)(peaks < INFINITY),
            kept = finite & (__m256i)(peaks >= UNIT_SMALLEST_PEAK);
    _mm256_store_si256(to + ROUNDED_DX * step,
                       ((__m256i)(peaks / 127) & kept) | ((__m256i)_mm256_set1_ps(NAN) & ~finite));
    float factors[8];
    _mm256_storeu_ps(factors, 127 / peaks);
    __m256i front[4], back[4], words[UNIT_WORDS];
    round_four_units(x, factors, front);
    round_four_units(x + EIGHT_UNITS / 2, factors + 4, back);
    for (size_t k = 0; k < 4; k++) {
        words[2 * k] = _mm256_permute2x128_si256(front[k], back[k], 0x20) & kept;
        words[2 * k + 1] = _mm256_permute2x128_si256(front[k], back[k], 0x31) & kept;
    }
    for (size_t j = 0; j < UNIT_WORDS; j++) _mm256_store_si256(to + j * step, words[j]);
    _mm256_store_si256(to + ROUNDED_SUMS * step,
                       _mm256_blend_epi16(sum_of_half(words),
                                          _mm256_slli_epi32(sum_of_half(words + 4), 16), 0xaa));
}

AVX2_INLINE void round_strips(size_t strip_units, const float *x, uint32_t cols,
                              struct rounded_tile *tiles) {
    for (size_t first = 0; first < cols || first % TILE_VALUES; first += EIGHT_UNITS) {
        float padded[EIGHT_UNITS];
        bool is_short = first + EIGHT_UNITS > cols;
        if (is_short) memset(padded, 0, sizeof padded);
        if (is_short && first < cols) memcpy(padded, x + first, (cols - first) * sizeof *x);
        uint32_t *to = (uint32_t *)tiles + rounded_place(strip_units, first / UNIT_VALUES, 0);
        round_eight_units(is_short ? padded : x + first, (__m256i *)to, strip_units / 8);
    }
}

AVX2 void avx2_round_in_eights(const float *x, uint32_t cols, struct rounded_tile *tiles) {
    round_strips(8, x, cols, tiles);
}

AVX2 void avx2_round_in_sixteens(const float *x, uint32_t cols, struct rounded_tile *tiles) {
    round_strips(16, x, cols, tiles);
}

AVX2_INLINE __m256 fused(__m256 a, __m256 b, float c) {
    return _mm256_fmadd_ps(a, b, _mm256_set1_ps(c));
}

/* fixed_exp(), step for step. Where either operand is NaN, max and min give their second. */
AVX2_INLINE __m256 fixed_exps(__m256 x) {
    x = _mm256_min_ps(_mm256_max_ps(x, _mm256_set1_ps(-87)), _mm256_set1_ps(88));
    __m256 twos = _mm256_round_ps(x * 0x1.715476p+0f, _MM_FROUND_CUR_DIRECTION);
    __m256 r = _mm256_fmadd_ps(twos, _mm256_set1_ps(-0x1.62e4p-1f), x);
    r = _mm256_fmadd_ps(twos, _mm256_set1_ps(-0x1.7f7d1cp-20f), r);
    __m256 series = _mm256_set1_ps(1.0f / 5040);
    static const float TERMS[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    for (size_t i = 0; i < sizeof TERMS / sizeof *TERMS; i++) series = fused(series, r, TERMS[i]);
    __m256i exponents = _mm256_add_epi32(_mm256_cvttps_epi32(twos), _mm256_set1_epi32(127));
    return series * (__m256)_mm256_slli_epi32(exponents, 23);
}

/* activated() of eight. */
AVX2_INLINE __m256 activate_eight(enum activation activation, __m256 gate, __m256 up,
                                  __m256 limit) {
    float slope = activation == ACTIVATION_SWIGLU ? 1.0f : 1.702f;
    float shift = activation == ACTIVATION_SWIGLU ? -0.0f : 1.0f;
    gate = _mm256_min_ps(limit, gate);
    up = _mm256_blendv_ps(_mm256_max_ps(-limit, up), limit, (__m256)(up > limit));
    return gate / (1.0f + fixed_exps(-(slope * gate))) * (up + shift);
}

AVX2 void avx2_activate(enum activation activation, const float *gate, const float *up, float limit,
                        uint32_t count, float *out) {
    for (uint32_t i = 0; i < count; i += 8) {
        __m256i wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(count - i)),
                                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        __m256 values = activate_eight(activation, _mm256_maskload_ps(gate + i, wanted),
                                       _mm256_maskload_ps(up + i, wanted), _mm256_set1_ps(limit));
        /* A masked store is slow on AMD's processors. */
        if (count - i >= 8)
            _mm256_storeu_ps(out + i, values);
        else
            for (uint32_t k = 0; k < count - i; k++) out[i + k] = values[k];
    }
}
#endif
