/* Arithmetic on pairs of halves, each pair kept in a word with its first value low. */
#pragma once

#include "kernels/gpu/weights/read.h"

/* Eight halves, the unit in which threads move operands. */
using half_octet = words<4>;

DEVICE __half2 pair_of(uint32_t bits) {
    __half2 pair;
    __builtin_memcpy((void *)&pair, &bits, sizeof pair);
    return pair;
}

DEVICE uint32_t bits_of(__half2 pair) {
    uint32_t bits;
    __builtin_memcpy(&bits, &pair, sizeof bits);
    return bits;
}

DEVICE uint32_t round_pair(float first, float second) {
    return bits_of(__floats2half2_rn(first, second));
}

DEVICE half_octet round_quads(float4 a, float4 b) {
    return {
        {round_pair(a.x, a.y), round_pair(a.z, a.w), round_pair(b.x, b.y), round_pair(b.z, b.w)}};
}

/* a * b + c, rounded once. */
DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
    return bits_of(__hfma2(pair_of(a), pair_of(b), pair_of(c)));
}

/* Signed bytes 2 * which and 2 * which + 1 of a word, exactly. Under an exponent of 2^10, a byte
 * is a half's own low bits. */
DEVICE uint32_t pair_from_codes(uint32_t codes, uint32_t which) {
    uint32_t raised = codes ^ 0x80808080, exponents = 0x64646464;
#if defined(__CUDACC__)
    uint32_t pair = permute(exponents, raised, which ? 0x0706 : 0x0504);
#else
    uint32_t pair = __builtin_amdgcn_perm(exponents, raised, which ? 0x04030402 : 0x04010400);
#endif
    return bits_of(__hsub2(pair_of(pair), pair_of(0x64806480))); /* 1024 + 128 */
}

/* scale * code + offset, for eight signed bytes. `scale` and `offset` are pairs. */
DEVICE half_octet scale_codes(uint32_t front, uint32_t back, uint32_t scale, uint32_t offset) {
    half_octet scaled;
#pragma unroll
    for (uint32_t i = 0; i < 4; i++)
        scaled[i] = fma_pairs(pair_from_codes(i < 2 ? front : back, i % 2), scale, offset);
    return scaled;
}

/* Whether the sign of a zero product can change how the other product of its pair is rounded. It
 * does in RDNA3's dot products and matrix units. RDNA4's are known to ignore it, and AMD's others
 * are not known to. Two zero products leave any normal sum as it is. */
#if defined(__CUDACC__) || defined(__GFX12__)
constexpr bool ZERO_SWAYS_PAIR = false;
#else
constexpr bool ZERO_SWAYS_PAIR = true;
#endif

/* sum + a . b, in floats. */
DEVICE float dot_pairs(uint32_t a, uint32_t b, float sum) {
#if defined(__HIP_DEVICE_COMPILE__) && __has_builtin(__builtin_amdgcn_fdot2)
    using pair = _Float16 __attribute__((ext_vector_type(2)));
    return __builtin_amdgcn_fdot2(__builtin_bit_cast(pair, a), __builtin_bit_cast(pair, b), sum,
                                  false);
#elif defined(DS4P_SHIM)
    return shim_dot_pairs(pair_of(a), pair_of(b), sum);
#else
    sum = fmaf(half_to_float((uint16_t)a), half_to_float((uint16_t)b), sum);
    return fmaf(half_to_float(a >> 16), half_to_float(b >> 16), sum);
#endif
}

DEVICE half_octet load_halves(const uint16_t *from) {
    uint4 read = *reinterpret_cast<const uint4 *>(from);
    return {{read.x, read.y, read.z, read.w}};
}

DEVICE void store_halves(uint16_t *to, const half_octet &halves) {
    *reinterpret_cast<uint4 *>(to) = make_uint4(halves[0], halves[1], halves[2], halves[3]);
}
