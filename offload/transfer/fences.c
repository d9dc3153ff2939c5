#include "offload/transfer/fences.h"

device_fault fences_open(struct fences *fences, struct device *device, struct stream *uploads) {
    *fences = (struct fences){.device = device, .uploads = uploads};
    device_fault fault = NULL;
    for (int i = 0; !fault && i < FENCE_COUNT; i++)
        fault = device->backend->event_create(device, false, &fences->events[i]);
    return fault;
}

void fences_close(struct fences *fences) {
    for (int i = 0; i < FENCE_COUNT && fences->events[i]; i++) {
        fences->device->backend->event_sync(fences->device, fences->events[i]);
        fences->device->backend->event_destroy(fences->device, fences->events[i]);
    }
}

device_fault fences_pass(struct fences *fences, uint64_t fence) {
    if (fence <= fences->passed) return NULL;
    device_fault fault = fences->device->backend->stream_wait(fences->device, fences->uploads,
                                                              fences->events[fence % FENCE_COUNT]);
    if (!fault) fences->passed = fence;
    return fault;
}

device_fault fences_record(struct fences *fences, struct stream *stream) {
    device_fault fault = NULL;
    if (stream != fences->stream)
        fault = fences_pass(fences, fences->recorded);
    else if (fences->recorded - fences->passed == FENCE_COUNT)
        fault = fences_pass(fences, fences->recorded - FENCE_COUNT / 2); /* long since fired */
    if (fault) return fault;
    fences->stream = stream;
    struct event *event = fences->events[(fences->recorded + 1) % FENCE_COUNT];
    fault = fences->device->backend->event_record(fences->device, event, stream);
    if (!fault) fences->recorded++;
    return fault;
}
