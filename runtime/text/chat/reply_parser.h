/* Sorts a reply's bytes into reasoning, text and calls. It works a byte at a time, so the result
 * does not depend on where the stream is cut. */
#pragma once

#include "runtime/text/chat/chat_format.h"

struct reply_parser {
    /* Set these, then call reply_parser_start(). */
    const struct chat_format *format; /* NULL for plain text */
    json_t *tools;                    /* those that may be called, or NULL */
    ds4p_reply_callback *on_part;
    void *user;

    struct marker markers[MOST_MARKERS + 1];
    size_t marker_count;
    enum zone zone;
    bool skips_space;
    unsigned char partial[4]; /* of a character */
    size_t partial_count;
    LIST(char) pending; /* not yet given out: it may start a marker, or it holds calls */
    bool is_out_of_memory;
};

void reply_parser_start(struct reply_parser *parser, bool thinks);
void reply_parser_add(struct reply_parser *parser, const char *bytes, size_t length);
void reply_parser_end(struct reply_parser *parser);
void reply_parser_free(struct reply_parser *parser);

/* Whether a control token's spelling is part of the syntax, rather than to be dropped. */
bool reply_parser_wants(const struct reply_parser *parser, const char *spelling);
