/* The pager over a backend that counts its calls, fails them, or has only one queue. */
#include "tests/offload/rig.h"

#include <stdatomic.h>
#include <unistd.h>

#define INJECTED "injected fault"

static struct {
    const struct backend *real;
    struct backend wrapped;
    atomic_int calls;
    atomic_int first_failure, last_failure; /* numbers of calls, from 1 */
    atomic_int held;                        /* allocations, pins, streams and events */
    atomic_bool no_pinning;
    atomic_bool stalled; /* no event fires */
    atomic_int uploads;
    struct stream *only_stream;
} fake;

static bool fails(void) {
    int call = ++fake.calls;
    return call >= fake.first_failure && call <= fake.last_failure;
}

static void fail_calls(int first, int last) {
    fake.last_failure = 0;
    fake.calls = 0;
    fake.first_failure = first;
    fake.last_failure = last;
}

static device_fault hold(device_fault fault) {
    fake.held += !fault;
    return fault;
}

#define FORWARD(name, ...) (fails() ? INJECTED : fake.real->name(device, __VA_ARGS__))
#define LET_GO(name, thing) ((void)fake.held--, fake.real->name(device, thing))

static device_fault alloc(struct device *device, size_t bytes, void **memory) {
    return hold(FORWARD(alloc, bytes, memory));
}

static void free_memory(struct device *device, void *memory) {
    LET_GO(free, memory);
}

static device_fault pin(struct device *device, void *memory, size_t bytes) {
    return hold(fake.no_pinning ? INJECTED : FORWARD(pin, memory, bytes));
}

static void unpin(struct device *device, void *memory) {
    LET_GO(unpin, memory);
}

static device_fault stream_create(struct device *device, struct stream **stream) {
    if (!fake.only_stream) return hold(FORWARD(stream_create, stream));
    *stream = fake.only_stream;
    return NULL;
}

static void stream_destroy(struct device *device, struct stream *stream) {
    if (!fake.only_stream) LET_GO(stream_destroy, stream);
}

static device_fault stream_wait(struct device *device, struct stream *stream, struct event *event) {
    return FORWARD(stream_wait, stream, event);
}

/* A real device whose waits fail has stopped, so these do wait. */
static device_fault stream_sync(struct device *device, struct stream *stream) {
    device_fault fault = fake.real->stream_sync(device, stream);
    return fails() ? INJECTED : fault;
}

static device_fault event_sync(struct device *device, struct event *event) {
    while (fake.stalled) usleep(200);
    device_fault fault = fake.real->event_sync(device, event);
    return fails() ? INJECTED : fault;
}

static device_fault event_create(struct device *device, bool timed, struct event **event) {
    return hold(FORWARD(event_create, timed, event));
}

static void event_destroy(struct device *device, struct event *event) {
    LET_GO(event_destroy, event);
}

static device_fault event_record(struct device *device, struct event *event,
                                 struct stream *stream) {
    return FORWARD(event_record, event, stream);
}

static device_fault event_query(struct device *device, struct event *event, bool *fired) {
    *fired = false;
    return fake.stalled ? NULL : FORWARD(event_query, event, fired);
}

static device_fault event_seconds(struct device *device, struct event *start, struct event *end,
                                  double *seconds) {
    return FORWARD(event_seconds, start, end, seconds);
}

static device_fault copy(struct device *device, struct stream *stream,
                         enum copy_direction direction, void *to, const void *from, size_t bytes) {
    fake.uploads += direction == COPY_TO_DEVICE;
    return FORWARD(copy, stream, direction, to, from, bytes);
}

static void wrap(struct rig *rig) {
    fake.real = rig->backend;
    fake.wrapped = (struct backend){
        .usage = rig->backend->usage,
        .alloc = alloc,
        .free = free_memory,
        .pin = pin,
        .unpin = unpin,
        .stream_create = stream_create,
        .stream_destroy = stream_destroy,
        .stream_wait = stream_wait,
        .stream_sync = stream_sync,
        .event_create = event_create,
        .event_destroy = event_destroy,
        .event_record = event_record,
        .event_query = event_query,
        .event_sync = event_sync,
        .event_seconds = event_seconds,
        .copy = copy,
        .launch = rig->backend->launch,
    };
    fake.no_pinning = false;
    fake.only_stream = NULL;
    fail_calls(0, 0);
    rig->device->backend = &fake.wrapped;
}

static int set_up(void **state) {
    rig_set_up(state);
    wrap(*state);
    return 0;
}

static int tear_down(void **state) {
    fake.stalled = false;
    rig_tear_down(state);
    return fake.held;
}

static void opening_survives_each_call_failing_in_turn(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    int call = 1;
    for (;; call++) {
        fail_calls(call, call);
        ds4p_status status = rig_try_open(rig, SLOTS(3, 3), &error);
        if (fake.calls < call) break;
        if (status == DS4P_OK)
            rig_assert_reports(rig, INJECTED);
        else
            assert_mentions(error.message, INJECTED);
        rig_close(rig);
        assert_int_equal(fake.held, 0);
    }
    fail_calls(0, 0);
    assert_true(call > 8 && rig->pager);
}

