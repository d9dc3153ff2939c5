#include "offload/transfer/lane.h"

#include "base/clock.h"

#include <math.h>

/* The fewest copies from one sample to the next of its kind. A copy that is queued behind another
 * is preferred: on an idle stream the first event fires at once, and the time includes the driver's
 * call. */
enum { SAMPLE_GAP_BUSY = 8, SAMPLE_GAP_IDLE = 64 };
static const double SAMPLE_KEEP = 1 - 1.0 / 32;
/* Assumed until one has been timed: a staged copy is two, one after the other. */
static const double STAGED_SLOWNESS = 2;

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

static bool by_host(const struct lane *lane) {
    return lane->device->info.mistimes_copies;
}

static bool should_time(const struct lane *lane, const struct span_list *list) {
    uint64_t timed = lane->records[list->ram].timed_ticket;
    bool is_busy = lane->issued > lane->finished;
    if (list->is_partial || (by_host(lane) && (is_busy || list->is_held_up))) return false;
    uint64_t gap = is_busy || by_host(lane) ? SAMPLE_GAP_BUSY : SAMPLE_GAP_IDLE;
    return !lane->stopwatch.running && (!timed || lane->issued + 1 >= timed + gap);
}

device_fault lane_copy(struct lane *lane, const struct span_list *list) {
    struct device *device = lane->device;
    uint32_t delay = jitter_microseconds(lane->jitter);
    if (delay)
        TRY_DEVICE(device->backend->launch(device, lane->stream,
                                           &(struct op){.kind = OP_DELAY, .delay = {delay}}));
    struct stopwatch *stopwatch = &lane->stopwatch;
    bool timed = should_time(lane, list), by_events = timed && !by_host(lane);
    double rate = lane_recent_speed(lane, list->ram), now = clock_seconds();
    lane->free_at =
        now + lane_backlog_seconds(lane) + (rate > 0 ? (double)list->useful_bytes / rate : 0);
    if (by_events) TRY_DEVICE(record(lane, stopwatch->start));
    for (const struct span *span = list->spans; span < list->spans + list->count; span++)
        TRY_DEVICE(device->backend->copy(device, lane->stream,
                                         span->within_device ? COPY_WITHIN_DEVICE : lane->direction,
                                         span->to, span->from, span->bytes));
    if (by_events) TRY_DEVICE(record(lane, stopwatch->stop));
    TRY_DEVICE(record(lane, event_of(lane, lane->issued + 1)));
    lane->issued++;
    lane->records[list->ram].bytes += list->useful_bytes;
    if (timed) {
        stopwatch->running = true;
        stopwatch->ram = list->ram;
        stopwatch->queued_at = now;
        stopwatch->ticket = lane->records[list->ram].timed_ticket = lane->issued;
        stopwatch->bytes = list->useful_bytes;
    }
    return NULL;
}

device_fault lane_order(const struct lane *lane, uint64_t ticket, struct stream *stream) {
    if (ticket <= lane->finished || stream == lane->stream) return NULL;
    return lane->device->backend->stream_wait(lane->device, stream, event_of(lane, ticket));
}

bool lane_wants_watching(const struct lane *lane) {
    return by_host(lane) && lane->stopwatch.running && lane->stopwatch.ticket == lane->issued;
}

static void add_sample(struct samples *samples, double keep, double bytes, double seconds) {
    *samples = (struct samples){samples->bytes * keep + bytes, samples->seconds * keep + seconds};
}

void lane_finish_at(struct lane *lane, uint64_t ticket, double seen_at) {
    if (ticket > lane->finished) lane->finished = ticket;
    struct stopwatch *stopwatch = &lane->stopwatch;
    if (!stopwatch->running || stopwatch->ticket > ticket) return;
    stopwatch->running = false;
    double seconds = seen_at - stopwatch->queued_at;
    if (!by_host(lane) && lane->device->backend->event_seconds(lane->device, stopwatch->start,
                                                               stopwatch->stop, &seconds))
        return;
    struct lane_record *record = &lane->records[stopwatch->ram];
    add_sample(&record->all, 1, (double)stopwatch->bytes, seconds);
    add_sample(&record->recent, SAMPLE_KEEP, (double)stopwatch->bytes, seconds);
}

void lane_finish(struct lane *lane, uint64_t ticket) {
    lane_finish_at(lane, ticket, by_host(lane) ? clock_seconds() : 0);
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

static double speed_of(struct samples samples) {
    return samples.seconds > 0 ? samples.bytes / samples.seconds : 0;
}

/* Some kinds are sampled more often than others, so each counts by the bytes that it has had. */
struct traffic lane_traffic(const struct lane *lane) {
    uint64_t bytes = 0;
    struct samples timed = {0};
    for (const struct lane_record *record = lane->records; record < lane->records + RAM_STATES;
         record++) {
        double speed = speed_of(record->all);
        bytes += record->bytes;
        if (speed > 0) add_sample(&timed, 1, (double)record->bytes, (double)record->bytes / speed);
    }
    double rate = speed_of(timed);
    return (struct traffic){bytes, rate > 0 ? (double)bytes / rate : 0, rate};
}

double lane_recent_speed(const struct lane *lane, enum ram_state ram) {
    /* Admissions go on even if a slow spell has sent all misses to the CPU, and end that spell. */
    double of_pinned = fmax(speed_of(lane->records[RAM_PINNED].recent),
                            speed_of(lane->records[RAM_CACHED].recent));
    double own = ram == RAM_PINNED ? of_pinned : speed_of(lane->records[ram].recent);
    if (own > 0) return own;
    if (ram == RAM_STAGED) return of_pinned / STAGED_SLOWNESS;
    return of_pinned > 0 ? of_pinned : speed_of(lane->records[RAM_STAGED].recent);
}

double lane_backlog_seconds(const struct lane *lane) {
    return lane->finished == lane->issued ? 0 : fmax(lane->free_at - clock_seconds(), 0);
}
