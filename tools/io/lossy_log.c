#include "tools/io/lossy_log.h"

#include "base/units.h"
#include "platform/program/terminal.h"

#include <stdio.h>

enum { PATIENCE_MS = 200 }; /* for a reader who is only slow */

static uint64_t lost_lines;
static bool is_losing, is_mid_line;

/* Gives how many bytes went. */
static size_t write_some(const char *bytes, size_t length) {
    size_t count = standard_error_offer(bytes, length, is_losing ? 0 : PATIENCE_MS);
    if (count > 0) is_mid_line = bytes[count - 1] != '\n';
    return count;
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

void lossy_log_write(const char *bytes, size_t length) {
    if (is_losing) tell_of_loss();
    size_t done = 0;
    while (done < length && !is_losing) {
        size_t count = write_some(bytes + done, length - done);
        is_losing = count == 0;
        done += count;
    }
    for (; done < length; done++) lost_lines += bytes[done] == '\n';
}
