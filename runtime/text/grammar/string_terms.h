/* Terms for what is inside a string, without its quotes. With `is_json` it has JSON's escapes, and
 * otherwise it is bare UTF-8. */
#pragma once

#include "runtime/text/grammar/grammar.h"

/* One of a grammar's automata. */
typedef uint32_t string_set;

enum { ANY_STRING = 0 };
#define NO_STRING_SET UINT32_MAX

bool strings_init(struct grammar *grammar);
void strings_free(struct grammar *grammar);

/* These give NO_STRING_SET, and say why in a clause that starts with "which", if the set cannot be
 * worked out. That spoils nothing else. A NUL follows `pattern`. */
string_set strings_matching(struct grammar *grammar, const char *pattern, size_t length,
                            const char **complaint);
string_set strings_in_both(struct grammar *grammar, string_set one, string_set other,
                           bool other_has, const char **complaint);

bool strings_are_none(const struct grammar *grammar, string_set set);
bool strings_include(const struct grammar *grammar, string_set set, const char *text,
                     size_t length);

/* Lengths are in characters. */
term string_term(struct grammar *grammar, string_set set, uint32_t least, uint32_t most,
                 bool is_json);
term string_step(struct grammar *grammar, term from, uint8_t byte);
/* These add to `cuts`, or give false if they cannot tell. */
bool string_cuts(const struct grammar *grammar, term from, struct cuts *cuts);
bool names_cuts(const struct grammar *grammar, term from, struct cuts *cuts);

/* ---- One of a list: an enum's values, or an object's keys ---- */

struct listed_name {
    const char *text; /* in the grammar's terms */
    uint64_t start;   /* its first bytes, as a number that sorts as they do */
    uint32_t length;
    uint32_t meaning; /* the user's */
};

typedef LIST(struct listed_name) name_list;

void names_add(struct grammar *grammar, name_list *names, const char *text, size_t length,
               uint32_t meaning);
/* Sorts them, and drops repeats. Gives them as a term that holds an array. */
term names_table(struct grammar *grammar, name_list *names);

term names_term(struct grammar *grammar, term table, bool is_json);
/* Only those whose bit is set in the array of uint64_t that `allowed` holds. What follows a name is
 * up to object_step_past_name(). */
term keys_term(struct grammar *grammar, term table, term allowed, term progress, bool is_json);
term names_step(struct grammar *grammar, term from, symbol next);
uint32_t names_count(const struct grammar *grammar, term id);
/* A shortcut past the steps, which for a long list are too many to know. If the names of `from` are
 * many and in JSON and the bytes are plain, gives true and tells whether a name goes on with them.
 */
bool names_look_up(const struct grammar *grammar, term from, const char *bytes, size_t length,
                   bool *is_found);
