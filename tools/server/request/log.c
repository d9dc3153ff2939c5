#include "tools/server/request/log.h"

#include "base/buffer.h"

#include <pthread.h>
#include <stdarg.h>
#include <string.h>

enum { MOST_WARNINGS = 1024, WARNING_BYTES = 256 };

static void complain_on_one_line(const char *text) {
    struct buffer line = {0};
    for (size_t length; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, "\n");
        buffer_add(&line, text, length);
        if (text[length]) buffer_add_text(&line, "\\x0a");
    }
    console_complain("%s", buffer_text(&line));
    buffer_free(&line);
}

void warn_once(const char *format, ...) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char warned[MOST_WARNINGS][WARNING_BYTES];
    static size_t count;
    char text[WARNING_BYTES] = "warning: ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), sizeof text - strlen(text), format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < count && strcmp(warned[index], text) != 0) index++;
    if (index == count && count < MOST_WARNINGS) {
        memcpy(warned[count++], text, sizeof text);
        complain_on_one_line(text);
        if (count == MOST_WARNINGS) console_complain("no more warnings about requests follow.");
    }
    pthread_mutex_unlock(&lock);
}

void log_refusal(const char *path, const struct refusal *refusal) {
    char text[sizeof refusal->message + WARNING_BYTES];
    snprintf(text, sizeof text, "%.100s: refused with %u: %s", path, refusal->status,
             refusal->message);
    complain_on_one_line(text);
}
