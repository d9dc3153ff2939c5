#include "offload/cache/residency.h"

#include "base/bounds.h"
#include "offload/cache/dealing.h"

#include <assert.h>
#include <stdlib.h>

#define VRAM DS4P_TIER_VRAM
#define RAM DS4P_TIER_RAM
#define MAIN STORE_MAIN

/* At most one VRAM slot in this many is kept spare. */
enum { SLOTS_PER_SPARE = 32 };

/* What is read ahead displaces experts that must then be read again, so it is limited to this part
 * of a layer, and of the RAM tier. */
enum { READ_AHEAD_SHARE = 4 };

static bool init_store(struct residency *residency, const struct budget *budget, uint32_t store) {
    const struct catalog *catalog = residency->catalog;
    uint32_t keys = catalog->layers * catalog->experts, pools = catalog->class_count;
    struct policy_shape shape = {catalog->layers,         catalog->experts,
                                 catalog->top_k,          pools,
                                 catalog->class_of_layer, catalog->layers - catalog->model_layers};
    if (!slot_table_init(&residency->tables[store], keys, budget->slots[store], pools) ||
        !(residency->ranking[store] =
              residency->policy->create(&shape, tier_of_store(store), residency->ranking[MAIN])) ||
        !(residency->roles[store] = calloc(keys, sizeof **residency->roles)) ||
        !(residency->spare_slots[store] = calloc(pools, sizeof **residency->spare_slots)) ||
        !key_lists_init(&residency->expendable[store], keys, 2 * pools))
        return false;
    for (uint32_t pool = 0; store != RAM && pool < pools; pool++) {
        uint32_t members = catalog->classes[pool].members, vram = budget->slots[store][pool];
        if (vram < members && budget->slots[RAM][pool] < members)
            residency->spare_slots[store][pool] =
                smaller(catalog->top_k, (vram - catalog->top_k) / SLOTS_PER_SPARE);
    }
    return true;
}

bool residency_init(struct residency *residency, const struct catalog *catalog,
                    const struct budget *budget, const struct policy *policy) {
    *residency = (struct residency){.catalog = catalog,
                                    .policy = policy,
                                    .cards = budget->cards,
                                    .stores = budget_stores(budget)};
    uint32_t keys = catalog->layers * catalog->experts;
    for (uint32_t store = 0; store < residency->stores; store++)
        if (!init_store(residency, budget, store)) return false;
    for (int tier = 0; tier < TIERS; tier++)
        if (!(residency->invited[tier] = calloc(keys, sizeof **residency->invited))) return false;
    if (!(residency->ahead_slot = calloc(keys, sizeof *residency->ahead_slot))) return false;
    for (uint32_t key = 0; key < keys; key++) residency->ahead_slot[key] = NO_SLOT;
    for (uint32_t card = 0; card < residency->cards; card++) residency->slowness[card] = 1;
    return true;
}

void residency_free(struct residency *residency) {
    for (uint32_t store = 0; store < residency->stores; store++) {
        slot_table_free(&residency->tables[store]);
        if (residency->ranking[store]) residency->policy->destroy(residency->ranking[store]);
        free(residency->roles[store]);
        free(residency->spare_slots[store]);
        key_lists_free(&residency->expendable[store]);
    }
    for (int tier = 0; tier < TIERS; tier++) free(residency->invited[tier]);
    free(residency->ahead_slot);
}

/* ---- Questions ---- */

static bool holds(const struct residency *residency, uint32_t store, uint32_t key) {
    return residency->tables[store].slot_of[key] != NO_SLOT;
}

static enum role role_of(const struct residency *residency, uint32_t store, uint32_t key) {
    return residency->roles[store][key];
}

bool residency_ranks_on_a_card(const struct residency *residency, uint32_t key) {
    for (uint32_t card = 0; card < residency->cards; card++)
        if (role_of(residency, store_of_card(card), key) == ROLE_RANKED) return true;
    return false;
}

static bool is_redundant(const struct residency *residency, uint32_t key) {
    return holds(residency, RAM, key) && residency_ranks_on_a_card(residency, key);
}

