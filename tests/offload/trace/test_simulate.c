/* Replays, against plain models of LRU and Belady and against a real pager. */
#include "offload/engine_side.h"
#include "tests/offload/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LAYERS = 6, EXPERTS = 40, TOP_K = 4, KEYS = LAYERS * EXPERTS, WIDTH = LAYERS * TOP_K };
enum { TOKENS = 300, USES = TOKENS * WIDTH };

static uint32_t routing[USES];

static ds4p_trace *open_trace(const char *path) {
    ds4p_trace *trace;
    ds4p_error error;
    assert_ok(ds4p_trace_open(&path, 1, &trace, &error));
    return trace;
}

static double simulated(const ds4p_trace *trace, ds4p_simulation_options options,
                        const char *path) {
    options.size = sizeof options;
    char *json;
    ds4p_error error;
    assert_ok(ds4p_simulate(trace, &options, &json, &error));
    double number = number_in(json, path);
    ds4p_free(json);
    return number;
}

static double misses(const ds4p_trace *trace, uint32_t slots, const char *policy) {
    return USES - simulated(trace, (ds4p_simulation_options){.vram_slots = slots, .policy = policy},
                            "decode.vram_hits");
}

/* ---- Generated routing ---- */

/* A choice is often the previous token's, and else leans to the favourites of a topic that lasts
 * for so many tokens. */
static void choose(uint64_t *random, size_t first, uint32_t topic_tokens) {
    for (size_t use = first; use < first + TOP_K;) {
        uint32_t topic = use / WIDTH / topic_tokens;
        uint32_t rank = random_below(random, 1 + random_below(random, EXPERTS));
        routing[use] = use >= WIDTH && !random_below(random, 4) ? routing[use - WIDTH]
                                                                : (rank + 17 * topic) % EXPERTS;
        size_t same = first;
        while (routing[same] != routing[use]) same++;
        use += same == use;
    }
}

static void generate(uint64_t seed, uint32_t topic_tokens) {
    for (size_t first = 0; first < USES; first += TOP_K) choose(&seed, first, topic_tokens);
}

static ds4p_trace *trace_of_routing(void) {
    char *folder = make_folder(), *path = write_text(folder, "trace", "");
    FILE *file = create_file(path);
    fprintf(file, "# moe-trace v1 model=made-up layers=%d experts=%d topk=%d", LAYERS, EXPERTS,
            TOP_K);
    for (size_t use = 0; use < USES; use++)
        fprintf(file, "%c%u", use % WIDTH ? ' ' : '\n', routing[use]);
    assert_int_equal(fclose(file), 0);
    ds4p_trace *trace = open_trace(path);
    free(path);
    remove_folder(folder);
    return trace;
}

/* ---- Plain models ---- */

static uint32_t key_at(size_t use) {
    return use / TOP_K % LAYERS * EXPERTS + routing[use];
}

static long use_time(size_t use) {
    return (long)use;
}

static long minus_next_use(size_t use) {
    size_t next = use + 1;
    while (next < USES && key_at(next) != key_at(use)) next++;
    return -(long)next;
}

/* Evicts the lowest score outside the layer's choice, by searching for it. */
static double plain_misses(uint32_t slots, long (*score_of)(size_t)) {
    long scores[KEYS] = {0}, chosen_at[KEYS] = {0};
    bool held[KEYS] = {0};
    uint32_t count = 0, missed = 0;
    for (size_t first = 0; first < USES; first += TOP_K) {
        for (size_t use = first; use < first + TOP_K; use++) {
            uint32_t key = key_at(use);
            missed += !held[key];
            count += !held[key];
            held[key] = true;
            scores[key] = score_of(use);
            chosen_at[key] = (long)first;
        }
        for (; count > slots; count--) {
            uint32_t worst = KEYS;
            for (uint32_t key = 0; key < KEYS; key++)
                if (held[key] && chosen_at[key] != (long)first &&
                    (worst == KEYS || scores[key] < scores[worst]))
                    worst = key;
            held[worst % KEYS] = false;
        }
    }
    return missed;
}

static void lru_and_belady_agree_with_plain_models(void **state) {
    (void)state;
    generate(1, 100);
    ds4p_trace *trace = trace_of_routing();
    const uint32_t sizes[] = {TOP_K, WIDTH, 41, 72, 144, KEYS};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(misses(trace, sizes[i], "lru"), plain_misses(sizes[i], use_time));
        /* They may break ties within a layer differently: 0.1 point. */
        assert_float_equal(misses(trace, sizes[i], "belady"),
                           plain_misses(sizes[i], minus_next_use), USES / 1000.0);
    }
    ds4p_trace_close(trace);
}

