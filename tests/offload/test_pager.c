/* The pager's public promises: plans, counters, hints, fill, and what it says to bad input. */
#include "tests/offload/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALL = 48, EXPERT_BYTES = 3 * 5003 };

static ds4p_status make_plan(const struct rig *rig, ds4p_pager_options options,
                             ds4p_pager_plan *plan, ds4p_error *error) {
    options.size = sizeof options;
    *plan = (ds4p_pager_plan){.size = sizeof *plan};
    return ds4p_pager_make_plan(&rig->layout, &options, plan, error);
}

static ds4p_pager_options budget_of(uint64_t bytes) {
    return (ds4p_pager_options){.vram_bytes = bytes, .ram_bytes = bytes};
}

static void plans_run_from_the_least_budget_to_the_full(void **state) {
    (void)state;
    struct model_shape shape = SMALL_MODEL;
    shape.size_classes = 3;
    struct rig *rig = rig_create(&shape);
    ds4p_pager_plan limits, plan;
    ds4p_error error;
    assert_int_equal(make_plan(rig, budget_of(1), &limits, &error), DS4P_NO_MEMORY);
    assert_mentions(error.message, "for 9 slots. Raise --vram");
    uint64_t least = limits.ram.least_bytes, full = limits.ram.full_bytes;
    assert_int_equal(make_plan(rig, budget_of(least - 1), &plan, &error), DS4P_NO_MEMORY);
    for (uint64_t bytes = least; bytes < full; bytes += 10007) {
        assert_ok(make_plan(rig, budget_of(bytes), &plan, &error));
        assert_in_range(plan.vram.bytes, bytes - UINT64_C(3) * (EXPERT_BYTES + 3 * 4096), bytes);
        assert_in_range(plan.ram.slots, 9, ALL - 1);
    }
    for (uint64_t bytes = full; bytes <= 2 * full; bytes += full) {
        assert_ok(make_plan(rig, budget_of(bytes), &plan, &error));
        assert_int_equal(plan.vram.slots, ALL);
        assert_int_equal(plan.ram.bytes, full);
    }
    rig_open(rig, SLOTS(ALL / 2, ALL));
    assert_int_equal(ds4p_pager_lease_limit(rig->pager, 0), 12); /* with layer 3 */
    assert_int_equal(ds4p_pager_lease_limit(rig->pager, 1), 6);
    rig_destroy(rig);
}

static void the_smaller_budget_holds_and_is_what_is_allocated(void **state) {
    struct rig *rig = *state;
    ds4p_pager_plan plan;
    ds4p_error error;
    assert_ok(make_plan(rig, SLOTS(7, 20), &plan, &error));
    ds4p_pager_options both = SLOTS(7, 30, .vram_bytes = 1 << 30, .ram_bytes = plan.ram.bytes);
    struct device_usage before, after;
    assert_null(rig->backend->usage(rig->device, &before));
    rig_open(rig, both);
    assert_null(rig->backend->usage(rig->device, &after));
    assert_int_equal(after.allocated_bytes - before.allocated_bytes, plan.vram.bytes);
    assert_reported(rig, "settings.vram_slots", 7);
    assert_reported(rig, "tiers.ram.slots", 20);
    assert_reported(rig, "tiers.ram.bytes", plan.ram.bytes);
}

static void each_use_counts_under_the_tier_that_held_it(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, ALL));
    rig_use(rig, REQUEST(1, 0, 1, 2));
    rig_use(rig, REQUEST(1, 3, 4));
    rig_use(rig, REQUEST(1, 0, 2, 5));
    ds4p_request prompt = REQUEST(2, 7);
    prompt.phase = DS4P_PHASE_PREFILL;
    rig_use(rig, prompt);
    rig_verify(rig);
    assert_reported(rig, "schema", 1);
    assert_reported(rig, "decode.uses", 8);
    assert_reported(rig, "decode.vram_hits", 1);
    assert_reported(rig, "decode.ram_hits", 1);
    assert_reported(rig, "decode.disk_reads", 6);
    assert_reported(rig, "layers", 4);
    assert_reported(rig, "layers.1.disk_reads", 6);
    assert_reported(rig, "layers.2.uses", 0);
    assert_reported(rig, "prefill.disk_reads", 1);
    assert_reported(rig, "bytes_read", 7 * EXPERT_BYTES);
    assert_reported(rig, "bytes_copied", 8 * EXPERT_BYTES);
    assert_reported(rig, "tiers.ram.used_slots", 7);
    assert_true(rig_number(rig, "copy.bytes_per_s") > 0 && rig_number(rig, "read.busy_s") > 0);
}

