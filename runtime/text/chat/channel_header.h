/* The header of a message in Harmony, as in
 *
 *     <|end|><|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>
 *
 * Its parts come in any order, and any may be missing. */
#pragma once

#include "runtime/text/chat/call_markup.h"

struct channel_header {
    bool is_analysis;      /* stays as it was given, unless the header says otherwise */
    struct span recipient; /* a tool's name, or empty */
};

bool is_header_marker(const char *spelling);

/* Moves past one of a header's control tokens, if one is next. */
bool scan_header_marker(struct scanner *scanner);

/* Whether a header starts here with its recipient, and so with no control token. */
bool sees_recipient(struct scanner scanner, const struct call_rules *rules);

/* Moves to the body of the message. */
void scan_header(struct scanner *scanner, const struct call_rules *rules,
                 struct channel_header *header);
