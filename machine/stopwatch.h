/* A stream of its own, and two events by which to time work on it. */
#pragma once

#include "machine/devices.h"

struct stopwatch {
    struct stream *stream;
    struct event *start, *end;
};

/* `watch` starts zeroed. Close it even if this fails. */
ds4p_status stopwatch_open(struct stopwatch *watch, struct device *device, ds4p_error *error);

/* Waits for the stream, so the memory that its work uses may then be freed. */
void stopwatch_close(const struct stopwatch *watch, struct device *device);
