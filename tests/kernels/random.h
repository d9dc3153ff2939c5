/* Random inputs in the harness's buffers. Every test sees the same sequence on every run. */
#pragma once

#include "kernels/ops.h"

enum { WEIGHT_TYPE_COUNT = 24 };

/* Every type that can be multiplied. */
enum tensor_type weight_type(uint32_t index);

void restart_random(void);
uint32_t random_below(uint32_t limit);
float random_between(float low, float high);

/* A new input, uniform in -amplitude..amplitude. */
float *random_floats(size_t count, float amplitude);

/* Any codes, with scales of either sign that keep the weights below about a quarter. The matrix
 * starts on a 32-byte boundary, or if `misaligned` on the least that its type allows. */
struct matrix random_matrix(enum tensor_type type, uint32_t rows, uint32_t cols, bool misaligned);

/* `cols` rounded up to a width that the type allows. */
uint32_t fitting_cols(enum tensor_type type, uint32_t cols);