struct location residency_find(const struct residency *residency, uint32_t key) {
    for (uint32_t card = 0; card < residency->cards; card++) {
        uint32_t slot = residency->tables[store_of_card(card)].slot_of[key];
        if (slot != NO_SLOT) return (struct location){VRAM, card, slot};
    }
    uint32_t slot = residency->tables[RAM].slot_of[key];
    return (struct location){slot != NO_SLOT ? RAM : DS4P_TIER_DISK, 0, slot};
}

/* So many of a pool's slots, less the spare; none on a dropped card. */
static uint32_t in_service(const struct residency *residency, uint32_t store, uint32_t pool,
                           uint32_t slots) {
    if (residency->dropped[card_of_store(store)]) return 0;
    return slots - residency->spare_slots[store][pool];
}

uint32_t residency_free_slots(const struct residency *residency, uint32_t store, uint32_t pool) {
    return in_service(residency, store, pool, residency->tables[store].pools[pool].free);
}

static bool has_free_slot(const struct residency *residency, uint32_t store, uint32_t pool) {
    return residency_free_slots(residency, store, pool) > 0;
}

uint32_t residency_capacity(const struct residency *residency, uint32_t store, uint32_t pool) {
    const struct pool *slots = &residency->tables[store].pools[pool];
    return in_service(residency, store, pool, slots->slots - slots->withdrawn);
}

bool residency_holds_all(const struct residency *residency, uint32_t store, uint32_t pool) {
    return residency_capacity(residency, store, pool) == residency->catalog->classes[pool].members;
}

uint32_t residency_lease_limit(const struct residency *residency, uint32_t layer) {
    uint32_t pool = residency->catalog->class_of_layer[layer];
    return smaller(residency_capacity(residency, MAIN, pool),
                   residency_capacity(residency, RAM, pool));
}

uint32_t residency_unpinned_slots(const struct residency *residency, uint32_t store,
                                  uint32_t pool) {
    const struct pool *slots = &residency->tables[store].pools[pool];
    return in_service(residency, store, pool, slots->slots - slots->pinned);
}

static uint32_t list_of(uint32_t pool, enum role role) {
    return 2 * pool + (role != ROLE_REDUNDANT);
}

static uint32_t oldest(const struct residency *residency, uint32_t store, uint32_t pool,
                       enum role role) {
    return key_lists_first(&residency->expendable[store], list_of(pool, role),
                           residency->tables[store].pinned);
}

static uint32_t choose_victim(const struct residency *residency, uint32_t store, uint32_t pool) {
    uint32_t key = oldest(residency, store, pool, ROLE_REDUNDANT);
    if (key == NO_KEY) key = oldest(residency, store, pool, ROLE_PASSING);
    if (key != NO_KEY) return key;
    return residency->policy->victim(residency->ranking[store], pool,
                                     residency->tables[store].pinned);
}

bool residency_admits(const struct residency *residency, uint32_t card, uint32_t key) {
    uint32_t pool = residency_pool(residency, key), store = store_of_card(card);
    if (has_free_slot(residency, store, pool)) return true;
    uint32_t victim = choose_victim(residency, store, pool);
    return victim != NO_KEY && (role_of(residency, store, victim) != ROLE_RANKED ||
                                residency->policy->admits(residency->ranking[store], key, victim));
}

static void prefetch_array(const void *values, size_t first, size_t count, size_t each) {
    enum { CACHE_LINE = 64 };
    for (size_t at = first * each; at < (first + count) * each; at += CACHE_LINE)
        __builtin_prefetch((const char *)values + at);
}

