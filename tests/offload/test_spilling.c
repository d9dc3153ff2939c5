/* A driver with Windows' ways: a budget for VRAM that moves, and a limit on pinning. */
#include "base/bounds.h"
#include "offload/state.h"
#include "tests/offload/rig.h"

enum { VRAM_SLOTS = 32, LEAST_SLOTS = 22, CALM_TURNS = 8 };

static struct {
    struct backend backend;
    const struct backend *real;
    _Atomic uint64_t budget_bytes, pinned_slabs, most_pinned_slabs;
} driver;

static device_fault usage(struct device *device, struct device_usage *found) {
    device_fault fault = driver.real->usage(device, found);
    found->budget_bytes = driver.budget_bytes;
    found->free_bytes = less(found->budget_bytes, found->allocated_bytes);
    found->spilled_bytes = found->excess_bytes = less(found->allocated_bytes, found->budget_bytes);
    found->pinnable_bytes = driver.pinned_slabs < driver.most_pinned_slabs ? UINT64_MAX : 0;
    return fault;
}

static device_fault pin(struct device *device, void *memory, size_t bytes) {
    driver.pinned_slabs++;
    return driver.real->pin(device, memory, bytes);
}

static uint64_t allocated(struct rig *rig) {
    struct device_usage found;
    assert_null(rig->backend->usage(rig->device, &found));
    return found.allocated_bytes;
}

static struct rig *open_filled(void **state, uint32_t vram_slots, uint32_t ram_slots,
                               uint32_t pinned_slabs) {
    struct rig *rig = *state;
    driver.real = rig->backend;
    driver.backend = *rig->backend;
    driver.backend.usage = usage;
    driver.backend.pin = pin;
    driver.pinned_slabs = 0;
    driver.most_pinned_slabs = pinned_slabs;
    driver.budget_bytes = rig->device->info.budget_bytes = rig->device->info.pinnable_bytes = 1
                                                                                              << 30;
    rig->device->backend = &driver.backend;
    rig_open(rig, SLOTS(vram_slots, ram_slots));
    ds4p_error error;
    assert_ok(rig_try_fill(rig, &error));
    return rig;
}

static void take_turns(struct rig *rig, int turns) {
    ds4p_error error;
    for (int turn = 0; turn < turns; turn++) {
        assert_ok(pager_heed_budget(rig->pager, &error));
        rig_decode(rig, 1);
    }
    rig_verify(rig);
}

static void vram_follows_the_budget_down_and_up(void **state) {
    struct rig *rig = open_filled(state, VRAM_SLOTS, 12, UINT32_MAX);
    uint64_t full = allocated(rig), slot = rig->pager->catalog.classes[0].slot_bytes;
    driver.budget_bytes = full;
    take_turns(rig, 2);
    assert_reported(rig, "tiers.vram.lent_slots", 0);

    driver.budget_bytes = full - 3 * slot;
    take_turns(rig, 2 * CALM_TURNS);
    assert_int_equal(allocated(rig), full - 4 * slot);
    assert_reported(rig, "tiers.vram.lent_slots", 4);
    rig_assert_reports(rig, "fewer experts in VRAM");
    assert_null(fallback_message(&rig->pager->fallbacks, FALLBACK_SPILLED));

    driver.budget_bytes = 2 * full;
    take_turns(rig, CALM_TURNS - 1);
    assert_reported(rig, "tiers.vram.lent_slots", 4);
    take_turns(rig, 4);
    assert_reported(rig, "tiers.vram.lent_slots", 0);
    assert_int_equal(allocated(rig), full);
}

static void what_is_left_can_lend_and_sleep_and_the_rest_is_a_spill(void **state) {
    struct rig *rig = open_filled(state, VRAM_SLOTS, 12, UINT32_MAX);
    driver.budget_bytes = 1;
    take_turns(rig, 2);
    uint64_t least = allocated(rig), slot = rig->pager->catalog.classes[0].slot_bytes;
    assert_reported(rig, "tiers.vram.lent_slots", VRAM_SLOTS - LEAST_SLOTS);
    rig_assert_reports(rig, "in system memory");

    ds4p_error error;
    void *memory;
    pager_begin_sweep(rig->pager);
    assert_ok(pager_take_loan(rig->pager, (VRAM_SLOTS - 3) / 2 * slot, &memory, &error));
    rig_use(rig, REQUEST(0, 1, 2, 3));
    rig_verify(rig);
    pager_return_loan(rig->pager);
    pager_end_sweep(rig->pager);

    assert_ok(pager_sleep(rig->pager, &error));
    assert_ok(pager_wake(rig->pager, &error));
    assert_int_equal(allocated(rig), least);
    take_turns(rig, 4);
}

static void nothing_is_given_back_under_a_lease_or_if_strict(void **state) {
    struct rig *rig = open_filled(state, VRAM_SLOTS, 12, UINT32_MAX);
    ds4p_error error;
    driver.budget_bytes = 1;
    ds4p_lease *lease = rig_acquire(rig, REQUEST(0, 1));
    assert_ok(pager_heed_budget(rig->pager, &error));
    assert_ok(rig_finish(rig, lease, 0, 1, &error));
    rig->pager->fallbacks.strict = true;
    assert_int_equal(pager_heed_budget(rig->pager, &error), DS4P_FALLBACK);
    assert_mentions(error.message, "--strict forbids fewer experts in VRAM");
    assert_reported(rig, "tiers.vram.lent_slots", 0);
}

static void a_survey_tells_which_experts_are_not_pinned(void **state) {
    struct rig *rig = open_filled(state, 3, 48, 1);
    assert_int_equal(driver.pinned_slabs, 1);
    rig_assert_reports(rig, "pin no more than");
    const struct slabs *ram = &rig->pager->slabs[STORE_RAM];
    uint32_t experts = rig->layout.experts, staged = 0;
    for (uint32_t key = 0; key < rig->layout.layers * experts; key++) {
        struct standing standing;
        pager_survey(rig->pager, key / experts, &(uint32_t){key % experts}, 1, false, &standing);
        uint32_t slot = rig->pager->residency.tables[STORE_RAM].slot_of[key];
        assert_int_equal(standing.staged, standing.tier == DS4P_TIER_RAM && ram->slab_of[slot] > 0);
        staged += standing.staged;
    }
    assert_true(staged >= 48 - ram->list[0].slots - 3);
    take_turns(rig, 4);
}

static struct link link_with(void **state, uint32_t pinned_slabs) {
    struct rig *rig = open_filled(state, 3, 48, pinned_slabs);
    struct link link = pager_survey(rig->pager, 0, NULL, 0, false, NULL).links[0];
    assert_true(link.bytes_per_second > 0);
    rig_close(rig);
    return link;
}

static void staged_copies_are_assumed_slower_until_they_are_timed(void **state) {
    struct link all_pinned = link_with(state, UINT32_MAX), none_pinned = link_with(state, 0);
    assert_true(all_pinned.staged_bytes_per_second == all_pinned.bytes_per_second / 2);
    assert_true(none_pinned.staged_bytes_per_second == none_pinned.bytes_per_second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(vram_follows_the_budget_down_and_up),
        RIGGED(what_is_left_can_lend_and_sleep_and_the_rest_is_a_spill),
        RIGGED(nothing_is_given_back_under_a_lease_or_if_strict),
        RIGGED(a_survey_tells_which_experts_are_not_pinned),
        RIGGED(staged_copies_are_assumed_slower_until_they_are_timed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
