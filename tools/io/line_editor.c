#include "tools/io/line_editor.h"

#include "base/text.h"
#include "tools/io/files.h"
#include "tools/io/interrupt.h"

#include "platform/program/line_input.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static const char *history_path(const struct line_editor *editor) {
    return editor->history_path[0] ? editor->history_path : NULL;
}

enum outcome line_editor_open(struct line_editor *editor, bool saves_history) {
    *editor = (struct line_editor){0};
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        editor->piped = text_stream(dup(STDIN_FILENO));
        return editor->piped ? DONE : failed("cannot read the input: %s.", strerror(errno));
    }
    if (!saves_history || !path_in_home(editor->history_path, "XDG_STATE_HOME", ".local/state",
                                        "ds4-pager/chat-history"))
        editor->history_path[0] = '\0';
    editor->terminal = line_input_open(history_path(editor));
    return editor->terminal ? DONE : out_of_memory();
}

void line_editor_close(struct line_editor *editor) {
    if (editor->terminal) line_input_close(editor->terminal);
    text_close(editor->piped);
}

static bool read_piped(struct line_editor *editor, struct buffer *line) {
    for (int byte = 0; byte != '\n' && (byte = text_take(editor->piped)) != EOF;)
        buffer_add(line, &(char){(char)byte}, 1);
    int cause = line->is_out_of_memory ? ENOMEM : text_failure(editor->piped);
    if (cause && cause != EINTR)
        editor->outcome = failed("cannot read the input: %s.", text_strerror(cause));
    else if (memchr(buffer_text(line), 0, line->length))
        editor->outcome = failed("the input has a NUL, so it is UTF-16 without a byte-order mark, "
                                 "or not text. Send UTF-8.");
    return line->length > 0 && editor->outcome == DONE;
}

static bool add_line(struct line_editor *editor, struct buffer *message) {
    struct buffer piped = {0};
    const char *line;
    if (editor->terminal) {
        line = line_input_read(editor->terminal, editor->continues ? "  " : "> ",
                               console_columns() > 0);
        if (!line) putchar('\n');
    } else {
        line = read_piped(editor, &piped) ? piped.bytes : NULL;
    }
    size_t length = line ? strlen(line) : 0;
    while (length > 0 && strchr("\r\n", line[length - 1])) length--;
    if (line) buffer_add(message, line, length);
    editor->has_ended = !line;
    buffer_free(&piped);
    return !editor->has_ended;
}

static void remember(struct line_editor *editor, const char *message) {
    const char *path = history_path(editor);
    if (path) file_make_parents(path);
    if (line_input_remember(editor->terminal, message, path)) return;
    console_complain("warning: cannot write %s, so the history will not be kept.", path);
    editor->history_path[0] = '\0';
}

bool line_editor_read(struct line_editor *editor, struct buffer *message) {
    buffer_drop(message, message->length);
    editor->continues = false;
    while (add_line(editor, message) && message->length > 0) {
        editor->continues = true;
        if (message->bytes[message->length - 1] != '\\') break;
        message->bytes[message->length - 1] = '\n';
    }
    if (message->length > 0 && editor->terminal && !interrupt_signal())
        remember(editor, message->bytes);
    return !interrupt_signal() && editor->outcome == DONE &&
           (message->length > 0 || !editor->has_ended);
}
