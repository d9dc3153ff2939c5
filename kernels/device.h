/* A processor with its own memory and ordered queues: a GPU, or the CPU standing in for one.
 *
 * Streams and events behave as HIP's do. Any thread may call any function. */
#pragma once

#include "kernels/ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/* NULL on success, else what failed. The text lasts until this thread's next device call. */
typedef const char *device_fault;

/* On a GPU these are the vendor's own handles. */
struct stream;
struct event;

enum device_kind { DEVICE_CPU, DEVICE_HIP, DEVICE_CUDA };

enum copy_direction { COPY_TO_DEVICE, COPY_TO_HOST, COPY_WITHIN_DEVICE };

struct device_info {
    enum device_kind kind;
    uint32_t index;
    char id[16];           /* "cpu", "hip:0" */
    char name[128];        /* "AMD Radeon RX 7900 XTX" */
    char architecture[32]; /* "gfx1100", "sm_90", "avx2" */
    char pci_address[16];  /* "0000:03:00.0", or empty */
    char runtime[32];      /* "HIP 6.3.42134", or empty */
    bool integrated;       /* its memory is the host's */
    bool lacks_code;       /* it is known that open() will refuse it */
    uint32_t processors;   /* compute units, or CPU threads */
    uint64_t total_bytes, free_bytes;
    /* What the firmware has set aside for an integrated card, and how much of `total_bytes` lies
     * there. That much is not the host's after all. */
    uint64_t carve_out_bytes, carved_bytes;

    /* The ways of its driver. A size of 0 is no limit. */
    bool lacks_budget;           /* the system keeps one, but does not say what it is */
    bool mistimes_copies;        /* event_seconds() is not to be believed across a copy */
    uint64_t budget_bytes;       /* the system's for this process; more is granted, and spills */
    uint64_t largest_allocation; /* that stays in VRAM */
    uint64_t pinnable_bytes;
    uint64_t commit_bytes; /* that the system will promise, of VRAM and RAM together */
};

/* What may stay pinned. The rest is for the driver's staging buffers, and our own. */
static inline uint64_t device_pin_allowance(uint64_t pinnable_bytes) {
    return pinnable_bytes - pinnable_bytes / 16;
}

struct device_settings {
    uint32_t threads; /* of the CPU backend; 0 counts as 1 */
    /* Called on each of those threads before it computes, to let the caller pin it; or NULL.
     * Thread 0 is a stream's own; on the NULL stream it is the caller's, and gets no call. */
    void (*on_thread_start)(void *user, uint32_t thread);
    void *user;
};

struct device_usage {
    uint64_t allocated_bytes, peak_allocated_bytes; /* through alloc() */
    uint64_t free_bytes;                            /* as the driver sees it now */
    uint64_t spilled_bytes; /* of those allocated, what the driver put in system memory */
    /* These are 0 where struct device_info has no such limit. */
    uint64_t budget_bytes, excess_bytes; /* the budget now, and what is in use beyond it */
    uint64_t pinnable_bytes;             /* beside what is pinned */
};

struct device {
    const struct backend *backend;
    struct device_info info; /* as it was on opening */
    /* Keeps later launches off a GPU's matrix units, which changes the last bits of matrix
     * arithmetic. It starts false. Set it only while no other thread launches. */
    bool portable_tiles;
    /* Likewise keeps decode's products on the general kernel, which changes no bit. */
    bool portable_vectors;
    uint64_t launches; /* the backend's to write; see device_launches() */
};

/* Kernels queued since the device was opened. The CPU counts one for each operation. */
static inline uint64_t device_launches(const struct device *device) {
    return __atomic_load_n(&device->launches, __ATOMIC_RELAXED);
}

struct backend {
    uint32_t abi; /* BACKEND_ABI */

    device_fault (*count)(uint32_t *count);
    device_fault (*describe)(uint32_t index, struct device_info *info);
    device_fault (*open)(uint32_t index, const struct device_settings *, struct device **);
    void (*close)(struct device *);
    device_fault (*usage)(struct device *, struct device_usage *);

    /* Device memory, on a 256-byte boundary. */
    device_fault (*alloc)(struct device *, size_t bytes, void **memory);
    void (*free)(struct device *, void *memory);
    /* Shared memory: pinned host memory that operations may address too. Each side sees the
     * other's writes across a launch or an event. For activations, never for weights. */
    device_fault (*alloc_shared)(struct device *, size_t bytes, void **memory);
    void (*free_shared)(struct device *, void *memory);
    /* Pins the caller's pages, for copy() only. */
    device_fault (*pin)(struct device *, void *memory, size_t bytes);
    void (*unpin)(struct device *, void *memory);

    device_fault (*stream_create)(struct device *, struct stream **);
    void (*stream_destroy)(struct device *, struct stream *);
    /* Later work on the stream waits for the event's latest record as of this call. */
    device_fault (*stream_wait)(struct device *, struct stream *, struct event *);
    device_fault (*stream_sync)(struct device *, struct stream *);

    /* An event that was never recorded counts as fired. */
    device_fault (*event_create)(struct device *, bool timed, struct event **);
    void (*event_destroy)(struct device *, struct event *);
    device_fault (*event_record)(struct device *, struct event *, struct stream *);
    device_fault (*event_query)(struct device *, struct event *, bool *fired);
    device_fault (*event_sync)(struct device *, struct event *);
    /* Between two timed events that have fired; negative if `end` came first. */
    device_fault (*event_seconds)(struct device *, struct event *start, struct event *end,
                                  double *seconds);

    /* These queue work and return. */
    device_fault (*copy)(struct device *, struct stream *, enum copy_direction, void *to,
                         const void *from, size_t bytes);
    device_fault (*zero)(struct device *, struct stream *, void *memory, size_t bytes);
    device_fault (*launch)(struct device *, struct stream *, const struct op *);
    /* NULL if the backend fuses nothing. See device_launch_chain(). */
    device_fault (*launch_chain)(struct device *, struct stream *, const struct op *,
                                 uint32_t count);
};

/* Has the effect, to the bit, of launching each operation in turn, and may take fewer launches.
 * Scratch apart, no operation may write what an earlier one of the chain reads or writes, and one
 * that reads an earlier one's output must name it by the same address. */
static inline device_fault device_launch_chain(struct device *device, struct stream *stream,
                                               const struct op *chain, uint32_t count) {
    const struct backend *backend = device->backend;
    if (count > 1 && backend->launch_chain)
        return backend->launch_chain(device, stream, chain, count);
    device_fault fault = NULL;
    for (uint32_t i = 0; i < count && !fault; i++)
        fault = backend->launch(device, stream, chain + i);
    return fault;
}

/* Refuses a module left over from another build. Raise the first term when a meaning changes. */
#define BACKEND_ABI ((uint32_t)(3u << 24 | sizeof(struct backend) << 12 | sizeof(struct op)))

/* The one symbol that a GPU module, libds4pager-hip.so or libds4pager-cuda.so, exports. */
const struct backend *ds4p_backend(void);

/* On this backend, work for the NULL stream runs on the calling thread before the call returns. */
const struct backend *cpu_backend(void);

/* Finds a backend, loading its module on first use: from $DS4P_MODULE_PATH if that is set, else
 * from beside the running code or where that was installed. `built` tells a module that is absent
 * from one that is broken. */
device_fault backend_load(enum device_kind kind, const struct backend **backend, bool *built);

#ifdef __cplusplus
}
#endif
