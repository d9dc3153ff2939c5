/* Follows a text through a grammar, and tells which tokens may come next. It is quick enough to be
 * asked about a whole vocabulary, since most bytes then take a step that the grammar knows. */
#pragma once

#include "ds4pager/pager.h"
#include "runtime/text/grammar/grammar.h"

struct matcher {
    struct grammar *grammar;
    term rest; /* what may follow the text so far */
    term head; /* the innermost part of that, which is all that most tokens touch */
    bool is_in_names;
    /* If the head is many alternatives, a token that one of them takes spares the others' steps. */
    const term *ways;
    size_t way_count, witness;
    struct terms_mark before_trials;
};

void matcher_start(struct matcher *matcher, struct grammar *grammar, term start);

static inline bool matcher_may_end(const struct matcher *matcher) {
    return may_end(matcher->rest);
}

/* A control token's bytes match only markup. */
bool matcher_allows(struct matcher *matcher, const char *bytes, size_t length, bool is_control);
/* Moves on if it allows them. */
bool matcher_take(struct matcher *matcher, const char *bytes, size_t length, bool is_control);

/* Call this after each round of questions, and after each token taken. Their work is bounded, and
 * the answers count for nothing if this fails. */
ds4p_status matcher_settle(struct matcher *matcher, ds4p_error *error);
