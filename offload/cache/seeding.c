#include "offload/cache/seeding.h"

#include "base/bounds.h"

#include <math.h>
#include <stdlib.h>

#define VRAM DS4P_TIER_VRAM
#define RAM DS4P_TIER_RAM

bool seeding_init(struct seeding *seeding, struct residency *residency) {
    *seeding = (struct seeding){.residency = residency};
    seeding->newcomers = calloc(residency->catalog->experts, sizeof *seeding->newcomers);
    seeding->incumbents = calloc(residency->tables[VRAM].keys, sizeof *seeding->incumbents);
    return seeding->newcomers && seeding->incumbents;
}

void seeding_free(struct seeding *seeding) {
    free(seeding->newcomers);
    free(seeding->incumbents);
}

static int least_first(const void *left, const void *right) {
    const struct contender *a = left, *b = right;
    if (a->worth != b->worth) return a->worth < b->worth ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

static struct contender weigh(const struct residency *residency, uint32_t store, uint32_t key) {
    return (struct contender){residency->policy->worth(residency->ranking[store], key), key};
}

static uint32_t keep_least(struct contender *list, uint32_t count, uint32_t most) {
    qsort(list, count, sizeof *list, least_first);
    return smaller(count, most);
}

/* The `most` least valuable of the pool's ranked experts in the first `layers` layers, in order.
 * Sorting them all, at every layer, would take a third of a short prompt's time. */
static uint32_t list_incumbents(struct seeding *seeding, uint32_t store, uint32_t pool,
                                uint32_t layers, uint32_t most) {
    const struct residency *residency = seeding->residency;
    struct contender *list = seeding->incumbents, bar = {INFINITY, NO_KEY};
    uint32_t count = 0, experts = residency->catalog->experts;
    for (uint32_t layer = 0; layer < layers && most > 0; layer++) {
        if (residency->catalog->class_of_layer[layer] != pool) continue;
        for (uint32_t key = layer * experts; key < (layer + 1) * experts; key++) {
            if (residency->roles[store][key] != ROLE_RANKED) continue;
            list[count] = weigh(residency, store, key);
            count += least_first(&list[count], &bar) < 0;
            if (count / 2 < most) continue;
            count = keep_least(list, count, most);
            bar = list[count - 1];
        }
    }
    return keep_least(list, count, most);
}

static bool has_place(const struct residency *residency, ds4p_tier tier, uint32_t key) {
    return residency->roles[tier][key] == ROLE_RANKED || residency->invited[tier][key];
}

static uint32_t list_newcomers(struct seeding *seeding, ds4p_tier tier, const struct seeds *seeds) {
    const struct residency *residency = seeding->residency;
    uint32_t count = 0;
    for (uint32_t i = 0; i < seeds->count; i++) {
        uint32_t key = seeds->layer * residency->catalog->experts + seeds->ids[i];
        if (residency_ranks_on_a_card(residency, key) || has_place(residency, VRAM, key) ||
            has_place(residency, tier, key))
            continue;
        /* Nothing would bring it to RAM. */
        if (tier == RAM && residency->roles[VRAM][key] && !residency->roles[RAM][key]) continue;
        seeding->newcomers[count++] = weigh(residency, tier, key);
    }
    qsort(seeding->newcomers, count, sizeof *seeding->newcomers, least_first);
    return count;
}

/* The best newcomers take the free slots, and then the places of the worst incumbents, after
 * `incoming` from the tier above have had theirs. Returns how many places the tier below needs for
 * the losers, less those that the winners leave there. */
static uint32_t exchange(struct seeding *seeding, ds4p_tier tier, const struct seeds *seeds,
                         uint32_t incoming) {
    struct residency *residency = seeding->residency;
    uint32_t pool = residency->catalog->class_of_layer[seeds->layer];
    if (residency_holds_all(residency, tier, pool)) return 0;
    uint32_t waiting = list_newcomers(seeding, tier, seeds), outgoing = 0;
    const struct contender *worst = seeding->incumbents;
    const struct contender *end =
        worst + list_incumbents(seeding, tier, pool, seeds->layer + 1, incoming + waiting);
    uint32_t room = residency_free_slots(residency, tier, pool);
    for (; incoming > room && worst < end; incoming--)
        residency_demote(residency, tier, worst++->key);
    for (; room > incoming && waiting; room--)
        residency_invite(residency, tier, seeding->newcomers[--waiting].key);
    for (; worst < end && waiting; worst++) {
        const struct contender *best = &seeding->newcomers[--waiting];
        if (best->worth <= worst->worth) break;
        outgoing += residency->roles[RAM][best->key] != ROLE_RANKED;
        residency_demote(residency, tier, worst->key);
        residency_invite(residency, tier, best->key);
    }
    return outgoing;
}

static void advance_clock(struct seeding *seeding) {
    seeding->residency->token += seeding->untimed_tokens;
    seeding->residency->layer = UINT32_MAX;
}

void seeding_sow(struct seeding *seeding, const struct seeds *seeds) {
    struct residency *residency = seeding->residency;
    const struct catalog *catalog = residency->catalog;
    if (seeds->layer == 0) advance_clock(seeding);
    seeding->untimed_tokens = seeds->tokens;
    for (uint32_t use = 0; use < seeds->tokens * catalog->top_k; use++)
        for (uint32_t store = 0; store < residency->stores; store++)
            residency->policy->use(residency->ranking[store], catalog->class_of_layer[seeds->layer],
                                   seeds->layer * catalog->experts + seeds->chosen[use],
                                   residency->token + 1 + use / catalog->top_k);
    exchange(seeding, RAM, seeds, exchange(seeding, VRAM, seeds, 0));
}

/* A policy that keeps a list has it in the order of layers now, and needs it in that of worth. */
static void reorder(struct seeding *seeding, uint32_t store, uint32_t pool) {
    const struct residency *residency = seeding->residency;
    if (residency_holds_all(residency, store, pool)) return;
    uint32_t count = list_incumbents(seeding, store, pool, residency->catalog->layers, UINT32_MAX);
    for (const struct contender *at = seeding->incumbents; at < seeding->incumbents + count; at++)
        if (at->worth != 0) residency_rank_afresh(residency, store, at->key);
}

void seeding_finish(struct seeding *seeding) {
    if (!seeding->untimed_tokens) return;
    advance_clock(seeding);
    seeding->untimed_tokens = 0;
    for (uint32_t store = 0; store < seeding->residency->stores; store++)
        for (uint32_t pool = 0; pool < seeding->residency->catalog->class_count; pool++)
            reorder(seeding, store, pool);
}
