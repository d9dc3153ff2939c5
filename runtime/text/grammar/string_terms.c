#include "runtime/text/grammar/string_terms.h"

#include "base/bounds.h"
#include "runtime/text/grammar/container_terms.h"
#include "runtime/text/grammar/pattern.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* ---- Sets of strings ---- */

static const char too_complex[] = "which takes too much work to follow";

bool strings_init(struct grammar *grammar) {
    if (!list_push(&grammar->automata, (struct automaton){0})) return false;
    automaton_of_any(grammar->automata.items, &grammar->terms);
    return !grammar->terms.trouble;
}

void strings_free(struct grammar *grammar) {
    for (size_t i = 0; i < grammar->automata.count; i++)
        automaton_free(&grammar->automata.items[i]);
    for (size_t i = 0; i < grammar->languages.count; i++)
        free(grammar->languages.items[i].completes);
    free(grammar->automata.items);
    free(grammar->languages.items);
}

/* The note of a KNOWN_PATTERN or KNOWN_PRODUCT holds one of these. */
struct outcome {
    const char *complaint;
    uint64_t set;
};

struct recipe {
    string_set one, other;
    uint32_t other_has;
};

static const char *follow_recipe(const struct grammar *grammar, term known,
                                 struct automaton *automaton, struct terms *scratch) {
    const struct term_entry *entry = term_entry(&grammar->terms, known);
    if (entry->kind == KNOWN_PATTERN)
        return automaton_of_pattern(automaton, entry->data, entry->size, scratch);
    const struct recipe *recipe = entry->data;
    automaton_of_both(automaton, &grammar->automata.items[recipe->one],
                      &grammar->automata.items[recipe->other], recipe->other_has, scratch);
    return NULL;
}

/* Each set may have half of the work that is left, so that one hopeless pattern leaves room. */
static struct outcome work_out(struct grammar *grammar, term known) {
    struct automaton automaton = {0};
    struct terms scratch;
    int64_t allowance = grammar->pattern_work_left / 2;
    const char *complaint = NULL;
    if (terms_init(&scratch, allowance))
        complaint = follow_recipe(grammar, known, &automaton, &scratch);
    grammar->pattern_work_left -= allowance - (scratch.work_left > 0 ? scratch.work_left : 0);
    terms_require(&grammar->terms, scratch.trouble != OUT_OF_MEMORY, OUT_OF_MEMORY);
    if (scratch.trouble) complaint = too_complex;
    terms_free(&scratch);
    if (!complaint &&
        terms_require(&grammar->terms, list_reserve(&grammar->automata, 1), OUT_OF_MEMORY)) {
        grammar->automata.items[grammar->automata.count] = automaton;
        return (struct outcome){NULL, grammar->automata.count++};
    }
    automaton_free(&automaton);
    return (struct outcome){complaint, NO_STRING_SET};
}

static string_set known_set(struct grammar *grammar, term known, const char **complaint) {
    struct terms *terms = &grammar->terms;
    if (known != NEVER && !term_entry(terms, known)->note) {
        struct outcome outcome = work_out(grammar, known);
        term_set_note(terms, known, terms_add_data(terms, &outcome, sizeof outcome));
    }
    const struct outcome *outcome = term_data(terms, term_entry(terms, known)->note);
    if (outcome->complaint) *complaint = outcome->complaint;
    return outcome->set;
}

string_set strings_matching(struct grammar *grammar, const char *pattern, size_t length,
                            const char **complaint) {
    return known_set(grammar, terms_add(&grammar->terms, KNOWN_PATTERN, false, pattern, length),
                     complaint);
}

string_set strings_in_both(struct grammar *grammar, string_set one, string_set other,
                           bool other_has, const char **complaint) {
    if (one == NO_STRING_SET || other == NO_STRING_SET) return NO_STRING_SET;
    if (other_has && (one == ANY_STRING || one == other)) return other;
    struct recipe recipe = {one, other, other_has};
    return known_set(grammar, grammar_add(grammar, KNOWN_PRODUCT, false, recipe), complaint);
}

