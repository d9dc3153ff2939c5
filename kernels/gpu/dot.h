/* The steps of a dot product, in the order of docs/arithmetic.md. A warp's lanes are its lanes. */
#pragma once

#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/rounding.h"
#include "kernels/gpu/weights/nibbles.h"
#include "kernels/gpu/weights/q2_k.h"
#include "kernels/gpu/weights/q3_k.h"

static_assert(+WARP == +DOT_LANES && WARP * +OCTET_VALUES == FLOAT_LANES);

DEVICE int32_t dot_half(const packed_unit &w, const rounded_unit &x, uint32_t half, int32_t sum) {
    sum = dot4(w.codes[4 * half], x.halves[half].x, sum);
    sum = dot4(w.codes[4 * half + 1], x.halves[half].y, sum);
    sum = dot4(w.codes[4 * half + 2], x.halves[half].z, sum);
    return dot4(w.codes[4 * half + 3], x.halves[half].w, sum);
}

template <typename W>
DEVICE float add_sums(float lane, const packed_unit &w, const rounded_unit &x, int32_t scaled,
                      int32_t offset) {
    lane = fmaf(w.d * x.header.scale, (float)scaled, lane);
    return W::HAS_MINIMUM ? fmaf(-(w.m * x.header.scale), (float)offset, lane) : lane;
}

template <typename W>
DEVICE float add_unit(float lane, const packed_unit &w, const rounded_unit &x) {
    const int16_t *sums = x.header.sums;
    int32_t front = dot_half(w, x, 0, 0), scaled, offset;
    if constexpr (W::SCALES_HALVES) {
        scaled = w.sub_scales[0] * front + w.sub_scales[1] * dot_half(w, x, 1, 0);
        offset = w.sub_minimums[0] * sums[0] + w.sub_minimums[1] * sums[1];
    } else {
        scaled = w.sub_scales[0] * dot_half(w, x, 1, front);
        offset = w.sub_minimums[0] * (sums[0] + sums[1]);
    }
    return add_sums<W>(lane, w, x, scaled, offset);
}

template <typename W, typename Levels>
DEVICE float add_unit(float lane, const nibble_unit<Levels> &w, const rounded_unit &x) {
    int32_t sum = dot_nibbles(W::levels(), w.nibbles[0], x.halves[0].x, x.halves[1].x, 0);
    sum = dot_nibbles(W::levels(), w.nibbles[1], x.halves[0].y, x.halves[1].y, sum);
    sum = dot_nibbles(W::levels(), w.nibbles[2], x.halves[0].z, x.halves[1].z, sum);
    sum = dot_nibbles(W::levels(), w.nibbles[3], x.halves[0].w, x.halves[1].w, sum);
    return fmaf(w.d * x.header.scale, (float)(w.sub_scale * sum), lane);
}

#if defined(__CUDACC__)
/* The codes are multiplied where they lie, as unsigned bytes, and the sum is shifted instead. */
template <typename W>
DEVICE float add_unit(float lane, const q2_k_unit_in_place &w, const rounded_unit &x) {
    packed_unit scales = w;
    uint32_t mask = 0x03030303 << 2 * w.field;
    int32_t scaled = 0, sums, offset;
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t inputs[] = {x.halves[half].x, x.halves[half].y, x.halves[half].z,
                             x.halves[half].w};
        int32_t sum = 0;
        for (uint32_t i = 0; i < 4; i++)
            asm("dp4a.u32.s32 %0, %1, %2, %0;"
                : "+r"(sum)
                : "r"(w.rows[4 * half + i] & mask), "r"(inputs[i]));
        scaled += scales.sub_scales[half] * sum;
    }
    __builtin_memcpy(&sums, x.header.sums, sizeof sums);
    offset = __dp2a_lo(sums, (int32_t)fields<4>(w.subs, 1), 0);
    return add_sums<W>(lane, scales, x, scaled >> 2 * w.field, offset);
}
#endif

template <typename W>
DEVICE float add_unit(float lane, const q3_k_twin &w, const rounded_unit &x) {
    int32_t scaled = w.unit.sub_scales[0] * dot_half(w.unit, x, 0, 0) +
                     w.unit.sub_scales[1] * dot_half(w.unit, x, 1, 0);
    return add_sums<W>(lane, w.unit, x, scaled >> 2 * w.odd, 0);
}

DEVICE void add_octet(octet &sums, const octet &w, const octet &x) {
    for (uint32_t i = 0; i < OCTET_VALUES; i++) sums.at[i] = fmaf(w.at[i], x.at[i], sums.at[i]);
}

DEVICE float lane_of(const octet &sums) {
    const float *a = sums.at;
    return ((a[0] + a[1]) + (a[2] + a[3])) + ((a[4] + a[5]) + (a[6] + a[7]));
}

/* Two trees for the price of one: the first row's sum comes back in lanes 0..15 and the second's
 * in lanes 16..31. */
DEVICE float sum_two_rows(float first, float second) {
    float lanes[] = {first, second};
    return lanes_sums<WARP, 2>(lanes);
}
