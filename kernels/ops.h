/* The operations that models are written in. Every backend implements all of them.
 *
 * An operation is a plain value, copied when it is launched. Its pointers are device addresses
 * unless a comment says otherwise. Activations are dense row-major floats, a row per token, and
 * start on a 16-byte boundary. Weights may start at any address that suits their type's fields.
 *
 * What an operation gives for one token never depends on the other tokens launched with it, on
 * their number, on addresses, or on timing. */
#pragma once

#include "kernels/planar.h"
#include "kernels/tensor_type.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* docs/arithmetic.md defines each. */
enum arithmetic {
    ARITHMETIC_DECODE, /* products have the same bits on every backend */
    ARITHMETIC_MATRIX, /* for prompts: each backend's own fastest order */
    ARITHMETIC_FLOAT,  /* for checking: activations are never rounded */
};

enum {
    DECODE_MAX_TOKENS = 8, /* in one operation under ARITHMETIC_DECODE */
    MATMUL_MAX_PRODUCTS = 8,
    EXPERTS_MAX_JOBS = 32,
    ROUTE_MAX_EXPERTS = 1024,
    ROUTE_MAX_TOP_K = 32,
    ATTENTION_MAX_HEAD_SIZE = 256,
    ATTENTION_SPLITS = 64, /* partial results for each head, under ARITHMETIC_DECODE */
};

/* `rows` rows of `cols` values; `cols` is a multiple of 8 and of the type's block. */
struct matrix {
    const void *data;
    enum tensor_type type;
    uint32_t rows, cols;
    struct planar planar; /* if it has values, `type` is TYPE_F32 */
    struct scaling scaling;
};

struct product {
    struct matrix weights;
    float *out; /* [tokens][rows] */
};

/* Multiplies one input by several matrices of equal `cols` and any types:
 * out = scale * (weights . x + bias), added to what `out` holds if `accumulate`. */
struct matmul_op {
    const float *x; /* [tokens][groups * cols] */
    uint32_t tokens;
    uint32_t groups; /* the g-th of `groups` equal runs of rows reads the g-th part of x */
    float scale;
    bool accumulate;
    uint32_t count;
    struct product products[MATMUL_MAX_PRODUCTS];
    const float *biases[MATMUL_MAX_PRODUCTS]; /* [rows] for each product, or NULL */
};

/* One expert's share of an experts_op. A use is token * top_k + choice. */
struct expert_job {
    const void *gate, *up, *down;
    uint32_t first, count; /* its uses are uses[first] onward, or first onward if uses is NULL */
    uint32_t expert;       /* its row of the biases */
    struct scaling gate_scaling, up_scaling, down_scaling; /* if they are planar */
};

/* An expert's matrices, and its row of the biases, as data that a route can choose from. */
struct expert_place {
    const void *gate, *up, *down; /* not planar, and on multiples of PLACED_ALIGNMENT */
    uint64_t expert;
};

enum { PLACED_ALIGNMENT = 16, PLACED_MAX_COLS = 5120, PLACED_MAX_USES = 64 };

enum activation {
    ACTIVATION_SWIGLU,        /* g * sigmoid(g) * u */
    ACTIVATION_SHIFTED_GEGLU, /* g * sigmoid(1.702 * g) * (u + 1) */
};

/* A row for each expert, added to that part's product. Any may be NULL. */
struct expert_biases {
    const float *gate, *up; /* [experts][hidden] */
    const float *down;      /* [experts][width] */
};

/* For each use of each job: out[use] = down . activation(g, u), where g = min(gate . x, limit) and
 * u = clamp(up . x, -limit, limit). Rows of other uses are left alone. */
struct experts_op {
    const float *x; /* [tokens][width] */
    float *out;     /* [tokens * top_k][width] */
    const uint32_t *uses;
    uint32_t tokens, top_k, width, hidden;
    enum tensor_type gate_type, up_type, down_type;
    struct planar gate_planar, up_planar, down_planar;
    float limit; /* INFINITY for none */
    enum activation activation;
    struct expert_biases biases;
    bool ends_at_hidden; /* out[use] = activation(g, u), of `hidden` values; `down` is not read */
    /* [tokens][top_k], or NULL. Every use is then computed from its place, and the jobs are not
     * read. Places with the same `expert` are the same. This needs decode arithmetic, no `uses`, at
     * most PLACED_MAX_USES of them, no matrix wider than PLACED_MAX_COLS, and a device without
     * `portable_vectors`. */
    const struct expert_place *places;
    uint32_t job_count;
    struct expert_job jobs[EXPERTS_MAX_JOBS];
};

