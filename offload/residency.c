#include "offload/residency.h"

#include "offload/bounds.h"

#include <assert.h>
#include <stdlib.h>

#define VRAM DS4P_TIER_VRAM
#define RAM DS4P_TIER_RAM

/* At most one VRAM slot in this many is kept spare. */
enum { SLOTS_PER_SPARE = 32 };

/* What is read ahead displaces experts that must then be read again, so it is limited to this part
 * of a layer, and of the RAM tier. */
enum { READ_AHEAD_SHARE = 4 };

bool residency_init(struct residency *residency, const struct catalog *catalog,
                    const struct budget *budget, const struct policy *policy) {
    *residency = (struct residency){.catalog = catalog, .policy = policy};
    uint32_t keys = catalog->layers * catalog->experts, pools = catalog->class_count;
    struct policy_shape shape = {catalog->layers, catalog->experts, catalog->top_k, pools,
                                 catalog->class_of_layer};
    for (int tier = 0; tier < TIERS; tier++)
        if (!slot_table_init(&residency->tables[tier], keys, budget->slots[tier], pools) ||
            !(residency->ranking[tier] = policy->create(&shape, residency->ranking[VRAM])) ||
            !(residency->roles[tier] = calloc(keys, sizeof **residency->roles)) ||
            !(residency->invited[tier] = calloc(keys, sizeof **residency->invited)) ||
            !key_lists_init(&residency->expendable[tier], keys, 2 * pools))
            return false;
    residency->ahead_slot = calloc(keys, sizeof *residency->ahead_slot);
    residency->spare_slots = calloc(pools, sizeof *residency->spare_slots);
    if (!residency->ahead_slot || !residency->spare_slots) return false;
    for (uint32_t key = 0; key < keys; key++) residency->ahead_slot[key] = NO_SLOT;
    for (uint32_t pool = 0; pool < pools; pool++) {
        uint32_t members = catalog->classes[pool].members, vram = budget->slots[VRAM][pool];
        if (vram < members && budget->slots[RAM][pool] < members)
            residency->spare_slots[pool] =
                smaller(catalog->top_k, (vram - catalog->top_k) / SLOTS_PER_SPARE);
    }
    return true;
}

