/* Adds a token's rows of the n-gram table to the streams, before one layer: first where they suit
 * each stream, and then through a convolution over the latest positions. */
#pragma once

#include "runtime/models/qwen4exp/streams.h"

struct ngram_memory {
    uint32_t layer; /* NO_LAYER if the model has no table */
    struct matrix key, value;
    const float *key_norm, *query_norm, *convolution_norm, *taps;
    float *ring; /* the convolution's latest inputs */
};

/* Also gives the network its table. */
void ngram_memory_bind(struct ngram_memory *memory, const struct streams *streams,
                       struct binder *binder);
void ngram_memory_lay_out(struct ngram_memory *memory, const struct network *network,
                          struct workspace *workspace);

/* Leaves nothing pending. It needs the streams' `mixed` to hold the table's rows. */
void ngram_memory_add(const struct ngram_memory *memory, const struct network *network,
                      const struct streams *streams, enum pending pending, struct step *step);