static void hits_do_not_depend_on_timing(void **state) {
    struct rig *rig = *state;
    double vram_hits[3], ram_hits[3];
    for (int run = 0; run < 3; run++) {
        setenv("DS4P_JITTER", (const char *[]){"", "1", "2"}[run], true);
        rig_open(rig, SLOTS(16, 12));
        rig->random = 5;
        rig_decode(rig, 20);
        vram_hits[run] = rig_number(rig, "decode.vram_hits");
        ram_hits[run] = rig_number(rig, "decode.ram_hits");
        assert_true(vram_hits[run] == vram_hits[0] && ram_hits[run] == ram_hits[0]);
        double reads = rig_number(rig, "decode.disk_reads");
        assert_true(ram_hits[run] > 0 && vram_hits[run] + ram_hits[run] + reads == 20 * 4 * 3);
        assert_true(rig_number(rig, "bytes_read") == reads * EXPERT_BYTES);
    }
    unsetenv("DS4P_JITTER");
}

static void await_in_vram(struct rig *rig, uint32_t layer, uint32_t id) {
    while (ds4p_pager_locate(rig->pager, layer, id) != DS4P_TIER_VRAM) usleep(200);
}

static void hinted_experts_become_hits(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(12, 12));
    const uint32_t ids[] = {9, 4, 6};
    rig_hint(rig, REQUEST(2, ids[0], ids[1], ids[2]));
    for (int i = 0; i < 3; i++) await_in_vram(rig, 2, ids[i]);
    assert_reported(rig, "decode.uses", 0);
    rig_use(rig, REQUEST(2, 4, 6, 9));
    assert_reported(rig, "decode.vram_hits", 3);
}

static void an_expert_used_on_the_host_is_admitted_behind_it(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 3));
    ds4p_request request = REQUEST(0, 5);
    request.on_host = (const bool[]){true};
    for (ds4p_tier expected = DS4P_TIER_RAM;; expected = DS4P_TIER_VRAM) {
        ds4p_lease *lease = rig_acquire(rig, request);
        const ds4p_expert *const *group;
        uint32_t count;
        ds4p_error error;
        assert_ok(rig_take(rig, lease, 0, &group, &count, &error));
        assert_int_equal(group[0]->tier, expected);
        assert_ok(rig_finish(rig, lease, 0, 0, &error));
        if (expected == DS4P_TIER_VRAM) break;
    }
    assert_reported(rig, "bytes_copied", EXPERT_BYTES);
}

static void after_a_fill_of_ample_ram_the_disk_is_quiet(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(8, ALL));
    assert_ok(rig_try_fill(rig, &error));
    assert_int_equal(rig_count_in(rig, DS4P_TIER_VRAM), 8);
    rig_decode(rig, 10);
    assert_reported(rig, "decode.disk_reads", 0);
    assert_reported(rig, "bytes_read", ALL * EXPERT_BYTES);
    assert_reported(rig, "bytes_written_back", 0);
}

static void a_fill_of_short_tiers_adds_them_up_and_evicts_nothing(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(20, 4));
    rig_use(rig, REQUEST(3, 9, 10, 11));
    for (int fills = 0; fills < 2; fills++) {
        assert_ok(rig_try_fill(rig, &error));
        assert_int_equal(rig_count_in(rig, DS4P_TIER_VRAM), 20);
        assert_int_equal(rig_count_in(rig, DS4P_TIER_RAM), 4);
        assert_reported(rig, "bytes_read", 24 * EXPERT_BYTES);
    }
    rig_use(rig, REQUEST(3, 9, 10, 11));
    assert_reported(rig, "decode.vram_hits", 3);
}

static void a_fill_resumes_when_a_lease_frees_ram(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    uint64_t done, total;
    rig_open(rig, SLOTS(ALL, 3));
    ds4p_lease *lease = rig_acquire(rig, REQUEST(0, 0, 1, 2));
    ds4p_pager_start_fill(rig->pager);
    assert_ok(ds4p_pager_wait_fill(rig->pager, 0.01, &done, &total, &error));
    assert_true(done < total);
    assert_ok(rig_finish(rig, lease, 0, 3, &error));
    assert_ok(rig_try_fill(rig, &error));
    assert_int_equal(rig_count_in(rig, DS4P_TIER_VRAM), ALL);
}

