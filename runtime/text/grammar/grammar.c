#include "runtime/text/grammar/grammar.h"

#include "runtime/text/grammar/container_terms.h"
#include "runtime/text/grammar/distinct_terms.h"
#include "runtime/text/grammar/number_terms.h"

#include <stdlib.h>
#include <string.h>

/* Finding cuts costs about a step, so it waits until a term has had a few. */
enum { STEPS_BEFORE_CUTS = 3, MOST_CUT_DEPTH = 8 };
enum { MOST_INDENT = 64, BUILDING_WORK = 4 << 20, PATTERN_WORK = 8 << 20 };

struct text {
    term bytes;
    uint32_t at, is_markup;
};

struct pair {
    term first, next;
};

struct without {
    term inner, marker;
    uint32_t seen;
};

bool grammar_init(struct grammar *grammar) {
    *grammar = (struct grammar){.known_steps = calloc(2, sizeof *grammar->known_steps),
                                .pattern_work_left = PATTERN_WORK};
    return terms_init(&grammar->terms, BUILDING_WORK) && grammar->known_steps &&
           strings_init(grammar);
}

void grammar_free(struct grammar *grammar) {
    strings_free(grammar);
    terms_free(&grammar->terms);
    free(grammar->rules.items);
    free(grammar->ways.items);
    free(grammar->known_steps);
}

/* ---- Building ---- */

static term spell(struct grammar *grammar, const char *bytes, bool is_markup, term next) {
    if (!bytes || !*bytes || next == NEVER) return next;
    struct text text = {terms_add_data(&grammar->terms, bytes, strlen(bytes)), 0, is_markup};
    return grammar_then(grammar, grammar_add(grammar, TERM_TEXT, false, text), next);
}

term grammar_text(struct grammar *grammar, const char *text, term next) {
    return spell(grammar, text, false, next);
}

term grammar_markup(struct grammar *grammar, const char *text, term next) {
    return spell(grammar, text, true, next);
}

term grammar_then(struct grammar *grammar, term first, term next) {
    if (first == NEVER || next == NEVER) return NEVER;
    if (first == DONE) return next;
    if (first == UNSURE || next == DONE) return first;
    struct pair pair = {first, next};
    return grammar_add(grammar, TERM_THEN, may_end(first) && may_end(next), pair);
}

/* A way has its first part in the upper half and the rest in the lower, so that sorting brings
 * together those that begin alike. */
void grammar_add_way(struct grammar *grammar, term way) {
    if (way == NEVER) return;
    const struct term_entry *entry = term_entry(&grammar->terms, way);
    if (entry->kind == TERM_EITHER) {
        const term *ways = entry->data;
        for (size_t i = 0; i < entry->size / sizeof *ways; i++) grammar_add_way(grammar, ways[i]);
        return;
    }
    struct pair pair =
        entry->kind == TERM_THEN ? *(const struct pair *)entry->data : (struct pair){way, DONE};
    if (terms_spend(&grammar->terms, 1))
        terms_push(&grammar->terms, &grammar->ways, (uint64_t)pair.first << 32 | pair.next);
}

