#include "offload/residency.h"

#include <assert.h>
#include <stdlib.h>

#define VRAM DS4P_TIER_VRAM
#define RAM DS4P_TIER_RAM

/* At most one VRAM slot in this many is kept spare. */
enum { SLOTS_PER_SPARE = 32 };

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

bool residency_init(struct residency *residency, const struct catalog *catalog,
                    const struct budget *budget, const struct policy *policy) {
    *residency = (struct residency){.catalog = catalog, .policy = policy};
    uint32_t keys = catalog->layers * catalog->experts, pools = catalog->class_count;
    struct policy_shape shape = {catalog->layers, catalog->experts, catalog->top_k, pools,
                                 catalog->class_of_layer};
    for (int tier = 0; tier < TIERS; tier++)
        if (!slot_table_init(&residency->tables[tier], keys, budget->slots[tier], pools) ||
            !(residency->ranking[tier] = policy->create(&shape, residency->ranking[VRAM])))
            return false;
    residency->passing = calloc(keys, sizeof *residency->passing);
    residency->spare_slots = calloc(pools, sizeof *residency->spare_slots);
    if (!residency->passing || !residency->spare_slots) return false;
    for (uint32_t pool = 0; pool < pools; pool++) {
        uint32_t members = catalog->classes[pool].members, vram = budget->slots[VRAM][pool];
        if (vram < members && budget->slots[RAM][pool] < members)
            residency->spare_slots[pool] =
                smaller(catalog->top_k, (vram - catalog->top_k) / SLOTS_PER_SPARE);
    }
    return key_lists_init(&residency->redundant, keys, pools);
}

void residency_free(struct residency *residency) {
    for (int tier = 0; tier < TIERS; tier++) {
        slot_table_free(&residency->tables[tier]);
        if (residency->ranking[tier]) residency->policy->destroy(residency->ranking[tier]);
    }
    key_lists_free(&residency->redundant);
    free(residency->passing);
    free(residency->spare_slots);
}

/* ---- Questions ---- */

static uint32_t pool_of(const struct residency *residency, uint32_t key) {
    return residency->catalog->class_of_layer[key / residency->catalog->experts];
}

static bool holds(const struct residency *residency, ds4p_tier tier, uint32_t key) {
    return residency->tables[tier].slot_of[key] != NO_SLOT;
}

static uint32_t spares(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    return tier == VRAM ? residency->spare_slots[pool] : 0;
}

static bool has_free_slot(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    return residency->tables[tier].pools[pool].free > spares(residency, tier, pool);
}

static bool is_redundant(const struct residency *residency, uint32_t key) {
    return holds(residency, RAM, key) && holds(residency, VRAM, key) && !residency->passing[key];
}

ds4p_tier residency_locate(const struct residency *residency, uint32_t key) {
    return holds(residency, VRAM, key) ? VRAM : holds(residency, RAM, key) ? RAM : DS4P_TIER_DISK;
}

uint32_t residency_capacity(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    return residency->tables[tier].pools[pool].slots - spares(residency, tier, pool);
}

uint32_t residency_lease_limit(const struct residency *residency, uint32_t layer) {
    uint32_t pool = residency->catalog->class_of_layer[layer];
    return smaller(residency_capacity(residency, VRAM, pool),
                   residency_capacity(residency, RAM, pool));
}

static uint32_t unpinned_slots(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    return residency_capacity(residency, tier, pool) - residency->tables[tier].pools[pool].pinned;
}

static uint32_t oldest_redundant(const struct residency *residency, uint32_t pool) {
    return key_lists_first(&residency->redundant, pool, residency->tables[RAM].pinned);
}

static uint32_t choose_victim(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    uint32_t key = tier == RAM ? oldest_redundant(residency, pool) : NO_KEY;
    if (key != NO_KEY) return key;
    return residency->policy->victim(residency->ranking[tier], pool,
                                     residency->tables[tier].pinned);
}

bool residency_admits(const struct residency *residency, uint32_t key) {
    uint32_t pool = pool_of(residency, key);
    if (has_free_slot(residency, VRAM, pool)) return true;
    uint32_t victim = choose_victim(residency, VRAM, pool);
    return victim != NO_KEY && residency->policy->admits(residency->ranking[VRAM], key, victim);
}

/* ---- Entering and leaving ---- */

/* Restores (4) and (5) after the expert's standing in VRAM has changed. */
static void refile_ram_copy(struct residency *residency, uint32_t key) {
    uint32_t pool = pool_of(residency, key);
    bool redundant = is_redundant(residency, key);
    if (redundant == key_lists_hold(&residency->redundant, key)) return;
    if (redundant) {
        residency->policy->leave(residency->ranking[RAM], pool, key);
        key_lists_append(&residency->redundant, pool, key);
    } else {
        key_lists_remove(&residency->redundant, key);
        residency->policy->enter(residency->ranking[RAM], pool, key, false);
    }
}