/* Hits, misses from both tiers, write-backs, a hint, a use on the host, and a change of stream.
 * Every slot is needed, so a pin that leaked would be refused. Returns the count of failures. */
static int work(struct rig *rig) {
    ds4p_request requests[] = {REQUEST(0, 0, 1, 2), REQUEST(1, 0, 1),    REQUEST(0, 0, 2, 3),
                               REQUEST(1, 0, 4),    REQUEST(2, 5, 6, 7), REQUEST(1, 0, 4, 1)};
    requests[3].on_host = (const bool[]){true, false};
    int failures = 0;
    rig_hint(rig, REQUEST(0, 1));
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        rig->stream = rig->streams[i / 4];
        ds4p_error error;
        if (rig_try_use(rig, requests[i], &error) == DS4P_OK) continue;
        assert_int_equal(error.status, DS4P_DEVICE);
        assert_mentions(error.message, INJECTED);
        failures++;
    }
    return failures;
}

static void fail_each_call(struct rig *rig, bool for_good) {
    int failures = 0;
    for (int call = 1, reached = 1; reached; call++) {
        rig_open(rig, SLOTS(3, 5));
        fail_calls(call, for_good ? INT32_MAX : call);
        int failed = work(rig);
        reached = fake.calls >= call;
        failures += failed;
        if (!for_good) {
            fail_calls(0, 0);
            assert_in_range(failed, 0, 2);
            assert_int_equal(work(rig), 0);
        }
        rig_close(rig);
        assert_int_equal(fake.held, 0);
        fail_calls(0, 0);
    }
    assert_true(failures > 10);
}

static void a_call_that_fails_once_spoils_nothing_else(void **state) {
    fail_each_call(*state, false);
}

static void a_device_that_fails_for_good_gives_errors_and_closes(void **state) {
    fail_each_call(*state, true);
}

static void refused_pinning_is_a_visible_fallback(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    fake.no_pinning = true;
    assert_int_equal(rig_try_open(rig, SLOTS(3, 3, .strict = true), &error), DS4P_FALLBACK);
    rig_open(rig, SLOTS(3, 3));
    rig_decode(rig, 2);
    assert_reported(rig, "settings.pinned", false);
    rig_assert_reports(rig, "pinning RAM was refused after 0 bytes (" INJECTED ")");
}

static void a_hit_makes_one_call(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(48, 48));
    assert_ok(rig_try_fill(rig, &error));
    fail_calls(0, 0);
    rig_decode(rig, 10);
    assert_int_equal(fake.calls, 10 * 4);
}

static void hints_leave_the_copy_queue_short_for_demand(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(12, 48));
    assert_ok(rig_try_fill(rig, &error));
    fake.stalled = true;
    fake.uploads = 0;
    uint32_t in_ram = 0;
    for (uint32_t layer = 1; layer < 4; layer++) {
        for (uint32_t id = 10; id < 12; id++)
            in_ram += ds4p_pager_locate(rig->pager, layer, id) == DS4P_TIER_RAM;
        rig_hint(rig, REQUEST(layer, 10, 11));
    }
    assert_int_equal(in_ram, 6);
    assert_int_equal(fake.uploads, 2);
    assert_int_equal(ds4p_pager_locate(rig->pager, 0, 11), DS4P_TIER_RAM);
    ds4p_lease *lease = rig_acquire(rig, REQUEST(0, 11));
    assert_int_equal(fake.uploads, 3);
    fake.stalled = false;
    assert_ok(rig_finish(rig, lease, 0, 1, &error));
    while (fake.uploads < 7) usleep(200);
}

static void one_queue_for_all_streams_does_not_deadlock(void **state) {
    struct rig *rig = *state;
    fake.only_stream = rig->stream;
    const uint32_t budgets[][2] = {{3, 3}, {3, 48}, {40, 4}};
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        rig_open(rig, SLOTS(budgets[i][0], budgets[i][1]));
        ds4p_pager_start_fill(rig->pager);
        rig_decode(rig, 20);
        assert_reported(rig, "decode.uses", 20 * 4 * 3);
    }
}

#define WRAPPED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        WRAPPED(opening_survives_each_call_failing_in_turn),
        WRAPPED(a_call_that_fails_once_spoils_nothing_else),
        WRAPPED(a_device_that_fails_for_good_gives_errors_and_closes),
        WRAPPED(refused_pinning_is_a_visible_fallback),
        WRAPPED(a_hit_makes_one_call),
        WRAPPED(hints_leave_the_copy_queue_short_for_demand),
        WRAPPED(one_queue_for_all_streams_does_not_deadlock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
