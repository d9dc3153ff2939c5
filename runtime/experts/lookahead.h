/* Tells the pager of experts before their layer asks for them: those that the token itself fixes,
 * and those that the next layer's router chooses when it is run a layer early. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/experts/guesses.h"
#include "runtime/network/step.h"

struct lookahead {
    ds4p_prefetch mode;
    float *logits, *weights; /* device memory */
    uint32_t *predicted;     /* shared memory */

    struct guesses guesses;
    bool guessing;                     /* during this token */
    uint32_t guessed_layer;            /* which `guesses` await; 0 for none */
    uint32_t most[DS4P_TIER_DISK + 1]; /* guesses a layer to act on, by tier */
    uint64_t tokens, tokens_acting;
    struct conditions conditions;
    struct timeline seen; /* the decode timeline at the last review */

    /* DS4P_DEGRADE_GUESSES: a generated model is predicted perfectly, and real ones are not. */
    struct degradation {
        bool on;
        double recall, waste;
        unsigned seed;
    } degradation;
};

ds4p_status lookahead_init(struct lookahead *lookahead, ds4p_prefetch mode, ds4p_error *error);
void lookahead_lay_out(struct lookahead *lookahead, const struct network *network,
                       struct arena *device, struct arena *shared);

/* Before a step's first layer: hints what its tokens fix, and decides whether to guess. */
void lookahead_begin(struct step *step);

/* Whether this layer should run the next one's router too, into `logits` and `predicted`. */
bool lookahead_wants_guess(const struct step *step, uint32_t layer);

/* Once a layer has asked for its own experts, which `standings` describe as they were before. */
void lookahead_advance(struct step *step, uint32_t layer, const struct standing *standings,
                       const struct conditions *conditions);
