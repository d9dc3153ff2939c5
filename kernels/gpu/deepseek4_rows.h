/* Steps on DeepSeek V4's keys and queries, with each thread holding a quad of the row. */
#pragma once

#include "kernels/deepseek4_math.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"

/* What R(position, row) does to the quad at `column`. It reads only weights. */
DEVICE quad_turns turns_at(uint32_t column, const v4_rows &rows, const float *frequencies,
                           float position) {
    uint32_t plain = rows.size - rows.rotary;
    if (column < plain || column >= rows.size) return {{1.0f, 0.0f}, {1.0f, 0.0f}};
    frequencies += (column - plain) / 2;
    return {turn_by(position * frequencies[0]), turn_by(position * frequencies[1])};
}

DEVICE float4 turned(float4 quad, uint32_t column, const v4_rows &rows, const float *frequencies,
                     float position) {
    if (column < rows.size - rows.rotary) return quad;
    return turned(quad, turns_at(column, rows, frequencies, position));
}

DEVICE float butterfly(float mine, uint32_t step) {
    float other = shuffle_xor(mine, step);
    return threadIdx.x & step ? other - mine : mine + other;
}

/* The row lies in one warp. */
DEVICE float4 hadamard(float4 a, uint32_t size) {
    a = make_float4(a.x + a.y, a.x - a.y, a.z + a.w, a.z - a.w);
    a = make_float4(a.x + a.z, a.y + a.w, a.x - a.z, a.y - a.w);
    for (uint32_t step = 1; step < size / 4; step *= 2) {
        a.x = butterfly(a.x, step);
        a.y = butterfly(a.y, step);
        a.z = butterfly(a.z, step);
        a.w = butterfly(a.w, step);
    }
    return scaled(a, v4_hadamard_scale(size));
}

/* For a row that lies in one warp. It may overwrite the floats that it came from. */
DEVICE void write_fp4(const v4_rows &rows, uint8_t *row, uint32_t column, float4 quad) {
    if (rows.format == V4_ROWS_FP4) quad = hadamard(quad, rows.size);
    uint8_t scale = v4_fp4_scale(lanes_max<V4_FP4_GROUP / 4>(largest_magnitude(quad)));
    if (column >= rows.size) return;
    quad = scaled(quad, v4_scale_inverse(scale));
    reinterpret_cast<uint16_t *>(row)[column / 4] =
        (uint16_t)(v4_fp4_code(quad.x) | v4_fp4_code(quad.y) << 4 | v4_fp4_code(quad.z) << 8 |
                   v4_fp4_code(quad.w) << 12);
    if (column % V4_FP4_GROUP == 0) row[v4_scales_offset(&rows) + column / V4_FP4_GROUP] = scale;
}
