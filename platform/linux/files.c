#include "platform/files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

/* The flag is cleared again for io_uring's sake. */
int file_open_promptly(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0) fcntl(descriptor, F_SETFL, 0);
    return descriptor;
}

int file_reopen_direct(int descriptor) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return open(path, O_RDONLY | O_CLOEXEC | O_DIRECT);
}

bool file_is_in_memory(int descriptor) {
    struct statfs system;
    return fstatfs(descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

bool file_is_uncached_at(int descriptor, uint64_t offset) {
    char byte;
    return preadv2(descriptor, &(struct iovec){&byte, 1}, 1, (off_t)offset, RWF_NOWAIT) < 0 &&
           errno == EAGAIN;
}

bool file_is_ours(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_uid == geteuid();
}

bool file_touch(const char *path) {
    return utimensat(AT_FDCWD, path, NULL, 0) == 0;
}

bool file_claim(int descriptor) {
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0;
}

bool file_is_claimed(int descriptor) {
    return flock(descriptor, LOCK_SH | LOCK_NB) != 0;
}

bool file_take_lock(int descriptor) {
    return file_claim(descriptor);
}
