/* A network is a model's shape and the addresses of its weights. An architecture, one for each
 * family in models/, fills it in from a file and says how to evaluate it. */
#pragma once

#include "kernels/ops.h"
#include "runtime/file/model_file.h"
#include "runtime/network/state.h"

struct binder;
struct proposal;
struct step;

enum expert_part { PART_GATE, PART_UP, PART_DOWN, EXPERT_PARTS };

/* Up to this many new tokens, routed experts keep decoding's arithmetic and may run anywhere. */
enum { SHORT_PROMPT_TOKENS = 128 };

/* One layer's mixture of experts. */
struct moe_layer {
    const struct file_tensor *experts[EXPERT_PARTS]; /* paged, never loaded whole */
    uint64_t strides[EXPERT_PARTS];                  /* bytes from one expert's part to the next */
    uint32_t count;                                  /* of routed experts */
    uint32_t top_k;  /* the network's; a draft head's may be fewer */
    uint32_t hidden; /* d_ff, or moe_intermediate_size */
    /* As in experts_op. The biases are never paged: the device and the host both keep them. */
    float limit;
    enum activation activation;
    struct expert_biases biases, host_biases;

    struct matrix router;
    const float *router_bias;      /* added to its product, or NULL */
    const float *bias;             /* as in route_op */
    const uint32_t *token_experts; /* host memory, [vocabulary][top_k], if tokens fix the choice */
    enum route_scoring scoring;
    bool normalise;
    float weight_scale;

    struct matrix shared[EXPERT_PARTS]; /* no rows if there is no shared expert */
    float shared_limit;
    struct matrix shared_gate; /* one row, as in combine_op, or none */
};

enum weight_form {
    WEIGHT_BLOCKS,        /* the tensor as it is in the file */
    WEIGHT_GATHERED,      /* some runs of its rows, one after another */
    WEIGHT_FLOATS,        /* the tensor expanded; into `host` too, if that is set */
    WEIGHT_CONSTANTS,     /* `host`, which the architecture computed */
    WEIGHT_TOKEN_EXPERTS, /* the tensor read into `host`, and kept off the device */
};

/* Some of the rows of a tensor that has `of` in all. */
struct row_range {
    uint32_t first, count, of;
};

/* Something that was bound, and is yet to be loaded. */
struct weight {
    enum weight_form form;
    const struct file_tensor *tensor;
    uint64_t first;               /* of the tensor's values, in WEIGHT_FLOATS */
    uint32_t layer;               /* in WEIGHT_TOKEN_EXPERTS */
    const struct row_range *runs; /* in WEIGHT_GATHERED; as many as make up `bytes` */
    void *host;
    size_t bytes;
    void *address; /* of the pointer that is to point at it */
    struct weight *next;
};

enum { NGRAM_MOST_TOKENS = 8, MOST_TABLES = 4 };

/* What one layer reads of a tensor that is too large to load. */
struct ngram_table {
    uint32_t layer;
    const struct file_tensor *tensor;
    const uint64_t *multipliers;     /* [order] */
    const uint64_t *offsets, *sizes; /* [heads]: the rows that each may read */
};

/* In each table, a token reads a row for each head, which a hash of the latest tokens chooses: see
 * ngram_rows(). */
struct ngram_tables {
    uint32_t count;
    struct ngram_table each[MOST_TABLES];
    uint32_t row_values; /* if a table's type is I8, they are E4M3, and their scales follow them */
    float scale;
    uint32_t order; /* tokens in the longest n-gram; the shortest has two */
    uint32_t heads_per_order, heads;
    const uint64_t *token_map; /* [vocabulary]: what a token counts as; or NULL */
    int32_t padding;           /* counts for each token before the first */
    bool stops_at_padding;     /* no n-gram looks past that token in the text either */
};

/* That a token reads of one table. */
static inline size_t ngram_floats(const struct ngram_tables *tables) {
    return (size_t)tables->heads * tables->row_values;
}

struct network {
    const struct architecture *architecture;
    uint32_t layers, vocabulary, top_k, trained_context;
    uint32_t dense_blocks; /* before `layers`, which are the blocks with experts */
    bool is_dense;    /* it has no experts, so each block's feed-forward network stands for one */
    uint32_t experts; /* the most in a layer */
    uint32_t width;   /* d_model, or hidden_size */
    const struct file_tensor *embedding; /* stays in the file: the engine looks rows up */
    float embedding_scale;
    struct ngram_tables tables;
    /* Unless `deep_reach` is zero, the experts of `first_deep_layer`, and all that follows them, no
     * longer bear on anything so many tokens later. See `is_shallow` in struct step. */
    uint32_t first_deep_layer, deep_reach;
    const struct model_file *file;
    uint32_t paged_layers;               /* `layers`, and after them any of its draft head */
    struct moe_layer *moe;               /* [paged_layers] */
    void *body;                          /* the architecture's own */
    const struct draft_head *draft_head; /* or NULL */
    void *draft_body;                    /* its own */
    struct weight *weights;
    struct allocation *allocations; /* all of the above */
};

