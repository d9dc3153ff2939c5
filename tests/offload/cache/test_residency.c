/* Residency alone, with its moves performed on slots that hold a key instead of bytes. */
#include "offload/cache/dealing.h"
#include "offload/cache/seeding.h"
#include "tests/offload/testing.h"

#include <stdlib.h>
#include <string.h>

#define VRAM DS4P_TIER_VRAM
#define RAM DS4P_TIER_RAM

enum { LAYERS = 6, EXPERTS = 32, TOP_K = 4, KEYS = LAYERS * EXPERTS, OPEN_LEASES = 3 };

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(NDEBUG)
enum { STEPS_IN_A_WORLD = 250 }; /* each is many times slower */
#else
enum { STEPS_IN_A_WORLD = 10000 };
#endif

struct lease {
    struct placement experts[EXPERTS];
    uint32_t count;
};

struct world {
    struct catalog catalog;
    struct budget budget;
    struct residency residency;
    struct seeding seeding;
    struct slot_range given_back;
    struct move list[EXPERTS * MOVES_PER_EXPERT];
    struct moves moves;
    uint32_t contents[MAX_STORES][KEYS];
    uint32_t moved[MOVE_WRITE_BACK + 1], found[DS4P_TIER_DISK + 1];
    uint64_t random;
};

/* `helpers` has the slots of each, and ends with 0. */
static struct world *create_with_helpers(const struct policy *policy, uint32_t vram_slots,
                                         const uint32_t *helpers, uint32_t ram_slots,
                                         uint32_t size_classes) {
    struct world *world = calloc(1, sizeof *world);
    ds4p_range ranges[KEYS];
    for (uint32_t key = 0; key < KEYS; key++)
        ranges[key] = (ds4p_range){.bytes = 1 + key / EXPERTS % size_classes};
    ds4p_layout layout = {.size = sizeof layout,
                          .file_count = 1,
                          .layers = LAYERS,
                          .experts = EXPERTS,
                          .top_k = TOP_K,
                          .parts = 1,
                          .ranges = ranges};
    ds4p_pager_options options = {.vram_slots = vram_slots, .ram_slots = ram_slots};
    ds4p_error error;
    assert_ok(catalog_init(&world->catalog, &layout, &error));
    assert_ok(budget_init(&world->budget, &world->catalog, &options, &error));
    for (; *helpers; helpers++)
        assert_ok(budget_add_helper(&world->budget, &world->catalog, 0, *helpers, &error));
    assert_true(residency_init(&world->residency, &world->catalog, &world->budget, policy));
    assert_true(seeding_init(&world->seeding, &world->residency));
    world->moves.list = world->list;
    memset(world->contents, 0xff, sizeof world->contents);
    world->random = vram_slots * 1000 + ram_slots;
    return world;
}

static struct world *create_with(const struct policy *policy, uint32_t vram_slots,
                                 uint32_t ram_slots, uint32_t size_classes) {
    return create_with_helpers(policy, vram_slots, (const uint32_t[]){0}, ram_slots, size_classes);
}

static struct world *create(uint32_t vram_slots, uint32_t ram_slots, uint32_t size_classes) {
    return create_with(&lru_policy, vram_slots, ram_slots, size_classes);
}

static void destroy(struct world *world) {
    seeding_free(&world->seeding);
    residency_free(&world->residency);
    budget_free(&world->budget);
    catalog_free(&world->catalog);
    free(world);
}

static void perform_moves(struct world *world) {
    for (const struct move *move = world->list; move < world->list + world->moves.count; move++) {
        ds4p_tier to = move->kind == MOVE_UPLOAD ? VRAM : RAM, from = to == VRAM ? RAM : VRAM;
        assert_false(move->kind != MOVE_READ && world->residency.dropped[move->card]);
        if (move->kind != MOVE_READ)
            assert_int_equal(world->contents[store_of(from, move->card)][move->slot[from]],
                             move->key);
        world->contents[store_of(to, move->card)][move->slot[to]] = move->key;
        world->moved[move->kind]++;
    }
}

static void assert_tables_are_true(const struct world *world) {
    const char *broken = residency_check(&world->residency);
    if (broken) fail_msg("%s", broken);
    for (uint32_t store = 0; store < world->residency.stores; store++)
        for (uint32_t key = 0; key < KEYS; key++) {
            uint32_t slot = world->residency.tables[store].slot_of[key];
            if (slot != NO_SLOT && world->contents[store][slot] != key)
                fail_msg("slot %u of store %u does not hold expert %u", slot, store, key);
        }
}

