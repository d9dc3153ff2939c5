#include "platform/program/terminal.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

void terminal_prepare(void) {
    static char buffer[BUFSIZ];
    setvbuf(stderr, buffer, _IOLBF, sizeof buffer);
}

bool terminal_measure(int descriptor, struct terminal_size *size) {
    struct winsize window = {0};
    bool is_terminal = ioctl(descriptor, TIOCGWINSZ, &window) == 0;
    *size = (struct terminal_size){window.ws_col, window.ws_row};
    return is_terminal;
}

bool terminal_is_capable(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && kind && *kind && strcmp(kind, "dumb") != 0;
}

int standard_output_flush(void) {
    if (fflush(stdout) == 0 && !ferror(stdout)) return 0;
    int cause = errno;
    __fpurge(stdout); /* or exit() would block on it again */
    return cause ? cause : EIO;
}

/* The descriptor is shared with other processes, so it cannot be made non-blocking. But a pipe that
 * polls as writable takes PIPE_BUF bytes at once. */
size_t standard_error_offer(const char *bytes, size_t length, int milliseconds) {
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&log, 1, milliseconds) <= 0) return 0;
    ssize_t count = write(log.fd, bytes, length < PIPE_BUF ? length : PIPE_BUF);
    return count > 0 ? (size_t)count : 0;
}
