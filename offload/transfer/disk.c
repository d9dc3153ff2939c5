/* Reads are cut into pieces, so that a single expert keeps the disk's queue deep, and so that
 * demand never waits behind more than a few MiB of background work.
 *
 * Invariants:
 *  (1) A read is queued exactly while it has pieces left to cut.
 *  (2) A read is reported once, when none of its pieces is out. Only then may its slot be reused.
 *  (3) It succeeds only if every byte of every part arrived, from an unchanged file.
 *  (4) No background piece is cut while a piece of demand is out. */
#include "offload/transfer/disk.h"

#include "base/clock.h"
#include "base/error.h"
#include "offload/transfer/reader.h"
#include "platform/ring.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 512 << 10,
    BACKGROUND_DEPTH = READER_DEPTH / 2,
    MAX_STALLS = 3, /* tries in a row that bring no bytes */
};

struct cut {
    struct piece piece; /* first, since readers hand it back */
    struct disk_read *read;
    struct file *file;
    uint64_t needed_end; /* the piece's last block may reach past the part, and the file */
    uint32_t stalls;
    bool demanded;
    struct cut *next;
};

struct disk {
    struct disk_settings settings;
    struct reader *reader;
    pthread_mutex_t lock;
    TAILQ_HEAD(, disk_read) queues[URGENCIES];
    struct cut cuts[READER_DEPTH], *unused, *retries;
    uint32_t out, demanded_out;
    bool closing;
    uint64_t bytes;
    double busy_seconds, busy_since;
};

/* ---- Handing pieces out ---- */

static void dequeue(struct disk *disk, struct disk_read *read) {
    if (read->queued) TAILQ_REMOVE(&disk->queues[read->urgency], read, link);
    read->queued = false;
}

static void enqueue(struct disk *disk, struct disk_read *read) {
    TAILQ_INSERT_TAIL(&disk->queues[read->urgency], read, link);
    read->queued = true;
}

static struct disk_read *next_read(const struct disk *disk) {
    bool background = !disk->demanded_out && disk->out < BACKGROUND_DEPTH;
    for (int urgency = 0; urgency < (background ? URGENCIES : URGENCY_DEMAND + 1); urgency++)
        if (!TAILQ_EMPTY(&disk->queues[urgency])) return TAILQ_FIRST(&disk->queues[urgency]);
    return NULL;
}

static struct cut *cut_piece(struct disk *disk, struct disk_read *read) {
    const ds4p_range *range = &read->image.ranges[read->part];
    uint64_t offset = block_floor(range->offset) + read->part_done;
    uint64_t end = range->offset + range->bytes;
    if (end > offset + PIECE_BYTES) end = offset + PIECE_BYTES;
    struct cut *cut = disk->unused;
    disk->unused = cut->next;
    *cut = (struct cut){
        .piece = {.to = read->slot + block_floor(read->image.part_at[read->part]) + read->part_done,
                  .offset = offset,
                  .bytes = (uint32_t)(block_ceiling(end) - offset)},
        .read = read,
        .file = &disk->settings.files->list[range->file],
        .needed_end = end,
        .demanded = read->urgency == URGENCY_DEMAND,
    };
    read->part_done += PIECE_BYTES;
    if (end == range->offset + range->bytes) {
        read->part_done = 0;
        if (++read->part == disk->settings.parts) dequeue(disk, read);
    }
    read->pieces_out++;
    disk->demanded_out += cut->demanded;
    if (!disk->out++) disk->busy_since = clock_seconds();
    return cut;
}

static struct cut *next_cut(struct disk *disk) {
    if (disk->closing) return NULL;
    struct cut *retry = disk->retries;
    if (retry) {
        disk->retries = retry->next;
        return retry;
    }
    struct disk_read *read = disk->unused ? next_read(disk) : NULL;
    return read ? cut_piece(disk, read) : NULL;
}

struct piece *disk_take_piece(struct disk *disk) {
    pthread_mutex_lock(&disk->lock);
    struct cut *cut = next_cut(disk);
    pthread_mutex_unlock(&disk->lock);
    if (!cut) return NULL;
    const struct file *file = cut->file;
    bool direct = atomic_load(&file->direct_works);
    cut->piece.descriptor = direct ? file->direct : file->buffered;
    cut->piece.copied_by_cpu = !direct || file->in_memory;
    return &cut->piece;
}

/* ---- Taking them back ---- */

/* Moves the piece past what arrived. Succeeds if it is complete, or worth trying again. */
static ds4p_status absorb(struct disk *disk, struct cut *cut, int64_t result, ds4p_error *error) {
    struct piece *piece = &cut->piece;
    bool direct = piece->descriptor == cut->file->direct;
    if (result == -EINTR || result == -EAGAIN) return DS4P_OK;
    if (direct && (result == -EINVAL || result == -EFAULT))
        return files_give_up_direct(disk->settings.files, cut->file, (int)-result, error);
    uint64_t got = result > 0 ? (uint64_t)result : 0;
    /* A direct read can resume only at a block. */
    if (direct && piece->offset + got < cut->needed_end) got = block_floor(got);
    piece->to += got;
    piece->offset += got;
    piece->bytes -= (uint32_t)got;
    cut->stalls = got ? 0 : cut->stalls + 1;
    if (piece->offset >= cut->needed_end) return file_check(cut->file, cut->needed_end, error);
    if (cut->stalls < MAX_STALLS) return DS4P_OK;
    TRY(file_check(cut->file, cut->needed_end, error));
    return fail(error, DS4P_IO, "cannot read %s at byte %" PRIu64 ": %s. Check the disk.",
                cut->file->path, piece->offset, result < 0 ? strerror((int)-result) : "no data");
}

