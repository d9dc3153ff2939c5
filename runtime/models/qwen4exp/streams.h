/* Qwen3.8's residual streams, which take the place of every layer's norms. With n streams X, a
 * sublayer that maps x to y does:
 *
 *   Z    = each stream of X, normalised
 *   x    = the mean over the streams of sigmoid(up . silu(down . Z / n)) * Z
 *   X[i] = X[i] + 2 * sigmoid((inject . Z)[i] / n) * y
 *
 * The last line waits for the next reader of the streams, which merges y as it normalises them. */
#pragma once

#include "runtime/models/decoder.h"

struct stream_gate {
    const float *norm;
    struct matrix down, up, inject; /* the output's gate has no `inject` */
};

struct stream_layer {
    struct mixer *mixer;
    struct stream_gate mixer_gate, moe_gate;
};

struct streams {
    uint32_t count, width, rank;
    float epsilon;
    float *values, *injections; /* X and inject . Z */
    float *x, *mixed;
    /* In the mixers' scratch. */
    float *normed, *low, *activated, *gates;
    size_t scratch_start;
};

/* What a reader finds in the step's embeddings. */
enum pending { PENDING_NOTHING, PENDING_EMBEDDING, PENDING_OUTPUT };

void streams_read_shape(struct streams *streams, struct binder *binder);
/* Its tensors' names start with `prefix`. */
void streams_bind_gate(const struct streams *streams, struct binder *binder,
                       struct stream_gate *gate, uint32_t layer, const char *prefix, bool injects);
void streams_bind_layer(const struct streams *streams, struct binder *binder,
                        struct stream_layer *layer, uint32_t index, struct mixer *mixer);

/* Takes its own buffers, for mixers whose output is at most `mixed_width`. */
void streams_lay_out(struct streams *streams, size_t mixed_width, struct workspace *workspace);
/* Then each mixer takes its scratch from `scratch_start` on. */
void streams_lay_out_mixer(struct streams *streams, struct mixer *mixer,
                           struct workspace *workspace);

/* The merge for the step's tokens, into `normed`. */
struct stream_merge_op streams_merge(const struct streams *streams, const struct step *step,
                                     enum pending pending, const float *norm);
/* Queues a merge, and then x from its `normed`. */
void streams_read(const struct streams *streams, struct step *step, const struct stream_gate *gate,
                  struct stream_merge_op merge);

/* Queues a layer up to the start of its experts, which are the network's `index`. */
void streams_start_layer(const struct streams *streams, const struct stream_layer *layer,
                         uint32_t index, enum pending pending, struct step *step);
/* Leaves their output pending, and holds it back for the merge that must come next. */
void streams_finish_layer(struct step *step);
