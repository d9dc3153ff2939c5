/* What kernels/device.h promises of memory, streams and events. No test depends on how long
 * anything takes: delays only make a missing fence likely to show. */
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <string.h>
#include <unistd.h>

enum { COUNT = 1000, BYTES = COUNT * sizeof(float), DELAY_MICROSECONDS = 20000 };

#define CALL(function, ...)                                                                        \
    assert_no_fault(tested_device()->backend->function(tested_device(), __VA_ARGS__))
#define RELEASE(function, ...) tested_device()->backend->function(tested_device(), __VA_ARGS__)

static struct fixture {
    struct stream *streams[2];
    struct event *events[2];
    float *on_device;
    float *source, *result; /* shared memory */
} fixture;

static int set_up(void **state) {
    start_kernel_test(state);
    for (int i = 0; i < 2; i++) {
        CALL(stream_create, &fixture.streams[i]);
        CALL(event_create, true, &fixture.events[i]);
    }
    CALL(alloc, BYTES, (void **)&fixture.on_device);
    CALL(alloc_shared, BYTES, (void **)&fixture.source);
    CALL(alloc_shared, BYTES, (void **)&fixture.result);
    memcpy(fixture.source, random_floats(COUNT, 1), BYTES);
    memset(fixture.result, 0, BYTES);
    CALL(zero, fixture.streams[0], fixture.on_device, BYTES);
    CALL(stream_sync, fixture.streams[0]);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        CALL(stream_sync, fixture.streams[i]);
        RELEASE(stream_destroy, fixture.streams[i]);
        RELEASE(event_destroy, fixture.events[i]);
    }
    RELEASE(free, fixture.on_device);
    RELEASE(free_shared, fixture.source);
    RELEASE(free_shared, fixture.result);
    return 0;
}

static void delay(struct stream *stream) {
    CALL(launch, stream, &(struct op){.kind = OP_DELAY, .delay = {DELAY_MICROSECONDS}});
}

static void move(struct stream *stream, const float *from, float *to, size_t count) {
    CALL(launch, stream, &(struct op){.kind = OP_MOVE, .move = {from, to, count}});
}

static void upload_late(struct stream *stream) {
    delay(stream);
    CALL(copy, stream, COPY_TO_DEVICE, fixture.on_device, fixture.source, BYTES);
}

static void assert_upload_is_seen_by(struct stream *stream) {
    move(stream, fixture.on_device, fixture.result, COUNT);
    CALL(stream_sync, stream);
    assert_memory_equal(fixture.result, fixture.source, BYTES);
}

static void a_stream_keeps_its_order(void **state) {
    (void)state;
    struct stream *stream = fixture.streams[0];
    upload_late(stream);
    CALL(copy, stream, COPY_WITHIN_DEVICE, fixture.on_device + 500, fixture.on_device, 40);
    CALL(zero, stream, fixture.on_device, 20);
    CALL(copy, stream, COPY_TO_HOST, fixture.result, fixture.on_device, BYTES);
    CALL(stream_sync, stream);
    memcpy(fixture.source + 500, fixture.source, 40);
    memset(fixture.source, 0, 20);
    assert_memory_equal(fixture.result, fixture.source, BYTES);
}

static void a_long_queue_loses_nothing(void **state) {
    (void)state;
    struct stream *stream = fixture.streams[0];
    delay(stream);
    for (int i = 0; i < COUNT; i++) {
        CALL(copy, stream, COPY_TO_DEVICE, fixture.on_device, fixture.source + i, sizeof(float));
        CALL(copy, stream, COPY_TO_HOST, fixture.result + i, fixture.on_device, sizeof(float));
    }
    CALL(stream_sync, stream);
    assert_memory_equal(fixture.result, fixture.source, BYTES);
}

static void an_event_orders_two_streams(void **state) {
    (void)state;
    upload_late(fixture.streams[0]);
    CALL(event_record, fixture.events[0], fixture.streams[0]);
    CALL(stream_wait, fixture.streams[1], fixture.events[0]);
    assert_upload_is_seen_by(fixture.streams[1]);
}

static void a_wait_outlives_a_new_record_and_the_event_itself(void **state) {
    (void)state;
    struct event *event = NULL;
    CALL(event_create, false, &event);
    upload_late(fixture.streams[0]);
    CALL(event_record, event, fixture.streams[0]);
    CALL(stream_wait, fixture.streams[1], event);
    /* Waiting for this record instead would never end. */
    CALL(event_record, event, fixture.streams[1]);
    RELEASE(event_destroy, event);
    assert_upload_is_seen_by(fixture.streams[1]);
}

