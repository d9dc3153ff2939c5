/* A disk that is slow, flaky or forbidden. This program's pread() and io_uring_queue_init() stand
 * in for the system's; both readers share all that follows a read's result. */
#include "tests/offload/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#define THREADS .io = DS4P_IO_THREADS

static struct {
    atomic_bool no_uring, no_direct, short_reads;
    atomic_int code, failures; /* so many reads fail with this errno */
    atomic_int reads;
    /* Reads that start below this offset wait until it is lowered. */
    pthread_mutex_t lock;
    pthread_cond_t lowered;
    off_t held_below;
} disk = {.lock = PTHREAD_MUTEX_INITIALIZER, .lowered = PTHREAD_COND_INITIALIZER};

static void hold_reads_below(off_t offset) {
    pthread_mutex_lock(&disk.lock);
    disk.held_below = offset;
    pthread_cond_broadcast(&disk.lowered);
    pthread_mutex_unlock(&disk.lock);
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset) {
    disk.reads++;
    pthread_mutex_lock(&disk.lock);
    while (offset < disk.held_below) pthread_cond_wait(&disk.lowered, &disk.lock);
    pthread_mutex_unlock(&disk.lock);
    bool direct = fcntl(fd, F_GETFL) & O_DIRECT;
    int code = direct && disk.no_direct ? EINVAL : disk.failures-- > 0 ? disk.code : 0;
    if (code) {
        errno = code;
        return -1;
    }
    if (!disk.short_reads || nbytes <= 4096) return syscall(SYS_pread64, fd, buf, nbytes, offset);
    return syscall(SYS_pread64, fd, buf, direct ? 4096 : 1001, offset);
}

int io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags) {
    struct io_uring_params params = {.flags = flags};
    return disk.no_uring ? -EPERM : io_uring_queue_init_params(entries, ring, &params);
}

static void fail_reads(int code, int count) {
    disk.code = code;
    disk.failures = count;
}

static int mend(void **state) {
    disk.no_uring = disk.no_direct = disk.short_reads = false;
    fail_reads(0, 0);
    hold_reads_below(0);
    return rig_tear_down(state);
}

static void short_and_interrupted_reads_are_resumed(void **state) {
    struct rig *rig = *state;
    for (int buffered = 0; buffered < 2; buffered++) {
        disk.no_direct = buffered;
        rig_open(rig, SLOTS(3, 3, THREADS));
        disk.short_reads = true;
        fail_reads(EINTR, 50);
        rig_decode(rig, 3);
    }
}

static void a_passing_error_is_retried(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 3, THREADS));
    fail_reads(EIO, 2);
    rig_use(rig, REQUEST(0, 1));
    assert_true(disk.failures < 0);
}

static void a_lasting_error_publishes_nothing_and_a_retry_works(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 3, THREADS));
    for (int on_host = 0; on_host < 2; on_host++) {
        ds4p_request request = REQUEST(on_host, 1, 2, 3);
        request.on_host = (const bool[]){on_host, on_host, on_host};
        fail_reads(EIO, 1 << 20);
        ds4p_error error;
        assert_int_equal(rig_try_use(rig, request, &error), DS4P_IO);
        assert_mentions(error.message, "Input/output error");
        assert_int_equal(ds4p_pager_locate(rig->pager, on_host, 2), DS4P_TIER_DISK);
        fail_reads(0, 0);
        rig_use(rig, request);
    }
}

/* The last expert loses one byte of one part. */
static void a_file_that_shrinks_never_yields_a_partial_expert(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    for (ds4p_io io = DS4P_IO_AUTO; io <= DS4P_IO_THREADS; io += DS4P_IO_THREADS) {
        rig_open(rig, SLOTS(6, 48, .io = io));
        rig_use(rig, REQUEST(3, 10));
        assert_int_equal(truncate(rig->paths[1], (off_t)rig->file_bytes[1] - 1), 0);
        assert_int_equal(rig_try_use(rig, REQUEST(3, 10, 11), &error), DS4P_BAD_FILE);
        assert_mentions(error.message, "is truncated");
        assert_int_equal(ds4p_pager_locate(rig->pager, 3, 10), DS4P_TIER_VRAM);
        assert_int_equal(ds4p_pager_locate(rig->pager, 3, 11), DS4P_TIER_DISK);
        assert_int_equal(rig_try_fill(rig, &error), DS4P_BAD_FILE);
        rig_close(rig);
        rig_write_files(rig);
    }
}