static void drop(struct residency *residency, ds4p_tier tier, uint32_t key) {
    uint32_t pool = pool_of(residency, key);
    if (tier == RAM && key_lists_hold(&residency->redundant, key))
        key_lists_remove(&residency->redundant, key);
    else
        residency->policy->leave(residency->ranking[tier], pool, key);
    slot_table_remove(&residency->tables[tier], pool, key);
    if (tier == VRAM) residency->passing[key] = false;
    refile_ram_copy(residency, key);
}

static void place(struct residency *residency, ds4p_tier tier, uint32_t key, bool cold) {
    uint32_t pool = pool_of(residency, key);
    slot_table_place(&residency->tables[tier], pool, key);
    residency->policy->enter(residency->ranking[tier], pool, key, cold);
    refile_ram_copy(residency, key);
}

static void list_move(const struct residency *residency, enum move_kind kind, enum move_cause cause,
                      uint32_t key, struct moves *moves) {
    uint32_t vram_slot = kind == MOVE_READ ? NO_SLOT : residency->tables[VRAM].slot_of[key];
    moves->list[moves->count++] =
        (struct move){kind, cause, key, {vram_slot, residency->tables[RAM].slot_of[key]}};
}

/* The pool must have an unpinned slot. */
static void place_in_ram(struct residency *residency, uint32_t key, bool cold) {
    uint32_t pool = pool_of(residency, key);
    if (!has_free_slot(residency, RAM, pool))
        drop(residency, RAM, choose_victim(residency, RAM, pool));
    place(residency, RAM, key, cold);
}

static void evict_from_vram(struct residency *residency, uint32_t key, struct moves *moves) {
    if (!holds(residency, RAM, key) && !residency->passing[key] &&
        unpinned_slots(residency, RAM, pool_of(residency, key))) {
        place_in_ram(residency, key, false);
        list_move(residency, MOVE_WRITE_BACK, CAUSE_UPKEEP, key, moves);
    }
    drop(residency, VRAM, key);
}

/* ---- Requests ---- */

static void pin(struct residency *residency, ds4p_tier tier, struct placement *expert) {
    expert->slot[tier] =
        slot_table_pin(&residency->tables[tier], pool_of(residency, expert->key), expert->key);
}

static bool has_room(const struct residency *residency, const struct placement *experts,
                     uint32_t count) {
    uint32_t vram_pins = 0, ram_pins = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t key = experts[i].key;
        vram_pins += !residency->tables[VRAM].pinned[key];
        ram_pins += !holds(residency, VRAM, key) && !residency->tables[RAM].pinned[key];
    }
    uint32_t pool = count ? pool_of(residency, experts[0].key) : 0;
    return vram_pins <= unpinned_slots(residency, VRAM, pool) &&
           ram_pins <= unpinned_slots(residency, RAM, pool);
}

static void pin_where_found(struct residency *residency, struct placement *expert) {
    expert->found = residency_locate(residency, expert->key);
    expert->slot[VRAM] = expert->slot[RAM] = NO_SLOT;
    if (expert->found == VRAM) expert->on_host = false;
    if (expert->found != DS4P_TIER_DISK) pin(residency, expert->found, expert);
}

static void read_in(struct residency *residency, struct placement *expert, enum move_cause cause,
                    bool sweeping, struct moves *moves) {
    place_in_ram(residency, expert->key, sweeping);
    pin(residency, RAM, expert);
    list_move(residency, MOVE_READ, cause, expert->key, moves);
}

static void upload(struct residency *residency, struct placement *expert, enum move_cause cause,
                   bool sweeping, struct moves *moves) {
    uint32_t key = expert->key, pool = pool_of(residency, key);
    if (expert->on_host && (cause == CAUSE_HINT || !residency_admits(residency, key))) return;
    if (!has_free_slot(residency, VRAM, pool)) {
        evict_from_vram(residency, choose_victim(residency, VRAM, pool), moves);
        residency->passing[key] = sweeping;
    }
    place(residency, VRAM, key, sweeping);
    pin(residency, VRAM, expert);
    list_move(residency, MOVE_UPLOAD, expert->on_host ? CAUSE_UPKEEP : cause, key, moves);
}

/* A sweep's misses enter at the cold end, where its next group replaces them. */
static bool bring_in(struct residency *residency, struct placement *experts, uint32_t count,
                     enum move_cause cause, bool sweeping, struct moves *moves) {
    moves->count = 0;
    if (!has_room(residency, experts, count)) return false;
    for (uint32_t i = 0; i < count; i++) pin_where_found(residency, &experts[i]);
    /* Reads claim RAM before write-backs, which can be done without. */
    for (uint32_t i = 0; i < count; i++)
        if (experts[i].found == DS4P_TIER_DISK)
            read_in(residency, &experts[i], cause, sweeping, moves);
    for (uint32_t i = 0; i < count; i++)
        if (experts[i].found != VRAM) upload(residency, &experts[i], cause, sweeping, moves);
    return true;
}

static void note_use(struct residency *residency, uint32_t key) {
    residency->passing[key] = false;
    refile_ram_copy(residency, key);
    for (int tier = 0; tier < TIERS; tier++)
        residency->policy->use(residency->ranking[tier], pool_of(residency, key), key,
                               residency->token);
}

