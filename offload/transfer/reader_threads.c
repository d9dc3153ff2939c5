/* Reads with pread on a pool of threads. */
#include "base/error.h"
#include "base/threads.h"
#include "offload/transfer/reader.h"

#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { WORKERS = READER_DEPTH };

struct thread_reader {
    struct reader base;
    struct disk *disk;
    sem_t calls;
    atomic_bool stopping;
    struct thread workers[WORKERS];
};

static void wake(struct reader *base) {
    sem_post(&((struct thread_reader *)base)->calls);
}

static void *work(void *argument) {
    struct thread_reader *reader = argument;
    while (!atomic_load(&reader->stopping)) {
        struct piece *piece = disk_take_piece(reader->disk);
        if (!piece) {
            sem_wait(&reader->calls);
            continue;
        }
        wake(&reader->base); /* another worker looks for the next piece */
        ssize_t got = pread(piece->descriptor, piece->to, piece->bytes, (off_t)piece->offset);
        disk_return_piece(reader->disk, piece, got < 0 ? -errno : got);
    }
    return NULL;
}

static void stop(struct reader *base) {
    struct thread_reader *reader = (struct thread_reader *)base;
    atomic_store(&reader->stopping, true);
    for (int i = 0; i < WORKERS; i++) wake(base);
    for (int i = 0; i < WORKERS; i++) thread_join(&reader->workers[i]);
    sem_destroy(&reader->calls);
    free(reader);
}

ds4p_status thread_reader_start(struct disk *disk, struct reader **started, ds4p_error *error) {
    struct thread_reader *reader = calloc(1, sizeof *reader);
    if (!reader) return fail_out_of_memory(error);
    reader->base = (struct reader){"threads", wake, stop};
    reader->disk = disk;
    sem_init(&reader->calls, 0, 0);
    ds4p_status status = DS4P_OK;
    for (int i = 0; status == DS4P_OK && i < WORKERS; i++)
        status = thread_start(&reader->workers[i], "ds4p-pread", work, reader, error);
    if (status == DS4P_OK)
        *started = &reader->base;
    else
        stop(&reader->base);
    return status;
}
