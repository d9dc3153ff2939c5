/* How a lane times its copies, against a device whose clock moves only while it copies. */
#include "offload/transfer/lane.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { EXPERT_BYTES = 7000000 };

static double speeds[RAM_STATES], device_time, stamps[LANE_DEPTH + 2];
static size_t event_count;
static enum ram_state copying;

static device_fault stream_create(struct device *device, struct stream **stream) {
    *stream = (struct stream *)device;
    return NULL;
}

static device_fault event_create(struct device *device, bool timed, struct event **event) {
    (void)device, (void)timed;
    *event = (struct event *)&stamps[event_count++];
    return NULL;
}

static device_fault event_record(struct device *device, struct event *event,
                                 struct stream *stream) {
    (void)device, (void)stream;
    *(double *)event = device_time;
    return NULL;
}

static device_fault event_seconds(struct device *device, struct event *start, struct event *end,
                                  double *seconds) {
    (void)device;
    *seconds = *(double *)end - *(double *)start;
    return NULL;
}

static device_fault copy(struct device *device, struct stream *stream,
                         enum copy_direction direction, void *to, const void *from, size_t bytes) {
    (void)device, (void)stream, (void)direction, (void)to, (void)from;
    device_time += (double)bytes / speeds[copying];
    return NULL;
}

static const struct backend BACKEND = {.stream_create = stream_create,
                                       .event_create = event_create,
                                       .event_record = event_record,
                                       .event_seconds = event_seconds,
                                       .copy = copy};
static struct device timed_device = {.backend = &BACKEND};
static struct jitter no_jitter;
static struct lane lane;

static int open_lane(void **state) {
    (void)state;
    event_count = 0;
    device_time = 0;
    speeds[RAM_PINNED] = 48e9;
    speeds[RAM_CACHED] = 20e9;
    return lane_open(&lane, &timed_device, COPY_TO_DEVICE, &no_jitter) != NULL;
}

static void send_expert(enum ram_state ram) {
    struct span_list list = {
        .spans = {{.bytes = EXPERT_BYTES}}, .count = 1, .useful_bytes = EXPERT_BYTES, .ram = ram};
    copying = ram;
    assert_null(lane_copy(&lane, &list));
}

/* A miss finds the lane idle, and an admission queues behind it, so that is sampled more often. */
static void run_layers(int count, bool has_misses) {
    for (int layer = 0; layer < count; layer++) {
        if (has_misses) send_expert(RAM_PINNED);
        send_expert(RAM_CACHED);
        lane_finish(&lane, lane.issued);
    }
}

static void assert_near(double value, double expected) {
    assert_true(value > 0.99 * expected && value < 1.01 * expected);
}

static void slow_admissions_do_not_make_misses_seem_slow(void **state) {
    (void)state;
    run_layers(1000, true);
    assert_near(lane_recent_speed(&lane, RAM_PINNED), speeds[RAM_PINNED]);
    assert_near(lane_recent_speed(&lane, RAM_CACHED), speeds[RAM_CACHED]);
    assert_near(lane_traffic(&lane).busy_seconds, device_time);
}

static void admissions_end_a_slow_spell_that_has_stopped_the_misses(void **state) {
    (void)state;
    speeds[RAM_PINNED] = speeds[RAM_CACHED] = 1e9;
    run_layers(100, true);
    speeds[RAM_CACHED] = 20e9;
    run_layers(20000, false);
    assert_near(lane_recent_speed(&lane, RAM_PINNED), 20e9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(slow_admissions_do_not_make_misses_seem_slow, open_lane),
        cmocka_unit_test_setup(admissions_end_a_slow_spell_that_has_stopped_the_misses, open_lane),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
