/* Products with planar weights, which are expanded to floats a few rows at a time. */
#pragma once

#include "kernels/cpu/kernels.h"

/* out[i][r] = row first + r . input i, for `rows` rows. */
void multiply_planar(const struct cpu_kernels *kernels, const struct matrix *matrix, uint32_t first,
                     uint32_t rows, const struct batch *batch, float out[][RUN_ROWS]);
