/* Operations that the scalar and the vector units share, where C++ has none or differs. */
#pragma once

#include "tests/radeon/arithmetic/bits.h"

#include <bit>

namespace radeon {

/* `width` bits from bit `first`, sign-extended if T is signed. */
template <typename T>
T bit_field(T word, uint32_t first, uint32_t width) {
    if (width == 0) return 0;
    if (first + width >= 32) return word >> first;
    return (T)((uint32_t)word << (32 - first - width)) >> (32 - width);
}

inline uint32_t reverse_bits(uint32_t word) {
    word = (word >> 1 & 0x55555555) | (word & 0x55555555) << 1;
    word = (word >> 2 & 0x33333333) | (word & 0x33333333) << 2;
    return __builtin_bswap32((word >> 4 & 0x0f0f0f0f) | (word & 0x0f0f0f0f) << 4);
}

inline int32_t leading_zeros(uint32_t word) {
    return word ? std::countl_zero(word) : -1;
}

inline int32_t trailing_zeros(uint32_t word) {
    return word ? std::countr_zero(word) : -1;
}

/* A number beats a NaN, and +0 is greater than -0. */
inline float greater_of(float a, float b) {
    float tied = cast_bits<float>(cast_bits<uint32_t>(a) & cast_bits<uint32_t>(b));
    return a == b ? tied : ((a > b) | (b != b)) ? a : b;
}

inline float lesser_of(float a, float b) {
    return -greater_of(-a, -b);
}

/* These saturate, and make zero of a NaN. */
inline int32_t truncate_to_signed(float value) {
    int32_t within = (int32_t)(std::fabs(value) < 0x1p31f ? value : 0.0f);
    return value >= 0x1p31f ? INT32_MAX : value <= -0x1p31f ? INT32_MIN : within;
}

inline uint32_t truncate_to_unsigned(float value) {
    return value >= 0x1p32f ? UINT32_MAX : (uint32_t)(value > 0 ? value : 0.0f);
}

} // namespace radeon