static void assert_refused(struct rig *rig, ds4p_request request, const char *words) {
    ds4p_error error;
    assert_int_equal(rig_try_use(rig, request, &error), DS4P_INVALID);
    assert_mentions(error.message, words);
    bool over_the_limit = strstr(error.message, "on lease at once");
    assert_int_equal(ds4p_pager_hint(rig->pager, &request, NULL),
                     over_the_limit ? DS4P_OK : DS4P_INVALID);
}

static void bad_requests_are_refused_and_leave_no_trace(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(4, 4));
    assert_refused(rig, REQUEST(4, 0), "no layer 4");
    assert_refused(rig, REQUEST(0, 1, 12), "expert 12");
    assert_refused(rig, REQUEST(0, 1, 2, 1), "expert 1 is named twice");
    assert_refused(rig, REQUEST(0, 0, 1, 2, 3, 4), "limit of 4");
    ds4p_lease *lease = rig_acquire(rig, REQUEST(1, 0, 1, 2));
    assert_refused(rig, REQUEST(0, 1, 2), "Release a lease");
    rig_use(rig, REQUEST(1, 2, 1, 0, 3));
    rig_use(rig, (ds4p_request){.size = sizeof(ds4p_request)});
    ds4p_error error;
    assert_ok(rig_finish(rig, lease, 1, 3, &error));
    assert_reported(rig, "decode.uses", 7);
    assert_reported(rig, "bytes_read", 4 * EXPERT_BYTES);
}

static void assert_does_not_open(struct rig *rig, ds4p_pager_options options, ds4p_status status,
                                 const char *words) {
    ds4p_error error;
    assert_int_equal(rig_try_open(rig, options, &error), status);
    assert_mentions(error.message, words);
    assert_null(rig->pager);
}

static void bad_options_layouts_and_files_are_named(void **state) {
    struct rig *rig = *state;
    assert_does_not_open(rig, SLOTS(3, 2), DS4P_NO_MEMORY, "at least 3. Raise --ram-slots");
    assert_does_not_open(rig, SLOTS(0, 3), DS4P_INVALID, "tier of --vram has no budget");
    assert_does_not_open(rig, SLOTS(3, 3, .policy = "fifo"), DS4P_INVALID, "\"fifo\"");
    assert_int_equal(truncate(rig->paths[1], (off_t)rig->file_bytes[1] - 1), 0);
    assert_does_not_open(rig, SLOTS(3, 3), DS4P_BAD_FILE, " 1 is truncated");
    assert_int_equal(remove(rig->paths[0]), 0);
    assert_does_not_open(rig, SLOTS(3, 3), DS4P_BAD_FILE, " 0: No such file");
    rig->ranges[7].offset = UINT64_MAX;
    assert_does_not_open(rig, SLOTS(3, 3), DS4P_INVALID, "range 7");
    rig->ranges[5].file = RIG_FILES;
    assert_does_not_open(rig, SLOTS(3, 3), DS4P_INVALID, "range 5 is in file 2");
    rig->layout.top_k = 13;
    assert_does_not_open(rig, SLOTS(3, 3), DS4P_INVALID, "top_k is 13");
}

static void a_newer_callers_field_is_refused_only_if_it_is_set(void **state) {
    (void)state;
    struct {
        ds4p_device_options known;
        uint64_t added;
    } newer = {.known = {.size = sizeof newer, .name = "cpu", .threads = 1}};
    memset(newer.known.reserved, 0xff, sizeof newer.known.reserved); /* an old caller's padding */
    ds4p_device *device;
    ds4p_error error;
    assert_ok(ds4p_device_open(&newer.known, &device, &error));
    ds4p_device_close(device);
    newer.added = UINT64_C(1) << 63;
    assert_int_equal(ds4p_device_open(&newer.known, &device, &error), DS4P_UNSUPPORTED);
    assert_mentions(error.message, "Upgrade the library");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_run_from_the_least_budget_to_the_full),
        RIGGED(the_smaller_budget_holds_and_is_what_is_allocated),
        RIGGED(each_use_counts_under_the_tier_that_held_it),
        RIGGED(hits_do_not_depend_on_timing),
        RIGGED(hinted_experts_become_hits),
        RIGGED(an_expert_used_on_the_host_is_admitted_behind_it),
        RIGGED(after_a_fill_of_ample_ram_the_disk_is_quiet),
        RIGGED(a_fill_of_short_tiers_adds_them_up_and_evicts_nothing),
        RIGGED(a_fill_resumes_when_a_lease_frees_ram),
        RIGGED(bad_requests_are_refused_and_leave_no_trace),
        RIGGED(bad_options_layouts_and_files_are_named),
        cmocka_unit_test(a_newer_callers_field_is_refused_only_if_it_is_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
