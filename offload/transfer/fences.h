/* Keeps uploads from overwriting slots that kernels have yet to read. A release that frees such
 * slots records a fence, numbered from 1. Only the upload stream waits for one, until the host does
 * on closing.
 *
 * Invariants:
 *  (1) Later work on the upload stream follows every fence up to `passed`.
 *  (2) Those after it were all recorded on `stream`, so waiting for one implies the earlier ones.
 *  (3) There are at most FENCE_COUNT of those, so each still has its event. */
#pragma once

#include "kernels/device.h"

enum { FENCE_COUNT = 64 };

struct fences {
    struct device *device;
    struct stream *uploads, *stream;
    struct event *events[FENCE_COUNT];
    uint64_t recorded, passed;
};

/* Close them even if this fails. */
device_fault fences_open(struct fences *fences, struct device *device, struct stream *uploads);

/* Waits for the work before every fence. */
void fences_close(struct fences *fences);

/* Marks the work now queued on `stream`; the fence is then `recorded`. */
device_fault fences_record(struct fences *fences, struct stream *stream);

/* Makes later uploads wait for a fence. Fence 0 is none. */
device_fault fences_pass(struct fences *fences, uint64_t fence);
