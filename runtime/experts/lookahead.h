/* Tells the pager of experts before their layer asks for them: those that the token itself fixes,
 * and those that the next layer's router chooses when it is run a layer early. */
#pragma once

#include "runtime/experts/degradation.h"
#include "runtime/experts/expert_groups.h"
#include "runtime/experts/forced_routing.h"
#include "runtime/experts/remote_experts.h"

struct lookahead {
    const struct network *network;
    ds4p_pager *pager;
    const struct forced_routing *forced;
    const struct remote_experts *remote;
    ds4p_prefetch mode;

    float *logits, *weights; /* device memory */
    uint32_t *predicted;     /* shared memory */

    struct guesses guesses;
    bool guessing;                     /* during this token */
    uint32_t guessed_layer;            /* which `guesses` await; 0 for none */
    uint32_t most[DS4P_TIER_DISK + 1]; /* guesses a layer to act on, by tier */
    uint64_t tokens, tokens_acting;
    struct conditions conditions;
    double device_seconds, layer_device_seconds; /* of all decoding, and lately of one layer */
    struct timeline seen;                        /* the decode timeline at the last review */
    struct degradation degradation;
};

void lookahead_lay_out(struct lookahead *lookahead, const struct network *network,
                       struct arena *device, struct arena *shared);

/* Before a step's first layer: hints what its tokens fix, and decides whether to guess. */
void lookahead_begin(struct lookahead *lookahead, struct step *step);

/* Whether this layer should run the next one's router too, into `logits` and `predicted`. */
bool lookahead_wants_guess(const struct lookahead *lookahead, uint32_t layer);

/* Once a layer has asked for its own experts, which `standings` describe as they were before. */
void lookahead_advance(struct lookahead *lookahead, struct step *step, uint32_t layer,
                       const struct expert_groups *groups, const struct standing *standings,
                       const struct conditions *conditions);
