/* disk_ceiling FILE: the rate of direct random reads of a large file, one at a time and 32 at a
 * time, as JSON. It shares no code with the pager, whose reads are judged against it. */
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

enum { READ_BYTES = 2 << 20, DEEPEST = 32 };
static const double SECONDS_PER_DEPTH = 1.0;

struct disk {
    struct io_uring ring;
    int file;
    uint64_t places; /* at which a read may start */
    uint64_t reads;
    char *buffers;
};

static _Noreturn void fail(const char *what, int code) {
    fprintf(stderr, "disk_ceiling: %s: %s\n", what, strerror(code));
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* A prime stride visits every place before any comes again, so no cache on the way helps. */
static void start_read(struct disk *disk, uint64_t buffer) {
    uint64_t place = disk->reads++ * 2654435761u % disk->places;
    struct io_uring_sqe *request = io_uring_get_sqe(&disk->ring);
    io_uring_prep_read(request, disk->file, disk->buffers + buffer * READ_BYTES, READ_BYTES,
                       place * READ_BYTES);
    request->user_data = buffer;
    int submitted = io_uring_submit(&disk->ring);
    if (submitted < 0) fail("cannot submit a read", -submitted);
}

/* Returns the buffer that was filled. */
static uint64_t finish_read(struct disk *disk) {
    struct io_uring_cqe *done;
    int waited = io_uring_wait_cqe(&disk->ring, &done);
    if (waited < 0) fail("cannot wait for a read", -waited);
    if (done->res != READ_BYTES) fail("a read failed", done->res < 0 ? -done->res : EIO);
    uint64_t buffer = done->user_data;
    io_uring_cqe_seen(&disk->ring, done);
    return buffer;
}

static double bytes_per_second(struct disk *disk, unsigned depth) {
    uint64_t earlier_reads = disk->reads;
    double start = now();
    for (unsigned i = 0; i < depth; i++) start_read(disk, i);
    while (now() - start < SECONDS_PER_DEPTH) start_read(disk, finish_read(disk));
    for (unsigned i = 0; i < depth; i++) finish_read(disk);
    return (double)(disk->reads - earlier_reads) * READ_BYTES / (now() - start);
}

/* Huge pages, where there are any, let a read reach the disk as one request. */
static char *touched_buffers(void) {
    size_t bytes = (size_t)DEEPEST * READ_BYTES;
    char *buffers = aligned_alloc(READ_BYTES, bytes);
    if (!buffers) fail("cannot allocate buffers", ENOMEM);
    madvise(buffers, bytes, MADV_HUGEPAGE);
    return memset(buffers, 1, bytes);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: disk_ceiling FILE\n", stderr);
        return 2;
    }
    struct disk disk = {.file = open(argv[1], O_RDONLY | O_DIRECT)};
    struct stat status;
    if (disk.file < 0 || fstat(disk.file, &status) != 0) fail(argv[1], errno);
    disk.places = (uint64_t)status.st_size / READ_BYTES;
    if (disk.places < DEEPEST) fail("the file must hold at least 64 MiB", EINVAL);
    int opened = io_uring_queue_init(DEEPEST, &disk.ring, 0);
    if (opened < 0) fail("io_uring is not available", -opened);
    disk.buffers = touched_buffers();

    double shallow = bytes_per_second(&disk, 1), deep = bytes_per_second(&disk, DEEPEST);
    printf("{\"schema\": 1, \"read_bytes\": %d, \"depth_1_bytes_per_s\": %.0f, "
           "\"depth_32_bytes_per_s\": %.0f}\n",
           READ_BYTES, shallow, deep);
    io_uring_queue_exit(&disk.ring);
    free(disk.buffers);
    return 0;
}
