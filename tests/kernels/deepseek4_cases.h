/* What the tests of DeepSeek V4's operations share. */
#pragma once

#include "kernels/cpu/deepseek4_rows.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

/* Large, so that leaving it out shows. */
#define V4_TEST_EPSILON 1e-2f

const float *v4_test_frequencies(uint32_t rotary);

/* Poisoned rows, as an output. */
struct v4_rows v4_new_rows(enum v4_row_format, uint32_t size, uint32_t rotary, uint32_t capacity);
/* Makes `count` rows from `first` on random. */
void v4_fill_rows(const struct v4_rows *, uint32_t first, uint32_t count);

/* The arithmetic of a step over such rows. */
enum arithmetic v4_arithmetic(enum v4_row_format, uint32_t tokens);

/* The i-th of some awkward sizes of step, at most `left`. */
uint32_t v4_piece(uint32_t i, uint32_t left);

/* N(x) * weight, which may be NULL, and R(position, x), in float64 and in place. */
void v4_exact_norm(double *x, const float *weight, uint32_t size);
void v4_exact_rotate(double *x, const struct v4_rows *like, const float *frequencies,
                     int64_t position);
