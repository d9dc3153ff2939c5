/* The miss curve, the map, the fate of prefetches, and the ceilings. */
#include "offload/counters/reuse.h"
#include "offload/engine_side.h"
#include "tests/offload/rig.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

/* Moves a key to the top of an LRU stack, and returns how deep it was. */
static uint32_t raise_in(uint32_t *stack, uint32_t key) {
    uint32_t depth = 0;
    while (stack[depth] != key) depth++;
    memmove(stack + 1, stack, depth * sizeof *stack);
    stack[0] = key;
    return depth;
}

static void compare_with_a_stack(uint32_t layers, uint32_t experts) {
    uint32_t keys = layers * experts, *stack = calloc(keys, sizeof *stack);
    for (uint32_t i = 0; i < keys; i++) stack[i] = i % layers * experts + i / layers;
    struct reuse reuse;
    assert_true(reuse_init(&reuse, layers, experts, NULL));
    uint64_t expected[REUSE_BINS] = {0}, random = 1, uses_of_first = 0;
    for (uint32_t use = 0; use < 5 * reuse.stamps; use++) {
        uint32_t key = random_below(&random, 1 + random_below(&random, keys));
        expected[raise_in(stack, key) / reuse.bin_slots]++;
        uses_of_first += key == 0;
        reuse_note(&reuse, key);
    }
    reuse_flush(&reuse);
    assert_memory_equal(reuse.bins, expected, sizeof expected);
    assert_int_equal(reuse.entries[0].uses, uses_of_first);
    reuse_free(&reuse);
    free(stack);
}

static void distances_are_those_of_an_lru_stack(void **state) {
    (void)state;
    compare_with_a_stack(1, 1);
    compare_with_a_stack(4, 32);
    compare_with_a_stack(8, 64);
    compare_with_a_stack(13, 101);
}

static void hint_and_wait(struct rig *rig, uint32_t layer, uint32_t id) {
    rig_hint(rig, REQUEST(layer, id));
    while (ds4p_pager_locate(rig->pager, layer, id) != DS4P_TIER_VRAM) sched_yield();
}

static void a_prefetch_is_useful_pending_or_wasted(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 48, .policy = "lru"));
    hint_and_wait(rig, 0, 1);
    hint_and_wait(rig, 0, 2);
    rig_hint(rig, REQUEST(0, 2));
    rig_use(rig, REQUEST(0, 1));
    rig_use(rig, REQUEST(0, 1));
    assert_reported(rig, "prefetches.issued", 2);
    assert_reported(rig, "prefetches.useful", 1);
    assert_reported(rig, "prefetches.pending", 1);

    rig_use(rig, REQUEST(1, 5, 6, 7));
    rig_use(rig, REQUEST(0, 2));
    assert_reported(rig, "prefetches.useful", 1);
    assert_reported(rig, "prefetches.wasted", 1);
    assert_reported(rig, "prefetches.pending", 0);
}

/* Whether each arrives in time is up to the disk, but the two counts must tell the same story. */
static void a_late_prefetch_is_no_hit(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(48, 48));
    for (uint32_t id = 0; id < 12; id++) {
        rig_hint(rig, REQUEST(3, id));
        rig_use(rig, REQUEST(3, id));
    }
    uint64_t hits = (uint64_t)rig_number(rig, "decode.vram_hits");
    assert_reported(rig, "prefetches.useful", hits);
    assert_reported(rig, "prefetches.late", 12 - hits);
}

static void the_map_shows_tiers_and_heat(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 48, .policy = "lru"));
    rig_use(rig, REQUEST(2, 0));
    for (int i = 0; i < 5; i++) rig_use(rig, REQUEST(2, 3, 4, 11));
    rig_assert_reports(rig, "\"dddddddddddd\", \"rddvvddddddv\", \"dddddddddddd\"]");
    rig_assert_reports(rig, "\"000000000000\", \"100330000003\", \"000000000000\"]");
    /* Slabs are pinned in the background, and a fill needs them all. */
    assert_int_equal(rig_try_fill(rig, NULL), DS4P_OK);
    assert_reported(rig, "tiers.ram.pinned_bytes", (uint64_t)rig_number(rig, "tiers.ram.bytes"));
}

/* The live page can be written at any moment. */
static void the_curve_has_every_use_before_the_policy_is_taught(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 48, .policy = "lru"));
    ds4p_request request = REQUEST(2, 3, 4, 11);
    ds4p_lease *lease;
    ds4p_error error;
    assert_ok(pager_pin(rig->pager, &request, (struct lease_terms){0}, &lease, &error));
    assert_reported(rig, "decode.uses", 3);
    rig_assert_reports(rig, "\"misses\": [3, ");
    lease_fetch(lease);
    assert_ok(rig_finish(rig, lease, 2, 3, &error));
}

static void ceilings_are_measured_within_the_memory_allowed(void **state) {
    struct rig *rig = *state;
    struct device_usage before, after;
    assert_null(rig->backend->usage(rig->device, &before));
    ds4p_ceiling_options options = {.size = sizeof options, .memory_bytes = 1 << 20};
    assert_int_equal(ds4p_device_measure_ceilings(rig->handle, NULL, &(ds4p_ceilings){0}, NULL),
                     DS4P_INVALID);
    ds4p_ceilings ceilings = {.size = sizeof ceilings};
    ds4p_error error;
    assert_ok(ds4p_device_measure_ceilings(rig->handle, &options, &ceilings, &error));
    assert_true(ceilings.vram_bytes_per_s > 0 && ceilings.copy_bytes_per_s > 0);
    assert_true(ceilings.ram_bytes_per_s > 0 && ceilings.read_bytes_per_s == 0);
    assert_null(rig->backend->usage(rig->device, &after));
    assert_int_equal(after.allocated_bytes, before.allocated_bytes);
    assert_true(after.peak_allocated_bytes <= before.peak_allocated_bytes + options.memory_bytes);

    options.path = "no such file";
    assert_int_equal(ds4p_device_measure_ceilings(rig->handle, &options, &ceilings, &error),
                     DS4P_BAD_FILE);
    assert_mentions(error.message, options.path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(distances_are_those_of_an_lru_stack),
        RIGGED(a_prefetch_is_useful_pending_or_wasted),
        RIGGED(a_late_prefetch_is_no_hit),
        RIGGED(the_map_shows_tiers_and_heat),
        RIGGED(the_curve_has_every_use_before_the_policy_is_taught),
        RIGGED(ceilings_are_measured_within_the_memory_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
