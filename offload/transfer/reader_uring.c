/* Reads with io_uring. One thread owns the ring: the kernel pins pages and completes reads on the
 * thread that submitted them, which therefore should not be the caller's. */
#include "base/error.h"
#include "base/threads.h"
#include "offload/transfer/reader.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct uring_reader {
    struct reader base;
    struct disk *disk;
    struct io_uring ring;
    int doorbell; /* an eventfd */
    uint32_t in_flight;
    atomic_bool stopping;
    struct thread thread;
};

static void wake(struct reader *base) {
    eventfd_write(((struct uring_reader *)base)->doorbell, 1);
}

static void submit_pieces(struct uring_reader *reader) {
    /* The ring has an entry for every piece that can be out. */
    for (struct piece *piece; (piece = disk_take_piece(reader->disk)); reader->in_flight++) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&reader->ring);
        io_uring_prep_read(entry, piece->descriptor, piece->to, piece->bytes, piece->offset);
        io_uring_sqe_set_data(entry, piece);
        /* Otherwise the kernel would do all the copying on this one thread. */
        if (piece->copied_by_cpu) io_uring_sqe_set_flags(entry, IOSQE_ASYNC);
        /* One at a time, so that the disk works while the next piece's pages are pinned. */
        io_uring_submit(&reader->ring);
    }
    if (io_uring_sq_ready(&reader->ring)) io_uring_submit(&reader->ring);
}

static void wait_for_news(struct uring_reader *reader) {
    struct pollfd sources[] = {{reader->doorbell, POLLIN, 0}, {reader->ring.ring_fd, POLLIN, 0}};
    /* Entries that the kernel was too busy to take are offered again shortly. */
    poll(sources, 2, io_uring_sq_ready(&reader->ring) ? 1 : -1);
    eventfd_t rings;
    if (sources[0].revents) eventfd_read(reader->doorbell, &rings);
}

static void return_pieces(struct uring_reader *reader) {
    for (struct io_uring_cqe *entry; !io_uring_peek_cqe(&reader->ring, &entry);) {
        struct piece *piece = io_uring_cqe_get_data(entry);
        int result = entry->res;
        io_uring_cqe_seen(&reader->ring, entry);
        reader->in_flight--;
        disk_return_piece(reader->disk, piece, result);
    }
}

static void *run(void *argument) {
    struct uring_reader *reader = argument;
    while (reader->in_flight || !atomic_load(&reader->stopping)) {
        submit_pieces(reader);
        wait_for_news(reader);
        return_pieces(reader);
    }
    return NULL;
}

static void stop(struct reader *base) {
    struct uring_reader *reader = (struct uring_reader *)base;
    atomic_store(&reader->stopping, true);
    if (reader->thread.running) wake(base);
    thread_join(&reader->thread);
    io_uring_queue_exit(&reader->ring);
    if (reader->doorbell >= 0) close(reader->doorbell);
    free(reader);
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

static ds4p_status unavailable(int code, ds4p_error *error) {
    return fail(error, DS4P_UNSUPPORTED, "io_uring is not available (%s)", strerror(code));
}

ds4p_status uring_reader_start(struct disk *disk, struct reader **started, ds4p_error *error) {
    struct uring_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return fail_out_of_memory(error);
    int code = -io_uring_queue_init(READER_DEPTH, &reader->ring, 0);
    if (code) {
        free(reader);
        return unavailable(code, error);
    }
    reader->base = (struct reader){"uring", wake, stop};
    reader->disk = disk;
    reader->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    code = reader->doorbell < 0 ? errno : try_ring(&reader->ring);
    ds4p_status status = code ? unavailable(code, error)
                              : thread_start(&reader->thread, "ds4p-uring", run, reader, error);
    if (status == DS4P_OK)
        *started = &reader->base;
    else
        stop(&reader->base);
    return status;
}
