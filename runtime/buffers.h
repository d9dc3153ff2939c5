/* The device and shared memory that evaluating uses, besides weights and experts. It is allocated
 * once; a long prompt borrows more scratch from the slots. */
#pragma once

#include "runtime/experts/moe.h"

/* Scratch for so many tokens is always there, even if longer prompts borrow theirs from the slots.
 * It is no fewer than the rows of logits that are computed together. */
enum { OWN_BATCH = 32 };

struct buffers {
    struct workspace workspace;
    bool is_twin;           /* see stagger.h */
    uint32_t largest_batch; /* which `shared` is laid out for */
    struct arena shared;
    size_t op_scratch_bytes, journal_bytes;
    uint32_t logit_rows;        /* computed together */
    uint32_t decode_operations; /* launched by a step in decode arithmetic */

    float *embeddings, *logits;
    void *op_scratch;
    void *undo; /* for state.undo_bytes; NULL without drafts */
    float *host_embeddings, *host_table_rows, *host_logits;
};

/* `wanted` has no arenas yet. Sets the sizes: afterwards the three arenas' `used` are the bytes to
 * allocate. */
void buffers_measure(struct buffers *buffers, struct network *network, struct workspace wanted);

/* Sizes the scratch alone for another batch, up to that one, and returns its bytes. The buffers
 * must then be placed again. */
size_t buffers_resize(struct buffers *buffers, struct network *network, uint32_t batch);

/* Points every buffer, the network's and the mixture's too, into allocations of those sizes. */
void buffers_place(struct buffers *buffers, struct network *network, struct moe *moe, void *state,
                   void *scratch, void *shared);
