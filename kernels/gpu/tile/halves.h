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

DEVICE half_octet round_to_halves(const float (&values)[8]) {
    return {{round_pair(values[0], values[1]), round_pair(values[2], values[3]),
             round_pair(values[4], values[5]), round_pair(values[6], values[7])}};
}

/* The first half of a pair, or the second, in both places. */
DEVICE uint32_t twice(uint32_t pair, uint32_t which) {
    __half half = __ushort_as_half((uint16_t)(pair >> 16 * which));
    return bits_of(__halves2half2(half, half));
}

DEVICE uint32_t subtract_pairs(uint32_t a, uint32_t b) {
    return bits_of(__hsub2(pair_of(a), pair_of(b)));
}

/* a * b + c, rounded once. */
DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
    return bits_of(__hfma2(pair_of(a), pair_of(b), pair_of(c)));
}

/* Four bytes of high:low, in the order of the nibbles of PICKS, each below 8. */
template <uint32_t PICKS>
DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high) {
#if defined(__CUDACC__)
    return permute(low, high, PICKS);
#else
    return __builtin_amdgcn_perm(high, low,
                                 (PICKS & 7) | (PICKS >> 4 & 7) << 8 | (PICKS >> 8 & 7) << 16 |
                                     PICKS >> 12 << 24);
#endif
}

/* Adds 128 to each of four signed bytes. */
DEVICE uint32_t raise_codes(uint32_t codes) {
    return codes ^ 0x80808080;
}

/* scale * code + offset, for eight raised codes. `scale` and `offset` are pairs. Under an exponent
 * of 2^10, a byte is a half's own low bits. */
DEVICE half_octet scale_raised_codes(uint32_t front, uint32_t back, uint32_t scale,
                                     uint32_t offset) {
    constexpr uint32_t EXPONENTS = 0x64646464, RAISE = 0x64806480; /* 1024 + 128 */
    half_octet pairs = {{pick_bytes<0x0504>(EXPONENTS, front), pick_bytes<0x0706>(EXPONENTS, front),
                         pick_bytes<0x0504>(EXPONENTS, back), pick_bytes<0x0706>(EXPONENTS, back)}};
#pragma unroll
    for (uint32_t &pair : pairs.at) pair = fma_pairs(subtract_pairs(pair, RAISE), scale, offset);
    return pairs;
}

DEVICE half_octet scale_codes(uint32_t front, uint32_t back, uint32_t scale, uint32_t offset) {
    return scale_raised_codes(raise_codes(front), raise_codes(back), scale, offset);
}

/* Four halves and then their negatives, as tables of their low and their high bytes. */
struct signed_levels {
    uint2 low, high;

    __device__ __forceinline__ void set(uint32_t front, uint32_t back) {
        low.x = low.y = pick_bytes<0x6420>(front, back);
        high.x = pick_bytes<0x7531>(front, back);
        high.y = high.x ^ 0x80808080;
    }

    /* In the order of look_up_in_8(). */
    __device__ __forceinline__ half_octet look_up(uint32_t picks) const {
#if defined(__CUDACC__)
        uint2 l = make_uint2(permute(low.x, low.y, picks), permute(low.x, low.y, picks >> 16));
        uint2 h = make_uint2(permute(high.x, high.y, picks), permute(high.x, high.y, picks >> 16));
        return {{pick_bytes<0x6240>(l.x, h.x), pick_bytes<0x6240>(l.y, h.y),
                 pick_bytes<0x7351>(l.x, h.x), pick_bytes<0x7351>(l.y, h.y)}};
#else
        uint2 l = look_up_in_8(low, picks), h = look_up_in_8(high, picks);
        return {{pick_bytes<0x5140>(l.x, h.x), pick_bytes<0x7362>(l.x, h.x),
                 pick_bytes<0x5140>(l.y, h.y), pick_bytes<0x7362>(l.y, h.y)}};
#endif
    }
};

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
