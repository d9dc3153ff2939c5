/* The choices of experts that the router does not make: those that a token's id fixes (hash
 * routing), and those that the caller replays. They are known before a step's first layer. */
#pragma once

#include "runtime/network/step.h"

struct forced_routing {
    const struct network *network;
    uint32_t *ids; /* shared memory, [layers][batch][top_k]; NULL in a dry step */
    size_t stride;
    uint32_t replayed_from; /* the first layer whose routing the caller gave */
};

void forced_routing_lay_out(struct forced_routing *forced, const struct network *network,
                            uint32_t batch, struct arena *shared);

/* For the step's tokens. `routing` and `routing_layers` are as in ds4p_batch. */
void forced_routing_set(struct forced_routing *forced, const struct step *step,
                        const uint32_t *routing, uint32_t routing_layers);

/* The layer's choice, [tokens][top_k], if the router does not make it; else NULL. */
static inline uint32_t *forced_choice(const struct forced_routing *forced, uint32_t layer) {
    if (layer >= forced->network->layers) return NULL;
    bool is_forced = layer >= forced->replayed_from || forced->network->moe[layer].token_experts;
    return is_forced && forced->ids ? forced->ids + layer * forced->stride : NULL;
}