/* Copies floats with a kernel. Either side may be shared memory. For a few rows this is quicker
 * than a transfer, and it does not queue behind the experts on the copy engine. */
struct move_op {
    const float *from;
    float *to;
    size_t count;
};

enum route_scoring { SCORING_SOFTMAX, SCORING_SQRT_SOFTPLUS, SCORING_SIGMOID };

/* As in transformers. Scores can all be zero where a table makes the choice. */
#define ROUTE_EPSILON 1e-20f

/* Chooses each token's top_k experts by score + bias, best first; the lowest id wins a tie. The
 * ids are distinct and in range even if the logits are NaN. A weight is scale * score, divided by
 * ROUTE_EPSILON plus the sum of the chosen scores if `normalise`. */
struct route_op {
    const float *logits;    /* [tokens][experts] */
    const float *bias;      /* [experts], or NULL */
    const uint32_t *forced; /* shared memory, [tokens][top_k]: replaces the choice; or NULL */
    uint32_t *ids;          /* shared memory, [tokens][top_k] */
    float *weights;         /* [tokens][top_k] */
    uint32_t tokens, experts, top_k;
    enum route_scoring scoring;
    bool normalise;
    float scale;
    struct move_op beside; /* made in the same launch; it may be empty */
    /* Shared memory, [tokens], or NULL. The words become zero, and once a watching host has seen
     * them all do so, it sees what `beside` has moved. */
    uint32_t *moved;
    const struct expert_place *places;  /* [experts], or NULL */
    struct expert_place *chosen_places; /* [tokens][top_k]: theirs, in the order of the ids */
};

/* out = scale * (shared + the sum of weight * row, in the router's order), added to what `out`
 * holds if `accumulate`. With gates, `shared` is first multiplied by sigmoid(gate). */
struct combine_op {
    const float *rows;      /* [tokens * top_k][width] */
    const float *host_rows; /* shared memory, the same shape */
    uint64_t host_uses;     /* bit u set: take use u, below 64, from host_rows */
    const uint8_t *on_host; /* for more uses: shared memory, nonzero for each such use; or NULL */
    const float *weights;   /* [tokens][top_k] */
    const float *shared;    /* [tokens][width], or NULL */
    float *out;
    uint32_t tokens, top_k, width;
    float scale;
    bool accumulate;
    const float *shared_gates; /* [tokens], or NULL */
};

/* out = x / sqrt(mean(x * x) + epsilon) * weight, row by row. `out` may be `x`. On a GPU,
 * `cols` is a multiple of 8. */
struct rms_norm_op {
    const float *x;      /* may be shared memory */
    const float *weight; /* [cols], or NULL */
    float *out;
    uint32_t rows, cols;
    float epsilon;
    uint32_t out_gap; /* floats left alone between two rows of `out`; a multiple of 8 */
};

/* Keys and values as [position][kv_heads][head_size]; head_size is a multiple of 8. */
struct kv_cache {
    void *keys, *values;
    enum tensor_type type; /* TYPE_F16 or TYPE_F32 */
    uint32_t kv_heads, head_size;
    uint32_t ring; /* for a window: unless zero, position p lies at p % ring */
};

enum rope_pairing {
    ROPE_ADJACENT, /* pair i is values 2i and 2i + 1 */
    ROPE_HALVES,   /* pair i is values i and i + rotary / 2 */
};

/* Normalises each head of q and k if weights are given. Of its first `rotary` values, turns pair i
 * by the float product position * frequencies[i] and lengthens it by `magnitude`. Then appends k
 * and v to the cache. q is changed in place, or filled from the first half of each of gated_q's. */
struct rope_store_op {
    float *q;                     /* [tokens][heads][head_size] */
    const float *gated_q;         /* [tokens][heads][2 * head_size], or NULL */
    const float *k, *v;           /* [tokens][kv_heads][head_size] */
    const float *q_norm, *k_norm; /* [head_size], or NULL */
    const float *frequencies;     /* [rotary / 2] */
    struct kv_cache cache;
    uint32_t tokens, position, heads; /* `position` is the first token's */
    uint32_t rotary;
    enum rope_pairing pairing;
    float magnitude, epsilon;
};

