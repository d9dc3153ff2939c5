/* Invariants, under the lock:
 *  (1) A status line, if shown, is the last thing on the terminal.
 *  (2) Every message starts in the first column. */
#include "tools/io/console.h"

#include "platform/program/terminal.h"
#include "tools/io/lossy_log.h"
#include "tools/io/safe_text.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool never_waits, status_shown;
static _Atomic bool reply_mid_line;

void console_never_wait(void) {
    never_waits = true;
}

static void emit(const char *text) {
    if (never_waits) {
        lossy_log_write(text, strlen(text));
    } else {
        fputs(text, stderr);
        fflush(stderr);
    }
}

/* An `ending` of "" makes it the status line. Without a message, that line is only erased. */
static void show(const char *prefix, const char *message, const char *ending) {
    struct buffer line = {0};
    pthread_mutex_lock(&lock);
    if (status_shown) buffer_add_text(&line, "\r\033[K");
    if ((message || status_shown) && atomic_exchange(&reply_mid_line, false) &&
        isatty(STDERR_FILENO))
        buffer_add_text(&line, "\n");
    status_shown = message && !*ending;
    if (message) {
        buffer_add_text(&line, prefix);
        safe_text_collect((struct safe_text){.hide_controls = true}, message, strlen(message),
                          &line);
        buffer_add_text(&line, ending);
    }
    emit(line.is_out_of_memory ? "ds4-pager: out of memory\n" : buffer_text(&line));
    pthread_mutex_unlock(&lock);
    buffer_free(&line);
}

static void print_line(const char *prefix, const char *format, va_list arguments) {
    char *message;
    if (vasprintf(&message, format, arguments) < 0) message = NULL;
    show(prefix, message ? message : "out of memory", "\n");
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
    struct terminal_size size;
    if (terminal && strcmp(terminal, "dumb") == 0) return 0;
    if (!terminal_measure(STDERR_FILENO, &size)) return 0;
    return size.columns ? size.columns : 80;
}

void console_status(const char *line) {
    show("", line, "");
}

void console_set_mid_line(bool mid_line) {
    reply_mid_line = mid_line;
}
