#include "runtime/experts/degradation.h"

#include "base/error.h"
#include "runtime/experts/expert_groups.h"

#include <stdlib.h>

ds4p_status degradation_read(struct degradation *degradation, ds4p_error *error) {
    const char *text = getenv("DS4P_DEGRADE_GUESSES");
    if (!text || !*text) return DS4P_OK;
    char *comma, *end = NULL;
    double recall = strtod(text, &comma), waste = *comma == ',' ? strtod(comma + 1, &end) : -1;
    if (!(recall >= 0 && recall <= 1 && waste >= 0 && waste <= 1) || !end || *end)
        return fail(
            error, DS4P_INVALID,
            "DS4P_DEGRADE_GUESSES must be RECALL,WASTE, each from 0 to 1, such as 0.46,0.4.");
    *degradation = (struct degradation){.on = true, .recall = recall, .waste = waste};
    return DS4P_OK;
}

static bool happens(struct degradation *degradation, double chance) {
    return rand_r(&degradation->seed) < chance * RAND_MAX;
}

/* Finds some expert of the layer that is in this tier and was not predicted, or leaves `id`. */
static void find_wrong(struct degradation *degradation, const struct network *network,
                       ds4p_pager *pager, uint32_t layer, const uint32_t *predicted, ds4p_tier tier,
                       uint32_t *id) {
    uint32_t experts = network->moe[layer].count;
    for (uint32_t tries = 0; tries < experts; tries++) {
        uint32_t other = (uint32_t)rand_r(&degradation->seed) % experts;
        if (ids_contain(predicted, network->top_k, other) ||
            ds4p_pager_locate(pager, layer, other) != tier)
            continue;
        *id = other;
        return;
    }
}

void degradation_apply(struct degradation *degradation, struct guesses *guesses,
                       const struct network *network, ds4p_pager *pager, uint32_t layer,
                       const uint32_t *predicted) {
    struct guesses made = *guesses;
    guesses->count = 0;
    for (uint32_t i = 0; i < made.count; i++) {
        if (happens(degradation, degradation->recall * degradation->waste)) {
            uint32_t wrong = made.ids[i];
            find_wrong(degradation, network, pager, layer, predicted, made.tiers[i], &wrong);
            guesses_add(guesses, wrong, made.tiers[i]);
        }
        if (happens(degradation, degradation->recall))
            guesses_add(guesses, made.ids[i], made.tiers[i]);
    }
}