bool strings_are_none(const struct grammar *grammar, string_set set) {
    return grammar->automata.items[set].shortest.items[0] == UNBOUNDED;
}

bool strings_include(const struct grammar *grammar, string_set set, const char *text,
                     size_t length) {
    return automaton_accepts(&grammar->automata.items[set], text, length);
}

/* ---- Strings ---- */

struct string {
    uint32_t language, state;
    uint32_t length; /* counted only as far as it matters */
    reading partial;
    uint32_t is_json;
};

static term add_string(struct grammar *grammar, struct string string) {
    const struct language *language = &grammar->languages.items[string.language];
    bool ends = !string.partial && string.length >= language->least &&
                language->automaton.shortest.items[string.state] == 0;
    return grammar_add(grammar, TERM_STRING, ends, string);
}

term string_term(struct grammar *grammar, string_set set, uint32_t least, uint32_t most,
                 bool is_json) {
    struct terms *terms = &grammar->terms;
    if (least > most) return NEVER;
    uint32_t key[] = {set, least, most};
    term known = grammar_add(grammar, KNOWN_LANGUAGE, false, key);
    struct language language = {grammar->automata.items[set], least, most, NULL};
    if (!term_entry(terms, known)->note && terms_push(terms, &grammar->languages, language)) {
        language_prepare(&grammar->languages.items[grammar->languages.count - 1], terms);
        if (!terms->trouble) term_set_note(terms, known, grammar->languages.count);
    }
    if (terms->trouble) return NEVER;
    struct string string = {.language = term_entry(terms, known)->note - 1, .is_json = is_json};
    if (!language_may_complete(&grammar->languages.items[string.language], 0, 0)) return NEVER;
    return add_string(grammar, string);
}

/* Moves past a character from an interval of the alphabet, if the string can then be completed. */
static bool pass_character(const struct language *language, struct string *string,
                           size_t interval) {
    uint32_t class = language->automaton.alphabet.classes.items[interval];
    if (class == NO_CLASS) return false;
    string->state = automaton_next(&language->automaton, string->state, class);
    string->length += language->most != UNBOUNDED || string->length < language->least;
    return language_may_complete(language, string->state, string->length);
}

static bool may_finish_character(const struct language *language, struct string *string) {
    const struct alphabet *alphabet = &language->automaton.alphabet;
    struct code_range ranges[2];
    for (size_t i = 0, count = character_ranges(string->partial, ranges); i < count; i++) {
        size_t last = alphabet_interval(alphabet, ranges[i].high);
        for (size_t at = alphabet_interval(alphabet, ranges[i].low); at <= last; at++) {
            struct string trial = *string;
            if (!pass_character(language, &trial, at)) continue;
            string->partial = character_blur(string->partial, alphabet_range(alphabet, at));
            return true;
        }
    }
    return false;
}

term string_step(struct grammar *grammar, term from, uint8_t byte) {
    struct string string = *(const struct string *)grammar_data(grammar, from);
    const struct language *language = &grammar->languages.items[string.language];
    uint32_t code;
    if (!character_read(&string.partial, byte, string.is_json, &code)) return NEVER;
    bool goes_on = string.partial
                       ? may_finish_character(language, &string)
                       : pass_character(language, &string,
                                        alphabet_interval(&language->automaton.alphabet, code));
    return goes_on ? add_string(grammar, string) : NEVER;
}

bool string_cuts(const struct grammar *grammar, term from, struct cuts *cuts) {
    /* JSON's own, and those of UTF-8's table of well-formed sequences. */
    static const uint8_t fixed[] = " \"#\\]\x80\x90\xa0\xc0\xc2\xe0\xe1\xed\xee\xf0\xf1\xf4\xf5";
    const struct string *string = grammar_data(grammar, from);
    const number_list *starts =
        &grammar->languages.items[string->language].automaton.alphabet.starts;
    for (const uint8_t *byte = fixed; *byte; byte++) cut_at(cuts, *byte);
    for (size_t i = 0; i < starts->count; i++) {
        uint32_t code = starts->items[i];
        if (code > 0x80 && code != FIRST_SURROGATE && code != LAST_SURROGATE + 1) return false;
        if (code < 0x80) cut_at(cuts, code);
    }
    return !character_is_escape(string->partial);
}