/* The policy keeps its search for a victim. And computing experts has emptied the CPU's caches. */
void residency_get_ready(const struct residency *residency, uint32_t layer) {
    size_t experts = residency->catalog->experts, first = layer * experts;
    uint32_t pool = residency->catalog->class_of_layer[layer];
    for (uint32_t store = 0; store < residency->stores; store++) {
        const struct slot_table *table = &residency->tables[store];
        prefetch_array(table->slot_of, first, experts, sizeof *table->slot_of);
        prefetch_array(table->pinned, first, experts, sizeof *table->pinned);
        prefetch_array(residency->roles[store], first, experts, sizeof **residency->roles);
        if (store != RAM && !residency_holds_all(residency, store, pool))
            choose_victim(residency, store, pool);
    }
}

/* ---- Entering and leaving ---- */

static void refile(struct residency *residency, uint32_t store, uint32_t key, enum role role,
                   bool cold) {
    uint32_t pool = residency_pool(residency, key);
    enum role former = role_of(residency, store, key);
    if (role == former) return;
    if (former == ROLE_RANKED)
        residency->policy->leave(residency->ranking[store], pool, key);
    else if (former != ROLE_ABSENT)
        key_lists_remove(&residency->expendable[store], key);
    if (role == ROLE_RANKED)
        residency->policy->enter(residency->ranking[store], pool, key, cold);
    else if (role != ROLE_ABSENT)
        key_lists_append(&residency->expendable[store], list_of(pool, role), key);
    residency->roles[store][key] = role;
}

void residency_rank_afresh(const struct residency *residency, uint32_t store, uint32_t key) {
    uint32_t pool = residency_pool(residency, key);
    residency->policy->leave(residency->ranking[store], pool, key);
    residency->policy->enter(residency->ranking[store], pool, key, false);
}

/* Keeps (5) and (8) true too. */
static void set_role(struct residency *residency, uint32_t store, uint32_t key, enum role role,
                     bool cold) {
    if (store != RAM && role == ROLE_RANKED && role_of(residency, store, key) != ROLE_RANKED &&
        residency_ranks_on_a_card(residency, key))
        role = ROLE_PASSING;
    refile(residency, store, key, role, cold);
    if (is_redundant(residency, key))
        refile(residency, RAM, key, ROLE_REDUNDANT, false);
    else if (role_of(residency, RAM, key) == ROLE_REDUNDANT)
        refile(residency, RAM, key, ROLE_RANKED, false);
}

static void drop(struct residency *residency, uint32_t store, uint32_t key) {
    slot_table_remove(&residency->tables[store], residency_pool(residency, key), key);
    set_role(residency, store, key, ROLE_ABSENT, false);
}

/* A `cold` expert has shown no promise. It is only passing if it `displaced` one that mattered. */
static void place(struct residency *residency, uint32_t store, uint32_t key, bool cold,
                  bool displaced) {
    cold = cold && !(store < TIERS && residency->invited[store][key]);
    slot_table_place(&residency->tables[store], residency_pool(residency, key), key);
    set_role(residency, store, key, cold && displaced ? ROLE_PASSING : ROLE_RANKED, cold);
}

static void list_move(const struct residency *residency, enum move_kind kind, enum move_cause cause,
                      uint32_t key, uint32_t card, struct moves *moves) {
    uint32_t vram_slot =
        kind == MOVE_READ ? NO_SLOT : residency->tables[store_of_card(card)].slot_of[key];
    moves->list[moves->count++] =
        (struct move){kind, cause, key, {vram_slot, residency->tables[RAM].slot_of[key]}, card};
}

/* The pool must have an unpinned slot. */
static void place_in_ram(struct residency *residency, uint32_t key, bool cold) {
    uint32_t pool = residency_pool(residency, key);
    bool displaced = false;
    if (!has_free_slot(residency, RAM, pool)) {
        uint32_t victim = choose_victim(residency, RAM, pool);
        displaced = residency->exchanging || role_of(residency, RAM, victim) != ROLE_REDUNDANT;
        drop(residency, RAM, victim);
    }
    place(residency, RAM, key, cold, displaced);
}

