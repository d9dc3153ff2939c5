/* Deals a request's misses out among the cards. As pure as residency, and with no state of its own,
 * so an engine can ask beforehand and a replay comes to the same.
 *
 * A card that takes misses in proportion to its slots turns over as fast as any other, so together
 * they keep what one cache of their joint size would. A card on a slow link takes fewer. */
#pragma once

#include "offload/cache/residency.h"

/* A card's part in decoding: the experts found there, and those copied there to be computed. */
struct card_tally {
    uint64_t hits, misses;
};

/* `source` is the tier that the use counts under. */
static inline void card_tally_add(struct card_tally *cards, const struct placement *expert,
                                  ds4p_tier source) {
    cards[expert->card].hits += source == DS4P_TIER_VRAM;
    cards[expert->card].misses += source != DS4P_TIER_VRAM && !expert->on_host;
}

/* Fills in `found` and `card`, given `key` and `any_card`. The experts are of one layer. */
void deal(const struct residency *residency, struct placement *experts, uint32_t count);

/* A card's `slowness`, from its link's speed and the fastest's, of which either may be unknown. */
uint32_t slowness_of(double bytes_per_second, double fastest);
