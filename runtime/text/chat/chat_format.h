/* A chat format: how to recognise it in a file, how it lays a conversation out, and how its replies
 * are read. Each family has a file in formats/, and gives the text that its own template does. */
#pragma once

#include "runtime/text/chat/calls.h"
#include "runtime/text/chat/conversation.h"

enum thinking { THINKS_NEVER, THINKS_BY_DEFAULT, THINKS_ALWAYS };

/* What a reply's text is at some point. As bits, they make sets. */
enum zone {
    ZONE_OPENING = 1, /* nothing but white space so far; anything else makes it text */
    ZONE_REASONING = 2,
    ZONE_TEXT = 4,
    ZONE_HIDDEN = 8, /* a header, which is dropped */
    ZONE_CALLS = 16, /* entered by call_syntax.open, and never left */
};

/* Text that takes a reply to another zone, and is not shown. */
struct marker {
    const char *text;
    unsigned from;
    enum zone to;
    bool trims; /* nor is the white space around it */
};

enum { MOST_MARKERS = 8 };

struct reply_syntax {
    enum zone start; /* when thinking; any other reply starts as text */
    struct marker markers[MOST_MARKERS];
    /* What a constrained reply has around its reasoning and before its text or its calls. NULL is
     * nothing. */
    const char *think_open, *think_close, *text_open, *calls_open;
};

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
    bool states_effort; /* its prompt asks for low or medium effort, so reasoning needs no cap */
    /* Writes all that follows BOS. */
    void (*render)(struct prompt *prompt, const struct conversation *conversation);
    const struct reply_syntax *reply; /* NULL if it never thinks */
    const struct call_syntax *calls;  /* NULL if it has no tools */
};

extern const struct chat_format deepseek4_format, harmony_format, qwen3_5_format, qwen3_6_format,
    qwen3_format, qwen3_thinking_format, qwen3_coder_format, chatml_format, granite_3_0_format,
    granite_3_1_format, olmoe_format, mixtral_format, mixtral_v3_format;

static inline const char *role_name(ds4p_role role) {
    static const char *const names[] = {[DS4P_ROLE_USER] = "user",
                                        [DS4P_ROLE_ASSISTANT] = "assistant",
                                        [DS4P_ROLE_SYSTEM] = "system",
                                        [DS4P_ROLE_TOOL] = "tool"};
    return names[role];
}
