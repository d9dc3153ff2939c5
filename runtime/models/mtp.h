/* A decoder's head for multi-token prediction (arXiv 2412.19437, section 2.2), as Qwen trains it.
 * With h the decoder's state after its last norm, the row for the token at position p is
 *
 *   state = norm(layer(eh_proj . [norm(embedding[p]); norm(h[p - 1])]))
 *
 * and the decoder's output matrix turns that into logits for position p + 1. A further draft takes
 * the row's state for h. Before the first token, h is zero. */
#pragma once

#include "runtime/models/decoder.h"

/* Whether a file of that architecture holds one. */
bool mtp_is_in(const struct model_file *file, const struct architecture *architecture);

/* What makes the input of a head's layer. */
struct mtp_joining {
    const float *embedding_norm, *hidden_norm; /* enorm and hnorm */
    struct matrix matrix;                      /* eh_proj */
    const float *zeros;                        /* h before the first token */
    uint32_t hidden_width;                     /* of h, with all its streams */
    float *ring;                               /* the model's h for its last few positions */
    float *joined;                             /* [tokens][streams][2 * width] */
};

/* Begins a head of one layer, for a model whose h has so many streams. */
void mtp_bind_joining(struct binder *binder, struct mtp_joining *joining, uint32_t streams);

/* `joined` lies over the model's scratch from `scratch_start` on. */
void mtp_lay_out_joining(struct mtp_joining *joining, struct workspace *, size_t scratch_start);

/* The model's h for the position before the step's. */
const float *mtp_hidden_before(const struct mtp_joining *joining, const struct step *step);

/* Keeps the last of the step's rows of h, for that. */
void mtp_keep_hidden(const struct mtp_joining *joining, struct step *step, float *hidden);

/* Binds all of the head but its layer, and returns that: the family binds it as the network's layer
 * `layers`, with attention that has no window. NULL after a failure. */
struct decoder_layer *mtp_bind(struct binder *binder);

void mtp_lay_out(struct network *, struct workspace *);
void mtp_absorb(const struct network *, struct step *);
void mtp_propose(struct proposal *);
