/* DeepSeek V4: describe.c reads it from a file, workspace.c places its buffers, and forward.c
 * evaluates it, by layer.c. Its draft heads, dspark.c and mtp.c, are made of the same layers. */
#pragma once

#include "runtime/network/network.h"

enum {
    V4_INDEXED_RATIO = 4, /* such a layer's blocks overlap, and an indexer picks among its rows */
    V4_DENSE_RATIO = 128,
    /* Attention takes a step this many tokens at a time, since its queries are large. */
    V4_TILE_TOKENS = 512,
};

/* A layer's compressors, of which it has none, the first, or both. */
enum { V4_FOR_ATTENTION, V4_FOR_INDEXER, V4_COMPRESSORS };

/* The comments give GGUF's names where ours differ. */
struct v4_shape {
    uint32_t streams; /* hyper_connection.count: copies of the residual */
    uint32_t sinkhorn_iterations;
    uint32_t heads, head_size;
    uint32_t rotary;             /* rope.dimension_count */
    uint32_t span;               /* sliding_window */
    uint32_t latent_size;        /* q_lora_rank */
    uint32_t groups, group_size; /* output_group_count and output_lora_rank */
    uint32_t index_heads, index_size, index_top_k;
    float epsilon, gate_epsilon;
};

/* Where a draft head wants the mean of the streams, for a step's last `rows` tokens at most. */
struct v4_tap {
    float *out;
    uint32_t rows, stride; /* no rows if it does not */
};

/* A hyper-connection, with the norm of the sublayer that it feeds. */
struct v4_connection {
    struct matrix fn;
    const float *expanded_fn; /* stands in for fn.data if the file's is quantised */
    const float *base, *scale, *norm;
    struct v4_tap tap; /* once it has merged; never in one before experts */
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
    struct v4_connection before_attention, before_experts; /* hc_attn and hc_ffn */
    struct matrix to_latent, to_queries, to_kv;            /* attn_q_a, attn_q_b and attn_kv */
    struct matrix to_groups, to_output;                    /* attn_output_a and attn_output_b */
    struct matrix to_index_queries, to_index_weights;      /* indexer.attn_q_b and indexer.proj */
    const float *latent_norm, *kv_norm, *sinks;
    struct v4_layer_compressor compressors[V4_COMPRESSORS];
    struct v4_rows window;
    struct v4_store_inputs journal; /* if it has a compressor */
};

struct v4_buffers {
    /* For a whole step. */
    float *streams, *gates, *x;
    /* For a tile. */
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
    struct v4_layer *layers;
    struct v4_connection before_head;
    struct matrix to_logits;
    const float *frequencies, *compressed_frequencies; /* for layers without and with a ratio */
    struct v4_buffers buffers;
};

void v4_describe(struct network *network, struct binder *binder);
/* All but its compressors and its mixture. */
void v4_bind_layer(struct binder *binder, struct v4_layer *layer, uint32_t index);
/* The kind that ends a network, without its norm. */
void v4_bind_last_connection(struct binder *binder, struct v4_connection *connection,
                             uint32_t index, const char *stem);

void v4_place_window(const struct v4_shape *shape, struct v4_layer *layer,
                     struct workspace *workspace);
void v4_lay_out(struct network *network, struct workspace *workspace);