/* ---- The default policy ---- */

static void the_default_misses_less_than_lru(void **state) {
    (void)state;
    for (uint32_t topic_tokens = TOKENS / 2; topic_tokens <= TOKENS; topic_tokens *= 2) {
        generate(topic_tokens, topic_tokens);
        ds4p_trace *trace = trace_of_routing();
        const uint32_t percents[] = {17, 30, 60};
        for (size_t i = 0; i < COUNT_OF(percents); i++) {
            uint32_t slots = KEYS * percents[i] / 100;
            assert_in_range(misses(trace, slots, "auto"), misses(trace, slots, "belady") + 1,
                            0.95 * misses(trace, slots, "lru"));
        }
        ds4p_trace_close(trace);
    }
}

/* Rates of use cannot tell a passage that repeats from fresh text of the same kind. */
static void the_default_learns_a_passage_that_repeats(void **state) {
    (void)state;
    enum { PASSAGE = 50 * WIDTH, SLOTS = KEYS / 4 };
    double gains[2];
    generate(3, TOKENS);
    for (int repeating = 0; repeating < 2; repeating++) {
        for (size_t use = PASSAGE; repeating && use < USES; use++)
            routing[use] = routing[use - PASSAGE];
        ds4p_trace *trace = trace_of_routing();
        double lru = misses(trace, SLOTS, "lru");
        gains[repeating] =
            (lru - misses(trace, SLOTS, "forecast")) / (lru - misses(trace, SLOTS, "belady"));
        ds4p_trace_close(trace);
    }
    assert_true(gains[1] > 2 * gains[0]);
}

static void admission_saves_far_more_copies_than_it_adds_misses(void **state) {
    (void)state;
    generate(2, 100);
    ds4p_trace *trace = trace_of_routing();
    ds4p_simulation_options options = {.vram_slots = 96, .cpu_experts = true};
    double lru = misses(trace, 96, "lru");
    double admitting_all = misses(trace, 96, "auto");
    double saved = admitting_all - simulated(trace, options, "decode.copies");
    double added = USES - simulated(trace, options, "decode.vram_hits") - admitting_all;
    /* A copy behind the CPU's work costs about half as much time as a miss. */
    assert_true(saved > 0.5 * admitting_all && saved > 2 * added);
    options.policy = "lru";
    assert_int_equal(simulated(trace, options, "decode.copies"), lru);
    ds4p_trace_close(trace);
}

static void the_default_reads_the_disk_less_than_lru(void **state) {
    (void)state;
    generate(4, TOKENS);
    ds4p_trace *trace = trace_of_routing();
    ds4p_simulation_options ours = {.vram_slots = 41, .ram_slots = 105}, lru = ours;
    lru.policy = "lru";
    assert_true(simulated(trace, ours, "decode.disk_reads") <
                0.9 * simulated(trace, lru, "decode.disk_reads"));
    ds4p_trace_close(trace);
}

/* ---- A real pager's trace ---- */

static void read_prompt(struct rig *rig) {
    for (uint32_t layer = 0; layer < rig->layout.layers; layer++) {
        ds4p_request request = REQUEST(layer, 0, 0, 0);
        uint32_t ids[3];
        random_ids(&rig->random, ids, 3, rig->layout.experts);
        request.ids = ids;
        request.phase = DS4P_PHASE_PREFILL;
        pager_record_prompt(rig->pager, layer, ids, 1);
        rig_use(rig, request);
    }
}

static ds4p_trace *record(struct rig *rig, ds4p_pager_options options, bool with_prompts) {
    char *path = write_text(rig->folder, "trace", "");
    ds4p_error error;
    rig_open(rig, options);
    assert_ok(pager_start_trace(rig->pager, path, "a rig\n", &error));
    for (int turn = 0; turn < 2; turn++) {
        if (with_prompts) read_prompt(rig);
        rig_decode(rig, 1);
        if (with_prompts) ds4p_pager_start_fill(rig->pager);
        rig_decode(rig, 11);
    }
    assert_ok(pager_end_trace(rig->pager, &error));
    ds4p_trace *trace = open_trace(path);
    free(path);
    return trace;
}

static void assert_replay_matches(struct rig *rig, ds4p_trace *trace,
                                  ds4p_simulation_options options) {
    const char *const paths[] = {"decode.uses",       "decode.vram_hits",   "decode.ram_hits",
                                 "decode.disk_reads", "layers.1.vram_hits", "settings.ram_slots"};
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        assert_reported(rig, paths[i], simulated(trace, options, paths[i]));
    ds4p_trace_close(trace);
}