static void a_file_that_is_overwritten_is_read_no_more(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    for (ds4p_io io = DS4P_IO_AUTO; io <= DS4P_IO_THREADS; io += DS4P_IO_THREADS) {
        assert_int_equal(utimes(rig->paths[1], (struct timeval[2]){0}), 0); /* clocks are coarse */
        rig_open(rig, SLOTS(3, 3, .io = io));
        rig_write_files(rig);
        assert_int_equal(rig_try_use(rig, REQUEST(3, 11), &error), DS4P_BAD_FILE);
        assert_mentions(error.message, "has been written to");
        assert_int_equal(ds4p_pager_locate(rig->pager, 3, 11), DS4P_TIER_DISK);
    }
}

static void a_file_that_is_replaced_goes_on_giving_its_old_bytes(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 3));
    assert_int_equal(rename(rig->paths[0], rig->paths[1]), 0);
    rig_decode(rig, 3);
}

static void a_fill_that_failed_can_be_started_again(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    uint64_t done, total;
    rig_open(rig, SLOTS(6, 48, THREADS));
    fail_reads(EIO, 1 << 20);
    ds4p_pager_start_fill(rig->pager);
    assert_int_equal(ds4p_pager_wait_fill(rig->pager, 600, &done, &total, &error), DS4P_IO);
    fail_reads(0, 0);
    assert_ok(rig_try_fill(rig, &error));
    assert_int_equal(rig_count_in(rig, DS4P_TIER_DISK), 0);
    rig_decode(rig, 3);
}

static void a_fill_that_stops_is_a_visible_fallback(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    uint64_t done, total;
    rig_open(rig, SLOTS(6, 48, THREADS));
    uint32_t others = rig->fallbacks_told;
    fail_reads(EIO, 1 << 20);
    ds4p_pager_start_fill(rig->pager);
    assert_int_equal(ds4p_pager_wait_fill(rig->pager, 600, &done, &total, &error), DS4P_IO);
    assert_int_equal(rig->fallbacks_told, others + 1);
    rig_assert_reports(rig, "the background fill stopped (cannot read");
    fail_reads(0, 0);
    rig_decode(rig, 3);
}

static void hits_are_handed_out_while_a_miss_is_on_disk(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(3, 3, THREADS));
    rig_use(rig, REQUEST(0, 7));
    hold_reads_below(INT32_MAX);
    ds4p_lease *lease = rig_acquire(rig, REQUEST(0, 1, 7));
    const ds4p_expert *const *group;
    uint32_t count;
    ds4p_error error;
    assert_ok(rig_take(rig, lease, 0, &group, &count, &error));
    assert_true(count == 1 && group[0]->id == 7 && group[0]->index == 1);
    hold_reads_below(0);
    assert_ok(rig_finish(rig, lease, 0, 1, &error));
}

/* Layer 0 is at the start of both files, and layer 3 at their end. */
static off_t start_of_last_layer(const struct rig *rig) {
    return (off_t)rig->file_bytes[0] * 2 / 3;
}

static void a_released_read_keeps_its_slot_until_it_ends(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(3, 3, THREADS));
    hold_reads_below(start_of_last_layer(rig));
    assert_ok(ds4p_lease_release(rig_acquire(rig, REQUEST(0, 0, 1, 2)), rig->stream, &error));
    ds4p_lease *lease = rig_acquire(rig, REQUEST(3, 0, 1, 2));
    usleep(5000); /* time for the later reads to overtake, if they could */
    assert_reported(rig, "bytes_read", 0);
    hold_reads_below(0);
    assert_ok(rig_finish(rig, lease, 3, 3, &error));
}

static void demand_passes_a_fill_that_is_stuck(void **state) {
    struct rig *rig = *state;
    rig_open(rig, SLOTS(48, 48, THREADS));
    hold_reads_below(start_of_last_layer(rig));
    disk.reads = 0;
    ds4p_pager_start_fill(rig->pager);
    while (disk.reads < 16) usleep(200);
    rig_use(rig, REQUEST(3, 3, 11)); /* the fill has queued one, and not reached the other */
    assert_reported(rig, "decode.disk_reads", 2);
}

