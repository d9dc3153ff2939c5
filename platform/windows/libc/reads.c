/* Reading at an offset, from many threads at once. */
#include "platform/windows/libc/descriptors.h"

#include <errno.h>
#include <pthread.h>

enum { MOST_READ_BYTES = 1 << 30, READ_AHEAD_THREADS = 32, READ_AHEAD_BYTES = 128 << 10 };

static struct spare_handle *borrow_handle(struct open_file *file, int descriptor) {
    AcquireSRWLockExclusive(&file->lock);
    struct spare_handle *spare = file->spares;
    if (spare) file->spares = spare->next;
    ReleaseSRWLockExclusive(&file->lock);
    if (spare || !(spare = malloc(sizeof *spare))) return spare;
    spare->handle = ReOpenFile(handle_of(descriptor), GENERIC_READ, SHARE_ALL,
                               file->is_direct ? FILE_FLAG_NO_BUFFERING : 0);
    if (spare->handle != INVALID_HANDLE_VALUE) return spare;
    fail_with_last_error();
    free(spare);
    return NULL;
}

static void return_handle(struct open_file *file, struct spare_handle *spare) {
    AcquireSRWLockExclusive(&file->lock);
    spare->next = file->spares;
    file->spares = spare;
    ReleaseSRWLockExclusive(&file->lock);
}

ssize_t pread(int descriptor, void *bytes, size_t length, off_t offset) {
    struct open_file *file = open_file_of(descriptor);
    struct spare_handle *spare = file ? borrow_handle(file, descriptor) : NULL;
    if (!spare) return -1;
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD count = 0;
    bool is_read =
        ReadFile(spare->handle, bytes, (DWORD)min(length, MOST_READ_BYTES), &count, &place) ||
        GetLastError() == ERROR_HANDLE_EOF;
    ssize_t result = is_read ? (ssize_t)count : fail_with_last_error();
    return_handle(file, spare);
    return result;
}

/* ---- Reading ahead: Windows takes no advice, so threads read the bytes into its cache ---- */

struct advice {
    int descriptor;
    off_t offset, end;
};

static TP_CALLBACK_ENVIRON readers;

static void start_readers(void) {
    InitializeThreadpoolEnvironment(&readers);
    PTP_POOL pool = CreateThreadpool(NULL);
    if (pool) SetThreadpoolThreadMaximum(pool, READ_AHEAD_THREADS);
    SetThreadpoolCallbackPool(&readers, pool);
}

static bool is_closing(struct open_file *file) {
    AcquireSRWLockShared(&file->lock);
    bool closing = file->is_closing;
    ReleaseSRWLockShared(&file->lock);
    return closing;
}

static void count_reads_ahead(struct open_file *file, int change) {
    AcquireSRWLockExclusive(&file->lock);
    file->reads_ahead += change;
    file->was_read_ahead = true;
    if (file->reads_ahead == 0) WakeAllConditionVariable(&file->read_ahead_ended);
    ReleaseSRWLockExclusive(&file->lock);
}

static void CALLBACK read_ahead(PTP_CALLBACK_INSTANCE unused, void *argument) {
    (void)unused;
    struct advice *advice = argument;
    struct open_file *file = open_file_of(advice->descriptor);
    char bytes[READ_AHEAD_BYTES];
    for (off_t at = advice->offset; at < advice->end && !is_closing(file); at += sizeof bytes)
        pread(advice->descriptor, bytes, min(advice->end - at, READ_AHEAD_BYTES), at);
    free(advice);
    count_reads_ahead(file, -1);
}

int posix_fadvise(int descriptor, off_t offset, off_t length, int kind) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct open_file *file = open_file_of(descriptor);
    if (!file || kind != POSIX_FADV_WILLNEED) return EINVAL;
    pthread_once(&once, start_readers);
    struct advice *advice = malloc(sizeof *advice);
    if (!advice) return ENOMEM;
    *advice = (struct advice){descriptor, offset, offset + length};
    count_reads_ahead(file, 1);
    if (TrySubmitThreadpoolCallback(read_ahead, advice, &readers)) return 0;
    count_reads_ahead(file, -1);
    free(advice);
    return ENOMEM;
}

void end_reads(struct open_file *file) {
    AcquireSRWLockExclusive(&file->lock);
    file->is_closing = true;
    while (file->reads_ahead > 0)
        SleepConditionVariableSRW(&file->read_ahead_ended, &file->lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&file->lock);
    for (struct spare_handle *spare; (spare = file->spares); free(spare)) {
        file->spares = spare->next;
        CloseHandle(spare->handle);
    }
}
