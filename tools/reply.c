#include "tools/reply.h"

#include "tools/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct reply reply_begin(void) {
    return (struct reply){.text.hide_controls = isatty(STDOUT_FILENO)};
}

static enum outcome deliver(struct reply *reply, const char *text, size_t length) {
    if (length == 0 || reply->closed) return DONE;
    int cause = file_write_all(STDOUT_FILENO, text, length);
    reply->closed = cause != 0;
    reply->mid_line = text[length - 1] != '\n';
    console_set_mid_line(reply->mid_line && reply->text.hide_controls);
    if (cause == 0 || cause == EPIPE) return DONE;
    return cause == EINTR ? INTERRUPTED : failed("cannot write the reply: %s.", strerror(cause));
}

enum outcome reply_add(struct reply *reply, const char *bytes, size_t length) {
    char *text = NULL;
    size_t text_length;
    FILE *stream = open_memstream(&text, &text_length);
    if (!stream) return out_of_memory();
    safe_text_add(&reply->text, bytes, length, stream);
    enum outcome outcome = fclose(stream) ? out_of_memory() : deliver(reply, text, text_length);
    free(text);
    return outcome;
}

enum outcome reply_end(struct reply *reply) {
    return reply->mid_line || reply->text.held_count > 0 ? reply_add(reply, "\n", 1) : DONE;
}
