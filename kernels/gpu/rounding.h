/* Activations rounded to int8, as docs/arithmetic.md defines. */
#pragma once

#include "kernels/gpu/weights/floats.h"

struct alignas(8) unit_header {
    float scale;
    int16_t sums[2]; /* of each half's codes */
};

struct rounded_unit {
    uint4 halves[2];
    unit_header header;
};

enum { ROUNDED_UNIT_BYTES = 2 * sizeof(uint4) + sizeof(unit_header) };

/* Room for `capacity` units, kept as three arrays so that a warp's reads are contiguous. */
struct rounded_units {
    uint4 *memory;
    size_t capacity;

    __device__ __forceinline__ uint4 *halves(uint32_t half) const {
        return memory + half * capacity;
    }
    __device__ __forceinline__ unit_header *headers() const {
        return (unit_header *)halves(2);
    }
    __device__ __forceinline__ rounded_unit operator[](size_t unit) const {
        return {{halves(0)[unit], halves(1)[unit]}, headers()[unit]};
    }
    __device__ __forceinline__ void set(size_t unit, const rounded_unit &to) const {
        halves(0)[unit] = to.halves[0];
        halves(1)[unit] = to.halves[1];
        headers()[unit] = to.header;
    }
};

DEVICE octet octet_of(float4 front, float4 back) {
    return {{front.x, front.y, front.z, front.w, back.x, back.y, back.z, back.w}};
}

DEVICE octet read_octet(const float *values, size_t index) {
    const float4 *from = (const float4 *)values + 2 * index;
    return octet_of(from[0], from[1]);
}

/* Adding 1.5 * 2^23 leaves the nearest integer in the low bits, and is quicker than converting. */
DEVICE uint32_t round_four(const float *values, float factor) {
    uint32_t codes = 0;
    for (uint32_t i = 0; i < 4; i++)
        codes |= (float_bits(values[i] * factor + 0x1.8p23f) & 255) << 8 * i;
    return codes;
}

/* The whole warp calls this, each four lanes with the octets of one unit in order. Lanes that are
 * past the end pass any values, and false for `wanted`. */
DEVICE void round_octet(const octet &x, size_t index, bool wanted, rounded_units to) {
    /* As integers, magnitudes keep their order and NaN beats them all. */
    uint32_t peak_bits = 0;
    for (float value : x.at) peak_bits = max(peak_bits, float_bits(value) & 0x7fffffffu);
    peak_bits = max(peak_bits, shuffle_xor(peak_bits, 1));
    peak_bits = max(peak_bits, shuffle_xor(peak_bits, 2));
    float peak = float_from_bits(peak_bits);
    bool finite = peak < INFINITY, usable = finite && peak >= UNIT_SMALLEST_PEAK;

    float factor = 127.0f / peak;
    uint2 codes = make_uint2(0, 0);
    if (usable) codes = make_uint2(round_four(x.at, factor), round_four(x.at + 4, factor));
    int32_t sum = dot4(codes.x, 0x01010101, dot4(codes.y, 0x01010101, 0));
    sum += shuffle_xor(sum, 1);
    if (!wanted) return;

    size_t unit = index / 4;
    uint32_t half = index / 2 % 2;
    ((uint2 *)(to.halves(half) + unit))[index % 2] = codes;
    if (index % 2 == 0) to.headers()[unit].sums[half] = (int16_t)sum;
    if (index % 4 == 1) to.headers()[unit].scale = usable ? peak / 127.0f : finite ? 0.0f : NAN;
}
