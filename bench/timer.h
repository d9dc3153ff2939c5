/* Times work on a device. Any failure ends the program. */
#pragma once

#include "kernels/device.h"

struct timer {
    struct device *device;
    const struct backend *backend;
    struct stream *stream;
    struct event *start, *end;
};

void must(device_fault fault);

/* `id` is cpu, hip:N or cuda:N. */
struct timer timer_open(const char *id);
void timer_close(struct timer *timer);

/* The device's time for one of `repeats` steps in a row, as the median of several trials. It
 * includes the gap between launches, but not the host's share. */
double timer_seconds(struct timer *timer, void (*step)(void *context), void *context,
                     size_t repeats);

uint64_t next_random(uint64_t *state);