/* ---- Names ---- */

enum { FEW_NAMES = 64 };

struct names {
    term table;
    term allowed, progress; /* NEVER but for keys */
    uint32_t first, end;    /* those that start with what has been read */
    uint32_t length;        /* of that, in bytes */
    reading partial;
    uint32_t is_json;
};

static uint64_t start_of(const char *text, size_t length) {
    uint64_t start = 0;
    for (size_t i = 0; i < sizeof start; i++)
        start = start << 8 | (i < length ? (uint8_t)text[i] : 0);
    return start;
}

void names_add(struct grammar *grammar, name_list *names, const char *text, size_t length,
               uint32_t meaning) {
    term copy = terms_add_data(&grammar->terms, text, length);
    struct listed_name name = {grammar_data(grammar, copy), start_of(text, length), length,
                               meaning};
    if (copy != NEVER) terms_push(&grammar->terms, names, name);
}

static int compare_names(const void *left, const void *right) {
    const struct listed_name *a = left, *b = right;
    if (a->start != b->start) return a->start < b->start ? -1 : 1;
    int order = memcmp(a->text, b->text, a->length < b->length ? a->length : b->length);
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

term names_table(struct grammar *grammar, name_list *names) {
    if (names->count > 0 && terms_spend(&grammar->terms, 4 * names->count))
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    size_t kept = 0;
    for (size_t i = 0; i < names->count; i++)
        if (kept == 0 || names->items[i].text != names->items[kept - 1].text)
            names->items[kept++] = names->items[i];
    names->count = kept;
    return terms_add_data(&grammar->terms, names->items, kept * sizeof *names->items);
}

static bool allows_any(const struct grammar *grammar, const struct names *names, size_t first,
                       size_t end) {
    if (names->allowed == NEVER) return first < end;
    const uint64_t *words = grammar_data(grammar, names->allowed);
    for (; first < end; first = (first | 63) + 1) {
        uint64_t bits = words[first / 64] >> first % 64;
        if (bits) return first + __builtin_ctzll(bits) < end;
    }
    return false;
}

static bool is_whole(const struct grammar *grammar, const struct names *names) {
    const struct listed_name *table = grammar_data(grammar, names->table);
    return !names->partial && table[names->first].length == names->length &&
           allows_any(grammar, names, names->first, names->first + 1);
}

static term add_names(struct grammar *grammar, struct names names) {
    if (grammar->terms.trouble || !allows_any(grammar, &names, names.first, names.end))
        return NEVER;
    return grammar_add(grammar, TERM_NAMES, !names.progress && is_whole(grammar, &names), names);
}

term keys_term(struct grammar *grammar, term table, term allowed, term progress, bool is_json) {
    size_t count = term_count(&grammar->terms, table, struct listed_name);
    return add_names(grammar,
                     (struct names){table, allowed, progress, .end = count, .is_json = is_json});
}

term names_term(struct grammar *grammar, term table, bool is_json) {
    return keys_term(grammar, table, NEVER, NEVER, is_json);
}

/* Negative at the name's end. */
static int32_t code_at(const struct listed_name *name, size_t at) {
    const uint8_t *bytes = (const uint8_t *)name->text + at;
    utf8proc_int32_t code = at < name->length ? *bytes : -1;
    if (code >= 0x80) utf8proc_iterate(bytes, -1, &code);
    return code;
}

/* The first name whose next character is at least `code`. UTF-8 sorts as its characters do. */
static size_t first_from(const struct grammar *grammar, const struct names *names, uint32_t code) {
    const struct listed_name *table = grammar_data(grammar, names->table);
    size_t low = names->first, high = names->end;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (code_at(&table[middle], names->length) < (int32_t)code)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Whether a name goes on with a character of `range`. No escape stands for plain ASCII. */
static bool may_go_on(const struct grammar *grammar, const struct names *names,
                      struct code_range range, bool is_escape) {
    static const struct code_range any = {0, LAST_CODE}, escaped[] = {{0, ' ' - 1},
                                                                      {'"', '"'},
                                                                      {'/', '/'},
                                                                      {'\\', '\\'},
                                                                      {0x7f, LAST_CODE}};
    for (size_t i = 0; i < (is_escape ? sizeof escaped / sizeof *escaped : 1); i++) {
        struct code_range part = is_escape ? escaped[i] : any;
        uint32_t low = larger(range.low, part.low), high = smaller(range.high, part.high);
        if (low <= high && allows_any(grammar, names, first_from(grammar, names, low),
                                      first_from(grammar, names, high + 1)))
            return true;
    }
    return false;
}

static term within_name(struct grammar *grammar, struct names names, uint8_t byte) {
    uint32_t code;
    bool was_escape = character_is_escape(names.partial);
    if (!character_read(&names.partial, byte, names.is_json, &code)) return NEVER;
    if (!names.partial) {
        if (was_escape && !may_go_on(grammar, &names, (struct code_range){code, code}, true))
            return NEVER;
        names.first = first_from(grammar, &names, code);
        names.end = first_from(grammar, &names, code + 1);
        names.length += utf8proc_encode_char((int)code, (uint8_t[4]){0});
        return add_names(grammar, names);
    }
    struct code_range ranges[2];
    for (size_t i = 0, count = character_ranges(names.partial, ranges); i < count; i++)
        if (may_go_on(grammar, &names, ranges[i], character_is_escape(names.partial)))
            return add_names(grammar, names);
    return NEVER;
}

term names_step(struct grammar *grammar, term from, symbol next) {
    const struct names *names = grammar_data(grammar, from);
    term within = next & FROM_CONTROL ? NEVER : within_name(grammar, *names, (uint8_t)next);
    if (!names->progress || !is_whole(grammar, names)) return within;
    return grammar_either(grammar, within,
                          object_step_past_name(grammar, names->progress, names->first, next));
}

bool names_cuts(const struct grammar *grammar, term from, struct cuts *cuts) {
    const struct names *names = grammar_data(grammar, from);
    const struct listed_name *table = grammar_data(grammar, names->table);
    if (names->partial || names->end - names->first > FEW_NAMES) return false;
    cut_around(cuts, '\\');
    if (names->progress) cut_around(cuts, object_after_key(grammar, names->progress));
    for (size_t i = names->first; i < names->end; i++)
        cut_around(cuts, table[i].text[names->length]);
    return true;
}

bool names_look_up(const struct grammar *grammar, term from, const char *bytes, size_t length,
                   bool *is_found) {
    const struct names *names = grammar_data(grammar, from);
    if (names->end - names->first <= FEW_NAMES || !names->is_json || names->progress ||
        names->partial)
        return false;
    for (size_t i = 0; i < length; i++)
        if ((uint8_t)bytes[i] < ' ' || bytes[i] == '"' || bytes[i] == '\\') return false;
    const struct listed_name *name = grammar_data(grammar, names->table), *end = name + names->end;
    size_t read = names->length;
    name += names->first;
    /* What `start` would be for a name that ended with these bytes. */
    uint64_t start = read >= sizeof start
                         ? name->start
                         : start_of(name->text, read) | start_of(bytes, length) >> 8 * read;
    for (size_t count = end - name; count > 0;) {
        const struct listed_name *middle = name + count / 2;
        bool is_before = middle->start != start ? middle->start < start
                                                : strncmp(middle->text + read, bytes, length) < 0;
        name = is_before ? middle + 1 : name;
        count = (count - is_before) / 2;
    }
    *is_found = name < end && strncmp(name->text + read, bytes, length) == 0;
    return true;
}

uint32_t names_count(const struct grammar *grammar, term id) {
    const struct names *names = grammar_data(grammar, id);
    return names->progress ? UNBOUNDED : names->end - names->first;
}