static void assert_lease_is_intact(const struct world *world, const struct lease *lease) {
    for (uint32_t i = 0; i < lease->count; i++) {
        const struct placement *expert = &lease->experts[i];
        ds4p_tier tier = expert->on_host ? RAM : VRAM;
        assert_int_equal(world->contents[store_of(tier, expert->card)][expert->slot[tier]],
                         expert->key);
        assert_true(expert->any_card || expert->card == 0);
    }
}

static struct lease choose(struct world *world, uint32_t layer, uint32_t count) {
    struct lease lease = {.count = count};
    uint32_t ids[EXPERTS];
    random_ids(&world->random, ids, count, EXPERTS);
    for (uint32_t i = 0; i < count; i++)
        lease.experts[i] = (struct placement){.key = layer * EXPERTS + ids[i], .any_card = true};
    return lease;
}

static bool acquire(struct world *world, struct lease *lease, ds4p_phase phase) {
    if (!residency_acquire(&world->residency, phase, lease->experts, lease->count, &world->moves))
        return false;
    perform_moves(world);
    for (uint32_t i = 0; i < lease->count; i++) world->found[lease->experts[i].found]++;
    return true;
}

static void release(struct world *world, struct lease *lease) {
    residency_release(&world->residency, lease->experts, lease->count);
    lease->count = 0;
}

static void decode(struct world *world, uint32_t tokens) {
    for (uint32_t step = 0; step < tokens * LAYERS; step++) {
        struct lease lease = choose(world, step % LAYERS, TOP_K);
        assert_true(acquire(world, &lease, DS4P_PHASE_DECODE));
        release(world, &lease);
    }
}

/* Every expert in order, in groups, with two leases open. */
static void sweep(struct world *world) {
    struct lease leases[2] = {0};
    for (uint32_t first = 0; first < KEYS; first += TOP_K) {
        struct lease *lease = &leases[first / TOP_K % 2];
        release(world, lease);
        for (; lease->count < TOP_K; lease->count++)
            lease->experts[lease->count] = (struct placement){.key = first + lease->count};
        assert_true(acquire(world, lease, DS4P_PHASE_PREFILL));
    }
    for (int i = 0; i < 2; i++) release(world, &leases[i]);
}

static void reset_counts(struct world *world) {
    memset(world->moved, 0, sizeof world->moved);
    memset(world->found, 0, sizeof world->found);
}

static void replace_a_lease(struct world *world, struct lease *leases, struct lease wanted) {
    struct lease *lease = &leases[random_below(&world->random, OPEN_LEASES)];
    release(world, lease);
    uint32_t on_lease = wanted.count + world->residency.ahead_count;
    for (int i = 0; i < OPEN_LEASES; i++) on_lease += leases[i].count;
    for (uint32_t i = 0; i < wanted.count; i++)
        wanted.experts[i].on_host = !random_below(&world->random, 4);
    if (acquire(world, &wanted, random_below(&world->random, 2)))
        *lease = wanted;
    else
        assert_true(on_lease >
                    residency_lease_limit(&world->residency, wanted.experts[0].key / EXPERTS));
}

static void step_a_sweep(struct world *world, const struct lease *wanted) {
    struct residency *residency = &world->residency;
    uint32_t layer = wanted->experts[0].key / EXPERTS, ids[EXPERTS];
    for (uint32_t i = 0; i < wanted->count; i++) ids[i] = wanted->experts[i].key % EXPERTS;
    uint32_t choice = random_below(&world->random, 8);
    if (!residency->sweeping) {
        if (choice == 0) residency_begin_sweep(residency);
    } else if (choice < 2) {
        seeding_finish(&world->seeding);
        residency_end_sweep(residency);
    } else if (choice == 2) {
        residency_leave_layer(residency, layer);
    } else if (choice < 5) {
        seeding_sow(&world->seeding,
                    &(struct seeds){layer, ids, wanted->count, ids, wanted->count / TOP_K});
    } else {
        residency_read_ahead(residency, wanted->experts[0].key, &world->moves);
        perform_moves(world);
    }
}

