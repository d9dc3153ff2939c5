/* One pass of some tokens through a network, as an architecture sees it.
 *
 * The first failure sticks and later calls do nothing, so architectures check for none. The plan
 * is made by a dry step, in which every address is NULL and nothing runs. */
#pragma once

#include "kernels/device.h"
#include "runtime/network/network.h"
#include "runtime/network/timeline.h"

enum { STEP_MAX_CHAIN = 6, STEP_TILE_TOKENS = 512 };

/* Those of a step's tokens that continue one sequence. */
struct token_span {
    uint32_t first, tokens;
    uint32_t position; /* of the first */
    const struct state_place *place;
};

struct table_reader;

struct step {
    uint32_t tokens;
    /* The tokens continue one sequence from here, unless each continues its own: see step_span().
     */
    uint32_t position;
    const struct state_place *place;
    const struct token_span *company; /* [tokens], or NULL */
    uint32_t first_row;           /* in absorb(): where its tokens were in forward()'s buffers */
    float *embeddings;            /* [tokens][width]; the architecture may overwrite them */
    const float *host_embeddings; /* the same, in shared memory, where they stay */
    enum arithmetic arithmetic;
    bool may_be_undone; /* its pass has drafts, so it must keep the journal */
    /* It ends with what the network's `first_deep_layer` stores, and leaves the state of later
     * layers wrong until `deep_reach` more tokens have been through them. */
    bool is_shallow;

    /* The rest is the engine's. */
    enum arithmetic expert_arithmetic; /* of the routed experts */
    const int32_t *ids;
    struct table_reader *table_reader; /* that is filling `table_rows`; or NULL */
    const float *table_rows; /* the first table's; each other's follow `table_stride` floats on */
    size_t table_stride;
    /* Its last tokens are so many of the pass's drafts, from that on. To the pager, the tokens of a
     * company after the first are drafts too, which will all be kept. */
    uint32_t drafts, first_draft;
    ds4p_phase phase;
    struct device *device; /* NULL in a dry step */
    struct stream *stream;
    struct moe *moe;
    struct timeline *timeline;
    /* Called before each layer's experts; or NULL. It may fail the step. */
    void (*on_layer)(struct step *step, uint32_t layer);
    void *user;
    void *scratch;
    size_t scratch_needed; /* the most that an operation has asked for */
    uint32_t operations;   /* that a dry step would have launched */
    ds4p_error error;
    uint32_t held; /* the first of `chain` */
    struct op chain[STEP_MAX_CHAIN];
};

static inline bool step_ok(const struct step *step) {
    return step->error.status == DS4P_OK;
}

static inline uint32_t step_spans(const struct step *step) {
    return step->company ? step->tokens : 1;
}

/* Products take all of a step's tokens at once. What touches sequence state takes them span by
 * span.
 */
static inline struct token_span step_span(const struct step *step, uint32_t index) {
    if (!step->company) return (struct token_span){0, step->tokens, step->position, step->place};
    return (struct token_span){index, 1, step->company[index].position, step->company[index].place};
}

static inline struct token_span span_after(struct token_span span, uint32_t skipped) {
    return (struct token_span){span.first + skipped, span.tokens - skipped, span.position + skipped,
                               span.place};
}

/* Where buffers for a whole step would be large, a layer takes it a tile at a time. */
struct step_tile {
    uint32_t first, tokens;
};

/* Start from a zeroed tile. The short one goes first, so that the plan's dry step ends with the
 * costliest there is. */
static inline bool step_next_tile(const struct step *step, struct step_tile *tile) {
    tile->first += tile->tokens;
    tile->tokens = (step->tokens - tile->first - 1) % STEP_TILE_TOKENS + 1;
    return tile->first < step->tokens;
}

/* Counted from the tile's first token. A company is a single tile. */
static inline struct token_span tile_span(const struct step *step, struct step_tile tile,
                                          uint32_t index) {
    if (step->company) return step_span(step, index);
    return (struct token_span){0, tile.tokens, step->position + tile.first, step->place};
}

static inline size_t workspace_tile(const struct workspace *workspace) {
    return workspace->batch < STEP_TILE_TOKENS ? workspace->batch : STEP_TILE_TOKENS;
}

/* The layers whose experts it runs. */
static inline uint32_t step_layers(const struct step *step, const struct network *network) {
    return step->is_shallow ? network->first_deep_layer : network->layers;
}

/* Fails the step if a device call did. */
void step_check(struct step *step, device_fault fault);

/* `buffer + offset`, but NULL for the NULL buffers of a dry step. */
static inline float *step_at(float *buffer, size_t offset) {
    return buffer ? buffer + offset : NULL;
}

/* Queues an operation, having set its arithmetic and scratch, after any that are held. */
void step_launch(struct step *step, struct op *op);

/* The same, but the operation waits for the next step_launch(), so that the backend can fuse the
 * two. device_launch_chain() says what such neighbours must not do. */
void step_hold(struct step *step, struct op *op);

/* Queues those that are held. */
void step_release(struct step *step);

/* Of `rows`, which are the step's, keeps a span's last in its sequence's state_ring(), with
 * position p at p % ring_rows. */
void step_keep_in_ring(struct step *step, struct token_span span, float *rows, size_t width,
                       float *ring, uint32_t ring_rows);

/* Queues all the layers. */
void step_forward(struct step *step, const struct network *network);

/* Queues the absorb() of the network's draft head, if it has one, for each span. */
void step_absorb(struct step *step, const struct network *network);

/* An operation that multiplies x by the matrices that are then added to it. */
static inline struct op products_of(const float *x, uint32_t tokens) {
    return (struct op){.kind = OP_MATMUL,
                       .matmul = {.x = x, .tokens = tokens, .groups = 1, .scale = 1}};
}

static inline void add_product(struct op *op, const struct matrix *weights, float *out) {
    op->matmul.products[op->matmul.count++] = (struct product){*weights, out};
}

/* out = weights . x */
void step_matmul(struct step *step, const struct matrix *weights, const float *x, float *out,
                 uint32_t tokens);

/* The same for more rows than the step has tokens, which decoding's arithmetic takes in pieces. */
void step_matmul_rows(struct step *step, const struct matrix *weights, const float *x, float *out,
                      size_t rows);

/* Holds the first half of a dense feed-forward network, as experts_op has it. */
void step_hold_swiglu(struct step *step, const struct matrix parts[EXPERT_PARTS], float limit,
                      const float *x, float *hidden);

/* Copies a few rows, to or from shared memory too. */
void step_move(struct step *step, const float *from, float *to, size_t count);

/* Stores keys, if there are any. */
void step_store_keys(struct step *step, struct v4_key_op keys);
