/* Keeps score of the experts that running the next layer's router early predicts, and decides
 * whether fetching them pays. Only misses count: guessing a resident expert gains nothing. */
#pragma once

#include "kernels/ops.h"
#include "offload/engine_side.h"

struct guess_score {
    double useful, wasted;
};

/* What a fetch from one tier involves, in seconds. */
struct fetch_costs {
    double transfer; /* the fetch itself */
    double lead;     /* from a guess to the need for it, with the link otherwise idle */
    double miss;     /* what the layer would pay without it */
};

struct guesses {
    /* The latest guesses that were not in VRAM, until their layer is routed. */
    uint32_t count;
    uint32_t ids[ROUTE_MAX_TOP_K];
    ds4p_tier tiers[ROUTE_MAX_TOP_K];

    /* By the tier that the expert was in. These fade. */
    struct guess_score recent[DS4P_TIER_DISK + 1];
    double recent_layers;

    uint64_t right, wrong, missed; /* ever; `missed` are the misses that were not guessed */
};

/* Does nothing if the expert is among the latest already, or there is no room. */
void guesses_add(struct guesses *guesses, uint32_t id, ds4p_tier tier);

/* Compares the latest guesses with the experts that their layer chose. */
void guesses_score(struct guesses *guesses, const uint32_t *ids, const struct standing *standings,
                   uint32_t count);

/* The seconds a layer that acting on guesses from this tier would save; negative if it would lose.
 */
double guesses_gain(const struct guesses *guesses, ds4p_tier tier, struct fetch_costs costs);
