/* Pools blocks of positions, as block_pool_op does. Its ring outlasts drafts. */
#pragma once

#include "runtime/network/step.h"

/* Gives `pool`, which has its size, ratio and bias, a ring. */
static inline void block_pool_lay_out(struct block_pool_op *pool, struct workspace *workspace) {
    pool->ring_rows = pool->ratio + MOST_DRAFTS;
    pool->ring = state_ring(&workspace->state, sizeof(float) * 2 * pool->ring_rows * pool->size);
}

/* `values` and `gates` are those of the span's tile. */
static inline void step_pool(struct step *step, struct block_pool_op pool, struct token_span span,
                             float *values, float *gates, float *out) {
    pool.values = step_at(values, (size_t)span.first * pool.size);
    pool.gates = step_at(gates, (size_t)span.first * pool.size);
    pool.ring = state_at(span.place, pool.ring);
    pool.out = out;
    pool.tokens = span.tokens;
    pool.position = span.position;
    step_launch(step, &(struct op){.kind = OP_BLOCK_POOL, .block_pool = pool});
}
