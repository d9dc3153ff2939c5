/* Respells an ECMA-262 regular expression for PCRE2's DFA matcher, as pattern.c needs it:
 *
 *  - `.`, `\s` and escapes keep ECMA's meanings, and no group captures.
 *  - Each lookahead becomes a part of its own, and leaves behind a callout with its number.
 *  - `x+` becomes `xx*`. The matcher counts the former's rounds, and so never repeats a state. */
#pragma once

#include "runtime/text/grammar/automaton.h"

enum { MOST_PARTS = 32 };

struct pattern_part {
    LIST(char) text;
    bool is_negative;
};

struct pattern_syntax {
    struct pattern_part parts[MOST_PARTS]; /* the pattern itself, then its lookaheads */
    size_t part_count;
    bool ignores_case;
    number_list atoms;      /* the texts that match one character, as terms */
    number_list properties; /* likewise, each \p{...} */
    number_list cuts;       /* where else an atom may start or stop matching */
};

/* Gives NULL, or what is wrong as a clause that starts with "which". Free `syntax` either way. */
const char *pattern_syntax_read(const char *pattern, size_t length, struct pattern_syntax *syntax,
                                struct terms *scratch);
void pattern_syntax_free(struct pattern_syntax *syntax);