static void an_event_fires_only_after_the_work_before_it(void **state) {
    (void)state;
    for (int polls = 0; polls < 2; polls++) {
        fixture.source[0] = (float)polls;
        delay(fixture.streams[0]);
        move(fixture.streams[0], fixture.source, fixture.result, COUNT);
        CALL(event_record, fixture.events[0], fixture.streams[0]);
        if (!polls) CALL(event_sync, fixture.events[0]);
        for (bool fired = !polls; !fired; usleep(1000))
            CALL(event_query, fixture.events[0], &fired);
        assert_memory_equal(fixture.result, fixture.source, BYTES);
    }
}

static void an_event_never_recorded_counts_as_fired(void **state) {
    (void)state;
    bool fired = false;
    CALL(event_query, fixture.events[0], &fired);
    assert_true(fired);
    CALL(event_sync, fixture.events[0]);
    CALL(stream_wait, fixture.streams[0], fixture.events[0]);
}

static void timed_events_measure_forwards_and_backwards(void **state) {
    (void)state;
    CALL(event_record, fixture.events[0], fixture.streams[0]);
    delay(fixture.streams[0]);
    CALL(event_record, fixture.events[1], fixture.streams[0]);
    CALL(event_sync, fixture.events[1]);
    double forwards = 0, backwards = 0;
    CALL(event_seconds, fixture.events[0], fixture.events[1], &forwards);
    CALL(event_seconds, fixture.events[1], fixture.events[0], &backwards);
    assert_true(forwards > 0);
    assert_near(backwards, -forwards, 1e-6, 0);
}

static void a_move_copies_exactly_its_count(void **state) {
    (void)state;
    for (size_t count = 1; count < 100000; count = count * 6 + 1) {
        const float *from = random_floats(count, 1);
        float *between = new_shared(count * sizeof *from), *to = new_output(count * sizeof *from);
        run_tested(&(struct op){.kind = OP_MOVE, .move = {from, between, count}});
        run_tested(&(struct op){.kind = OP_MOVE, .move = {between, to, count}});
        assert_same_bits(to, from, count);
    }
}

static void memory_is_aligned_and_accounted_for(void **state) {
    (void)state;
    enum { LARGE = 64 << 20 };
    struct device_usage before, during, after;
    void *memory = NULL;
    CALL(usage, &before);
    CALL(alloc, LARGE, &memory);
    assert_int_equal((uintptr_t)memory % 256, 0);
    CALL(usage, &during);
    RELEASE(free, memory);
    CALL(usage, &after);
    assert_int_equal(during.allocated_bytes, before.allocated_bytes + LARGE);
    assert_int_equal(after.allocated_bytes, before.allocated_bytes);
    assert_int_equal(after.peak_allocated_bytes, during.allocated_bytes);
    assert_in_range(after.free_bytes, 1, tested_device()->info.total_bytes);
}

static void launches_are_counted_and_copies_are_not(void **state) {
    (void)state;
    uint64_t before = device_launches(tested_device());
    move(fixture.streams[0], fixture.source, fixture.result, COUNT);
    move(fixture.streams[1], fixture.source, fixture.on_device, COUNT / 2);
    CALL(copy, fixture.streams[1], COPY_TO_DEVICE, fixture.on_device, fixture.source, BYTES);
    assert_int_equal(device_launches(tested_device()), before + 2);
}

#define DEVICE_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_stream_keeps_its_order),
        DEVICE_TEST(a_long_queue_loses_nothing),
        DEVICE_TEST(an_event_orders_two_streams),
        DEVICE_TEST(a_wait_outlives_a_new_record_and_the_event_itself),
        DEVICE_TEST(an_event_fires_only_after_the_work_before_it),
        DEVICE_TEST(an_event_never_recorded_counts_as_fired),
        DEVICE_TEST(timed_events_measure_forwards_and_backwards),
        DEVICE_TEST(launches_are_counted_and_copies_are_not),
        KERNEL_TEST(a_move_copies_exactly_its_count),
        KERNEL_TEST(memory_is_aligned_and_accounted_for),
    };
    return RUN_KERNEL_TESTS(tests);
}