/* RAM is given back to the system, and taken again. */
static void resize_ram(struct world *world) {
    struct slot_range *range = &world->given_back;
    if (range->count) {
        residency_reinstate(&world->residency, RAM, *range);
        range->count = 0;
        return;
    }
    range->pool = random_below(&world->random, world->catalog.class_count);
    const struct pool *pool = &world->residency.tables[RAM].pools[range->pool];
    range->count = random_below(&world->random, pool->slots - TOP_K + 1);
    range->first = pool->first + pool->slots - range->count;
    if (range->count) residency_withdraw_ram(&world->residency, *range);
}

/* A prompt borrows VRAM slots, scribbles on them, and gives them back. */
static void borrow_vram(struct world *world, struct lease *leases) {
    struct residency *residency = &world->residency;
    for (int i = 0; i < OPEN_LEASES; i++) release(world, &leases[i]);
    uint32_t room = residency_capacity(residency, VRAM, 0) - TOP_K;
    struct slot_range range = {0, 0, random_below(&world->random, room + 1)};
    while (residency_vacate(residency, 0, range.count, &world->moves)) perform_moves(world);
    struct relocation relocations[KEYS];
    for (uint32_t i = residency_withdraw_vram(residency, range, relocations); i-- > 0;)
        world->contents[VRAM][relocations[i].to] = world->contents[VRAM][relocations[i].from];
    for (uint32_t slot = 0; slot < range.count; slot++) world->contents[VRAM][slot] = NO_KEY;
    assert_tables_are_true(world);
    residency_reinstate(residency, VRAM, range);
}

static void take_a_random_step(struct world *world, struct lease *leases) {
    struct residency *residency = &world->residency;
    struct lease wanted = choose(world, random_below(&world->random, LAYERS),
                                 1 + random_below(&world->random, 2 * TOP_K));
    uint32_t choice = random_below(&world->random, 200),
             store = random_below(&world->random, residency->stores);
    bool any_card = random_below(&world->random, 3);
    for (uint32_t i = 0; i < wanted.count; i++) wanted.experts[i].any_card = any_card;
    if (card_of_store(store) && !random_below(&world->random, STEPS_IN_A_WORLD / 2)) {
        residency_drop_card(residency, card_of_store(store));
    } else if (choice == 0) {
        resize_ram(world);
    } else if (choice == 1) {
        borrow_vram(world, leases);
    } else if (choice < 15) {
        residency_forget(residency, store,
                         random_below(&world->random, residency->tables[store].slots));
    } else if (choice < 35) {
        for (uint32_t i = 0; i < wanted.count; i++) wanted.experts[i].on_host = choice < 20;
        residency_hint(residency, wanted.experts, wanted.count, store == RAM, &world->moves);
        perform_moves(world);
    } else if (choice < 55) {
        residency_fill(residency, wanted.experts[0].key, &world->moves);
        perform_moves(world);
    } else if (choice < 80) {
        step_a_sweep(world, &wanted);
    } else {
        replace_a_lease(world, leases, wanted);
    }
}

/* A hundred worlds, each with its own seed, and with up to two helpers. */
static void a_million_random_operations_keep_every_invariant(void **state) {
    (void)state;
    const uint32_t budgets[] = {0, 1, 12, 90, KEYS};
    for (uint32_t kind = 0; kind < 4; kind++)
        for (size_t pair = 0; pair < COUNT_OF(budgets) * COUNT_OF(budgets); pair++) {
            uint32_t classes = 1 + kind % 2, helpers[] = {classes * TOP_K, 50, 0};
            struct world *world = create_with_helpers(
                kind < 2 ? &lru_policy : &forecast_policy,
                classes * TOP_K + budgets[pair / COUNT_OF(budgets)], helpers + (pair + kind) % 3,
                classes * TOP_K + budgets[pair % COUNT_OF(budgets)], classes);
            world->random += (uint64_t)kind << 32;
            struct lease leases[OPEN_LEASES] = {0};
            for (int step = 0; step < STEPS_IN_A_WORLD; step++) {
                take_a_random_step(world, leases);
                assert_tables_are_true(world);
                for (int i = 0; i < OPEN_LEASES; i++) assert_lease_is_intact(world, &leases[i]);
            }
            destroy(world);
        }
}

