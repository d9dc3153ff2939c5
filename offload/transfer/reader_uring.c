/* Reads with io_uring. One thread owns the ring: the kernel pins pages and completes reads on the
 * thread that submitted them, which therefore should not be the caller's. */
#include "base/error.h"
#include "base/threads.h"
#include "offload/transfer/reader.h"

#include "platform/ring.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct uring_reader {
    struct reader base;
    struct disk *disk;
    struct ring *ring;
    uint32_t in_flight;
    atomic_bool stopping;
    struct thread thread;
};

static void wake(struct reader *base) {
    struct ring *ring = ((struct uring_reader *)base)->ring;
    ring->wake(ring);
}

static void submit_pieces(struct uring_reader *reader) {
    struct ring *ring = reader->ring;
    /* The ring has an entry for every piece that can be out. */
    for (struct piece *piece; (piece = disk_take_piece(reader->disk)); reader->in_flight++) {
        ring->queue(ring,
                    (struct ring_read){piece->descriptor, piece->to, piece->bytes, piece->offset,
                                       (uintptr_t)piece, piece->copied_by_cpu});
        /* One at a time, so that the disk works while the next piece's pages are pinned. */
        ring->submit(ring);
    }
    ring->submit(ring);
}

static void return_pieces(struct uring_reader *reader) {
    uint64_t tag;
    for (int result; reader->ring->take(reader->ring, &tag, &result); reader->in_flight--)
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        disk_return_piece(reader->disk, (struct piece *)(uintptr_t)tag, result);
}

static void *run(void *argument) {
    struct uring_reader *reader = argument;
    while (reader->in_flight || !atomic_load(&reader->stopping)) {
        submit_pieces(reader);
        reader->ring->await_news(reader->ring);
        return_pieces(reader);
    }
    return NULL;
}

static void stop(struct reader *base) {
    struct uring_reader *reader = (struct uring_reader *)base;
    atomic_store(&reader->stopping, true);
    if (reader->thread.running) wake(base);
    thread_join(&reader->thread);
    reader->ring->close(reader->ring);
    free(reader);
}

ds4p_status uring_reader_start(struct disk *disk, struct reader **started, ds4p_error *error) {
    struct uring_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return fail_out_of_memory(error);
    int code = ring_open(READER_DEPTH, &reader->ring);
    if (code) {
        free(reader);
        return fail(error, DS4P_UNSUPPORTED, "io_uring is not available (%s)", strerror(code));
    }
    reader->base = (struct reader){"uring", wake, stop};
    reader->disk = disk;
    ds4p_status status = thread_start(&reader->thread, "ds4p-uring", run, reader, error);
    if (status == DS4P_OK)
        *started = &reader->base;
    else
        stop(&reader->base);
    return status;
}
