/* Streams and events on the CPU. A stream is a thread that runs a ring of commands in order; the
 * NULL stream runs a command on the caller's thread at once.
 *
 * Invariants:
 *  (1) finished <= queued <= finished + RING_COMMANDS. Commands between the two belong to the
 *      stream's thread, and the rest of the ring to whoever holds `submitting`.
 *  (2) Each record of an event makes a new mark, which fires once. The event, and each command or
 *      caller that uses the mark, holds a reference, so the event may be recorded again or
 *      destroyed meanwhile.
 *  (3) An event shows a mark only after the command that fires it is queued, so waits form no
 *      cycle.
 *  (4) Streams share no lock, so a race detector sees only the order that events ask for. */
#include "kernels/cpu/counter.h"
#include "kernels/cpu/device.h"
#include "kernels/fault.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { RING_COMMANDS = 1024 };

static const struct patience PATIENCE = {.spin_seconds = 20e-6};

struct mark {
    _Atomic uint32_t references;
    struct counter fired;
    double seconds; /* when it fired */
};

struct event {
    pthread_mutex_t lock;
    struct mark *latest; /* or NULL */
    bool timed;
};

struct command {
    enum { LAUNCH, COPY, ZERO, FIRE, AWAIT, STOP } kind;
    union {
        struct op op;
        struct {
            void *to;
            const void *from;
            size_t bytes;
        };
        struct mark *mark;
    };
};

struct stream {
    struct cpu_device *cpu;
    pthread_t thread;
    pthread_mutex_t submitting;
    struct counter queued, finished;
    struct command ring[RING_COMMANDS];
};

static void release(struct mark *mark) {
    if (mark && atomic_fetch_sub(&mark->references, 1) == 1) free(mark);
}

static struct mark *hold_latest(struct event *event) {
    pthread_mutex_lock(&event->lock);
    struct mark *mark = event->latest;
    if (mark) atomic_fetch_add(&mark->references, 1);
    pthread_mutex_unlock(&event->lock);
    return mark;
}

static void perform(struct cpu_device *cpu, const struct command *command) {
    switch (command->kind) {
    case LAUNCH:
        cpu_execute(cpu->pool, cpu->kernels, &command->op);
        break;
    case COPY:
        memcpy(command->to, command->from, command->bytes);
        break;
    case ZERO:
        memset(command->to, 0, command->bytes);
        break;
    case FIRE:
        command->mark->seconds = monotonic_seconds();
        counter_add(&command->mark->fired, 1);
        release(command->mark);
        break;
    case AWAIT:
        counter_await(&command->mark->fired, 1, PATIENCE);
        release(command->mark);
        break;
    case STOP:
        break;
    }
}

static void *run_stream(void *argument) {
    struct stream *stream = argument;
    const struct device_settings *settings = &stream->cpu->settings;
    bool computes = false;
    for (uint32_t next = 0;; next++) {
        counter_await(&stream->queued, next + 1, PATIENCE);
        const struct command *command = &stream->ring[next % RING_COMMANDS];
        if (command->kind == STOP) return NULL;
        /* A stream that only copies should not be pinned to the core that computes. */
        if (!computes && command->kind == LAUNCH && command->op.kind != OP_DELAY) {
            computes = true;
            if (settings->on_thread_start) settings->on_thread_start(settings->user, 0);
        }
        perform(stream->cpu, command);
        counter_add(&stream->finished, 1);
    }
}

static device_fault submit(struct device *device, struct stream *stream,
                           const struct command *command) {
    if (!stream) {
        perform((struct cpu_device *)device, command);
        return NULL;
    }
    pthread_mutex_lock(&stream->submitting);
    uint32_t next = counter_read(&stream->queued);
    counter_await(&stream->finished, next + 1 - RING_COMMANDS, PATIENCE);
    stream->ring[next % RING_COMMANDS] = *command;
    counter_add(&stream->queued, 1);
    pthread_mutex_unlock(&stream->submitting);
    return NULL;
}

