/* What DeepSeek V4's operations do to one row: rotate it, round it, store it and load it. */
#pragma once

#include "kernels/deepseek4_math.h"

/* R(position, .) for vectors that have the sizes of some rows. */
struct v4_rotation {
    float cos[V4_MAX_HEAD_SIZE / 2], sin[V4_MAX_HEAD_SIZE / 2];
    uint32_t first, pairs;
};

enum v4_direction { V4_BACK = -1, V4_FORWARD = 1 };

void v4_rotation_at(struct v4_rotation *, const struct v4_rows *like, const float *frequencies,
                    uint32_t position);
void v4_rotate(const struct v4_rotation *, enum v4_direction, float *x);

/* Destroys `x`. */
void v4_store_row(const struct v4_rows *, uint32_t row, float *x);
void v4_load_row(const struct v4_rows *, uint32_t row, float *x);
