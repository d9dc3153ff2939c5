/* A draft head's turn: it queues work on the step, waits for a token, and adds that to the draft,
 * for as long as the draft wants more. As with any step, the first failure sticks, and in a dry one
 * nothing runs and every token is 0. */
#pragma once

#include "runtime/drafting/draft.h"
#include "runtime/network/step.h"

struct proposal {
    const struct network *network;
    /* Its position is that of `newest`; the head may move it on. Its arithmetic is decoding's. */
    struct step *step;
    ds4p_token newest; /* the model has chosen it, and not yet evaluated it */
    struct draft *draft;
    float *logits; /* device memory, [MOST_DRAFTS][vocabulary]: leave each draft's in its row */
    float *shared; /* as large, and the head's to use */

    /* The rest is the engine's. */
    float *host_embeddings;
    void *peak;
};

/* The likeliest token of a row of logits. */
struct likeliest {
    ds4p_token token;
    float probability;
};

/* Makes these, at most DECODE_MAX_TOKENS, the step's tokens, and queues their embeddings. Wait
 * between two calls. */
void proposal_embed(struct proposal *proposal, const ds4p_token *tokens, uint32_t count);

/* Reads a row of a table that is left in its file into `shared` memory. */
void proposal_read_row(struct proposal *proposal, const struct file_tensor *table, uint32_t row,
                       float *shared);

/* Waits for all that is queued. */
void proposal_wait(struct proposal *proposal);

/* The same, for the likeliest token of that row of `logits`. */
struct likeliest proposal_choose(struct proposal *proposal, uint32_t row);

/* Queues a head's work on the step's one token, as far as the next token's logits. */
typedef void predict_next(const struct network *, struct step *, bool is_first, float *logits);

/* The whole turn of a head that drafts one token at a time. */
void proposal_chain(struct proposal *proposal, predict_next *predict);
