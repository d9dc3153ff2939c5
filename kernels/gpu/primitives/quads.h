/* Arithmetic on four consecutive values, the unit in which threads load activations. */
#pragma once

#include "kernels/gpu/primitives/launch.h"

DEVICE float4 zero_quad() {
    return make_float4(0.0f, 0.0f, 0.0f, 0.0f);
}

DEVICE float4 load_quad(const float *values) {
    return *reinterpret_cast<const float4 *>(values);
}

/* Weights need not start on a 16-byte boundary. */
DEVICE float4 load_weight_quad(const float *values) {
    return make_float4(values[0], values[1], values[2], values[3]);
}

DEVICE void store_quad(float *values, float4 quad) {
    *reinterpret_cast<float4 *>(values) = quad;
}

DEVICE float4 quad_from_halves(uint32_t low, uint32_t high) {
    return make_float4(half_to_float((uint16_t)low), half_to_float((uint16_t)(low >> 16)),
                       half_to_float((uint16_t)high), half_to_float((uint16_t)(high >> 16)));
}

DEVICE float4 scaled(float4 a, float factor) {
    return make_float4(a.x * factor, a.y * factor, a.z * factor, a.w * factor);
}

DEVICE float4 scaled(float4 a, float4 factors) {
    return make_float4(a.x * factors.x, a.y * factors.y, a.z * factors.z, a.w * factors.w);
}

/* sum + factor * a */
DEVICE float4 add_scaled(float4 sum, float factor, float4 a) {
    return make_float4(fmaf(factor, a.x, sum.x), fmaf(factor, a.y, sum.y), fmaf(factor, a.z, sum.z),
                       fmaf(factor, a.w, sum.w));
}

/* sum + a . b */
DEVICE float add_dot(float sum, float4 a, float4 b) {
    return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

DEVICE float largest_magnitude(float4 a) {
    return fmaxf(fmaxf(fabsf(a.x), fabsf(a.y)), fmaxf(fabsf(a.z), fabsf(a.w)));
}

/* What RMS normalisation multiplies by, given the sum of `count` squares. */
DEVICE float inverse_rms(float squares, uint32_t count, float epsilon) {
    return rough_inverse_root(fmaf(squares, rough_inverse((float)count), epsilon));
}

/* The cosine and the sine. */
DEVICE float2 turn_by(float angle) {
    /* sincosf() needs scratch memory for large angles. Whole turns drop out exactly here, with
     * 1 / pi in two parts. */
    constexpr double PER_RADIAN = 0.31830988618379067154;
    constexpr float HIGH = (float)PER_RADIAN, LOW = (float)(PER_RADIAN - HIGH);
    float whole = 2.0f * rintf(angle * (HIGH / 2)), sine, cosine;
    sincospif(fmaf(angle, LOW, fmaf(angle, HIGH, -whole)), &sine, &cosine);
    return make_float2(cosine, sine);
}

DEVICE void turn_pair(float &u, float &v, float2 turn) {
    float turned = u * turn.x - v * turn.y;
    v = u * turn.y + v * turn.x;
    u = turned;
}

DEVICE void turn_pair(float &u, float &v, float angle) {
    turn_pair(u, v, turn_by(angle));
}

/* A turn for each pair of a quad. */
struct alignas(16) quad_turns {
    float2 front, back;
};

DEVICE float4 turned(float4 quad, quad_turns turns) {
    turn_pair(quad.x, quad.y, turns.front);
    turn_pair(quad.z, quad.w, turns.back);
    return quad;
}

DEVICE quad_turns reversed(quad_turns turns) {
    return {{turns.front.x, -turns.front.y}, {turns.back.x, -turns.back.y}};
}
