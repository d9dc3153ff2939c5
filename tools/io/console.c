/* Invariants, under the stream's lock:
 *  (1) A status line, if shown, is the last thing on the terminal.
 *  (2) Every message starts in the first column. */
#include "tools/io/console.h"

#include "tools/io/lossy_stream.h"
#include "tools/io/safe_text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static FILE *stream;
static _Atomic bool status_shown, reply_mid_line;

void console_open(void) {
    static char buffer[BUFSIZ];
    stream = stderr;
    setvbuf(stream, buffer, _IOLBF, sizeof buffer);
}

bool console_never_wait(void) {
    FILE *lossy = lossy_stream_open();
    if (lossy) stream = lossy;
    return lossy != NULL;
}

static void start_line(void) {
    if (status_shown) fputs("\r\033[K", stream);
    if (reply_mid_line && isatty(STDERR_FILENO)) fputc('\n', stream);
    status_shown = reply_mid_line = false;
}

static void print_line(const char *prefix, const char *format, va_list arguments) {
    char *message;
    if (vasprintf(&message, format, arguments) < 0) message = NULL;
    flockfile(stream);
    start_line();
    fputs(prefix, stream);
    safe_text_print(message ? message : "out of memory", stream);
    fputc('\n', stream);
    funlockfile(stream);
    free(message);
}

void console_note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("", format, arguments);
    va_end(arguments);
}

void console_complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line("ds4-pager: ", format, arguments);
    va_end(arguments);
}

int console_columns(void) {
    const char *terminal = getenv("TERM");
    struct winsize size;
    if (terminal && strcmp(terminal, "dumb") == 0) return 0;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
    return size.ws_col ? size.ws_col : 80;
}

void console_status(const char *line) {
    flockfile(stream);
    if (line || status_shown) start_line();
    if (line) safe_text_print(line, stream);
    status_shown = line != NULL;
    fflush(stream);
    funlockfile(stream);
}

void console_set_mid_line(bool mid_line) {
    reply_mid_line = mid_line;
}
