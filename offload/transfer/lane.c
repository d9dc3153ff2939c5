#include "offload/transfer/lane.h"

#include "base/clock.h"

#include <math.h>

/* The fewest copies from one sample to the next. A copy that is queued behind another is preferred:
 * on an idle stream the first event fires at once, and the time includes the driver's call. */
enum { SAMPLE_GAP_BUSY = 8, SAMPLE_GAP_IDLE = 64 };
static const double SAMPLE_KEEP = 1 - 1.0 / 32;

#define TRY_DEVICE(call)                                                                           \
    do {                                                                                           \
        device_fault tried = (call);                                                               \
        if (tried) return tried;                                                                   \
    } while (0)

device_fault lane_open(struct lane *lane, struct device *device, enum copy_direction direction,
                       struct jitter *jitter) {
    *lane = (struct lane){.device = device, .direction = direction, .jitter = jitter};
    const struct backend *backend = device->backend;
    TRY_DEVICE(backend->stream_create(device, &lane->stream));
    for (int i = 0; i < LANE_DEPTH; i++)
        TRY_DEVICE(backend->event_create(device, false, &lane->events[i]));
    TRY_DEVICE(backend->event_create(device, true, &lane->stopwatch.start));
    return backend->event_create(device, true, &lane->stopwatch.stop);
}

static void destroy_event(struct device *device, struct event *event) {
    if (event) device->backend->event_destroy(device, event);
}

void lane_close(struct lane *lane) {
    if (!lane->stream) return;
    lane_drain(lane);
    lane->device->backend->stream_destroy(lane->device, lane->stream);
    for (int i = 0; i < LANE_DEPTH; i++) destroy_event(lane->device, lane->events[i]);
    destroy_event(lane->device, lane->stopwatch.start);
    destroy_event(lane->device, lane->stopwatch.stop);
}

static struct event *event_of(const struct lane *lane, uint64_t ticket) {
    return lane->events[ticket % LANE_DEPTH];
}

static device_fault record(const struct lane *lane, struct event *event) {
    return lane->device->backend->event_record(lane->device, event, lane->stream);
}

static bool should_time(const struct lane *lane) {
    const struct stopwatch *stopwatch = &lane->stopwatch;
    uint64_t gap = lane->issued > lane->finished ? SAMPLE_GAP_BUSY : SAMPLE_GAP_IDLE;
    return !stopwatch->running &&
           (!stopwatch->ticket || lane->issued + 1 >= stopwatch->ticket + gap);
}

device_fault lane_copy(struct lane *lane, const struct span_list *list) {
    struct device *device = lane->device;
    uint32_t delay = jitter_microseconds(lane->jitter);
    if (delay)
        TRY_DEVICE(device->backend->launch(device, lane->stream,
                                           &(struct op){.kind = OP_DELAY, .delay = {delay}}));
    struct stopwatch *stopwatch = &lane->stopwatch;
    bool timed = !list->is_partial && should_time(lane);
    double rate = lane_recent_speed(lane);
    lane->free_at = clock_seconds() + lane_backlog_seconds(lane) +
                    (rate > 0 ? (double)list->useful_bytes / rate : 0);
    if (timed) TRY_DEVICE(record(lane, stopwatch->start));
    for (const struct span *span = list->spans; span < list->spans + list->count; span++)
        TRY_DEVICE(device->backend->copy(device, lane->stream,
                                         span->within_device ? COPY_WITHIN_DEVICE : lane->direction,
                                         span->to, span->from, span->bytes));
    if (timed) TRY_DEVICE(record(lane, stopwatch->stop));
    TRY_DEVICE(record(lane, event_of(lane, lane->issued + 1)));
    lane->issued++;
    lane->bytes += list->useful_bytes;
    if (timed) {
        stopwatch->running = true;
        stopwatch->ticket = lane->issued;
        stopwatch->bytes = list->useful_bytes;
    }
    return NULL;
}

device_fault lane_order(const struct lane *lane, uint64_t ticket, struct stream *stream) {
    if (ticket <= lane->finished || stream == lane->stream) return NULL;
    return lane->device->backend->stream_wait(lane->device, stream, event_of(lane, ticket));
}

void lane_finish(struct lane *lane, uint64_t ticket) {
    if (ticket > lane->finished) lane->finished = ticket;
    struct stopwatch *stopwatch = &lane->stopwatch;
    if (!stopwatch->running || stopwatch->ticket > ticket) return;
    stopwatch->running = false;
    double seconds;
    if (lane->device->backend->event_seconds(lane->device, stopwatch->start, stopwatch->stop,
                                             &seconds))
        return;
    stopwatch->total_bytes += stopwatch->bytes;
    stopwatch->total_seconds += seconds;
    stopwatch->recent_bytes = stopwatch->recent_bytes * SAMPLE_KEEP + (double)stopwatch->bytes;
    stopwatch->recent_seconds = stopwatch->recent_seconds * SAMPLE_KEEP + seconds;
}

/* A fault reads as "not yet". Whoever needs that copy waits for it, and meets the fault there. */
static bool has_fired(const struct lane *lane, uint64_t ticket) {
    bool fired;
    return !lane->device->backend->event_query(lane->device, event_of(lane, ticket), &fired) &&
           fired;
}

void lane_poll(struct lane *lane) {
    if (lane->finished == lane->issued) return;
    if (has_fired(lane, lane->issued)) lane_finish(lane, lane->issued);
    while (lane->finished + 1 < lane->issued && has_fired(lane, lane->finished + 1))
        lane_finish(lane, lane->finished + 1);
}

device_fault lane_drain(const struct lane *lane) {
    return lane->device->backend->stream_sync(lane->device, lane->stream);
}

device_fault lane_await(const struct lane *lane, uint64_t ticket) {
    if (!lane->device->backend->event_sync(lane->device, event_of(lane, ticket))) return NULL;
    return lane_drain(lane);
}

struct traffic lane_traffic(const struct lane *lane) {
    const struct stopwatch *stopwatch = &lane->stopwatch;
    if (stopwatch->total_seconds <= 0) return (struct traffic){.bytes = lane->bytes};
    double rate = (double)stopwatch->total_bytes / stopwatch->total_seconds;
    return (struct traffic){lane->bytes, (double)lane->bytes / rate, rate};
}

double lane_recent_speed(const struct lane *lane) {
    const struct stopwatch *stopwatch = &lane->stopwatch;
    return stopwatch->recent_seconds > 0 ? stopwatch->recent_bytes / stopwatch->recent_seconds : 0;
}

double lane_backlog_seconds(const struct lane *lane) {
    return lane->finished == lane->issued ? 0 : fmax(lane->free_at - clock_seconds(), 0);
}
