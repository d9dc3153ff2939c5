/* Whatever the budgets, the reader and the timing, a lease holds the file's bytes. */
#include "tests/offload/rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static ds4p_request random_request(struct rig *rig, uint32_t *ids, bool *on_host, uint32_t share) {
    uint32_t layer = random_below(&rig->random, rig->layout.layers);
    uint32_t most = ds4p_pager_lease_limit(rig->pager, layer) / share;
    if (most > rig->layout.experts) most = rig->layout.experts;
    ds4p_request request = {.size = sizeof request,
                            .layer = layer,
                            .ids = ids,
                            .count = 1 + random_below(&rig->random, most),
                            .phase = random_below(&rig->random, 2),
                            .on_host = on_host};
    random_ids(&rig->random, ids, request.count, rig->layout.experts);
    for (uint32_t i = 0; i < request.count; i++) on_host[i] = !random_below(&rig->random, 4);
    return request;
}

static void use_two_leases(struct rig *rig) {
    uint32_t ids[2][RIG_MAX_IDS];
    bool on_host[2][RIG_MAX_IDS];
    ds4p_request requests[2];
    ds4p_lease *leases[2];
    ds4p_error error;
    for (int i = 0; i < 2; i++) {
        requests[i] = random_request(rig, ids[i], on_host[i], 2);
        leases[i] = rig_acquire(rig, requests[i]);
    }
    for (uint32_t left = 2, i = random_below(&rig->random, 2); left--; i = !i) {
        rig->stream = rig->streams[random_below(&rig->random, 2)];
        assert_ok(rig_finish(rig, leases[i], requests[i].layer, requests[i].count, &error));
    }
}

static void hint_at_some(struct rig *rig, ds4p_request request) {
    request.count = (request.count + 3) / 4;
    request.is_guess = random_below(&rig->random, 2);
    rig_hint(rig, request);
}

/* Everything that a caller may do, in a random order. */
static void exercise(struct rig *rig, uint32_t steps) {
    ds4p_error error;
    while (steps--) {
        uint32_t ids[RIG_MAX_IDS], choice = random_below(&rig->random, 40);
        bool on_host[RIG_MAX_IDS];
        ds4p_request request = random_request(rig, ids, on_host, 1);
        if (choice == 0)
            ds4p_pager_start_fill(rig->pager);
        else if (choice < 6)
            hint_at_some(rig, request);
        else if (choice < 12)
            assert_ok(ds4p_lease_release(rig_acquire(rig, request), rig->stream, &error));
        else if (choice < 20)
            use_two_leases(rig);
        else
            rig_use(rig, request);
    }
}

static void exercise_every_budget(const struct model_shape *shape, ds4p_io io, uint32_t steps) {
    struct rig *rig = rig_create(shape);
    uint32_t least = shape->top_k * shape->size_classes, all = shape->layers * shape->experts;
    const uint32_t budgets[] = {least, least + (all - least) / 4, all - 1, all};
    for (size_t vram = 0; vram < COUNT_OF(budgets); vram++)
        for (size_t ram = 0; ram < COUNT_OF(budgets); ram++) {
            rig_open(rig, SLOTS(budgets[vram], budgets[ram], .io = io));
            exercise(rig, steps);
        }
    rig_destroy(rig);
}

static void every_budget_delivers_with_the_default_reader(void **state) {
    (void)state;
    exercise_every_budget(&SMALL_MODEL, DS4P_IO_AUTO, 60);
}

static void every_budget_delivers_with_threads(void **state) {
    (void)state;
    exercise_every_budget(&SMALL_MODEL, DS4P_IO_THREADS, 30);
}

static void size_classes_keep_to_their_own_slots(void **state) {
    (void)state;
    struct model_shape shape = SMALL_MODEL;
    shape.size_classes = 3;
    exercise_every_budget(&shape, DS4P_IO_AUTO, 30);
}

static void experts_that_share_bytes_stay_distinct(void **state) {
    (void)state;
    struct model_shape shape = SMALL_MODEL;
    shape.overlapping = true;
    exercise_every_budget(&shape, DS4P_IO_AUTO, 10);
}

static void parts_that_fill_their_blocks_keep_their_margins(void **state) {
    (void)state;
    struct model_shape shape = SMALL_MODEL;
    shape.part_bytes = 4096;
    shape.parts = DS4P_MAX_PARTS;
    exercise_every_budget(&shape, DS4P_IO_AUTO, 10);
}

static void experts_of_many_pieces_arrive_whole(void **state) {
    (void)state;
    struct rig *rig = rig_create(&(struct model_shape){2, 3, 2, 1, 1200001, 1, false});
    for (ds4p_io io = DS4P_IO_AUTO; io <= DS4P_IO_THREADS; io += DS4P_IO_THREADS) {
        rig_open(rig, SLOTS(2, 3, .io = io));
        exercise(rig, 10);
    }
    rig_destroy(rig);
}

