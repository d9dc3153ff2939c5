/* A chat format: how to recognise it in a file, and how it lays a conversation out. */
#pragma once

#include "runtime/text/prompt.h"

/* A checked ds4p_chat. There is at least one message, and each has content. */
struct conversation {
    const ds4p_message *messages;
    size_t count;
    bool thinks;
};

enum thinking { THINKS_NEVER, THINKS_BY_DEFAULT, THINKS_ALWAYS };

struct chat_format {
    const char *name;
    /* A file must have each of these that is set. */
    const char *architecture, *token;
    /* Its template must have each of these. A format with a `token` also fits a file without one.
     */
    const char *template_has[2];

    bool starts_with_bos;   /* even if the file's other prompts do not */
    bool needs_alternation; /* an optional system message, then the user first and last */
    enum thinking thinking;
    /* Writes all that follows BOS. */
    void (*render)(struct prompt *prompt, const struct conversation *conversation);
};

/* The first that fits a file is its format. */
extern const struct chat_format chat_formats[];
extern const size_t chat_format_count;
