/* DeepSeek V4: describe.c reads it from a file, workspace.c places its buffers, and forward.c
 * evaluates it, by layer.c. Its draft heads, dspark.c and mtp.c, are made of the same layers, and
 * so is V4.1. */
#pragma once

#include "runtime/models/hyper_connection.h"

enum {
    V4_INDEXED_RATIO = 4, /* such a layer's blocks overlap, and an indexer picks among its rows */
    V4_DENSE_RATIO = 128,
};

/* A layer's compressors, of which it has none, the first, or both. */
enum { V4_FOR_ATTENTION, V4_FOR_INDEXER, V4_COMPRESSORS };

/* The comments give GGUF's names where ours differ. */
struct v4_shape {
    uint32_t heads, head_size;
    uint32_t rotary;             /* rope.dimension_count */
    uint32_t span;               /* sliding_window */
    uint32_t latent_size;        /* q_lora_rank */
    uint32_t groups, group_size; /* output_group_count and output_lora_rank */
    uint32_t index_heads, index_size, index_top_k;
    float epsilon;
    enum v4_row_format window_format; /* unless nothing is rounded */
    bool keeps_lengths;               /* as in v4_attention_op */
};

struct v4_layer_compressor {
    struct matrix values, gates; /* compressor_kv and compressor_gate */
    struct v4_compressor op;     /* but for its inputs */
};

/* What a layer's store reads. */
struct v4_store_inputs {
    float *kv, *pool_values[V4_COMPRESSORS], *pool_gates[V4_COMPRESSORS];
};

struct v4_layer {
    uint32_t ratio; /* compress_ratios: tokens to a compressed row, or 0 */
    uint32_t compressor_count;
    bool attends_as_block; /* a step's tokens all see each other, and the window before them */
    struct hyper_layer connections;
    struct matrix to_latent, to_queries, to_kv;       /* attn_q_a, attn_q_b and attn_kv */
    struct matrix to_groups, to_output;               /* attn_output_a and attn_output_b */
    struct matrix to_index_queries, to_index_weights; /* indexer.attn_q_b and indexer.proj */
    const float *latent_norm, *kv_norm, *sinks;
    struct v4_layer_compressor compressors[V4_COMPRESSORS];
    struct v4_rows window;
    struct v4_store_inputs journal; /* if it has a compressor */
};

/* For a tile. */
struct v4_buffers {
    float *latent, *normed_latent, *queries, *groups;
    struct v4_store_inputs stored;
    float *index_queries, *index_weights;
    uint32_t *chosen;
    /* Stands in for a layer's window during a step that would overrun it. Its capacity is a
     * multiple of the window's. */
    struct v4_rows long_window;
};

struct v4_model {
    struct v4_shape shape;
    const struct v4_memory *memory;
    struct hyper_streams streams;
    struct v4_layer *layers;
    struct hyper_connection before_head;
    struct matrix to_logits;
    const float *frequencies, *compressed_frequencies; /* for layers without and with a ratio */
    struct v4_buffers buffers;
};

void v4_describe(struct network *network, struct binder *binder);
/* Its shape, its first and last tensors, and each layer but for its compressors and indexer. */
void v4_bind_trunk(struct binder *binder, struct v4_model *model);
/* The same of one layer, without its mixture. */
void v4_bind_layer(struct binder *binder, struct v4_layer *layer, uint32_t index);
void v4_bind_index_queries(struct binder *binder, struct v4_layer *layer, uint32_t index);

void v4_place_window(const struct v4_shape *shape, struct v4_layer *layer,
                     struct workspace *workspace);
/* The windows and the buffers. */
void v4_lay_out_trunk(struct network *network, struct workspace *workspace);
void v4_lay_out(struct network *network, struct workspace *workspace);
