/* One pass of some tokens through a network, as an architecture sees it.
 *
 * The first failure sticks and later calls do nothing, so architectures check for none. The plan
 * is made by a dry step, in which every address is NULL and nothing runs. */
#pragma once

#include "kernels/device.h"
#include "runtime/network/network.h"
#include "runtime/network/timeline.h"

enum { STEP_MAX_CHAIN = 6 };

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

    /* The rest is the engine's. */
    enum arithmetic expert_arithmetic; /* of the routed experts */
    const int32_t *ids;
    struct table_reader *table_reader; /* that is filling `table_rows`; or NULL */
    const float *table_rows;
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

/* out = weights . x */
void step_matmul(struct step *step, const struct matrix *weights, const float *x, float *out,
                 uint32_t tokens);

/* Holds the first half of a dense feed-forward network, as experts_op has it. */
void step_hold_swiglu(struct step *step, const struct matrix parts[EXPERT_PARTS], float limit,
                      const float *x, float *hidden);

/* Copies a few rows, to or from shared memory too. */
void step_move(struct step *step, const float *from, float *to, size_t count);