static void evict_from_card(struct residency *residency, uint32_t card, uint32_t key,
                            struct moves *moves) {
    uint32_t store = store_of_card(card);
    if (!holds(residency, RAM, key) && role_of(residency, store, key) != ROLE_PASSING &&
        residency_unpinned_slots(residency, RAM, residency_pool(residency, key))) {
        place_in_ram(residency, key, false);
        list_move(residency, MOVE_WRITE_BACK, CAUSE_UPKEEP, key, card, moves);
    }
    drop(residency, store, key);
}

/* ---- Requests ---- */

static void pin(struct residency *residency, ds4p_tier tier, struct placement *expert) {
    expert->slot[tier] = slot_table_pin(&residency->tables[store_of(tier, expert->card)],
                                        residency_pool(residency, expert->key), expert->key);
}

/* As if there were no helpers, so that a request can go on without them. */
static bool has_room(const struct residency *residency, const struct placement *experts,
                     uint32_t count) {
    uint32_t vram_pins = 0, ram_pins = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t key = experts[i].key;
        vram_pins += !residency->tables[MAIN].pinned[key];
        ram_pins += !holds(residency, MAIN, key) && !residency->tables[RAM].pinned[key];
    }
    uint32_t pool = count ? residency_pool(residency, experts[0].key) : 0;
    return vram_pins <= residency_unpinned_slots(residency, MAIN, pool) &&
           ram_pins <= residency_unpinned_slots(residency, RAM, pool);
}

static void unpin_read_ahead(struct residency *residency, uint32_t key) {
    if (residency->ahead_slot[key] == NO_SLOT) return;
    slot_table_unpin(&residency->tables[RAM], residency_pool(residency, key),
                     residency->ahead_slot[key]);
    residency->ahead_slot[key] = NO_SLOT;
    residency->ahead_count--;
}

static void pin_where_found(struct residency *residency, struct placement *expert) {
    expert->slot[VRAM] = expert->slot[RAM] = NO_SLOT;
    if (expert->found == VRAM) {
        expert->on_host = false;
        pin(residency, VRAM, expert);
    } else if (holds(residency, RAM, expert->key)) {
        pin(residency, RAM, expert);
    }
    unpin_read_ahead(residency, expert->key);
}

/* From the helper card that holds it, or else from the disk. */
static void bring_to_ram(struct residency *residency, struct placement *expert,
                         enum move_cause cause, bool sweeping, struct moves *moves) {
    struct location from = residency_find(residency, expert->key);
    place_in_ram(residency, expert->key, sweeping);
    pin(residency, RAM, expert);
    list_move(residency, from.tier == VRAM ? MOVE_WRITE_BACK : MOVE_READ, cause, expert->key,
              from.card, moves);
}

static void upload(struct residency *residency, struct placement *expert, enum move_cause cause,
                   bool sweeping, struct moves *moves) {
    uint32_t key = expert->key, pool = residency_pool(residency, key);
    uint32_t card = expert->card, store = store_of_card(card);
    if (expert->on_host &&
        (cause == CAUSE_HINT || residency->sweeping || !residency_admits(residency, card, key)))
        return;
    bool full = !has_free_slot(residency, store, pool);
    if (full) evict_from_card(residency, card, choose_victim(residency, store, pool), moves);
    place(residency, store, key, sweeping, full);
    pin(residency, VRAM, expert);
    list_move(residency, MOVE_UPLOAD, expert->on_host ? CAUSE_UPKEEP : cause, key, card, moves);
}

static bool bring_in(struct residency *residency, struct placement *experts, uint32_t count,
                     enum move_cause cause, bool sweeping, struct moves *moves) {
    moves->count = 0;
    if (!has_room(residency, experts, count)) return false;
    deal(residency, experts, count);
    for (uint32_t i = 0; i < count; i++) pin_where_found(residency, &experts[i]);
    /* These claim RAM before the write-backs of victims, which can be done without. */
    for (uint32_t i = 0; i < count; i++)
        if (experts[i].found != VRAM && experts[i].slot[RAM] == NO_SLOT)
            bring_to_ram(residency, &experts[i], cause, sweeping, moves);
    for (uint32_t i = 0; i < count; i++)
        if (experts[i].found != VRAM) upload(residency, &experts[i], cause, sweeping, moves);
    return true;
}

