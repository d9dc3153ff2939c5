/* Chooses the blocks of positions that a token attends to, once there are too many. With N a norm
 * and R the attention's rotation:
 *
 *   key of block j = R(its first position, N(the mean over the block of k_proj . x))
 *   score          = the sum over heads of max(0, R(p, N(head of q_proj . x)) . key) */
#pragma once

#include "runtime/models/attention.h"

struct block_index {
    const struct attention_shape *shape;
    uint32_t heads, size;
    uint32_t ratio, top_k; /* positions in a block, and blocks that a token sees */
    struct matrix q, k;
    const float *q_norm, *k_norm;
    const float *block_frequencies; /* for a position that counts blocks */
    float *ring;                    /* the latest products with `k`, for an unfinished block */
    float *block_keys;
    uint32_t capacity;
    float *queries, *keys; /* the step's products with `q` and `k`, which the attention makes */
    uint32_t *lists;
};

/* NULL if the layer has no indexer, or after a failure. */
struct block_index *block_index_bind(struct binder *binder, const struct attention_shape *shape,
                                     uint32_t layer);
void block_index_lay_out(struct block_index *index, struct workspace *workspace);

/* Before this position, a token sees every block. */
static inline uint32_t block_index_start(const struct block_index *index) {
    return (index->top_k + 1) * index->ratio - 1;
}

/* Queues the keys of the blocks that a span finishes. */
void block_index_store(const struct block_index *index, struct step *step, struct token_span span);

/* Queues the choice for a span that is stored, and lies from block_index_start() on. */
struct chosen_blocks block_index_choose(const struct block_index *index, struct step *step,
                                        struct token_span span);