/* The plainest LRU: a time for each resident, and a search for the oldest outside the request. */
static void serve_by_search(uint32_t *used_at, uint32_t slots, const struct lease *lease,
                            uint32_t *clock) {
    for (uint32_t i = 0; i < lease->count; i++) {
        assert_int_equal(lease->experts[i].found == VRAM, used_at[lease->experts[i].key] > 0);
        used_at[lease->experts[i].key] = ++*clock;
    }
    for (;;) {
        uint32_t residents = 0, oldest = lease->experts[0].key;
        for (uint32_t key = 0; key < KEYS; key++) {
            residents += used_at[key] > 0;
            if (used_at[key] && used_at[key] < used_at[oldest]) oldest = key;
        }
        if (residents <= slots) return;
        used_at[oldest] = 0;
    }
}

static void lru_hits_exactly_what_a_plain_lru_does(void **state) {
    (void)state;
    for (uint32_t slots = TOP_K; slots <= KEYS; slots += 47) {
        struct world *world = create(slots, KEYS, 1);
        uint32_t used_at[KEYS] = {0}, clock = 0;
        for (int step = 0; step < 500; step++) {
            struct lease lease = choose(world, random_below(&world->random, LAYERS), TOP_K);
            assert_true(acquire(world, &lease, DS4P_PHASE_DECODE));
            serve_by_search(used_at, slots, &lease, &clock);
            release(world, &lease);
        }
        assert_in_range(world->moved[MOVE_READ], 1, KEYS);
        assert_int_equal(world->moved[MOVE_WRITE_BACK], 0);
        destroy(world);
    }
}

static void tiers_that_add_up_to_the_model_stop_reading(void **state) {
    (void)state;
    struct world *world = create(KEYS / 2 + TOP_K, KEYS / 2 + 2 * TOP_K, 1);
    decode(world, 200);
    assert_int_equal(world->moved[MOVE_READ], KEYS);
    assert_true(world->moved[MOVE_WRITE_BACK] > KEYS);
    destroy(world);
}

static void an_upload_never_takes_a_slot_that_its_own_request_writes_back(void **state) {
    (void)state;
    struct world *world = create(140, 30, 1);
    for (int step = 0; step < 500; step++) {
        struct lease lease = choose(world, step % LAYERS, TOP_K);
        assert_true(acquire(world, &lease, DS4P_PHASE_DECODE));
        for (uint32_t i = 0; i < world->moves.count; i++)
            for (uint32_t j = 0; world->list[i].kind == MOVE_WRITE_BACK && j < TOP_K; j++)
                assert_int_not_equal(world->list[i].slot[VRAM], lease.experts[j].slot[VRAM]);
        release(world, &lease);
    }
    assert_true(world->moved[MOVE_WRITE_BACK] > 100);
    destroy(world);
}

static void a_sweep_hits_what_is_resident_and_writes_nothing_back(void **state) {
    (void)state;
    for (uint32_t tokens_before = 0; tokens_before <= 50; tokens_before += 50) {
        struct world *world = create(60, 70, 1);
        decode(world, tokens_before);
        sweep(world);
        sweep(world);
        reset_counts(world);
        sweep(world);
        /* Only the slots that the sweep itself passes through are lost. */
        assert_true(world->found[VRAM] >= 60 - 3 * TOP_K);
        assert_true(world->found[RAM] >= 70 - 3 * TOP_K);
        assert_int_equal(world->moved[MOVE_WRITE_BACK], 0);
        destroy(world);
    }
}

static void a_sweep_leaves_the_last_tokens_experts_in_vram(void **state) {
    (void)state;
    struct world *world = create(60, KEYS, 1);
    decode(world, 20);
    uint64_t last_token = world->random;
    decode(world, 1);
    sweep(world);
    reset_counts(world);
    world->random = last_token;
    decode(world, 1);
    assert_int_equal(world->found[VRAM], LAYERS * TOP_K);
    destroy(world);
}

static void wrong_guesses_replace_one_another(void **state) {
    (void)state;
    struct world *world = create(60, KEYS, 1);
    decode(world, 20);
    uint64_t last_token = world->random;
    decode(world, 1);
    for (uint32_t step = 0; step < 10 * LAYERS; step++) {
        struct lease guess = choose(world, step % LAYERS, TOP_K);
        residency_hint(&world->residency, guess.experts, guess.count, true, &world->moves);
        perform_moves(world);
    }
    reset_counts(world);
    world->random = last_token;
    decode(world, 1);
    assert_int_equal(world->found[VRAM], LAYERS * TOP_K);
    destroy(world);
}