device_fault cpu_stream_create(struct device *device, struct stream **created) {
    struct stream *stream = calloc(1, sizeof *stream);
    if (!stream) return "out of memory for a stream";
    stream->cpu = (struct cpu_device *)device;
    stream->submitting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    int error = pthread_create(&stream->thread, NULL, run_stream, stream);
    if (error) {
        free(stream);
        return format_fault("cannot start a stream's thread: %s", strerror(error));
    }
    *created = stream;
    return NULL;
}

void cpu_stream_destroy(struct device *device, struct stream *stream) {
    if (!stream) return;
    submit(device, stream, &(struct command){.kind = STOP});
    pthread_join(stream->thread, NULL);
    pthread_mutex_destroy(&stream->submitting);
    free(stream);
}

device_fault cpu_stream_wait(struct device *device, struct stream *stream, struct event *event) {
    struct mark *mark = hold_latest(event);
    return mark ? submit(device, stream, &(struct command){AWAIT, .mark = mark}) : NULL;
}

device_fault cpu_stream_sync(struct device *device, struct stream *stream) {
    (void)device;
    if (stream) counter_await(&stream->finished, counter_read(&stream->queued), PATIENCE);
    return NULL;
}

device_fault cpu_event_create(struct device *device, bool timed, struct event **created) {
    (void)device;
    *created = malloc(sizeof **created);
    if (!*created) return "out of memory for an event";
    **created = (struct event){.lock = PTHREAD_MUTEX_INITIALIZER, .timed = timed};
    return NULL;
}

void cpu_event_destroy(struct device *device, struct event *event) {
    (void)device;
    if (!event) return;
    release(event->latest);
    pthread_mutex_destroy(&event->lock);
    free(event);
}

device_fault cpu_event_record(struct device *device, struct event *event, struct stream *stream) {
    struct mark *mark = malloc(sizeof *mark);
    if (!mark) return "out of memory for an event";
    *mark = (struct mark){.references = 2}; /* the command's and the event's */
    submit(device, stream, &(struct command){FIRE, .mark = mark});
    pthread_mutex_lock(&event->lock);
    release(event->latest);
    event->latest = mark;
    pthread_mutex_unlock(&event->lock);
    return NULL;
}

device_fault cpu_event_query(struct device *device, struct event *event, bool *fired) {
    (void)device;
    pthread_mutex_lock(&event->lock);
    *fired = !event->latest || counter_read(&event->latest->fired);
    pthread_mutex_unlock(&event->lock);
    return NULL;
}

device_fault cpu_event_sync(struct device *device, struct event *event) {
    return cpu_stream_wait(device, NULL, event);
}

static bool fired_at(struct event *event, double *seconds) {
    pthread_mutex_lock(&event->lock);
    bool known = event->timed && event->latest && counter_read(&event->latest->fired);
    if (known) *seconds = event->latest->seconds;
    pthread_mutex_unlock(&event->lock);
    return known;
}

device_fault cpu_event_seconds(struct device *device, struct event *start, struct event *end,
                               double *seconds) {
    (void)device;
    double from, to;
    if (!fired_at(start, &from) || !fired_at(end, &to))
        return "only timed events that have fired can be measured";
    *seconds = to - from;
    return NULL;
}

device_fault cpu_copy(struct device *device, struct stream *stream, enum copy_direction direction,
                      void *to, const void *from, size_t bytes) {
    (void)direction;
    if (!bytes) return NULL;
    return submit(device, stream, &(struct command){COPY, .to = to, .from = from, .bytes = bytes});
}

device_fault cpu_zero(struct device *device, struct stream *stream, void *memory, size_t bytes) {
    if (!bytes) return NULL;
    return submit(device, stream, &(struct command){ZERO, .to = memory, .bytes = bytes});
}

device_fault cpu_launch(struct device *device, struct stream *stream, const struct op *op) {
    __atomic_fetch_add(&device->launches, 1, __ATOMIC_RELAXED);
    return submit(device, stream, &(struct command){LAUNCH, .op = *op});
}