static void a_hint_is_not_read_while_demand_is_out(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(12, 12, THREADS));
    hold_reads_below(start_of_last_layer(rig));
    disk.reads = 0;
    ds4p_lease *lease = rig_acquire(rig, REQUEST(0, 0));
    while (disk.reads == 0) usleep(200);
    rig_hint(rig, REQUEST(3, 11));
    usleep(50000); /* time for it to be read, if it could be */
    assert_reported(rig, "bytes_read", 0);
    hold_reads_below(0);
    assert_ok(rig_finish(rig, lease, 0, 1, &error));
    while (ds4p_pager_locate(rig->pager, 3, 11) != DS4P_TIER_VRAM) usleep(200);
}

static void forbidden_io_uring_is_a_visible_fallback(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    rig_open(rig, SLOTS(3, 3, THREADS));
    uint32_t others = rig->fallbacks_told;
    disk.no_uring = true;
    assert_int_equal(rig_try_open(rig, SLOTS(3, 3, .io = DS4P_IO_URING), &error), DS4P_IO);
    assert_mentions(error.message, "Operation not permitted");
    assert_int_equal(rig_try_open(rig, SLOTS(3, 3, .strict = true), &error), DS4P_FALLBACK);
    rig_open(rig, SLOTS(3, 3));
    rig_decode(rig, 2);
    assert_int_equal(rig->fallbacks_told, others + 1);
    rig_assert_reports(rig, "\"io\": \"threads\"");
    rig_assert_reports(rig, "io_uring is not available (Operation not permitted)");
}

static void direct_reads_refused_on_opening_are_a_visible_fallback(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    disk.no_direct = true;
    assert_int_equal(rig_try_open(rig, SLOTS(3, 3, .strict = true), &error), DS4P_FALLBACK);
    assert_mentions(error.message, "--strict forbids reading through the page cache");
    rig_open(rig, SLOTS(3, 3, THREADS));
    assert_int_equal(rig->fallbacks_told, 1);
    assert_reported(rig, "settings.direct_io", false);
    rig_assert_reports(rig, "mod?le 0 are refused");
    rig_open(rig, SLOTS(3, 3));
    rig_decode(rig, 2);
}

static void direct_reads_refused_later_are_a_visible_fallback(void **state) {
    struct rig *rig = *state;
    ds4p_error error;
    if (rig_try_open(rig, SLOTS(3, 3, THREADS, .strict = true), &error) == DS4P_FALLBACK) skip();
    disk.no_direct = true;
    assert_int_equal(rig_try_use(rig, REQUEST(0, 0), &error), DS4P_FALLBACK);
    disk.no_direct = false;
    rig_open(rig, SLOTS(3, 3, THREADS));
    assert_reported(rig, "settings.direct_io", true);
    disk.no_direct = true;
    rig_decode(rig, 2);
    assert_int_equal(rig->fallbacks_told, 1);
    assert_reported(rig, "settings.direct_io", false);
}

/* Elsewhere the default reader is tested, whichever it is. This shows that it was io_uring. */
static void io_uring_reads_without_pread(void **state) {
    struct rig *rig = *state;
    struct io_uring ring;
    if (io_uring_queue_init(1, &ring, 0)) skip();
    io_uring_queue_exit(&ring);
    rig_open(rig, SLOTS(3, 3));
    disk.reads = 0;
    rig_decode(rig, 2);
    assert_int_equal(disk.reads, 0);
    rig_assert_reports(rig, "\"io\": \"uring\"");
}

#define FAULTY(test) cmocka_unit_test_setup_teardown(test, rig_set_up, mend)

int main(void) {
    const struct CMUnitTest tests[] = {
        FAULTY(short_and_interrupted_reads_are_resumed),
        FAULTY(a_passing_error_is_retried),
        FAULTY(a_lasting_error_publishes_nothing_and_a_retry_works),
        FAULTY(a_file_that_shrinks_never_yields_a_partial_expert),
        FAULTY(a_file_that_is_overwritten_is_read_no_more),
        FAULTY(a_file_that_is_replaced_goes_on_giving_its_old_bytes),
        FAULTY(a_fill_that_failed_can_be_started_again),
        FAULTY(a_fill_that_stops_is_a_visible_fallback),
        FAULTY(hits_are_handed_out_while_a_miss_is_on_disk),
        FAULTY(a_released_read_keeps_its_slot_until_it_ends),
        FAULTY(demand_passes_a_fill_that_is_stuck),
        FAULTY(a_hint_is_not_read_while_demand_is_out),
        FAULTY(forbidden_io_uring_is_a_visible_fallback),
        FAULTY(direct_reads_refused_on_opening_are_a_visible_fallback),
        FAULTY(direct_reads_refused_later_are_a_visible_fallback),
        FAULTY(io_uring_reads_without_pread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