bool residency_pin(struct residency *residency, ds4p_phase phase, struct placement *experts,
                   uint32_t count, struct moves *moves) {
    bool sweeping = phase == DS4P_PHASE_PREFILL;
    if (!bring_in(residency, experts, count, CAUSE_DEMAND, sweeping, moves)) return false;
    for (uint32_t i = 0; !sweeping && i < count; i++) {
        struct location at = residency_find(residency, experts[i].key);
        set_role(residency, store_of(at.tier, at.card), experts[i].key, ROLE_RANKED, false);
    }
    assert(!residency_check(residency));
    return true;
}

/* Decoding goes up through the layers, so a layer that is not further up begins a pass. */
static void keep_time(struct residency *residency, uint32_t layer, uint32_t tokens) {
    bool is_for_drafts = layer >= residency->catalog->model_layers;
    if (!residency->token || (!is_for_drafts && layer <= residency->layer))
        residency->token += is_for_drafts ? 1 : tokens;
    residency->layer = layer;
}

static void note_use(const struct residency *residency, uint32_t key, uint64_t token) {
    for (uint32_t store = 0; store < residency->stores; store++)
        residency->policy->use(residency->ranking[store], residency_pool(residency, key), key,
                               token);
}

static bool repeats_earlier(const uint32_t *ids, uint32_t index) {
    for (uint32_t i = 0; i < index; i++)
        if (ids[i] == ids[index]) return true;
    return false;
}

void residency_learn(struct residency *residency, uint32_t layer, const uint32_t *chosen,
                     uint32_t tokens) {
    const struct catalog *catalog = residency->catalog;
    keep_time(residency, layer, tokens);
    uint64_t spacing = layer < catalog->model_layers; /* a draft layer's rows are all of now */
    for (uint32_t later = tokens; later-- > 0; chosen += catalog->top_k)
        for (uint32_t i = 0; i < catalog->top_k; i++)
            if (!repeats_earlier(chosen, i))
                note_use(residency, layer * catalog->experts + chosen[i],
                         residency->token - later * spacing);
}

void residency_shelter(const struct residency *residency, uint32_t layer, const uint32_t *ids,
                       uint32_t count) {
    for (uint32_t i = 0; residency->policy->shelter && i < count; i++)
        residency->policy->shelter(residency->ranking[MAIN],
                                   layer * residency->catalog->experts + ids[i]);
}

bool residency_acquire(struct residency *residency, ds4p_phase phase, struct placement *experts,
                       uint32_t count, struct moves *moves) {
    if (!residency_pin(residency, phase, experts, count, moves)) return false;
    /* A prefill uses nearly every expert, which says nothing of what decoding will want. */
    if (phase == DS4P_PHASE_PREFILL || !count) return true;
    keep_time(residency, experts[0].key / residency->catalog->experts, 1);
    for (uint32_t i = 0; i < count; i++) note_use(residency, experts[i].key, residency->token);
    return true;
}

void residency_release(struct residency *residency, const struct placement *experts,
                       uint32_t count) {
    for (const struct placement *expert = experts; expert < experts + count; expert++)
        for (int tier = 0; tier < TIERS; tier++)
            if (expert->slot[tier] != NO_SLOT)
                slot_table_unpin(&residency->tables[store_of(tier, expert->card)],
                                 residency_pool(residency, expert->key), expert->slot[tier]);
    assert(!residency_check(residency));
}

bool residency_reacquire(struct residency *residency, struct placement *expert,
                         struct moves *moves) {
    if (!bring_in(residency, expert, 1, CAUSE_DEMAND, residency->sweeping, moves)) return false;
    assert(!residency_check(residency));
    return true;
}

