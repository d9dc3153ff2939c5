#include "machine/stopwatch.h"

#include "base/error.h"

ds4p_status stopwatch_open(struct stopwatch *watch, struct device *device, ds4p_error *error) {
    const struct backend *backend = device->backend;
    TRY(check_device(backend->stream_create(device, &watch->stream), error));
    TRY(check_device(backend->event_create(device, true, &watch->start), error));
    return check_device(backend->event_create(device, true, &watch->end), error);
}

void stopwatch_close(const struct stopwatch *watch, struct device *device) {
    const struct backend *backend = device->backend;
    if (watch->stream) backend->stream_sync(device, watch->stream);
    if (watch->stream) backend->stream_destroy(device, watch->stream);
    if (watch->start) backend->event_destroy(device, watch->start);
    if (watch->end) backend->event_destroy(device, watch->end);
}
