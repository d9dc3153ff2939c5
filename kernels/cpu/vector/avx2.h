/* What the AVX2 and AVX-512 kernels share. */
#pragma once

#include "kernels/cpu/kernels.h"

#include <immintrin.h>

#define AVX2_TARGET "avx2,fma,f16c"
#define AVX2 __attribute__((target(AVX2_TARGET)))
#define AVX2_INLINE static inline __attribute__((always_inline)) AVX2

/* The kernels that work on floats, which wider vectors would speed little. */
rounding_kernel avx2_round_in_eights, avx2_round_in_sixteens;
product_kernel avx2_multiply_floats;
void avx2_activate(enum activation, const float *gate, const float *up, float limit, uint32_t count,
                   float *out);
void avx2_score(const struct cache_rows *, const float *query, float *scores);
void avx2_blend(const struct cache_rows *, const float *weights, float *sum);

#define AVX2_FLOAT_KERNELS                                                                         \
    .multiply_floats = avx2_multiply_floats, .activate = avx2_activate, .score = avx2_score,       \
    .blend = avx2_blend

AVX2_INLINE float sum_of_eight(__m256 eight) {
    __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

/* sum_of_eight() of four vectors. */
AVX2_INLINE __m128 sums_of_eights(const __m256 eights[4]) {
    __m256 fours[2];
    for (int i = 0; i < 2; i++)
        fours[i] = _mm256_blend_ps(eights[i], eights[i + 2], 0xf0) +
                   _mm256_permute2f128_ps(eights[i], eights[i + 2], 0x21);
    __m256 twos =
        _mm256_shuffle_ps(fours[0], fours[1], 0x44) + _mm256_shuffle_ps(fours[0], fours[1], 0xee);
    return _mm_hadd_ps(_mm256_castps256_ps128(twos), _mm256_extractf128_ps(twos, 1));
}

AVX2_INLINE float sum_tree(const __m256 lanes[DOT_LANES / 8]) {
    return sum_of_eight((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
}

/* Weights are read once, from RAM, and the hardware's prefetcher starts afresh on every page. This
 * distance covers RAM's latency at the rate of one core. */
enum { PREFETCH_BYTES = 3072, PREFETCH_LINE = 64, PREFETCH_LOCALITY = 3 };

AVX2_INLINE void prefetch(const uint8_t *at, size_t bytes) {
    for (size_t i = 0; i < bytes; i += PREFETCH_LINE)
        __builtin_prefetch(at + i, 0, PREFETCH_LOCALITY);
}

/* It goes past a run's end, as the same thread is likely to take the next. */
AVX2_INLINE void prefetch_ahead(const uint8_t *at, size_t bytes) {
    prefetch(at + PREFETCH_BYTES, bytes);
}
