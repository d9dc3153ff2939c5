/* All the memory that evaluating uses, besides weights and experts. Evaluating allocates nothing.
 */
#pragma once

#include "runtime/moe.h"

struct buffers {
    struct workspace workspace;
    struct arena shared;
    size_t op_scratch_bytes;
    uint32_t logit_rows; /* computed together */

    float *embeddings, *logits;
    void *op_scratch;
    float *host_embeddings, *host_logits;
    struct moe moe;
};

/* Sets the sizes: afterwards the three arenas' `used` are the bytes to allocate. */
void buffers_measure(struct buffers *buffers, struct network *network, uint32_t context,
                     uint32_t batch, bool no_rounding);

/* Points every buffer, the network's too, into allocations of those sizes. */
void buffers_place(struct buffers *buffers, struct network *network, void *state, void *scratch,
                   void *shared);
