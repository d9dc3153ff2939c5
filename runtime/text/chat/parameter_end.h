/* Finds where the value of a <parameter> ends. Nothing in it is escaped, so it may hold any markup,
 * and its own closing tag may be missing.
 *
 * A closing tag ends it if more of the call follows, and if it does not match an opening tag within
 * the value. A place where it may or may not end is marked, and the search goes on. A later tag
 * that can only be the value's own shows the mark to be wrong; without one, the mark stands. */
#pragma once

#include "runtime/text/chat/call_markup.h"

struct parameter_end {
    size_t value_end, next; /* `next` is past the closing tag, or zero if there is no such end */
    bool closes_call;       /* all the call's closing tags are there */
};

struct parameter_search {
    /* Set these, and zero the rest. */
    const struct call_rules *rules;
    struct tag opening;
    enum dialect dialect;
    bool is_padded;           /* a line break before the closing tag is not the value's */
    const json_t *properties; /* of the tool's schema, or NULL */
    const json_t *given;      /* has the keys of the parameters so far */
    size_t start, at;
    size_t *rescanned; /* bytes, in the whole reply */

    size_t nested; /* parameters that the value has opened */
    bool quotes_call;
    struct parameter_end mark;
};

/* Gives true with the end in `mark`, or false if it needs more of the reply. */
bool parameter_find_end(struct parameter_search *search, struct scanner scanner);

/* Where the text ends that is part of the value whatever follows. */
size_t parameter_certain_end(const struct parameter_search *search, const char *text);
