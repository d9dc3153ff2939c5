#include "platform/ring.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

const bool system_has_rings = true;

struct uring {
    struct ring base;
    struct io_uring ring;
    int doorbell; /* an eventfd */
};

static struct io_uring *kernel_ring(struct ring *base) {
    return &((struct uring *)base)->ring;
}

static void queue(struct ring *base, struct ring_read read) {
    struct io_uring_sqe *entry = io_uring_get_sqe(kernel_ring(base));
    io_uring_prep_read(entry, read.descriptor, read.to, read.bytes, read.offset);
    entry->user_data = read.tag;
    if (read.copied_by_cpu) io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
}

static void submit(struct ring *base) {
    if (io_uring_sq_ready(kernel_ring(base))) io_uring_submit(kernel_ring(base));
}

static int await_read(struct ring *base) {
    int code = -io_uring_submit_and_wait(kernel_ring(base), 1);
    return code <= 0 || code == EINTR || code == EAGAIN || code == EBUSY ? 0 : code;
}

static void await_news(struct ring *base) {
    struct uring *uring = (struct uring *)base;
    struct pollfd sources[] = {{uring->doorbell, POLLIN, 0}, {uring->ring.ring_fd, POLLIN, 0}};
    /* Entries that the kernel was too busy to take are offered again shortly. */
    poll(sources, 2, io_uring_sq_ready(&uring->ring) ? 1 : -1);
    eventfd_t rings;
    if (sources[0].revents) eventfd_read(uring->doorbell, &rings);
}

static void wake(struct ring *base) {
    eventfd_write(((struct uring *)base)->doorbell, 1);
}

static bool take(struct ring *base, uint64_t *tag, int *result) {
    struct io_uring_cqe *entry;
    if (io_uring_peek_cqe(kernel_ring(base), &entry) != 0) return false;
    *tag = entry->user_data;
    *result = entry->res;
    io_uring_cqe_seen(kernel_ring(base), entry);
    return true;
}

static void close_ring(struct ring *base) {
    struct uring *uring = (struct uring *)base;
    io_uring_queue_exit(&uring->ring);
    if (uring->doorbell >= 0) close(uring->doorbell);
    free(uring);
}

/* A sandbox may allow a ring but not its use, and kernels before 5.6 lack the read operation.
 * Where all is well, a read of no file fails as such. Returns 0 or an errno. */
static int try_ring(struct io_uring *ring) {
    io_uring_prep_read(io_uring_get_sqe(ring), -1, NULL, 0, 0);
    struct io_uring_cqe *entry;
    int result = io_uring_submit(ring);
    if (result < 0) return -result;
    while ((result = io_uring_wait_cqe(ring, &entry)) == -EINTR) continue;
    if (result < 0) return -result;
    result = entry->res;
    io_uring_cqe_seen(ring, entry);
    return result == -EBADF ? 0 : EOPNOTSUPP;
}

int ring_open(unsigned depth, struct ring **opened) {
    struct uring *uring = calloc(1, sizeof *uring);
    if (!uring) return ENOMEM;
    int code = -io_uring_queue_init(depth, &uring->ring, 0);
    if (code) {
        free(uring);
        return code;
    }
    uring->base = (struct ring){queue, submit, await_read, await_news, wake, take, close_ring};
    uring->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    code = uring->doorbell < 0 ? errno : try_ring(&uring->ring);
    if (code)
        close_ring(&uring->base);
    else
        *opened = &uring->base;
    return code;
}
