#include "bench/timer.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>

enum { TRIALS = 5, HEAD_START_MICROSECONDS = 2000 };

void must(device_fault fault) {
    if (fault) errx(1, "%s", fault);
}

struct timer timer_open(const char *id) {
    const char *colon = strchr(id, ':');
    enum device_kind kind = DEVICE_CPU;
    if (strncmp(id, "hip:", 4) == 0)
        kind = DEVICE_HIP;
    else if (strncmp(id, "cuda:", 5) == 0)
        kind = DEVICE_CUDA;
    else if (strcmp(id, "cpu") != 0)
        errx(2, "--device takes cpu, hip:N or cuda:N, not %s", id);
    struct timer timer;
    bool built;
    must(backend_load(kind, &timer.backend, &built));
    uint32_t index = colon ? (uint32_t)strtoul(colon + 1, NULL, 10) : 0;
    must(timer.backend->open(index, &(struct device_settings){0}, &timer.device));
    must(timer.backend->stream_create(timer.device, &timer.stream));
    must(timer.backend->event_create(timer.device, true, &timer.start));
    must(timer.backend->event_create(timer.device, true, &timer.end));
    return timer;
}

void timer_close(struct timer *timer) {
    timer->backend->stream_destroy(timer->device, timer->stream);
    timer->backend->event_destroy(timer->device, timer->start);
    timer->backend->event_destroy(timer->device, timer->end);
    timer->backend->close(timer->device);
}

static int by_value(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double timer_seconds(struct timer *timer, void (*step)(void *context), void *context,
                     size_t repeats) {
    const struct backend *backend = timer->backend;
    const struct op head_start = {.kind = OP_DELAY, .delay = {HEAD_START_MICROSECONDS}};
    double seconds[TRIALS];
    step(context);
    for (int trial = 0; trial < TRIALS; trial++) {
        /* The host queues the steps while the device is busy with this. */
        must(backend->launch(timer->device, timer->stream, &head_start));
        must(backend->event_record(timer->device, timer->start, timer->stream));
        for (size_t i = 0; i < repeats; i++) step(context);
        must(backend->event_record(timer->device, timer->end, timer->stream));
        must(backend->event_sync(timer->device, timer->end));
        must(backend->event_seconds(timer->device, timer->start, timer->end, &seconds[trial]));
    }
    qsort(seconds, TRIALS, sizeof *seconds, by_value);
    return seconds[TRIALS / 2] / (double)repeats;
}

uint64_t next_random(uint64_t *state) {
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}