/* Decoding goes up through the layers, so a layer that is not further up begins a token. */
static void keep_time(struct residency *residency, uint32_t key) {
    uint32_t layer = key / residency->catalog->experts;
    residency->token += !residency->token || layer <= residency->layer;
    residency->layer = layer;
}

bool residency_acquire(struct residency *residency, ds4p_phase phase, struct placement *experts,
                       uint32_t count, struct moves *moves) {
    bool sweeping = phase == DS4P_PHASE_PREFILL;
    if (!bring_in(residency, experts, count, CAUSE_DEMAND, sweeping, moves)) return false;
    if (!sweeping && count) keep_time(residency, experts[0].key);
    /* A prefill uses nearly every expert, which says nothing of what decoding will want. */
    for (uint32_t i = 0; !sweeping && i < count; i++) note_use(residency, experts[i].key);
    assert(!residency_check(residency));
    return true;
}

void residency_release(struct residency *residency, const struct placement *experts,
                       uint32_t count) {
    for (const struct placement *expert = experts; expert < experts + count; expert++)
        for (int tier = 0; tier < TIERS; tier++)
            if (expert->slot[tier] != NO_SLOT)
                slot_table_unpin(&residency->tables[tier], pool_of(residency, expert->key),
                                 expert->slot[tier]);
    assert(!residency_check(residency));
}

void residency_hint(struct residency *residency, struct placement *experts, uint32_t count,
                    bool is_guess, struct moves *moves) {
    if (bring_in(residency, experts, count, CAUSE_HINT, is_guess, moves))
        residency_release(residency, experts, count);
}

/* ---- Filling ---- */

/* RAM takes a second copy of what VRAM holds only if it can hold everything. */
static bool ram_has_room_to_fill(const struct residency *residency, uint32_t key) {
    uint32_t pool = pool_of(residency, key), members = residency->catalog->classes[pool].members;
    if (residency_capacity(residency, RAM, pool) == members)
        return has_free_slot(residency, RAM, pool);
    return !holds(residency, VRAM, key) &&
           (has_free_slot(residency, RAM, pool) || oldest_redundant(residency, pool) != NO_KEY);
}

bool residency_fill(struct residency *residency, uint32_t key, struct moves *moves) {
    moves->count = 0;
    uint32_t pool = pool_of(residency, key);
    bool for_vram = !holds(residency, VRAM, key) && has_free_slot(residency, VRAM, pool);
    if (!holds(residency, RAM, key)) {
        if (!ram_has_room_to_fill(residency, key))
            return !for_vram || !residency->tables[RAM].pools[pool].pinned;
        place_in_ram(residency, key, true);
        list_move(residency, MOVE_READ, CAUSE_FILL, key, moves);
    }
    if (for_vram) {
        place(residency, VRAM, key, true);
        list_move(residency, MOVE_UPLOAD, CAUSE_FILL, key, moves);
    }
    assert(!residency_check(residency));
    return true;
}

void residency_forget(struct residency *residency, ds4p_tier tier, uint32_t slot) {
    uint32_t key = residency->tables[tier].key_of[slot];
    if (key != NO_KEY) drop(residency, tier, key);
    assert(!residency_check(residency));
}

/* ---- Checking ---- */

static const char *check_expert(const struct residency *residency, uint32_t key) {
    for (int tier = 0; tier < TIERS; tier++) {
        const struct slot_table *table = &residency->tables[tier];
        const struct pool *pool = &table->pools[pool_of(residency, key)];
        if (table->slot_of[key] != NO_SLOT && table->slot_of[key] - pool->first >= pool->slots)
            return "an expert is in another size class's slot";
    }
    if (residency->passing[key] && !holds(residency, VRAM, key))
        return "a passing expert is not in VRAM";
    if (is_redundant(residency, key) != key_lists_hold(&residency->redundant, key))
        return "the list of redundant copies is wrong";
    return NULL;
}

static const char *check_pool(const struct residency *residency, ds4p_tier tier, uint32_t index) {
    const struct pool *pool = &residency->tables[tier].pools[index];
    if (pool->free < spares(residency, tier, index)) return "a spare slot is in use";
    uint32_t victim = choose_victim(residency, tier, index);
    if (victim == NO_KEY)
        return pool->free + pool->pinned == pool->slots ? NULL : "the policy has lost a resident";
    if (!holds(residency, tier, victim) || residency->tables[tier].pinned[victim])
        return "the next victim is absent or pinned";
    return NULL;
}

const char *residency_check(const struct residency *residency) {
    const char *broken = NULL;
    for (int tier = 0; !broken && tier < TIERS; tier++) {
        broken = slot_table_check(&residency->tables[tier]);
        for (uint32_t pool = 0; !broken && pool < residency->catalog->class_count; pool++)
            broken = check_pool(residency, tier, pool);
    }
    for (uint32_t key = 0; !broken && key < residency->tables[VRAM].keys; key++)
        broken = check_expert(residency, key);
    return broken;
}
