/* The places that have slots. The VRAM tier is one store for each card, and RAM is one. */
#pragma once

#include "machine/cards.h"

/* The tiers that have slots, indexed by ds4p_tier. */
enum { TIERS = 2 };

/* The first two stores are numbered as their tiers are. */
enum { STORE_MAIN = DS4P_TIER_VRAM, STORE_RAM = DS4P_TIER_RAM, MAX_STORES = MAX_CARDS + 1 };

static inline uint32_t store_of_card(uint32_t card) {
    return card ? card + 1 : STORE_MAIN;
}

/* RAM is every card's. */
static inline uint32_t store_of(ds4p_tier tier, uint32_t card) {
    return tier == DS4P_TIER_RAM ? STORE_RAM : store_of_card(card);
}

static inline ds4p_tier tier_of_store(uint32_t store) {
    return store == STORE_RAM ? DS4P_TIER_RAM : DS4P_TIER_VRAM;
}

static inline uint32_t card_of_store(uint32_t store) {
    return store > STORE_RAM ? store - 1 : 0;
}