void residency_hint(struct residency *residency, struct placement *experts, uint32_t count,
                    bool is_guess, struct moves *moves) {
    if (!bring_in(residency, experts, count, CAUSE_HINT, is_guess, moves)) return;
    /* Those that were in VRAM already enter afresh, or the next hint might evict them. */
    for (const struct placement *expert = experts; !is_guess && expert < experts + count;
         expert++) {
        uint32_t store = store_of_card(expert->card);
        if (expert->found == VRAM && role_of(residency, store, expert->key) == ROLE_RANKED)
            residency_rank_afresh(residency, store, expert->key);
    }
    residency_release(residency, experts, count);
}

/* ---- Filling ---- */

/* RAM takes a second copy of what VRAM holds only if it can hold everything. */
static bool ram_has_room_to_fill(const struct residency *residency, uint32_t key) {
    uint32_t pool = residency_pool(residency, key);
    if (residency_holds_all(residency, RAM, pool)) return has_free_slot(residency, RAM, pool);
    return residency_locate(residency, key) != VRAM &&
           (has_free_slot(residency, RAM, pool) ||
            oldest(residency, RAM, pool, ROLE_REDUNDANT) != NO_KEY);
}

bool residency_fill(struct residency *residency, uint32_t key, struct moves *moves) {
    moves->count = 0;
    if (residency->sweeping) return false;
    uint32_t pool = residency_pool(residency, key), card = 0;
    const struct pool *ram = &residency->tables[RAM].pools[pool];
    while (card < residency->cards && !has_free_slot(residency, store_of_card(card), pool)) card++;
    bool for_vram = !residency->is_asleep && card < residency->cards &&
                    residency_locate(residency, key) != VRAM;
    if (!holds(residency, RAM, key)) {
        if (!ram_has_room_to_fill(residency, key))
            return !for_vram || ram->pinned == ram->withdrawn;
        place_in_ram(residency, key, true);
        list_move(residency, MOVE_READ, CAUSE_FILL, key, 0, moves);
    }
    if (for_vram) {
        place(residency, store_of_card(card), key, true, false);
        list_move(residency, MOVE_UPLOAD, CAUSE_FILL, key, card, moves);
    }
    assert(!residency_check(residency));
    return true;
}

uint64_t residency_fill_bytes(const struct residency *residency) {
    const struct catalog *catalog = residency->catalog;
    uint64_t bytes = 0;
    for (uint32_t pool = 0; pool < catalog->class_count; pool++) {
        uint32_t room = 0;
        for (uint32_t store = 0; store < residency->stores; store++)
            room += residency_capacity(residency, store, pool);
        const struct size_class *size = &catalog->classes[pool];
        bytes += smaller(room, size->members) * size->expert_bytes;
    }
    return bytes;
}

/* ---- Failures ---- */

void residency_forget(struct residency *residency, uint32_t store, uint32_t slot) {
    uint32_t key = residency->tables[store].key_of[slot];
    if (key != NO_KEY) drop(residency, store, key);
    assert(!residency_check(residency));
}

static void empty_store(struct residency *residency, uint32_t store) {
    for (uint32_t key = 0; key < residency->tables[store].keys; key++)
        if (holds(residency, store, key)) drop(residency, store, key);
}

void residency_drop_card(struct residency *residency, uint32_t card) {
    empty_store(residency, store_of_card(card));
    residency->dropped[card] = true;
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
    uint32_t pool = residency_pool(residency, key);
    uint32_t most = smaller(residency->catalog->experts, residency_capacity(residency, RAM, pool));
    if (!residency->sweeping || residency->ahead_count >= most / READ_AHEAD_SHARE ||
        !residency_unpinned_slots(residency, RAM, pool))
        return false;
    unpin_read_ahead(residency, key); /* an earlier read may have failed */
    struct placement expert = {.key = key};
    bring_to_ram(residency, &expert, CAUSE_HINT, true, moves);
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
    if (residency_free_slots(residency, MAIN, pool) >= count) return false;
    uint32_t victim = choose_victim(residency, MAIN, pool);
    if (victim == NO_KEY) return false;
    evict_from_card(residency, 0, victim, moves);
    assert(!residency_check(residency));
    return true;
}

