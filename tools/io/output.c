#include "tools/io/output.h"

#include "platform/program/terminal.h"
#include "tools/io/interrupt.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum outcome output_flush(void) {
    int cause = standard_output_flush();
    if (cause == 0) return DONE;
    if (interrupt_signal()) return INTERRUPTED;
    return cause == EPIPE ? UNHEARD : failed("cannot write the output: %s.", strerror(cause));
}

struct reply reply_begin(void) {
    return (struct reply){.text.hide_controls = isatty(STDOUT_FILENO)};
}

enum outcome reply_add(struct reply *reply, const char *bytes, size_t length) {
    if (length == 0) return DONE;
    safe_text_add(&reply->text, bytes, length, stdout);
    reply->mid_line = bytes[length - 1] != '\n';
    console_set_mid_line(reply->mid_line && reply->text.hide_controls);
    return output_flush();
}

enum outcome reply_end(struct reply *reply) {
    return reply->mid_line && !ferror(stdout) ? reply_add(reply, "\n", 1) : DONE;
}
