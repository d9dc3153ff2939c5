/* Sorts a reply's bytes into reasoning, text and calls, by the rules of docs/replies.md.
 *
 *   scanner.h          why the result does not depend on where the stream is cut
 *   call_markup.h      tags, and what begins a call
 *   call_reader.h      one call; it uses parameter_end.h, parameter_value.h, json_mender.h and
 *                      call_object.h
 *   channel_header.h   Harmony's headers
 *   reply_parts.h      what the caller is given, and when */
#pragma once

#include "runtime/text/chat/chat_format.h"
#include "runtime/text/chat/reply_parts.h"

enum zone { ZONE_TEXT, ZONE_REASONING, ZONE_HEADER };

/* What the prose so far says of any markup that comes next. */
struct prose {
    bool has_words, line_has_words;
    bool in_fence, in_span; /* of code, as Markdown has them */
    unsigned leading_ticks;
    bool mentions_thinking; /* this line has <think> as a word */
};

struct reply_parser {
    const struct reply_syntax *syntax; /* NULL if the format never thinks */
    struct call_rules rules;           /* has no syntax if no tool may be called */
    bool has_schema;                   /* so markup in the text is part of its JSON */
    bool is_constrained;               /* so only the whole of `think_close` ends the reasoning */
    enum zone first_zone;
    /* From this byte on, <think> opens nothing. Zero is never. */
    size_t thinking_ends_at;

    LIST(char) text;          /* the whole reply */
    unsigned char partial[4]; /* of a character */
    size_t partial_count;
    /* given <= words_end <= at. What lies between the last two is white space, which goes with the
     * markup if that comes next. A call that is being read starts at `at`. */
    size_t given, words_end, at;
    size_t searched; /* for the end of the thinking */
    size_t rescanned;

    enum zone zone;
    bool skips_space;
    bool was_analysis; /* the message before this header, or that of this call */
    bool has_thought, has_text;
    struct prose prose;
    bool is_in_call;
    bool awaits_closer; /* text came after a call, before the tag that closes its block */
    struct call_reader reader;
    struct span rehearsal; /* the held calls with which the reasoning ended */
    struct reply_parts parts;
};

/* `format` and `conversation` are NULL for plain text. */
void reply_parser_start(struct reply_parser *parser, const struct chat_format *format,
                        const struct conversation *conversation, ds4p_reply_callback *on_part,
                        void *user);
void reply_parser_add(struct reply_parser *parser, const char *bytes, size_t length);
void reply_parser_end(struct reply_parser *parser, enum reply_end ending);
void reply_parser_free(struct reply_parser *parser);

static inline bool reply_parser_is_out_of_memory(const struct reply_parser *parser) {
    return parser->parts.is_out_of_memory;
}

/* Whether a control token's spelling is part of the syntax, rather than to be dropped. */
bool reply_parser_wants(const struct reply_parser *parser, const char *spelling);

/* Whether the reply would have text or a call, if the model ended it now. It may read it again. */
bool reply_parser_would_answer(const struct reply_parser *parser);