bool residency_evict_coldest(struct residency *residency, struct moves *moves) {
    moves->count = 0;
    for (uint32_t card = residency->cards; card-- > 0;)
        for (uint32_t pool = 0; pool < residency->catalog->class_count; pool++) {
            uint32_t victim = choose_victim(residency, store_of_card(card), pool);
            if (victim == NO_KEY) continue;
            evict_from_card(residency, card, victim, moves);
            assert(!residency_check(residency));
            return true;
        }
    return false;
}

uint32_t residency_withdraw_vram(struct residency *residency, struct slot_range range,
                                 struct relocation *relocations) {
    struct slot_table *table = &residency->tables[MAIN];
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

bool residency_still_lends(const struct residency *residency, uint32_t slot) {
    return residency->tables[RAM].pins[slot] > 1; /* being withdrawn is one pin */
}

void residency_reinstate(struct residency *residency, ds4p_tier tier, struct slot_range range) {
    slot_table_reinstate(&residency->tables[tier], range);
    assert(!residency_check(residency));
}

/* ---- Replaying ---- */

void residency_clear(struct residency *residency) {
    for (uint32_t store = 0; store < residency->stores; store++) empty_store(residency, store);
    assert(!residency_check(residency));
}

void residency_restore(struct residency *residency, uint32_t store, uint32_t key, enum role role) {
    uint32_t pool = residency_pool(residency, key);
    if (holds(residency, store, key) || !has_free_slot(residency, store, pool)) return;
    slot_table_place(&residency->tables[store], pool, key);
    set_role(residency, store, key, role, false);
}

/* ---- Checking ---- */

static const char *check_expert(const struct residency *residency, uint32_t key) {
    uint32_t rankings = 0;
    for (uint32_t store = 0; store < residency->stores; store++) {
        const struct slot_table *table = &residency->tables[store];
        const struct pool *pool = &table->pools[residency_pool(residency, key)];
        if (table->slot_of[key] != NO_SLOT && table->slot_of[key] - pool->first >= pool->slots)
            return "an expert is in another size class's slot";
        enum role role = role_of(residency, store, key);
        if (holds(residency, store, key) != (role != ROLE_ABSENT))
            return "an expert has a slot without a role, or a role without a slot";
        if (key_lists_hold(&residency->expendable[store], key) !=
            (role != ROLE_ABSENT && role != ROLE_RANKED))
            return "the lists of expendable experts are wrong";
        if (role != ROLE_ABSENT && residency->dropped[card_of_store(store)])
            return "a dropped card holds an expert";
        rankings += store != RAM && role == ROLE_RANKED;
    }
    if (rankings > 1) return "an expert is ranked on two cards";
    if (!residency->sweeping && (residency->invited[VRAM][key] || residency->invited[RAM][key] ||
                                 residency->ahead_slot[key] != NO_SLOT))
        return "a sweep has left something behind";
    if (is_redundant(residency, key) != (role_of(residency, RAM, key) == ROLE_REDUNDANT))
        return "a copy is wrongly taken for redundant, or for needed";
    return NULL;
}

static const char *check_pool(const struct residency *residency, uint32_t store, uint32_t index) {
    const struct pool *pool = &residency->tables[store].pools[index];
    if (pool->free < residency->spare_slots[store][index]) return "a spare slot is in use";
    uint32_t victim = choose_victim(residency, store, index);
    if (victim == NO_KEY)
        return pool->free + pool->pinned == pool->slots ? NULL : "the policy has lost a resident";
    if (!holds(residency, store, victim) || residency->tables[store].pinned[victim])
        return "the next victim is absent or pinned";
    return NULL;
}

const char *residency_check(const struct residency *residency) {
    const char *broken = NULL;
    for (uint32_t store = 0; !broken && store < residency->stores; store++) {
        broken = slot_table_check(&residency->tables[store]);
        for (uint32_t pool = 0; !broken && pool < residency->catalog->class_count; pool++)
            broken = check_pool(residency, store, pool);
    }
    for (uint32_t key = 0; !broken && key < residency->tables[MAIN].keys; key++)
        broken = check_expert(residency, key);
    return broken;
}
