#include "runtime/experts/forced_routing.h"

#include <string.h>

void forced_routing_lay_out(struct forced_routing *forced, const struct network *network,
                            uint32_t batch, struct arena *shared) {
    forced->network = network;
    forced->stride = (size_t)batch * network->top_k;
    forced->ids = arena_take(shared, network->layers * forced->stride * sizeof *forced->ids);
}

void forced_routing_set(struct forced_routing *forced, const struct step *step,
                        const uint32_t *routing, uint32_t routing_layers) {
    const struct network *network = forced->network;
    size_t top_k = network->top_k;
    forced->replayed_from = network->layers - routing_layers;
    for (uint32_t layer = 0; layer < network->layers; layer++) {
        uint32_t *ids = forced_choice(forced, layer);
        for (size_t token = 0; ids && token < step->tokens; token++) {
            const uint32_t *choice =
                layer >= forced->replayed_from
                    ? routing + (token * routing_layers + layer - forced->replayed_from) * top_k
                    : network->moe[layer].token_experts + step->ids[token] * top_k;
            memcpy(ids + token * top_k, choice, top_k * sizeof *ids);
        }
    }
}
