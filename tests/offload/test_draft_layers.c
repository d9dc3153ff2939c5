/* A draft head's layers share the slots, and are no part of a token. */
#include "offload/engine_side.h"
#include "tests/offload/rig.h"

#include <stdio.h>

enum { HEAD = 3 };

static void decode(struct rig *rig, uint32_t tokens, bool drafts) {
    for (uint32_t token = 0; token < tokens; token++) {
        if (drafts) rig_use(rig, REQUEST(HEAD, 0, 1, 2));
        for (uint32_t layer = 0, first = token % 2 * 3; layer < HEAD; layer++)
            rig_use(rig, REQUEST(layer, first, first + 1, first + 2));
    }
}

static void they_are_counted_apart_and_never_traced(void **state) {
    struct rig *rig = *state;
    rig->layout.draft_layers = 1;
    float popularity[HEAD * 12] = {0};
    uint64_t uses[HEAD * 12];
    rig_open(rig, SLOTS(12, 20, .popularity = popularity));
    char path[4096];
    snprintf(path, sizeof path, "%s/run.trace", rig->folder);
    ds4p_error error;
    assert_ok(pager_start_trace(rig->pager, path, "rig", &error));
    decode(rig, 10, true);
    assert_ok(pager_end_trace(rig->pager, &error));
    assert_reported(rig, "decode.uses", 10 * HEAD * 3);
    assert_reported(rig, "draft.uses", 10 * 3);
    assert_reported(rig, "layers", HEAD);
    ds4p_pager_count_uses(rig->pager, uses);
    assert_int_equal(uses[0], 5);

    ds4p_trace *trace;
    assert_ok(ds4p_trace_open(&(const char *){path}, 1, &trace, &error));
    assert_int_equal(ds4p_trace_describe(trace)->layers, HEAD);
    assert_int_equal(ds4p_trace_describe(trace)->tokens, 10);
    ds4p_trace_close(trace);
    remove(path);
}

static void a_head_that_is_not_run_gives_its_slots_back(void **state) {
    struct rig *rig = *state;
    rig->layout.draft_layers = 1;
    rig_open(rig, SLOTS(18, 48));
    decode(rig, 40, true);
    assert_int_equal(ds4p_pager_locate(rig->pager, HEAD, 0), DS4P_TIER_VRAM);
    decode(rig, 200, false);
    for (uint32_t id = 0; id < 3; id++)
        assert_int_not_equal(ds4p_pager_locate(rig->pager, HEAD, id), DS4P_TIER_VRAM);
}

static void the_fill_passes_them_over_if_the_model_does_not_fit(void **state) {
    struct rig *rig = *state;
    rig->layout.draft_layers = 1;
    rig_open(rig, SLOTS(12, 20));
    ds4p_error error;
    assert_ok(rig_try_fill(rig, &error));
    for (uint32_t id = 0; id < rig->layout.experts; id++)
        assert_int_equal(ds4p_pager_locate(rig->pager, HEAD, id), DS4P_TIER_DISK);
}

static void a_layout_needs_other_layers_too(void **state) {
    struct rig *rig = *state;
    rig->layout.draft_layers = rig->layout.layers;
    ds4p_error error;
    assert_int_equal(rig_try_open(rig, SLOTS(12, 20), &error), DS4P_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RIGGED(they_are_counted_apart_and_never_traced),
        RIGGED(a_head_that_is_not_run_gives_its_slots_back),
        RIGGED(the_fill_passes_them_over_if_the_model_does_not_fit),
        RIGGED(a_layout_needs_other_layers_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
