/* The scalar steps of docs/arithmetic.md that host and GPU code share, so that they cannot drift.
 */
#pragma once

#include "kernels/ops.h"

#include <math.h>
#include <stdint.h>

#if defined(__HIPCC__) || defined(__CUDACC__)
#define PORTABLE static __host__ __device__ inline
#else
#define PORTABLE static inline
#endif

enum {
    UNIT_VALUES = 32,  /* activations that share a scale */
    DOT_LANES = 32,    /* partial sums of a dot product */
    FLOAT_LANES = 256, /* accumulators of a dot product with float weights */
};

/* A unit whose largest magnitude is below this rounds to zero, which keeps 127 / a finite. */
#define UNIT_SMALLEST_PEAK 0x1p-100f

PORTABLE float float_from_bits(uint32_t bits) {
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE uint32_t float_bits(float value) {
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* exp(x) for x clamped to -87..88, from operations that round alike everywhere. NaN gives a finite
 * value. */
PORTABLE float fixed_exp(float x) {
    x = x > -87.0f ? x : -87.0f;
    x = x < 88.0f ? x : 88.0f;
    float twos = rintf(x * 0x1.715476p+0f);
    /* ln 2 in two parts, the first short enough for its product to be exact. */
    float r = fmaf(twos, -0x1.7f7d1cp-20f, fmaf(twos, -0x1.62e4p-1f, x));
    float series = fmaf(r, 1.0f / 5040, 1.0f / 720);
    series = fmaf(series, r, 1.0f / 120);
    series = fmaf(series, r, 1.0f / 24);
    series = fmaf(series, r, 1.0f / 6);
    series = fmaf(series, r, 0.5f);
    series = fmaf(series, r, 1.0f);
    series = fmaf(series, r, 1.0f);
    return series * float_from_bits((uint32_t)((int32_t)twos + 127) << 23);
}

PORTABLE float sigmoid(float x) {
    return 1.0f / (1.0f + fixed_exp(-x));
}

/* Backends may differ in its last bits. */
PORTABLE float softplus(float x) {
    return (x > 0.0f ? x : 0.0f) + log1pf(expf(-fabsf(x)));
}

PORTABLE float activated(enum activation activation, float gate, float up, float limit) {
    /* Neither multiplying by 1 nor adding -0 changes a bit. */
    float slope = activation == ACTIVATION_SWIGLU ? 1.0f : 1.702f;
    float shift = activation == ACTIVATION_SWIGLU ? -0.0f : 1.0f;
    gate = gate > limit ? limit : gate;
    up = up > limit ? limit : up < -limit ? -limit : up;
    return gate / (1.0f + fixed_exp(-(slope * gate))) * (up + shift);
}

PORTABLE struct matrix gate_of(const struct experts_op *op, const struct expert_job *job) {
    struct matrix gate = {job->gate, op->gate_type,   op->hidden,
                          op->width, op->gate_planar, job->gate_scaling};
    return gate;
}

PORTABLE struct matrix up_of(const struct experts_op *op, const struct expert_job *job) {
    struct matrix up = {job->up,   op->up_type,   op->hidden,
                        op->width, op->up_planar, job->up_scaling};
    return up;
}

PORTABLE struct matrix down_of(const struct experts_op *op, const struct expert_job *job) {
    struct matrix down = {job->down,  op->down_type,   op->width,
                          op->hidden, op->down_planar, job->down_scaling};
    return down;
}

/* One expert's row of a table in struct expert_biases. */
PORTABLE const float *bias_row(const float *table, uint32_t expert, uint32_t length) {
    return table ? table + (size_t)expert * length : NULL;
}