static int compare_ways(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static bool go_deeper(struct grammar *grammar) {
    return terms_require(&grammar->terms, ++grammar->depth <= MOST_STEP_DEPTH, TOO_DEEP);
}

/* One term for the ways from `*at` on that begin alike. They part only after that beginning. */
static term join_alike(struct grammar *grammar, size_t *at, size_t end) {
    uint64_t way = grammar->ways.items[*at];
    size_t first = *at;
    while (*at < end && grammar->ways.items[*at] >> 32 == way >> 32) ++*at;
    if (grammar->ways.items[*at - 1] == way) return grammar_then(grammar, way >> 32, (term)way);
    for (size_t i = first; i < *at; i++) grammar_add_way(grammar, (term)grammar->ways.items[i]);
    return grammar_then(grammar, way >> 32, grammar_join_ways(grammar, end));
}

term grammar_join_ways(struct grammar *grammar, size_t first) {
    size_t end = grammar->ways.count, count = 0;
    bool ends = false, is_unsure = false;
    term joined = NEVER;
    if (go_deeper(grammar) && end > first) {
        qsort(grammar->ways.items + first, end - first, sizeof(uint64_t), compare_ways);
        /* The results are packed over the ways that have been read. */
        for (size_t at = first; at < end; count++) {
            joined = join_alike(grammar, &at, end);
            memcpy((char *)(grammar->ways.items + first) + count * sizeof joined, &joined,
                   sizeof joined);
            ends |= may_end(joined);
            is_unsure |= joined == UNSURE;
        }
    }
    grammar->depth--;
    grammar->ways.count = first;
    if (is_unsure || count < 2) return is_unsure ? UNSURE : joined;
    return terms_add(&grammar->terms, TERM_EITHER, ends, grammar->ways.items + first,
                     count * sizeof joined);
}

term grammar_either(struct grammar *grammar, term one, term other) {
    if (one == NEVER || other == NEVER || one == other) return one == NEVER ? other : one;
    size_t first = grammar->ways.count;
    grammar_add_way(grammar, one);
    grammar_add_way(grammar, other);
    return grammar_join_ways(grammar, first);
}

term grammar_repeat(struct grammar *grammar, term repeated, term next) {
    if (repeated == NEVER) return next;
    return grammar_then(grammar, grammar_add(grammar, TERM_REPEAT, true, repeated), next);
}

term grammar_anything(struct grammar *grammar) {
    return terms_add(&grammar->terms, TERM_ANYTHING, true, NULL, 0);
}

static term add_without(struct grammar *grammar, struct without without) {
    if (without.inner == NEVER) return NEVER;
    return grammar_add(grammar, TERM_WITHOUT, may_end(without.inner), without);
}

term grammar_without(struct grammar *grammar, term inner, const char *marker) {
    term bytes = terms_add_data(&grammar->terms, marker, strlen(marker));
    return add_without(grammar, (struct without){inner, bytes, 0});
}

static term indent(struct grammar *grammar, uint32_t most) {
    return most > 0 ? grammar_add(grammar, TERM_INDENT, true, most) : DONE;
}

term grammar_space(struct grammar *grammar, term next) {
    term some = grammar_either(grammar, grammar_text(grammar, " ", DONE),
                               grammar_text(grammar, "\n", indent(grammar, MOST_INDENT)));
    return grammar_then(grammar, grammar_either(grammar, some, DONE), next);
}

term grammar_declare(struct grammar *grammar) {
    uint32_t rule = grammar->rules.count;
    if (!terms_push(&grammar->terms, &grammar->rules, NEVER)) return NEVER;
    return grammar_add(grammar, TERM_RULE, false, rule);
}

void grammar_define(struct grammar *grammar, term declared, term meaning) {
    if (declared == NEVER) return;
    grammar->rules.items[*(const uint32_t *)grammar_data(grammar, declared)] = meaning;
    grammar_forget_steps(grammar);
}

/* ---- Looking inside ---- */

term grammar_head(const struct grammar *grammar, term id) {
    while (grammar_kind(grammar, id) == TERM_THEN)
        id = ((const struct pair *)grammar_data(grammar, id))->first;
    return id;
}

static uint32_t at_most_unbounded(uint64_t count) {
    return count < UNBOUNDED ? count : UNBOUNDED;
}

uint32_t grammar_count(struct grammar *grammar, term id) {
    const term *parts = grammar_data(grammar, id);
    uint64_t count = 0;
    if (!terms_spend(&grammar->terms, 1)) return UNBOUNDED;
    switch (grammar_kind(grammar, id)) {
    case PLAIN_DATA:
    case TERM_TEXT:
        return id != NEVER;
    case TERM_THEN:
        count = grammar_count(grammar, parts[0]);
        return count == UNBOUNDED ? UNBOUNDED
                                  : at_most_unbounded(count * grammar_count(grammar, parts[1]));
    case TERM_EITHER:
        for (size_t i = 0; i < term_count(&grammar->terms, id, term) && count < UNBOUNDED; i++)
            count += grammar_count(grammar, parts[i]);
        return at_most_unbounded(count);
    case TERM_NAMES:
        return names_count(grammar, id);
    case TERM_NUMBER:
        return number_count(grammar, id);
    default:
        return UNBOUNDED;
    }
}

/* ---- Stepping ---- */

static term text_step(struct grammar *grammar, struct text text, symbol next) {
    const uint8_t *bytes = grammar_data(grammar, text.bytes);
    if (bytes[text.at++] != (uint8_t)next || (next & FROM_CONTROL && !text.is_markup)) return NEVER;
    return bytes[text.at] ? grammar_add(grammar, TERM_TEXT, false, text) : DONE;
}

static term then_step(struct grammar *grammar, struct pair pair, symbol next) {
    term within = grammar_then(grammar, grammar_step(grammar, pair.first, next), pair.next);
    if (!may_end(pair.first)) return within;
    return grammar_either(grammar, within, grammar_step(grammar, pair.next, next));
}

/* False if any byte may differ from the last. */
static bool find_cuts(struct grammar *grammar, term id, struct cuts *cuts, int depth) {
    const void *data = grammar_data(grammar, id);
    const struct text *text = data;
    const struct without *without = data;
    const term *parts = data;
    if (depth == MOST_CUT_DEPTH || !terms_spend(&grammar->terms, 1)) return false;
    switch (grammar_kind(grammar, id)) {
    case PLAIN_DATA:
        return true;
    case TERM_TEXT:
        cut_around(cuts, ((const uint8_t *)grammar_data(grammar, text->bytes))[text->at]);
        return true;
    case TERM_THEN:
        return find_cuts(grammar, parts[0], cuts, depth + 1) &&
               (!may_end(parts[0]) || find_cuts(grammar, parts[1], cuts, depth + 1));
    case TERM_EITHER:
        for (size_t i = 0; i < term_count(&grammar->terms, id, term); i++)
            if (!find_cuts(grammar, parts[i], cuts, depth + 1)) return false;
        return true;
    case TERM_WITHOUT:
        for (const uint8_t *at = grammar_data(grammar, without->marker); *at; at++)
            cut_around(cuts, *at);
        return find_cuts(grammar, without->inner, cuts, depth + 1);
    case TERM_INDENT:
        cut_around(cuts, ' ');
        cut_around(cuts, '\t');
        return true;
    case TERM_STRING:
        return string_cuts(grammar, id, cuts);
    case TERM_NAMES:
        return names_cuts(grammar, id, cuts);
    default:
        return false;
    }
}

/* The lowest symbol that is known to give the same step. */
static symbol first_alike(struct grammar *grammar, term from, symbol next) {
    struct known_cuts *known = &grammar->known_cuts[from / 2 % KNOWN_CUTS];
    if (known->from != from) *known = (struct known_cuts){.from = from};
    if (++known->steps < STEPS_BEFORE_CUTS) return next;
    if (known->steps == STEPS_BEFORE_CUTS && !find_cuts(grammar, from, &known->cuts, 0))
        memset(&known->cuts, UINT8_MAX, sizeof known->cuts);
    while ((uint8_t)next > 0 && !(known->cuts.words[next / 64 % 4] >> next % 64 & 1)) next--;
    return next;
}

static term either_step(struct grammar *grammar, term from, symbol next) {
    const term *ways = grammar_data(grammar, from);
    size_t count = term_count(&grammar->terms, from, term);
    symbol alike = count >= MANY_WAYS ? first_alike(grammar, from, next) : next;
    if (alike != next) return grammar_step(grammar, from, alike);
    size_t first = grammar->ways.count;
    terms_spend(&grammar->terms, count / 8);
    for (size_t i = 0; i < count; i++)
        grammar_add_way(grammar, grammar_step(grammar, ways[i], next));
    return grammar_join_ways(grammar, first);
}

/* How much of `marker` has been seen, once `byte` follows `seen` bytes of it. */
static size_t seen_after(const uint8_t *marker, size_t seen, uint8_t byte) {
    for (size_t kept = seen + 1; kept-- > 0;)
        if (marker[kept] == byte && memcmp(marker, marker + seen - kept, kept) == 0)
            return kept + 1;
    return 0;
}

static term without_step(struct grammar *grammar, struct without without, symbol next) {
    const uint8_t *marker = grammar_data(grammar, without.marker);
    without.seen = seen_after(marker, without.seen, (uint8_t)next);
    if (!marker[without.seen]) return NEVER;
    without.inner = grammar_step(grammar, without.inner, next);
    return add_without(grammar, without);
}

/* For the kinds that hold no markup. */
static term plain_step(struct grammar *grammar, term from, uint8_t byte) {
    switch (grammar_kind(grammar, from)) {
    case TERM_ANYTHING:
        return from;
    case TERM_INDENT:
        if (byte != ' ' && byte != '\t') return NEVER;
        return indent(grammar, *(const uint32_t *)grammar_data(grammar, from) - 1);
    case TERM_STRING:
        return string_step(grammar, from, byte);
    case TERM_NUMBER:
        return number_step(grammar, from, byte);
    default:
        return NEVER;
    }
}

static term step_by_kind(struct grammar *grammar, term from, symbol next) {
    const void *data = grammar_data(grammar, from);
    switch (grammar_kind(grammar, from)) {
    case PLAIN_DATA:
        return from == UNSURE ? UNSURE : NEVER;
    case TERM_TEXT:
        return text_step(grammar, *(const struct text *)data, next);
    case TERM_THEN:
        return then_step(grammar, *(const struct pair *)data, next);
    case TERM_EITHER:
        return either_step(grammar, from, next);
    case TERM_REPEAT:
        return grammar_then(grammar, grammar_step(grammar, *(const term *)data, next), from);
    case TERM_RULE:
        return grammar_step(grammar, grammar->rules.items[*(const uint32_t *)data], next);
    case TERM_WITHOUT:
        return without_step(grammar, *(const struct without *)data, next);
    case TERM_NAMES:
        return names_step(grammar, from, next);
    case TERM_ARRAY:
        return array_step(grammar, from, next);
    case TERM_DISTINCT:
        return distinct_step(grammar, from, next);
    default:
        return next & FROM_CONTROL ? NEVER : plain_step(grammar, from, (uint8_t)next);
    }
}

term grammar_new_step(struct grammar *grammar, term from, symbol next) {
    bool may_work = go_deeper(grammar) && terms_spend(&grammar->terms, 1);
    term to = may_work ? step_by_kind(grammar, from, next) : NEVER;
    grammar->depth--;
    if (grammar->terms.trouble) return NEVER;
    *known_step(grammar, from, next) = (struct known_step){from, to};
    grammar->knows_steps = true;
    return to;
}

void grammar_forget_steps(struct grammar *grammar) {
    if (!grammar->knows_steps) return;
    memset(grammar->known_steps, 0, 2 * sizeof *grammar->known_steps);
    memset(grammar->known_cuts, 0, sizeof grammar->known_cuts);
    grammar->knows_steps = false;
}

term grammar_follow(struct grammar *grammar, term from, const char *bytes, size_t length,
                    symbol flags) {
    for (size_t i = 0; i < length && from != NEVER; i++)
        from = grammar_step(grammar, from, (uint8_t)bytes[i] | flags);
    return from;
}
