/* Products in float64, written apart from the kernels. */
#pragma once

#include "kernels/ops.h"

struct exact_dot {
    double value;
    double magnitude; /* of all its terms, which is what rounding errors scale with */
};

/* Row `row` of the weights times x. */
struct exact_dot exact_dot(const struct matrix *weights, uint32_t row, const double *x);

/* Widens activations, after rounding them to int8 units if `rounded`. */
void exact_inputs(const float *x, uint32_t cols, bool rounded, double *out);