/* What lay_out() is asked for. */
struct workspace {
    uint32_t context;          /* tokens in the sequence */
    uint32_t batch;            /* tokens in a step, at most */
    bool no_rounding;          /* keep sequence state as floats */
    struct state_layout state; /* lasts between steps */
    struct arena scratch;      /* lasts from forward() to the head() calls that follow it */
    bool drafts;               /* steps may have them */
    struct arena journal;      /* lasts from forward() to replay() */
};

/* Room for a layer to keep, in a step with drafts, so many floats of each token's input to its
 * rolling state. NULL if there will be no such step. */
static inline float *workspace_journal(struct workspace *workspace, size_t floats) {
    return workspace->drafts ? arena_floats(&workspace->journal, DECODE_MAX_TOKENS, floats) : NULL;
}

static inline enum v4_row_format workspace_rows(const struct workspace *workspace,
                                                enum v4_row_format rounded) {
    return workspace->no_rounding ? V4_ROWS_FLOAT : rounded;
}

/* Another dialect's name for a key or a tensor, without its prefix. */
struct alias {
    const char *usual, *other;
};

struct architecture {
    const char *name;            /* general.architecture */
    const char *early_name;      /* or NULL */
    const struct alias *aliases; /* up to an empty one; or NULL */
    /* Reads the hyperparameters and binds the tensors. The network's counts, its embedding and its
     * `moe` array are ready; `body` and each layer's mixture are left to this. */
    void (*describe)(struct network *, struct binder *);
    /* Takes every buffer from the arenas. Called once to measure, and again to place. */
    void (*lay_out)(struct network *, struct workspace *);
    /* Queues one layer for the step's tokens, from the end of the experts before it to the start of
     * its own. It is called for each in turn, and then with `layers`, for what follows the last. A
     * span at position 0 starts a new sequence. */
    void (*forward)(const struct network *, struct step *, uint32_t layer);
    /* Queues the logits, [count][vocabulary], of the step's tokens from `first` on. */
    void (*head)(const struct network *, struct step *, uint32_t first, uint32_t count,
                 float *logits);
    /* After a step with drafts, whose state_rolling() memory is again as it was before: queues only
     * the operations that advance that memory, for the first `tokens`, from the journal. */
    void (*replay)(const struct network *, struct step *);
    bool may_be_dense;
};

/* The name under which a file is of that architecture; else NULL. */
const char *architecture_name_in(const struct architecture *, const struct model_file *);

enum { MOST_HEAD_LAYERS = 4 };

/* A few layers that were trained to draft tokens from a model's hidden states. They extend its
 * network: they may use its weights and buffers, their state is part of its sequence's, and their
 * experts share its slots. Nothing that they do may change what the model computes. */
struct draft_head {
    const char *name;
    const struct architecture *architecture; /* of the models that it serves */
    /* Whether a file, the model's or another, holds such a head. */
    bool (*is_in)(const struct model_file *);
    /* After the architecture's: binds the head into `draft_body`, and adds to `paged_layers`. */
    void (*describe)(struct network *, struct binder *);
    /* After the architecture's. Its state must outlast drafts: see state.h. */
    void (*lay_out)(struct network *, struct workspace *);
    /* After forward() and head() of every step, a prompt's too: queues what stores the step's
     * tokens in the head's state. It runs no experts. The step has one span, and must leave the
     * later rows of forward()'s buffers alone. */
    void (*absorb)(const struct network *, struct step *);
    /* Between steps, at any position but 0. */
    void (*propose)(struct proposal *);
};

/* Checks the file against its architecture; reads no weights. `file` must outlive the network. */
ds4p_status network_open(const struct architecture *architecture, const struct model_file *file,
                         struct network **network, ds4p_error *error);
/* Extends it by a head that is in `file`: the network's own, or one attached to that. After a
 * failure it can only be closed. */
ds4p_status network_add_head(struct network *network, const struct draft_head *head,
                             const struct model_file *file, ds4p_error *error);
void network_close(struct network *network);

/* The most scratch that a layer's routed experts take in decode arithmetic. */
size_t network_expert_scratch_bytes(const struct network *network, uint32_t tokens);

static inline uint32_t network_blocks(const struct network *network) {
    return network->dense_blocks + network->layers;
}

/* The size of one expert's part. */
static inline uint64_t expert_part_bytes(const struct file_tensor *tensor) {
    return tensor->bytes / tensor->shape[2];
}

static inline double expert_bytes(const struct moe_layer *layer) {
    uint64_t bytes = 0;
    for (int part = 0; part < EXPERT_PARTS; part++)
        bytes += expert_part_bytes(layer->experts[part]);
    return (double)bytes;
}