static void an_expert_that_is_hinted_at_stays_until_its_turn(void **state) {
    (void)state;
    struct world *world = create_with(&forecast_policy, 60, KEYS, 1);
    decode(world, 50);
    uint64_t next_token = world->random;
    for (uint32_t layer = 0; layer < LAYERS; layer++) {
        struct lease hinted = choose(world, layer, TOP_K);
        residency_hint(&world->residency, hinted.experts, hinted.count, false, &world->moves);
        perform_moves(world);
    }
    reset_counts(world);
    world->random = next_token;
    decode(world, 1);
    assert_int_equal(world->found[VRAM], LAYERS * TOP_K);
    destroy(world);
}

static void two_cards_and_ram_that_add_up_to_the_model_stop_reading(void **state) {
    (void)state;
    const uint32_t third = KEYS / 3 + 2 * TOP_K;
    struct world *world =
        create_with_helpers(&lru_policy, third, (const uint32_t[]){third, 0}, third, 1);
    decode(world, 200);
    assert_int_equal(world->moved[MOVE_READ], KEYS);
    /* A prompt takes from the helper what only that holds, and leaves it there. */
    reset_counts(world);
    sweep(world);
    assert_true(world->moved[MOVE_READ] < KEYS / 8 && world->moved[MOVE_WRITE_BACK] > KEYS / 4);
    assert_int_equal(residency_free_slots(&world->residency, store_of_card(1), 0), 0);
    destroy(world);
}

/* Of the misses of layers that have so many each. */
static double helpers_share(struct world *world, uint32_t misses) {
    uint32_t dealt = 0, taken = 0;
    while (dealt < 4000) {
        struct lease lease = choose(world, random_below(&world->random, LAYERS), misses);
        deal(&world->residency, lease.experts, lease.count);
        uint32_t missing = 0, on_helper = 0;
        for (uint32_t i = 0; i < lease.count; i++) {
            missing += lease.experts[i].found != VRAM;
            on_helper += lease.experts[i].card;
        }
        if (missing < misses) continue;
        assert_true(misses != 2 || world->residency.slowness[1] != 1 || on_helper == 1);
        dealt += misses;
        taken += on_helper;
    }
    return (double)taken / dealt;
}

static void misses_are_spread_over_the_links_and_a_slow_one_gets_fewer(void **state) {
    (void)state;
    struct world *world = create_with_helpers(&lru_policy, 20, (const uint32_t[]){20, 0}, KEYS, 1);
    decode(world, 10);
    assert_float_equal(helpers_share(world, 1), 0.5, 0.08);
    assert_float_equal(helpers_share(world, 2), 0.5, 0);
    world->residency.slowness[1] = slowness_of(6.5e9, 26e9);
    assert_float_equal(helpers_share(world, 2), 0.2, 0.03);
    assert_int_equal(slowness_of(48e9, 55e9), 1);
    assert_int_equal(slowness_of(0, 55e9), 1);
    destroy(world);
}

static void the_checker_notices_a_corrupt_table(void **state) {
    (void)state;
    struct world *world = create(20, 20, 1);
    decode(world, 2);
    struct slot_table *table = &world->residency.tables[VRAM];
    uint32_t *fields[] = {&table->key_of[3], &table->pins[3], &table->pools[0].pinned};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        *fields[i] ^= 1;
        assert_non_null(residency_check(&world->residency));
        *fields[i] ^= 1;
        assert_null(residency_check(&world->residency));
    }
    destroy(world);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_million_random_operations_keep_every_invariant),
        cmocka_unit_test(lru_hits_exactly_what_a_plain_lru_does),
        cmocka_unit_test(tiers_that_add_up_to_the_model_stop_reading),
        cmocka_unit_test(an_upload_never_takes_a_slot_that_its_own_request_writes_back),
        cmocka_unit_test(a_sweep_hits_what_is_resident_and_writes_nothing_back),
        cmocka_unit_test(a_sweep_leaves_the_last_tokens_experts_in_vram),
        cmocka_unit_test(wrong_guesses_replace_one_another),
        cmocka_unit_test(an_expert_that_is_hinted_at_stays_until_its_turn),
        cmocka_unit_test(two_cards_and_ram_that_add_up_to_the_model_stop_reading),
        cmocka_unit_test(misses_are_spread_over_the_links_and_a_slow_one_gets_fewer),
        cmocka_unit_test(the_checker_notices_a_corrupt_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
