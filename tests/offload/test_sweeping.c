/* What the pager does for a prompt: lending slots as scratch, and reading ahead. */
#include "offload/engine_side.h"
#include "tests/offload/rig.h"

enum { ALL = 48, VRAM_SLOTS = 15, LENT_SLOTS = 6 };

static uint64_t slot_bytes(struct rig *rig) {
    return (uint64_t)rig_number(rig, "tiers.vram.bytes") / VRAM_SLOTS;
}

static void a_loan_evicts_the_coldest_wherever_they_lie(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(VRAM_SLOTS, 12, .policy = "lru"));
    for (uint32_t first = 0; first < VRAM_SLOTS; first += 3)
        rig_use(rig, REQUEST(first / 12, first % 12, first % 12 + 1, first % 12 + 2));
    ds4p_request in_the_way = REQUEST(0, 0, 1, 2, 3, 4, 5);
    rig_use(rig, in_the_way);

    void *memory;
    ds4p_error error;
    uint64_t bytes = LENT_SLOTS * slot_bytes(rig);
    pager_begin_sweep(rig->pager);
    assert_int_equal(pager_take_loan(rig->pager, bytes + 1, &memory, &error), DS4P_NO_MEMORY);
    assert_ok(pager_take_loan(rig->pager, bytes, &memory, &error));
    assert_null(rig->backend->zero(rig->device, rig->streams[1], memory, bytes));
    rig_verify(rig);
    assert_reported(rig, "tiers.vram.lent_slots", LENT_SLOTS);
    for (uint32_t id = 0; id < 12; id++)
        assert_int_equal(ds4p_pager_locate(rig->pager, 0, id) == DS4P_TIER_VRAM, id < LENT_SLOTS);
    rig_use(rig, in_the_way);

    pager_return_loan(rig->pager);
    pager_end_sweep(rig->pager);
    rig_decode(rig, 10);
    assert_reported(rig, "tiers.vram.used_slots", VRAM_SLOTS);
}

static void note_first_part(void *user, uint32_t id, const void *const *parts) {
    ((const void **)user)[id] = parts[0];
}

static void a_resident_layers_stamp_lasts_until_an_expert_leaves(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(ALL - 1, 4));
    assert_ok(rig_try_fill(rig, &error));
    for (uint32_t layer = 0; layer < SMALL_MODEL.layers; layer++)
        assert_int_equal(pager_resident_stamp(rig->pager, layer, NULL, NULL), 0);

    rig_open(rig, SLOTS(ALL, 4));
    assert_ok(rig_try_fill(rig, &error));
    const void *places[12] = {0};
    uint64_t stamp = pager_resident_stamp(rig->pager, 2, note_first_part, places);
    assert_int_not_equal(stamp, 0);
    rig_decode(rig, 3);
    ds4p_lease *lease = rig_acquire(rig, REQUEST(2, 7));
    const ds4p_expert *const *group;
    uint32_t count;
    assert_ok(rig_take(rig, lease, 2, &group, &count, &error));
    assert_ptr_equal(group[0]->parts[0], places[7]);
    assert_ok(rig_finish(rig, lease, 2, 0, &error));
    assert_int_equal(pager_resident_stamp(rig->pager, 2, NULL, NULL), stamp);

    void *memory;
    rig_verify(rig);
    pager_begin_sweep(rig->pager);
    assert_ok(pager_take_loan(rig->pager, 2 * slot_bytes(rig), &memory, &error));
    assert_int_equal(pager_resident_stamp(rig->pager, 2, NULL, NULL), 0);
    pager_return_loan(rig->pager);
    pager_end_sweep(rig->pager);
    for (uint32_t key = 0; key < ALL; key++) rig_use(rig, REQUEST(key / 12, key % 12));
    assert_ok(rig_try_fill(rig, &error));
    assert_true(pager_resident_stamp(rig->pager, 2, NULL, NULL) > stamp);
}

static void reading_ahead_is_bounded_and_reads_nothing_twice(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 12));
    pager_begin_sweep(rig->pager);
    assert_false(pager_read_ahead(rig->pager, 3, NULL, 12));
    assert_true(pager_read_ahead(rig->pager, 3, NULL, 3));
    assert_false(pager_read_ahead(rig->pager, 3, NULL, 4));

    /* Far more than RAM holds goes by before their turn. */
    for (uint32_t key = 0; key < ALL - 9; key++) {
        ds4p_request request = REQUEST(key / 12, key % 12);
        request.phase = DS4P_PHASE_PREFILL;
        rig_use(rig, request);
    }
    assert_reported(rig, "bytes_read", (ALL - 9) * SMALL_MODEL.part_bytes * SMALL_MODEL.parts);
    assert_true(pager_read_ahead(rig->pager, 3, NULL, 6));
    pager_end_sweep(rig->pager);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(a_loan_evicts_the_coldest_wherever_they_lie),
        RIGGED(a_resident_layers_stamp_lasts_until_an_expert_leaves),
        RIGGED(reading_ahead_is_bounded_and_reads_nothing_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
