/* Banks of slots, and VRAM that the caller supplies. The rig checks every byte that is lent, and
 * that an expert in a bank lies in its slot's row. */
#include "tests/offload/rig.h"

static const uint32_t FIRST_AND_LAST_TOGETHER[] = {1, 0, 1};

static ds4p_bank bank_of(const struct rig *rig, uint32_t layer, uint32_t index) {
    ds4p_bank bank = {.size = sizeof bank};
    ds4p_error error;
    assert_ok(ds4p_pager_bank(rig->pager, layer, index, &bank, &error));
    assert_int_equal((uintptr_t)bank.memory % DS4P_VRAM_ALIGNMENT, 0);
    return bank;
}

static void experts_reach_their_rows_through_evictions_and_write_backs(void **state) {
    struct rig *rig = *state;
    rig->layout.bank_of_part = FIRST_AND_LAST_TOGETHER;
    rig_open(rig, SLOTS(17, 20));
    assert_int_equal(bank_of(rig, 0, 0).row_bytes, SMALL_MODEL.part_bytes);
    assert_int_equal(bank_of(rig, 0, 1).row_bytes, 2 * SMALL_MODEL.part_bytes);
    assert_int_equal(bank_of(rig, 3, 1).slots, 17);
    rig_decode(rig, 60);
    ds4p_request on_host = REQUEST(2, 0, 5, 9);
    on_host.on_host = (const bool[]){true, false, true};
    rig_use(rig, on_host);
    rig_verify(rig);
    assert_true(rig_number(rig, "bytes_written_back") > 0);
    assert_true(rig_number(rig, "decode.ram_hits") > 0);
    assert_reported(rig, "leases", 0);
}

static void only_layers_whose_parts_match_share_banks(void **state) {
    struct rig *rig = *state;
    rig->layout.bank_of_part = FIRST_AND_LAST_TOGETHER;
    /* Every expert stays the same size in all, and so does every row. */
    for (size_t key = 0; key < (size_t)SMALL_MODEL.layers * SMALL_MODEL.experts; key++)
        rig->ranges[key * SMALL_MODEL.parts + (key / SMALL_MODEL.experts % 2 ? 0 : 2)].bytes -=
            1000;
    rig_open(rig, SLOTS(10, 16));
    assert_ptr_equal(bank_of(rig, 0, 1).memory, bank_of(rig, 2, 1).memory);
    assert_ptr_not_equal(bank_of(rig, 0, 1).memory, bank_of(rig, 1, 1).memory);
    assert_int_equal(bank_of(rig, 1, 0).slots, 5);
    rig_decode(rig, 30);
}

static uint64_t allocated_bytes(const struct rig *rig) {
    struct device_usage usage;
    assert_null(rig->backend->usage(rig->device, &usage));
    return usage.allocated_bytes;
}

static void page_in_own_vram(const uint32_t *bank_of_part) {
    struct model_shape shape = SMALL_MODEL;
    shape.size_classes = 2;
    struct rig *rig = rig_create(&shape);
    rig->layout.bank_of_part = bank_of_part;
    ds4p_pager_options options = SLOTS(9, 20, .size = sizeof options);
    ds4p_pager_plan plan = {.size = sizeof plan};
    ds4p_error error;
    assert_ok(ds4p_pager_make_plan(&rig->layout, &options, &plan, &error));
    options.vram_bytes = plan.vram.bytes;
    assert_null(rig->backend->alloc(rig->device, options.vram_bytes, &options.vram));
    uint64_t allocated = allocated_bytes(rig);

    rig_open(rig, options);
    assert_reported(rig, "tiers.vram.slots", 9);
    assert_int_equal(allocated_bytes(rig), allocated);
    rig_decode(rig, 30);
    for (uint32_t layer = 0; bank_of_part && layer < shape.layers; layer++) {
        ds4p_bank last = bank_of(rig, layer, 1);
        assert_in_range((uintptr_t)last.memory - (uintptr_t)options.vram, 0,
                        options.vram_bytes - last.slots * last.row_bytes);
    }
    rig_close(rig);
    assert_int_equal(allocated_bytes(rig), allocated);
    rig->backend->free(rig->device, options.vram);
    rig_destroy(rig);
}

static void the_callers_vram_is_used_and_left_to_the_caller(void **state) {
    (void)state;
    page_in_own_vram(NULL);
    page_in_own_vram(FIRST_AND_LAST_TOGETHER);
}

static void assert_refused(struct rig *rig, ds4p_pager_options options, const char *words) {
    ds4p_error error;
    assert_int_equal(rig_try_open(rig, options, &error), DS4P_INVALID);
    assert_mentions(error.message, words);
}

static void bad_banks_and_bad_vram_are_refused(void **state) {
    struct rig *rig = *state;
    static _Alignas(DS4P_VRAM_ALIGNMENT) char memory[DS4P_VRAM_ALIGNMENT];
    assert_refused(rig, SLOTS(6, 6, .vram = memory), "vram_bytes");
    assert_refused(rig, SLOTS(6, 6, .vram = memory + 8, .vram_bytes = 8), "Align");
    rig->layout.bank_of_part = (const uint32_t[]){0, 2, 2};
    assert_refused(rig, SLOTS(6, 6), "no part is in bank 1");
    rig->layout.bank_of_part = (const uint32_t[]){0, 1, UINT32_MAX};
    assert_refused(rig, SLOTS(6, 6), "part 2 is in bank");
    rig->layout.bank_of_part = FIRST_AND_LAST_TOGETHER;
    rig->ranges[4].bytes--;
    assert_refused(rig, SLOTS(6, 6), "5002 in expert 1");
}

static void a_bank_that_does_not_exist_is_refused(void **state) {
    struct rig *rig = *state;
    ds4p_bank bank = {.size = sizeof bank};
    ds4p_error error;
    rig_open(rig, SLOTS(6, 6));
    assert_int_equal(ds4p_pager_bank(rig->pager, 0, 0, &bank, &error), DS4P_INVALID);
    assert_mentions(error.message, "bank_of_part");
    rig->layout.bank_of_part = FIRST_AND_LAST_TOGETHER;
    rig_open(rig, SLOTS(6, 6));
    assert_int_equal(ds4p_pager_bank(rig->pager, 0, 2, &bank, NULL), DS4P_INVALID);
    assert_int_equal(ds4p_pager_bank(rig->pager, 4, 0, &bank, NULL), DS4P_INVALID);
    assert_int_equal(ds4p_pager_bank(rig->pager, 0, 0, &(ds4p_bank){0}, NULL), DS4P_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(experts_reach_their_rows_through_evictions_and_write_backs),
        RIGGED(only_layers_whose_parts_match_share_banks),
        cmocka_unit_test(the_callers_vram_is_used_and_left_to_the_caller),
        RIGGED(bad_banks_and_bad_vram_are_refused),
        RIGGED(a_bank_that_does_not_exist_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