/* Block j is the `size` positions from j * size on. A token sees the blocks of its list, and those
 * positions of an unfinished block that it ends. */
struct chosen_blocks {
    const uint32_t *lists; /* [tokens][count], all finished by the token's position; or NULL */
    uint32_t count, size;
};

/* Causal attention over the cache, with softmax(scale * q . k). Head h reads KV head
 * h / (heads / kv_heads). */
struct attention_op {
    const float *q; /* [tokens][heads][head_size] */
    float *out;     /* the same shape */
    struct kv_cache cache;
    uint32_t tokens, position, heads;
    float scale;
    uint32_t window;    /* positions that a token sees, its own included; zero for all */
    const float *sinks; /* [heads], or NULL: one more score in the softmax, whose value is zero */
    struct chosen_blocks blocks; /* not with a window */
};

enum gate_curve { GATE_SIGMOID, GATE_SILU };

/* Normalises each head of x if `norm` is given, then multiplies each value by curve(its gate). */
struct gate_op {
    float *x;           /* [heads][head_size] */
    const float *gates; /* [heads][gate_stride] */
    const float *norm;  /* [head_size], or NULL */
    uint32_t heads;     /* of all tokens */
    uint32_t head_size; /* up to ATTENTION_MAX_HEAD_SIZE */
    uint32_t gate_stride;
    enum gate_curve curve;
    float epsilon;
    float *out; /* or NULL, to change x itself */
};

/* The likeliest token of a row, the first on a tie, and its share of the softmax. NaN counts as
 * -INFINITY, and equal infinities share alike. The row may start at any float. */
struct peak_op {
    const float *logits;
    uint32_t count;     /* from 1 to INT32_MAX */
    uint32_t *id;       /* shared memory */
    float *probability; /* likewise */
};

/* Keeps its stream busy, to shake out missing fences. */
struct delay_op {
    uint32_t microseconds;
};

#include "kernels/ops_deepseek4.h"
#include "kernels/ops_delta_net.h"
#include "kernels/ops_streams.h"

enum op_kind {
    OP_MATMUL,
    OP_EXPERTS,
    OP_ROUTE,
    OP_COMBINE,
    OP_RMS_NORM,
    OP_ROPE_STORE,
    OP_ATTENTION,
    OP_GATE,
    OP_DELTA_NET,
    OP_MOVE,
    OP_DELAY,
    OP_V4_MIX,
    OP_V4_MEAN,
    OP_V4_STORE,
    OP_V4_INDEX,
    OP_V4_ATTENTION,
    OP_PEAK,
    OP_STREAM_MERGE,
    OP_STREAM_BLEND,
    OP_NGRAM_RECALL,
    OP_NGRAM_CONVOLVE,
    OP_V4_KEY,
    OP_BLOCK_POOL,
};

struct op {
    enum op_kind kind;
    enum arithmetic arithmetic;
    void *scratch; /* op_scratch_bytes() of any content, on a 256-byte boundary */
    union {
        struct matmul_op matmul;
        struct experts_op experts;
        struct route_op route;
        struct combine_op combine;
        struct rms_norm_op rms_norm;
        struct rope_store_op rope_store;
        struct attention_op attention;
        struct gate_op gate;
        struct delta_net_op delta_net;
        struct move_op move;
        struct delay_op delay;
        struct v4_mix_op v4_mix;
        struct v4_mean_op v4_mean;
        struct v4_store_op v4_store;
        struct v4_index_op v4_index;
        struct v4_attention_op v4_attention;
        struct peak_op peak;
        struct stream_merge_op stream_merge;
        struct stream_blend_op stream_blend;
        struct ngram_recall_op ngram_recall;
        struct ngram_convolve_op ngram_convolve;
        struct v4_key_op v4_key;
        struct block_pool_op block_pool;
    };
};

/* Enough scratch for any backend. It reads no pointer or job, and never shrinks as `tokens` or
 * `position` grows, so a plan can be made from the largest case. */
size_t op_scratch_bytes(const struct op *op);

#ifdef __cplusplus
}
#endif
