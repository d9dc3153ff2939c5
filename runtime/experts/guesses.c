#include "runtime/experts/guesses.h"

#include "runtime/experts/expert_groups.h"

#include <math.h>

/* Scores fade by 1/e over this many layers. */
static const double MEMORY_LAYERS = 1000;

void guesses_add(struct guesses *guesses, uint32_t id, ds4p_tier tier) {
    if (guesses->count == ROUTE_MAX_TOP_K || ids_contain(guesses->ids, guesses->count, id)) return;
    guesses->ids[guesses->count] = id;
    guesses->tiers[guesses->count++] = tier;
}

void guesses_score(struct guesses *guesses, const uint32_t *ids, const struct standing *standings,
                   uint32_t count) {
    double kept = 1 - 1 / MEMORY_LAYERS;
    guesses->recent_layers = guesses->recent_layers * kept + 1;
    for (int tier = DS4P_TIER_RAM; tier <= DS4P_TIER_DISK; tier++) {
        guesses->recent[tier].useful *= kept;
        guesses->recent[tier].wasted *= kept;
    }
    for (uint32_t i = 0; i < guesses->count; i++) {
        bool useful = ids_contain(ids, count, guesses->ids[i]);
        guesses->recent[guesses->tiers[i]].useful += useful;
        guesses->recent[guesses->tiers[i]].wasted += !useful;
        guesses->right += useful;
        guesses->wrong += !useful;
    }
    for (uint32_t i = 0; i < count; i++)
        guesses->missed += standings[i].tier != DS4P_TIER_VRAM &&
                           !ids_contain(guesses->ids, guesses->count, ids[i]);
    guesses->count = 0;
}

/* Right or wrong, a fetch that outlasts its lead holds the link when the layer wants it. */
double guesses_gain(const struct guesses *guesses, ds4p_tier tier, struct fetch_costs costs) {
    if (guesses->recent_layers == 0) return 0;
    double overrun = fmax(costs.transfer - costs.lead, 0);
    struct guess_score score = guesses->recent[tier];
    return (score.useful * (costs.miss - overrun) - score.wasted * overrun) /
           guesses->recent_layers;
}
