#include "tools/io/lossy_stream.h"

#include "base/bounds.h"
#include "base/units.h"

#include <limits.h>
#include <poll.h>
#include <unistd.h>

enum { PATIENCE_MS = 200 }; /* for a reader who is only slow */

/* Under the stream's lock, which ThreadSanitizer cannot see. */
static _Atomic uint64_t lost_lines;
static _Atomic bool is_losing, is_mid_line;

/* The descriptor is shared with other processes, so it cannot be made non-blocking. But a pipe that
 * polls as writable takes PIPE_BUF bytes at once. Gives how many went. */
static size_t write_some(const char *bytes, size_t length) {
    struct pollfd log = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&log, 1, is_losing ? 0 : PATIENCE_MS) <= 0) return 0;
    ssize_t count = write(log.fd, bytes, smaller(length, PIPE_BUF));
    if (count <= 0) return 0;
    is_mid_line = bytes[count - 1] != '\n';
    return (size_t)count;
}

static void tell_of_loss(void) {
    char line[200];
    int length =
        snprintf(line, sizeof line,
                 "%sds4-pager: warning: the log has lost %s line%s, as nothing was reading "
                 "it. Send it to a file, or keep reading.\n",
                 is_mid_line ? "\n" : "", format_count(lost_lines).text, plural(lost_lines));
    if (lost_lines > 0 && write_some(line, length) == 0) return;
    lost_lines = 0;
    is_losing = false;
}

static ssize_t write_or_drop(void *unused, const char *bytes, size_t length) {
    (void)unused;
    if (is_losing) tell_of_loss();
    size_t done = 0;
    while (done < length && !is_losing) {
        size_t count = write_some(bytes + done, length - done);
        is_losing = count == 0;
        done += count;
    }
    for (; done < length; done++) lost_lines += bytes[done] == '\n';
    return (ssize_t)length;
}

FILE *lossy_stream_open(void) {
    static char buffer[BUFSIZ];
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_or_drop});
    if (stream) setvbuf(stream, buffer, _IOLBF, sizeof buffer);
    return stream;
}
