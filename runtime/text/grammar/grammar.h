/* A grammar over bytes. A term stands for a set of texts, and grammar_step() gives the term for
 * what may follow one more byte: its Brzozowski derivative. Equal terms have one id, so
 * alternatives that have come to the same place are followed once.
 *
 *     schema_grammar   a JSON Schema to a term; clauses, schema_scalars and schema_containers help
 *     *_terms          strings, numbers, arrays and objects, and values that must be distinct
 *     pattern          a regular expression, through PCRE2, to an automaton
 *     matcher          a reply's place in a term, and the tokens that may come next
 *
 * NEVER matches nothing, and DONE only the empty text. Invariants:
 *  (1) Any term but NEVER matches some text, so no step leads into a dead end.
 *  (2) A step gives UNSURE only if it was taken ROUGHLY. */
#pragma once

#include "runtime/text/grammar/automaton.h"

enum term_kind {
    TERM_TEXT = PLAIN_DATA + 1,
    TERM_THEN,
    TERM_EITHER,
    TERM_REPEAT,
    TERM_RULE,
    TERM_ANYTHING,
    TERM_WITHOUT,
    TERM_INDENT,
    TERM_STRING,
    TERM_NAMES,
    TERM_NUMBER,
    TERM_ARRAY,
    TERM_DISTINCT,
    /* These match no text. */
    OBJECT_PROGRESS,
    KNOWN_PATTERN,
    KNOWN_PRODUCT,
    KNOWN_LANGUAGE,
};

/* A byte, and perhaps these. */
typedef uint32_t symbol;
enum {
    FROM_CONTROL = 256, /* a control token supplies it, so it matches only markup */
    ROUGHLY = 512,      /* forget a value that must be distinct, and be UNSURE once it has ended */
};

enum { MOST_STEP_DEPTH = 2048, KNOWN_STEPS = 1 << 15, KNOWN_CUTS = 64 };
enum { MANY_WAYS = 8 }; /* so many alternatives are worth a shortcut */

struct known_step {
    term from, to;
};

/* Where a step may start to give another result than for the byte before, as bits. */
struct cuts {
    uint64_t words[4];
};

static inline void cut_at(struct cuts *cuts, unsigned byte) {
    cuts->words[byte / 64 % 4] |= (uint64_t)1 << byte % 64;
}

static inline void cut_around(struct cuts *cuts, uint8_t byte) {
    cut_at(cuts, byte);
    cut_at(cuts, byte + 1);
}

struct known_cuts {
    term from;
    uint32_t steps; /* that have been taken from it */
    struct cuts cuts;
};

struct grammar {
    struct terms terms;
    LIST(term) rules;
    LIST(struct automaton) automata;
    LIST(struct language) languages;
    int64_t pattern_work_left;
    term any_json, any_arguments; /* made when first needed; all tools have one syntax */

    /* Two caches, so that the steps within a step do not push out those that were asked for. The
     * symbol follows from the place. */
    struct known_step (*known_steps)[KNOWN_STEPS];
    struct known_cuts known_cuts[KNOWN_CUTS];
    bool knows_steps;
    LIST(uint64_t) ways; /* a stack, of the alternatives being gathered */
    int depth;
};

/* False if memory ran out. Free it either way. */
bool grammar_init(struct grammar *grammar);
void grammar_free(struct grammar *grammar);

/* NULL is an empty text. */
term grammar_text(struct grammar *grammar, const char *text, term next);
term grammar_markup(struct grammar *grammar, const char *text, term next);
term grammar_then(struct grammar *grammar, term first, term next);
term grammar_either(struct grammar *grammar, term one, term other);
/* Any number of times. `repeated` must not match the empty text. */
term grammar_repeat(struct grammar *grammar, term repeated, term next);
term grammar_anything(struct grammar *grammar);
/* The texts of `inner` that do not have `marker` in them. */
term grammar_without(struct grammar *grammar, term inner, const char *marker);
/* JSON's white space: none, one space, or a new line with a bounded indent. */
term grammar_space(struct grammar *grammar, term next);

/* For many alternatives: note grammar->ways.count, add each, and join those from that count on. */
void grammar_add_way(struct grammar *grammar, term way);
term grammar_join_ways(struct grammar *grammar, size_t first);

/* For recursion: stands for what grammar_define() will name, which must not match the empty text.
 */
term grammar_declare(struct grammar *grammar);
void grammar_define(struct grammar *grammar, term declared, term meaning);

static inline bool may_end(term id) {
    return id & 1;
}

/* What `id` starts with: all of its texts begin with one of that term's. */
term grammar_head(const struct grammar *grammar, term id);
/* At least as many as the values that `id` matches, or UNBOUNDED. */
uint32_t grammar_count(struct grammar *grammar, term id);

term grammar_new_step(struct grammar *grammar, term from, symbol next);
void grammar_forget_steps(struct grammar *grammar);

static inline struct known_step *known_step(const struct grammar *grammar, term from, symbol next) {
    return &grammar->known_steps[grammar->depth > 0]
                                [((from * 0x9e3779b1u >> 16) + next) % KNOWN_STEPS];
}

static inline term grammar_step(struct grammar *grammar, term from, symbol next) {
    const struct known_step *known = known_step(grammar, from, next);
    return known->from == from ? known->to : grammar_new_step(grammar, from, next);
}

/* Steps through the bytes, each with the `flags` of a symbol. */
term grammar_follow(struct grammar *grammar, term from, const char *bytes, size_t length,
                    symbol flags);

#define grammar_add(grammar, kind, ends, value)                                                    \
    terms_add(&(grammar)->terms, kind, ends, &(value), sizeof(value))

static inline const void *grammar_data(const struct grammar *grammar, term id) {
    return term_data(&grammar->terms, id);
}

static inline uint32_t grammar_kind(const struct grammar *grammar, term id) {
    return term_entry(&grammar->terms, id)->kind;
}
