/* Reads messages from stdin. On a terminal they can be edited, and are kept in a history. */
#pragma once

#include "base/buffer.h"
#include "tools/io/outcome.h"

#include <limits.h>

struct line_editor {
    struct line_input *terminal; /* NULL unless stdin and stdout are terminals */
    struct text_stream *piped;   /* stdin, otherwise */
    char history_path[PATH_MAX]; /* or empty */
    bool continues, has_ended;
    enum outcome outcome; /* FAILED once the input has proved not to be text */
};

enum outcome line_editor_open(struct line_editor *editor, bool saves_history);
void line_editor_close(struct line_editor *editor);

/* A line, with those that follow it while each ends in a backslash. Pasted lines stay together.
 * False at the end of the input, if it cannot be read, or if a signal came. */
bool line_editor_read(struct line_editor *editor, struct buffer *message);
