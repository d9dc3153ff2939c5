/* A ring of reads that the kernel performs while its one thread goes on: Linux's io_uring. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct ring_read {
    int descriptor;
    void *to;
    uint32_t bytes;
    uint64_t offset, tag;
    bool copied_by_cpu; /* the kernel then gives it to a thread of its own */
};

struct ring {
    /* No more may be out than the ring's depth. */
    void (*queue)(struct ring *, struct ring_read);
    /* Starts those that are queued, as far as the kernel will take them. */
    void (*submit)(struct ring *);
    /* Starts them too, and waits for one to end. Gives 0 or an errno. */
    int (*await_read)(struct ring *);
    /* Waits for one to end, for wake(), or for a chance to submit again. */
    void (*await_news)(struct ring *);
    /* For any thread. */
    void (*wake)(struct ring *);
    /* False if none has ended. `result` is the count of bytes, or minus an errno. */
    bool (*take)(struct ring *, uint64_t *tag, int *result);
    void (*close)(struct ring *);
};

/* Where it is false, reading by threads is the usual way, and no fallback. */
extern const bool system_has_rings;

/* Gives 0 or an errno. */
int ring_open(unsigned depth, struct ring **opened);
