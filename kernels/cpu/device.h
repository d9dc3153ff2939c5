/* The CPU as a device, and the entries of its backend that streams.c provides. */
#pragma once

#include "kernels/cpu/operations.h"

#include <stdatomic.h>

struct errand {
    const struct op *ops;
    uint32_t count;
    double started, ended;
};

struct cpu_device {
    struct device device; /* first, so that either points to the other */
    struct device_settings settings;
    const struct cpu_kernels *kernels;
    struct pool *pool;
    _Atomic uint64_t allocated_bytes, peak_allocated_bytes;
    struct errand errand;
};

device_fault cpu_stream_create(struct device *, struct stream **);
void cpu_stream_destroy(struct device *, struct stream *);
device_fault cpu_stream_wait(struct device *, struct stream *, struct event *);
device_fault cpu_stream_sync(struct device *, struct stream *);

device_fault cpu_event_create(struct device *, bool timed, struct event **);
void cpu_event_destroy(struct device *, struct event *);
device_fault cpu_event_record(struct device *, struct event *, struct stream *);
device_fault cpu_event_query(struct device *, struct event *, bool *fired);
device_fault cpu_event_sync(struct device *, struct event *);
device_fault cpu_event_seconds(struct device *, struct event *start, struct event *end,
                               double *seconds);

device_fault cpu_copy(struct device *, struct stream *, enum copy_direction, void *to,
                      const void *from, size_t bytes);
device_fault cpu_zero(struct device *, struct stream *, void *memory, size_t bytes);
device_fault cpu_launch(struct device *, struct stream *, const struct op *);