static void a_replay_has_the_runs_hits_whenever_the_fill_came(void **state) {
    (void)state;
    struct rig *rig = rig_create(&(struct model_shape){4, 48, 3, 1, 900, 2, false});
    const uint32_t budgets[][2] = {{6, 6}, {40, 192}, {40, 100}, {150, 30}, {192, 192}, {90, 9}};
    for (size_t i = 0; i < 2 * COUNT_OF(budgets); i++) {
        setenv("DS4P_JITTER", i % 2 ? "3" : "", true);
        ds4p_trace *trace =
            record(rig, SLOTS(budgets[i / 2][0], budgets[i / 2][1], .policy = "lru"), true);
        assert_int_equal(simulated(trace, (ds4p_simulation_options){0}, "prefill.tokens"), 2);
        assert_replay_matches(rig, trace, (ds4p_simulation_options){.policy = "lru"});
    }
    unsetenv("DS4P_JITTER");
    rig_destroy(rig);
}

static void experts_of_several_sizes_hit_as_predicted_from_cold(void **state) {
    (void)state;
    struct rig *rig = rig_create(&(struct model_shape){6, 12, 3, 2, 3000, 3, false});
    const char *const policies[] = {"lru", "forecast"};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        ds4p_pager_options options = {
            .vram_bytes = 700 << 10, .ram_slots = 30, .policy = policies[i]};
        ds4p_trace *trace = record(rig, options, false);
        ds4p_simulation_options cold = {.policy = policies[i], .cold = true};
        assert_in_range(rig_number(rig, "decode.vram_hits"), 24, 24 * 6 * 2);
        assert_reported(rig, "bytes_read", simulated(trace, cold, "bytes_read"));
        assert_replay_matches(rig, trace, cold);
    }
    rig_destroy(rig);
}

static void a_token_may_name_an_expert_twice(void **state) {
    struct rig *rig = *state;
    char *path = write_text(rig->folder, "trace", "");
    ds4p_error error;
    rig_open(rig, SLOTS(12, 12, .policy = "lru"));
    assert_ok(pager_start_trace(rig->pager, path, "", &error));
    for (uint32_t step = 0; step < 8; step++) rig_use(rig, REQUEST(step % 4, 7, step % 3));
    assert_ok(pager_end_trace(rig->pager, &error));
    assert_replay_matches(rig, open_trace(path), (ds4p_simulation_options){.policy = "lru"});
    assert_int_equal(pager_start_trace(rig->pager, "/dev/full", "", &error), DS4P_IO);
    assert_mentions(error.message, "No space left");
    free(path);
}

/* ---- Popularity ---- */

static void the_popular_are_loaded_first_and_outlast_the_rest(void **state) {
    struct rig *rig = *state;
    float popularity[4][12] = {[1][9] = 0.9F, [3][11] = 0.8F, [2][10] = 0.1F, [0][8] = 0.05F};
    ds4p_error error;
    rig_open(rig, SLOTS(3, 3, .popularity = popularity[0]));
    assert_ok(rig_try_fill(rig, &error));
    assert_int_equal(ds4p_pager_locate(rig->pager, 2, 10), DS4P_TIER_VRAM);
    assert_int_equal(ds4p_pager_locate(rig->pager, 0, 8), DS4P_TIER_RAM);
    rig_use(rig, REQUEST(0, 3, 4));
    assert_int_equal(ds4p_pager_locate(rig->pager, 1, 9), DS4P_TIER_VRAM);

    uint64_t uses[4][12], expected[4][12] = {[0][3] = 1, [0][4] = 1};
    ds4p_pager_count_uses(rig->pager, uses[0]);
    assert_memory_equal(uses, expected, sizeof uses);
    popularity[2][5] = 2;
    assert_int_equal(rig_try_open(rig, SLOTS(3, 3, .popularity = popularity[0]), &error),
                     DS4P_INVALID);
    assert_mentions(error.message, "expert 5 of layer 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lru_and_belady_agree_with_plain_models),
        cmocka_unit_test(the_default_misses_less_than_lru),
        cmocka_unit_test(the_default_learns_a_passage_that_repeats),
        cmocka_unit_test(admission_saves_far_more_copies_than_it_adds_misses),
        cmocka_unit_test(the_default_reads_the_disk_less_than_lru),
        cmocka_unit_test(a_replay_has_the_runs_hits_whenever_the_fill_came),
        cmocka_unit_test(experts_of_several_sizes_hit_as_predicted_from_cold),
        RIGGED(a_token_may_name_an_expert_twice),
        RIGGED(the_popular_are_loaded_first_and_outlast_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