/* True if that was the read's last piece. */
static bool retire(struct disk *disk, struct cut *cut, const ds4p_error *failure) {
    struct disk_read *read = cut->read;
    if (failure) {
        read->error = *failure;
        dequeue(disk, read);
    }
    cut->next = disk->unused;
    disk->unused = cut;
    disk->demanded_out -= cut->demanded;
    if (!--disk->out) disk->busy_seconds += clock_seconds() - disk->busy_since;
    if (--read->pieces_out || read->queued) return false;
    if (read->error.status == DS4P_OK) disk->bytes += read->image.expert_bytes;
    return true;
}

void disk_return_piece(struct disk *disk, struct piece *piece, int64_t result) {
    uint32_t delay = jitter_microseconds(disk->settings.jitter);
    if (delay) usleep(delay);
    struct cut *cut = (struct cut *)piece;
    struct disk_read *read = cut->read;
    ds4p_error error;
    bool failed = absorb(disk, cut, result, &error) != DS4P_OK, finished = false;
    pthread_mutex_lock(&disk->lock);
    if (failed || piece->offset >= cut->needed_end) {
        finished = retire(disk, cut, failed ? &error : NULL);
    } else {
        cut->next = disk->retries;
        disk->retries = cut;
    }
    pthread_mutex_unlock(&disk->lock);
    if (finished)
        disk->settings.on_read(disk->settings.user, read, read->error.status ? &read->error : NULL);
}

/* ---- The queue's users ---- */

void disk_submit(struct disk *disk, struct disk_read *read) {
    read->part = read->pieces_out = 0;
    read->part_done = 0;
    read->error.status = DS4P_OK;
    pthread_mutex_lock(&disk->lock);
    enqueue(disk, read);
    pthread_mutex_unlock(&disk->lock);
    disk->reader->wake(disk->reader);
}

void disk_hasten(struct disk *disk, struct disk_read *read, enum urgency urgency) {
    pthread_mutex_lock(&disk->lock);
    bool queued = read->queued;
    dequeue(disk, read);
    read->urgency = urgency;
    if (queued) enqueue(disk, read);
    pthread_mutex_unlock(&disk->lock);
    if (queued) disk->reader->wake(disk->reader);
}

const char *disk_reader_name(const struct disk *disk) {
    return disk->reader->name;
}

struct traffic disk_traffic(struct disk *disk) {
    pthread_mutex_lock(&disk->lock);
    uint64_t bytes = disk->bytes;
    double busy = disk->busy_seconds + (disk->out ? clock_seconds() - disk->busy_since : 0);
    pthread_mutex_unlock(&disk->lock);
    return (struct traffic){bytes, busy, busy > 0 ? (double)bytes / busy : 0};
}

static ds4p_status start_reader(struct disk *disk, ds4p_error *error) {
    ds4p_io io = disk->settings.io;
    if (io == DS4P_IO_URING || (io != DS4P_IO_THREADS && system_has_rings)) {
        ds4p_error why;
        ds4p_status status = uring_reader_start(disk, &disk->reader, &why);
        if (status == DS4P_OK) return DS4P_OK;
        if (status != DS4P_UNSUPPORTED) return fail_as(error, &why);
        if (io == DS4P_IO_URING) return fail(error, DS4P_IO, "%s. Use --io threads.", why.message);
        TRY(fallback_take(disk->settings.files->fallbacks, FALLBACK_THREADS, error, "%s",
                          why.message));
    }
    return thread_reader_start(disk, &disk->reader, error);
}

ds4p_status disk_open(const struct disk_settings *settings, struct disk **opened,
                      ds4p_error *error) {
    struct disk *disk = calloc(1, sizeof *disk);
    if (!disk) return fail_out_of_memory(error);
    disk->settings = *settings;
    pthread_mutex_init(&disk->lock, NULL);
    for (int urgency = 0; urgency < URGENCIES; urgency++) TAILQ_INIT(&disk->queues[urgency]);
    for (int i = 1; i < READER_DEPTH; i++) disk->cuts[i - 1].next = &disk->cuts[i];
    disk->unused = disk->cuts;
    ds4p_status status = start_reader(disk, error);
    if (status == DS4P_OK)
        *opened = disk;
    else
        disk_close(disk);
    return status;
}

void disk_close(struct disk *disk) {
    if (!disk) return;
    pthread_mutex_lock(&disk->lock);
    disk->closing = true;
    pthread_mutex_unlock(&disk->lock);
    if (disk->reader) disk->reader->stop(disk->reader);
    pthread_mutex_destroy(&disk->lock);
    free(disk);
}
