#include "offload/cache/dealing.h"

/* Links within this much of a power of two count as that, so that like links stay equal. */
static const double SPEED_SLACK = 0.8;

uint32_t slowness_of(double bytes_per_second, double fastest) {
    uint32_t slowness = 1;
    while (bytes_per_second > 0 && slowness < MAX_SLOWNESS &&
           2 * slowness * SPEED_SLACK * bytes_per_second <= fastest)
        slowness *= 2;
    return slowness;
}

/* Free slots are taken first, wherever they are. Returns the sum. */
static uint64_t weigh_cards(const struct residency *residency, uint32_t pool,
                            uint64_t weights[MAX_CARDS]) {
    uint64_t free_slots = 0, sum = 0;
    for (uint32_t card = 0; card < residency->cards; card++)
        free_slots += weights[card] = residency_free_slots(residency, store_of_card(card), pool);
    if (free_slots) return free_slots;
    for (uint32_t card = 0; card < residency->cards; card++)
        sum += weights[card] = (uint64_t)residency_capacity(residency, store_of_card(card), pool) *
                               MAX_SLOWNESS / residency->slowness[card];
    return sum;
}

static bool is_to_be_dealt(const struct placement *expert) {
    return expert->any_card && expert->found != DS4P_TIER_VRAM;
}

/* The cards share a circle by weight, and the misses are spaced evenly round it. So a layer's
 * misses use as many links as they can, and any one of them meets the weights exactly. */
static void deal_misses(const struct residency *residency, struct placement *experts,
                        uint32_t count, uint32_t misses) {
    uint32_t pool = residency_pool(residency, experts[0].key), room[MAX_CARDS] = {0}, start = 0;
    if (residency_holds_all(residency, STORE_MAIN, pool)) return;
    uint64_t weights[MAX_CARDS] = {0}, circle = weigh_cards(residency, pool, weights);
    for (uint32_t card = 0; card < residency->cards; card++)
        room[card] = residency_unpinned_slots(residency, store_of_card(card), pool);
    for (const struct placement *expert = experts; expert < experts + count; expert++) {
        if (expert->found == DS4P_TIER_VRAM && room[expert->card]) room[expert->card]--;
        start = (start ^ start >> 15 ^ expert->key) * 0x9e3779b9U;
    }
    uint32_t dealt = 0;
    for (struct placement *expert = experts; expert < experts + count; expert++) {
        if (!is_to_be_dealt(expert)) continue;
        uint32_t angle = start + (uint32_t)(((uint64_t)dealt++ << 32) / misses), card = 0;
        for (uint64_t at = angle * circle >> 32; at >= weights[card];) at -= weights[card++];
        /* The main card always has room for a whole request. */
        if (!room[card]) continue;
        room[card]--;
        expert->card = card;
    }
}

void deal(const struct residency *residency, struct placement *experts, uint32_t count) {
    uint32_t misses = 0;
    for (struct placement *expert = experts; expert < experts + count; expert++) {
        struct location at = residency_find(residency, expert->key);
        bool out_of_reach = at.card && !expert->any_card;
        expert->found = out_of_reach ? DS4P_TIER_RAM : at.tier;
        expert->card = out_of_reach ? 0 : at.card;
        misses += is_to_be_dealt(expert);
    }
    if (misses && residency->cards > 1) deal_misses(residency, experts, count, misses);
}
