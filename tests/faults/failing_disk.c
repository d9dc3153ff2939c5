/* While the file that $FAILING_DISK names exists, the reads of `--io threads` fail. The main
 * thread's do not, so a step fails part of the way through its layers. With $FAILING_READS, the
 * file is removed after so many have failed. */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
__attribute__((visibility("default"))) ssize_t pread(int fd, void *to, size_t bytes, off_t offset) {
    const char *sign = getenv("FAILING_DISK");
    if (!sign || gettid() == getpid() || access(sign, F_OK) != 0)
        return syscall(SYS_pread64, fd, to, bytes, offset);
    static _Atomic long failed;
    const char *most = getenv("FAILING_READS");
    long period = most ? strtol(most, NULL, 10) : 0;
    if (period > 0 && ++failed % period == 0) unlink(sign);
    errno = EIO;
    return -1;
}
