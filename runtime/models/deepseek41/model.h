/* DeepSeek V4.1. Its layers are V4's, but for these:
 *
 *  - a few of them make the rows beyond the windows, or choose among them, for all: shared_rows.c
 *  - two add what they recall of the latest n-grams to the streams: engram.c
 *  - the streams lag, queries keep their lengths, and rows are rounded in other ways: model.c */
#pragma once

#include "runtime/models/deepseek4/layer.h"

/* Rows, with the keys by which they are chosen. */
struct v41_source {
    struct block_pool_op pool; /* unused at a ratio of 1 */
    const float *norm, *index_norm;
    struct matrix to_index_key; /* indexer.attn_k */
    struct v4_rows rows, index_rows;
};

struct v41_layer {
    struct v41_source *source; /* its own, if it has a compressor */
    struct v4_candidates candidates;
};

struct v41_engram {
    struct matrix to_keys, to_value; /* engram_kv */
    const float *key_norm, *query_norm;
};

struct v41_model {
    struct v4_model trunk;
    struct v41_layer *layers;
    uint32_t most_candidates;
    /* For a whole step, since later layers use them again. */
    uint32_t *chosen, *candidates;
    /* For a tile. */
    float *pooled, *normed, *index_keys;

    struct v41_engram engrams[MOST_TABLES];
    struct hyper_connection before_engram;
    const float *plain_gates;
    float *table_rows, *engram_keys, *engram_queries; /* for a tile */
};

extern const struct v4_memory v41_shared_memory;

void v41_bind_shared_rows(struct binder *binder, struct v41_model *model);
void v41_lay_out_shared_rows(const struct network *network, struct workspace *workspace);

void v41_bind_engrams(struct binder *binder, struct v41_model *model);
void v41_lay_out_engrams(const struct network *network, struct workspace *workspace);

/* Merges `mixture`, adds to the streams, and leaves the next connection nothing to merge. */
void v41_recall(const struct network *network, struct step *step, uint32_t table,
                const struct combine_op *mixture);