void residency_free(struct residency *residency) {
    for (int tier = 0; tier < TIERS; tier++) {
        slot_table_free(&residency->tables[tier]);
        if (residency->ranking[tier]) residency->policy->destroy(residency->ranking[tier]);
        free(residency->roles[tier]);
        free(residency->invited[tier]);
        key_lists_free(&residency->expendable[tier]);
    }
    free(residency->ahead_slot);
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

uint32_t residency_free_slots(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    return residency->tables[tier].pools[pool].free - spares(residency, tier, pool);
}

static bool has_free_slot(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    return residency_free_slots(residency, tier, pool) > 0;
}

static enum role role_of(const struct residency *residency, ds4p_tier tier, uint32_t key) {
    return residency->roles[tier][key];
}

static bool is_redundant(const struct residency *residency, uint32_t key) {
    return holds(residency, RAM, key) && role_of(residency, VRAM, key) == ROLE_RANKED;
}

ds4p_tier residency_locate(const struct residency *residency, uint32_t key) {
    return holds(residency, VRAM, key) ? VRAM : holds(residency, RAM, key) ? RAM : DS4P_TIER_DISK;
}

uint32_t residency_capacity(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    const struct pool *slots = &residency->tables[tier].pools[pool];
    return slots->slots - slots->withdrawn - spares(residency, tier, pool);
}

uint32_t residency_lease_limit(const struct residency *residency, uint32_t layer) {
    uint32_t pool = residency->catalog->class_of_layer[layer];
    return smaller(residency_capacity(residency, VRAM, pool),
                   residency_capacity(residency, RAM, pool));
}

static uint32_t unpinned_slots(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    const struct pool *slots = &residency->tables[tier].pools[pool];
    return slots->slots - slots->pinned - spares(residency, tier, pool);
}

static uint32_t list_of(uint32_t pool, enum role role) {
    return 2 * pool + (role != ROLE_REDUNDANT);
}

static uint32_t oldest(const struct residency *residency, ds4p_tier tier, uint32_t pool,
                       enum role role) {
    return key_lists_first(&residency->expendable[tier], list_of(pool, role),
                           residency->tables[tier].pinned);
}

static uint32_t choose_victim(const struct residency *residency, ds4p_tier tier, uint32_t pool) {
    uint32_t key = oldest(residency, tier, pool, ROLE_REDUNDANT);
    if (key == NO_KEY) key = oldest(residency, tier, pool, ROLE_PASSING);
    if (key != NO_KEY) return key;
    return residency->policy->victim(residency->ranking[tier], pool,
                                     residency->tables[tier].pinned);
}

bool residency_admits(const struct residency *residency, uint32_t key) {
    uint32_t pool = pool_of(residency, key);
    if (has_free_slot(residency, VRAM, pool)) return true;
    uint32_t victim = choose_victim(residency, VRAM, pool);
    return victim != NO_KEY && (role_of(residency, VRAM, victim) != ROLE_RANKED ||
                                residency->policy->admits(residency->ranking[VRAM], key, victim));
}

/* ---- Entering and leaving ---- */

static void refile(struct residency *residency, ds4p_tier tier, uint32_t key, enum role role,
                   bool cold) {
    uint32_t pool = pool_of(residency, key);
    enum role former = role_of(residency, tier, key);
    if (role == former) return;
    if (former == ROLE_RANKED)
        residency->policy->leave(residency->ranking[tier], pool, key);
    else if (former != ROLE_ABSENT)
        key_lists_remove(&residency->expendable[tier], key);
    if (role == ROLE_RANKED)
        residency->policy->enter(residency->ranking[tier], pool, key, cold);
    else if (role != ROLE_ABSENT)
        key_lists_append(&residency->expendable[tier], list_of(pool, role), key);
    residency->roles[tier][key] = role;
}

/* Keeps (5) true too. */
static void set_role(struct residency *residency, ds4p_tier tier, uint32_t key, enum role role,
                     bool cold) {
    refile(residency, tier, key, role, cold);
    if (is_redundant(residency, key))
        refile(residency, RAM, key, ROLE_REDUNDANT, false);
    else if (role_of(residency, RAM, key) == ROLE_REDUNDANT)
        refile(residency, RAM, key, ROLE_RANKED, false);
}

static void drop(struct residency *residency, ds4p_tier tier, uint32_t key) {
    slot_table_remove(&residency->tables[tier], pool_of(residency, key), key);
    set_role(residency, tier, key, ROLE_ABSENT, false);
}

/* A `cold` expert has shown no promise. It is only passing if it `displaced` one that mattered. */
static void place(struct residency *residency, ds4p_tier tier, uint32_t key, bool cold,
                  bool displaced) {
    cold = cold && !residency->invited[tier][key];
    slot_table_place(&residency->tables[tier], pool_of(residency, key), key);
    set_role(residency, tier, key, cold && displaced ? ROLE_PASSING : ROLE_RANKED, cold);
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
    bool displaced = false;
    if (!has_free_slot(residency, RAM, pool)) {
        uint32_t victim = choose_victim(residency, RAM, pool);
        displaced = residency->exchanging || role_of(residency, RAM, victim) != ROLE_REDUNDANT;
        drop(residency, RAM, victim);
    }
    place(residency, RAM, key, cold, displaced);
}

static void evict_from_vram(struct residency *residency, uint32_t key, struct moves *moves) {
    if (!holds(residency, RAM, key) && role_of(residency, VRAM, key) != ROLE_PASSING &&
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

static void unpin_read_ahead(struct residency *residency, uint32_t key) {
    if (residency->ahead_slot[key] == NO_SLOT) return;
    slot_table_unpin(&residency->tables[RAM], pool_of(residency, key), residency->ahead_slot[key]);
    residency->ahead_slot[key] = NO_SLOT;
    residency->ahead_count--;
}

static void pin_where_found(struct residency *residency, struct placement *expert) {
    expert->found = residency_locate(residency, expert->key);
    expert->slot[VRAM] = expert->slot[RAM] = NO_SLOT;
    if (expert->found == VRAM) expert->on_host = false;
    if (expert->found != DS4P_TIER_DISK) pin(residency, expert->found, expert);
    unpin_read_ahead(residency, expert->key);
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
    bool full = !has_free_slot(residency, VRAM, pool);
    if (full) evict_from_vram(residency, choose_victim(residency, VRAM, pool), moves);
    place(residency, VRAM, key, sweeping, full);
    pin(residency, VRAM, expert);
    list_move(residency, MOVE_UPLOAD, expert->on_host ? CAUSE_UPKEEP : cause, key, moves);
}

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
    set_role(residency, residency_locate(residency, key), key, ROLE_RANKED, false);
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
    if (!bring_in(residency, experts, count, CAUSE_HINT, is_guess, moves)) return;
    /* Those that were in VRAM already enter afresh, or the next hint might evict them. */
    for (const struct placement *expert = experts; !is_guess && expert < experts + count;
         expert++) {
        if (expert->found != VRAM || role_of(residency, VRAM, expert->key) != ROLE_RANKED) continue;
        uint32_t pool = pool_of(residency, expert->key);
        residency->policy->leave(residency->ranking[VRAM], pool, expert->key);
        residency->policy->enter(residency->ranking[VRAM], pool, expert->key, false);
    }
    residency_release(residency, experts, count);
}

/* ---- Filling ---- */

/* RAM takes a second copy of what VRAM holds only if it can hold everything. */
static bool ram_has_room_to_fill(const struct residency *residency, uint32_t key) {
    uint32_t pool = pool_of(residency, key), members = residency->catalog->classes[pool].members;
    if (residency_capacity(residency, RAM, pool) == members)
        return has_free_slot(residency, RAM, pool);
    return !holds(residency, VRAM, key) && (has_free_slot(residency, RAM, pool) ||
                                            oldest(residency, RAM, pool, ROLE_REDUNDANT) != NO_KEY);
}

bool residency_fill(struct residency *residency, uint32_t key, struct moves *moves) {
    moves->count = 0;
    if (residency->sweeping) return false;
    uint32_t pool = pool_of(residency, key);
    const struct pool *ram = &residency->tables[RAM].pools[pool];
    bool for_vram = !holds(residency, VRAM, key) && has_free_slot(residency, VRAM, pool);
    if (!holds(residency, RAM, key)) {
        if (!ram_has_room_to_fill(residency, key))
            return !for_vram || ram->pinned == ram->withdrawn;
        place_in_ram(residency, key, true);
        list_move(residency, MOVE_READ, CAUSE_FILL, key, moves);
    }
    if (for_vram) {
        place(residency, VRAM, key, true, false);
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

/* ---- Sweeps ---- */

void residency_begin_sweep(struct residency *residency) {
    residency->sweeping = true;
}

void residency_end_sweep(struct residency *residency) {
    for (uint32_t layer = 0; layer < residency->catalog->layers; layer++)
        residency_leave_layer(residency, layer);
    residency->sweeping = residency->exchanging = false;
    assert(!residency_check(residency));
}

bool residency_read_ahead(struct residency *residency, uint32_t key, struct moves *moves) {
    moves->count = 0;
    if (residency_locate(residency, key) != DS4P_TIER_DISK) return true;
    uint32_t pool = pool_of(residency, key);
    uint32_t most = smaller(residency->catalog->experts, residency_capacity(residency, RAM, pool));
    if (!residency->sweeping || residency->ahead_count >= most / READ_AHEAD_SHARE ||
        !unpinned_slots(residency, RAM, pool))
        return false;
    unpin_read_ahead(residency, key); /* an earlier read may have failed */
    struct placement expert = {.key = key};
    read_in(residency, &expert, CAUSE_HINT, true, moves);
    residency->ahead_slot[key] = expert.slot[RAM];
    residency->ahead_count++;
    assert(!residency_check(residency));
    return true;
}

void residency_leave_layer(struct residency *residency, uint32_t layer) {
    uint32_t experts = residency->catalog->experts;
    for (uint32_t key = layer * experts; key < (layer + 1) * experts; key++) {
        unpin_read_ahead(residency, key);
        for (int tier = 0; tier < TIERS; tier++) residency->invited[tier][key] = false;
    }
}

void residency_demote(struct residency *residency, ds4p_tier tier, uint32_t key) {
    residency->exchanging = true;
    set_role(residency, tier, key, ROLE_DEMOTED, false);
    assert(!residency_check(residency));
}

void residency_invite(struct residency *residency, ds4p_tier tier, uint32_t key) {
    residency->invited[tier][key] = true;
    if (holds(residency, tier, key)) set_role(residency, tier, key, ROLE_RANKED, false);
    assert(!residency_check(residency));
}

/* ---- Taking slots out of service ---- */

bool residency_vacate(struct residency *residency, uint32_t pool, uint32_t count,
                      struct moves *moves) {
    moves->count = 0;
    if (residency_free_slots(residency, VRAM, pool) >= count) return false;
    uint32_t victim = choose_victim(residency, VRAM, pool);
    if (victim == NO_KEY) return false;
    evict_from_vram(residency, victim, moves);
    assert(!residency_check(residency));
    return true;
}

uint32_t residency_withdraw_vram(struct residency *residency, struct slot_range range,
                                 struct relocation *relocations) {
    struct slot_table *table = &residency->tables[VRAM];
    slot_table_withdraw(table, range);
    uint32_t count = 0;
    for (uint32_t slot = range.first; slot < range.first + range.count; slot++) {
        uint32_t key = table->key_of[slot];
        if (key == NO_KEY) continue;
        slot_table_remove(table, range.pool, key);
        relocations[count++] = (struct relocation){slot, slot_table_place(table, range.pool, key)};
    }
    assert(!residency_check(residency));
    return count;
}

void residency_withdraw_ram(struct residency *residency, struct slot_range range) {
    struct slot_table *table = &residency->tables[RAM];
    slot_table_withdraw(table, range);
    for (uint32_t slot = range.first; slot < range.first + range.count; slot++)
        if (table->key_of[slot] != NO_KEY) drop(residency, RAM, table->key_of[slot]);
    assert(!residency_check(residency));
}

void residency_reinstate(struct residency *residency, ds4p_tier tier, struct slot_range range) {
    slot_table_reinstate(&residency->tables[tier], range);
    assert(!residency_check(residency));
}

/* ---- Replaying ---- */

void residency_clear(struct residency *residency) {
    for (int tier = 0; tier < TIERS; tier++)
        for (uint32_t key = 0; key < residency->tables[tier].keys; key++)
            if (holds(residency, tier, key)) drop(residency, tier, key);
    assert(!residency_check(residency));
}

void residency_restore(struct residency *residency, ds4p_tier tier, uint32_t key, enum role role) {
    uint32_t pool = pool_of(residency, key);
    if (holds(residency, tier, key) || !has_free_slot(residency, tier, pool)) return;
    slot_table_place(&residency->tables[tier], pool, key);
    set_role(residency, tier, key, role, false);
}

/* ---- Checking ---- */

static const char *check_expert(const struct residency *residency, uint32_t key) {
    for (int tier = 0; tier < TIERS; tier++) {
        const struct slot_table *table = &residency->tables[tier];
        const struct pool *pool = &table->pools[pool_of(residency, key)];
        if (table->slot_of[key] != NO_SLOT && table->slot_of[key] - pool->first >= pool->slots)
            return "an expert is in another size class's slot";
        enum role role = role_of(residency, tier, key);
        if (holds(residency, tier, key) != (role != ROLE_ABSENT))
            return "an expert has a slot without a role, or a role without a slot";
        if (key_lists_hold(&residency->expendable[tier], key) !=
            (role != ROLE_ABSENT && role != ROLE_RANKED))
            return "the lists of expendable experts are wrong";
        if (!residency->sweeping &&
            (residency->invited[tier][key] || residency->ahead_slot[key] != NO_SLOT))
            return "a sweep has left something behind";
    }
    if (is_redundant(residency, key) != (role_of(residency, RAM, key) == ROLE_REDUNDANT))
        return "a copy is wrongly taken for redundant, or for needed";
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
