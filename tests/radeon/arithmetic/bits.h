/* Floats and halves as bits. Nothing here branches, so that loops over lanes vectorise. */
#pragma once

#include <cmath>
#include <cstdint>

namespace radeon {

template <typename To, typename From>
inline To cast_bits(From value) {
    return __builtin_bit_cast(To, value);
}

constexpr uint32_t SIGN_BIT = 0x80000000;

/* Zeros and denormals give -127. */
inline int32_t exponent_of(float value) {
    return (int32_t)(cast_bits<uint32_t>(value) >> 23 & 255) - 127;
}

/* For -126 to 127. */
inline float power_of_two(int32_t exponent) {
    return cast_bits<float>((uint32_t)(exponent + 127) << 23);
}

inline float flush_denormal(float value) {
    uint32_t bits = cast_bits<uint32_t>(value);
    return cast_bits<float>(bits & 0x7f800000 ? bits : bits & SIGN_BIT);
}

/* Of the low 16 bits. */
inline float widen_half(uint32_t bits) {
    uint32_t magnitude = bits & 0x7fff, rebias = magnitude >= 0x7c00 ? 224 : 112;
    uint32_t denormal = cast_bits<uint32_t>((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t wide = magnitude < 0x400 ? denormal : (magnitude << 13) + (rebias << 23);
    return cast_bits<float>(wide | (bits & 0x8000) << 16);
}

/* To nearest even. */
inline uint32_t round_to_half(float value) {
    uint32_t bits = cast_bits<uint32_t>(value), magnitude = bits & ~SIGN_BIT;
    uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* From 0.5 up, a float's last place is a denormal half's. */
    uint32_t denormal = cast_bits<uint32_t>(std::fabs(value) + 0.5f) & 0x7ff;
    uint32_t finite = magnitude < 113u << 23 ? denormal : normal < 0x7c00 ? normal : 0x7c00;
    return (magnitude > 0x7f800000 ? 0x7e00 : finite) | (bits >> 16 & 0x8000);
}

/* Rounds once: on the way through a float, an inexact value is made odd. */
inline uint32_t round_to_half(double value) {
    float near = (float)value;
    uint32_t bits = cast_bits<uint32_t>(near);
    uint32_t odd = (bits - (std::fabs((double)near) > std::fabs(value))) | 1;
    return round_to_half(cast_bits<float>((double)near == value || value != value ? bits : odd));
}

} // namespace radeon
