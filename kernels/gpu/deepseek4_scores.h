/* The scores of DeepSeek V4's indexer, on their way from scoring to selection. */
#pragma once

#include "kernels/deepseek4_math.h"
#include "kernels/gpu/primitives/launch.h"

/* The v4_score_rank() of every row, for a run of tokens. */
struct rank_tile {
    uint32_t *ranks; /* [tokens][stride] */
    uint32_t first_token, tokens, stride;
};

static __host__ __device__ inline uint32_t visible_rows(const v4_index_op &op, uint32_t token) {
    return (op.position + token + 1) / op.ratio;
}

DEVICE float *find_head(const v4_index_op &op, uint32_t token, uint32_t head) {
    return op.q + ((size_t)token * op.heads + head) * op.rows.size;
}

/* Under matrix arithmetic. Each head has become an FP4 row, in the place of its floats. */
device_fault score_by_matrices(const queue &on, const v4_index_op &op, const rank_tile &tile);

/* For rows and heads of floats, under any arithmetic. */
device_fault score_floats(const queue &on, const v4_index_op &op, const rank_tile &tile);
