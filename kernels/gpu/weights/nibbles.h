/* The types whose nibbles pick among 16 levels. */
#pragma once

#include "kernels/gpu/weights/unit.h"

/* Weight i is d * sub_scale * its level. The loaders of these types stop here, since one input
 * is multiplied by nibbles for less than it costs to look them all up. */
template <typename W>
struct nibble_unit {
    words<4> nibbles; /* values 0..15 in the low ones, 16..31 in the high */
    int32_t sub_scale = 1;
    float d;

    __device__ __forceinline__ operator packed_unit() const {
        packed_unit unit;
        unit.d = d;
        unit.sub_scales[0] = unit.sub_scales[1] = sub_scale;
        for (uint32_t i = 0; i < 4; i++) {
            uint2 found = look_up_in_16(W::levels(), nibbles[i]);
            unit.codes[i] = found.x;
            unit.codes[i + 4] = found.y;
        }
        return unit;
    }
};

/* sum + the dot products of the low nibbles' levels with `low`, and the high ones' with `high`.
 * Levels eight apart must not both be negative, and none may be 127. */
DEVICE int32_t dot_nibbles(uint4 levels, uint32_t nibbles, uint32_t low, uint32_t high,
                           int32_t sum) {
#if defined(__CUDACC__)
    /* Each nibble is looked up among both eights of levels. In the wrong one, its top bit makes it
     * give the other level's sign, 0 or -1, which the right one makes up for. */
    auto raised = [](uint32_t own, uint32_t other) { return own + (other >> 7 & 0x01010101); };
    auto add_four = [&](uint32_t front, uint32_t back, uint32_t x) {
        sum = dot4(permute(raised(levels.x, levels.z), raised(levels.y, levels.w), front), x, sum);
        sum = dot4(permute(raised(levels.z, levels.x), raised(levels.w, levels.y), back), x, sum);
    };
    uint32_t flipped = nibbles ^ 0x88888888;
    add_four(nibbles, flipped, permute(low, high, 0x5140));
    add_four(nibbles >> 16, flipped >> 16, permute(low, high, 0x7362));
    return sum;
#else
    uint2 found = look_up_in_16(levels, nibbles);
    return dot4(found.x, low, dot4(found.y, high, sum));
#endif
}
