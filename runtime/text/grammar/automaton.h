/* A set of strings as a table: for each state and class of characters, the next state. Unlike a
 * partial match, a table tells whether a string can still be completed, and in how many characters.
 *
 * Builders spend the work of `scratch`, and leave any trouble there. Free what they fill either
 * way.
 */
#pragma once

#include "runtime/text/grammar/characters.h"
#include "runtime/text/grammar/terms.h"

#define UNBOUNDED UINT32_MAX
/* NUL and surrogates, over which JSON's parsers differ. No string has them. */
#define NO_CLASS UINT32_MAX

typedef LIST(uint32_t) number_list;

/* Sorts all characters into classes, each a set of intervals. */
struct alphabet {
    number_list starts, classes; /* of the intervals, in order */
    number_list examples;        /* a character of each class */
};

/* Give `starts` a character wherever a class may change, in any order. Then start, split, finish.
 */
void alphabet_start(struct alphabet *alphabet, struct terms *scratch);
/* Parts the characters that `label` tells apart. Its results are below `labels`. */
void alphabet_split(struct alphabet *alphabet, uint32_t (*label)(const void *user, uint32_t code),
                    const void *user, size_t labels, struct terms *scratch);
void alphabet_finish(struct alphabet *alphabet);

size_t alphabet_interval(const struct alphabet *alphabet, uint32_t code);
struct code_range alphabet_range(const struct alphabet *alphabet, size_t interval);

/* State 0 is the start. */
struct automaton {
    struct alphabet alphabet;
    number_list next;
    number_list shortest; /* for each state, the fewest characters that complete it; or UNBOUNDED */
};

/* Any machine with finitely many states, which are terms of `scratch`. */
struct explorer {
    term (*step)(void *user, term state, uint32_t example);
    bool (*accepts)(void *user, term state);
    void *user;
};

enum { EXPLORED_STATE = PLAIN_DATA + 1, FIRST_FREE_KIND };

/* Fills in the table of an automaton that has its alphabet. */
void automaton_explore(struct automaton *automaton, struct explorer explorer, term start,
                       struct terms *scratch);
void automaton_of_any(struct automaton *automaton, struct terms *scratch);
/* The strings of `one` that `other` has, or those that it lacks. */
void automaton_of_both(struct automaton *automaton, const struct automaton *one,
                       const struct automaton *other, bool other_has, struct terms *scratch);
void automaton_free(struct automaton *automaton);

static inline uint32_t automaton_next(const struct automaton *automaton, uint32_t state,
                                      uint32_t class) {
    return automaton->next.items[state * automaton->alphabet.examples.count + class];
}

bool automaton_accepts(const struct automaton *automaton, const char *text, size_t length);

/* The strings of an automaton whose lengths are within bounds. */
struct language {
    struct automaton automaton; /* borrowed */
    uint32_t least, most;
    bool *completes; /* for each length below `least` and each state; for the owner to free */
};

void language_prepare(struct language *language, struct terms *scratch);
bool language_may_complete(const struct language *language, uint32_t state, uint32_t length);