static void write_backs_through_spare_slots_deliver(void **state) {
    (void)state;
    struct rig *rig = rig_create(&(struct model_shape){8, 24, 3, 2, 700, 1, false});
    rig_open(rig, SLOTS(100, 40));
    assert_int_equal(ds4p_pager_lease_limit(rig->pager, 0), 40);
    exercise(rig, 200);
    assert_true(rig_number(rig, "bytes_written_back") > 0);
    assert_reported(rig, "tiers.vram.used_slots", 100 - 3);
    rig_destroy(rig);
}

static void a_lease_deeper_than_the_copy_queue_delivers(void **state) {
    (void)state;
    enum { EXPERTS = 400 };
    struct rig *rig = rig_create(&(struct model_shape){2, EXPERTS, 2, 1, 300, 1, false});
    uint32_t ids[EXPERTS];
    for (uint32_t id = 0; id < EXPERTS; id++) ids[id] = id;
    rig_open(rig, SLOTS(EXPERTS, 2 * EXPERTS));
    ds4p_error error;
    for (uint32_t step = 0; step < 4; step++) {
        ds4p_lease *lease = rig_acquire(rig, (ds4p_request){.size = sizeof(ds4p_request),
                                                            .layer = step % 2,
                                                            .ids = ids,
                                                            .count = EXPERTS,
                                                            .phase = DS4P_PHASE_PREFILL});
        const ds4p_expert *const *group;
        for (uint32_t count = 0, left = EXPERTS; left; left -= count) {
            assert_ok(rig_take(rig, lease, step % 2, &group, &count, &error));
            assert_in_range(count, 1, left);
        }
        assert_ok(ds4p_lease_release(lease, rig->stream, &error));
    }
    rig_destroy(rig);
}

/* One slot, and a kernel that starts long after the next expert could have been copied. */
static void a_slot_is_not_overwritten_under_a_slow_kernel(void **state) {
    (void)state;
    struct rig *rig = rig_create(&(struct model_shape){1, 2, 1, 2, 1000, 1, false});
    rig_open(rig, SLOTS(1, 2));
    struct op slow = {.kind = OP_DELAY, .delay = {5000}};
    for (uint32_t step = 0; step < 8; step++) {
        rig->stream = rig->streams[step / 3 % 2];
        if (step % 2 == 0) assert_null(rig->backend->launch(rig->device, rig->stream, &slow));
        rig_use(rig, REQUEST(0, step % 2));
    }
    rig_destroy(rig);
}

static void the_default_stream_works(void **state) {
    (void)state;
    struct rig *rig = rig_create(&SMALL_MODEL);
    rig->stream = NULL;
    rig_open(rig, SLOTS(5, 9));
    rig_decode(rig, 5);
    assert_null(rig->backend->stream_sync(rig->device, NULL));
    rig_destroy(rig);
}

static atomic_bool reporting;

static void *keep_reporting(void *pager) {
    bool sound = true;
    for (char *text; sound && atomic_load(&reporting); usleep(500)) {
        sound = ds4p_pager_report(pager, &text, NULL) == DS4P_OK;
        ds4p_free(text);
    }
    return sound ? pager : NULL;
}

static void another_thread_may_report_at_any_time(void **state) {
    (void)state;
    struct rig *rig = rig_create(&SMALL_MODEL);
    rig_open(rig, SLOTS(8, 12));
    pthread_t reporter;
    atomic_store(&reporting, true);
    assert_int_equal(pthread_create(&reporter, NULL, keep_reporting, rig->pager), 0);
    exercise(rig, 60);
    atomic_store(&reporting, false);
    void *result;
    pthread_join(reporter, &result);
    assert_non_null(result);
    rig_destroy(rig);
}

int main(void) {
    setenv("DS4P_JITTER", "1", false);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_budget_delivers_with_the_default_reader),
        cmocka_unit_test(every_budget_delivers_with_threads),
        cmocka_unit_test(size_classes_keep_to_their_own_slots),
        cmocka_unit_test(experts_that_share_bytes_stay_distinct),
        cmocka_unit_test(parts_that_fill_their_blocks_keep_their_margins),
        cmocka_unit_test(experts_of_many_pieces_arrive_whole),
        cmocka_unit_test(write_backs_through_spare_slots_deliver),
        cmocka_unit_test(a_lease_deeper_than_the_copy_queue_delivers),
        cmocka_unit_test(a_slot_is_not_overwritten_under_a_slow_kernel),
        cmocka_unit_test(the_default_stream_works),
        cmocka_unit_test(another_thread_may_report_at_any_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
