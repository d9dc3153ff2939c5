/* HIP's half type, for the host. The compiler converts, so our own conversions are not trusted. */
#pragma once

#include "tests/radeon/arithmetic/dot.h"

#include <cstdint>

using __half = _Float16;

inline float __half2float(__half value) {
    return value;
}

inline __half __float2half_rn(float value) {
    return static_cast<__half>(value);
}

inline __half __ushort_as_half(uint16_t bits) {
    return __builtin_bit_cast(__half, bits);
}

inline uint16_t __half_as_ushort(__half value) {
    return __builtin_bit_cast(uint16_t, value);
}

struct __half2 {
    __half x, y;
};

inline __half2 __halves2half2(__half x, __half y) {
    return {x, y};
}

inline __half2 __floats2half2_rn(float x, float y) {
    return {__float2half_rn(x), __float2half_rn(y)};
}

inline __half2 __hsub2(__half2 a, __half2 b) {
    return __floats2half2_rn(float{a.x} - b.x, float{a.y} - b.y);
}

/* v_dot2_f32_f16 as RDNA3 rounds it, which is the least forgiving way. */
inline float shim_dot_pairs(__half2 a, __half2 b, float sum) {
    return radeon::rdna3_dot2(a.x, b.x, a.y, b.y, sum);
}

/* This rounds twice, which matters only within 2^-24 of a tie. */
inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
    return __floats2half2_rn(float{a.x} * b.x + c.x, float{a.y} * b.y + c.y);
}
