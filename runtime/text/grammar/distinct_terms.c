/* The used values are a trie. It has each string in them, and the nonzero digits of each number,
 * which no respelling changes. So a value is certainly new once it leaves the trie, as most do
 * within a few bytes. Until then, each step searches for a way to end it as a new one. */
#include "runtime/text/grammar/distinct_terms.h"

#include "runtime/text/grammar/container_terms.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* The letters of the trie are digits, characters that are QUOTED, and these. */
enum { QUOTED = 1 << 21, END_OF_KEY = 1 << 22, PART_OF_IDENTITY = 1 << 23 };
enum { NO_LETTER = 0, NEXT_SCALAR = UINT16_MAX, IDENTITY_LETTERS = 8 };

/* A search that goes further is taken to succeed. */
enum { MOST_SEARCH_DEPTH = 256 };

enum place { OUTSIDE, IN_STRING, IN_EXPONENT };
enum { UNSEARCHED, HAS_WAY_OUT, HAS_NONE };

struct edge {
    uint32_t letter;
    term node;
};

/* What has been written, last first: with escapes read, and without white space. */
struct record {
    term earlier;
    uint32_t code;
};

struct distinct {
    struct distinct_value rest;
    term record;
    term node; /* NEVER once it has left the trie */
    reading partial;
    uint32_t place;
};

/* ---- Tries ---- */

static size_t find_edge(const struct terms *terms, term node, uint32_t letter) {
    const struct edge *edges = term_data(terms, node);
    size_t low = 0, high = term_count(terms, node, struct edge);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (edges[middle].letter < letter)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static term trie_next(const struct terms *terms, term node, uint32_t letter) {
    size_t at = find_edge(terms, node, letter);
    const struct edge *edge = (const struct edge *)term_data(terms, node) + at;
    return at < term_count(terms, node, struct edge) && edge->letter == letter ? edge->node : NEVER;
}

static term with_edge(struct terms *terms, term node, struct edge added) {
    const struct edge *edges = term_data(terms, node);
    size_t count = term_count(terms, node, struct edge), at = find_edge(terms, node, added.letter);
    size_t kept = at + (at < count && edges[at].letter == added.letter);
    struct edge *copy = malloc((count + 1) * sizeof *copy);
    terms_require(terms, copy, OUT_OF_MEMORY);
    if (!copy) return NEVER;
    memcpy(copy, edges, at * sizeof *copy);
    copy[at] = added;
    memcpy(copy + at + 1, edges + kept, (count - kept) * sizeof *copy);
    term result = terms_add_data(terms, copy, (at + 1 + count - kept) * sizeof *copy);
    free(copy);
    return result;
}

static term trie_with(struct terms *terms, term root, const uint32_t *letters, size_t count) {
    number_list path = {0};
    term node = root;
    for (size_t i = 0; i < count && terms_push(terms, &path, node); i++)
        node = trie_next(terms, node, letters[i]);
    bool is_there = node != NEVER;
    node = DONE;
    for (size_t i = path.count; !is_there && i-- > 0;)
        node = with_edge(terms, path.items[i], (struct edge){letters[i], node});
    free(path.items);
    return is_there ? root : node;
}

term used_with_key(struct grammar *grammar, term used, const char *key, size_t length) {
    number_list letters = {0};
    reading partial = 0;
    uint32_t code;
    for (size_t i = 0; i < length && character_read(&partial, key[i], false, &code); i++)
        if (!partial) terms_push(&grammar->terms, &letters, code | QUOTED);
    terms_push(&grammar->terms, &letters, END_OF_KEY);
    used = trie_with(&grammar->terms, used, letters.items, letters.count);
    free(letters.items);
    return used;
}

/* ---- Values ---- */

static term container_identity(struct terms *terms, const json_t *value) {
    number_list parts = {0};
    const char *key;
    json_t *member;
    size_t index;
    json_array_foreach(value, index, member) {
        term part = value_identity(terms, member);
        terms_push(terms, &parts, part);
    }
    json_object_foreach((json_t *)value, key, member) {
        term pair[] = {terms_add_data(terms, key, strlen(key)), value_identity(terms, member)};
        term part = terms_add_data(terms, pair, sizeof pair);
        terms_push(terms, &parts, part);
    }
    if (json_is_object(value)) sort_distinct(parts.items, parts.count);
    term identity = terms_add_data(terms, parts.items, parts.count * sizeof(term));
    free(parts.items);
    return identity;
}

term value_identity(struct terms *terms, const json_t *value) {
    int64_t identity[] = {json_typeof(value), json_integer_value(value)};
    double real = json_real_value(value);
    if (json_is_real(value) && real == floor(real) && fabs(real) < 0x1p63) {
        identity[0] = JSON_INTEGER;
        identity[1] = (int64_t)real;
    } else if (json_is_real(value)) {
        memcpy(&identity[1], &real, sizeof real);
    } else if (json_is_string(value)) {
        identity[1] = terms_add_data(terms, json_string_value(value), json_string_length(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        identity[1] = container_identity(terms, value);
    }
    return terms_add_data(terms, identity, sizeof identity);
}

/* The caller frees the items. */
static number_list recorded_codes(struct terms *terms, term record) {
    number_list codes = {0};
    for (const struct record *at; record != NEVER; record = at->earlier) {
        at = term_data(terms, record);
        if (!terms_spend(terms, 1) || !terms_push(terms, &codes, at->code)) break;
    }
    for (size_t i = 0; i < codes.count / 2; i++) {
        uint32_t code = codes.items[i];
        codes.items[i] = codes.items[codes.count - 1 - i];
        codes.items[codes.count - 1 - i] = code;
    }
    return codes;
}

/* Spells the identity of a whole item as letters. */
static void identify(struct terms *terms, const number_list *codes,
                     uint32_t letters[IDENTITY_LETTERS]) {
    enum { LONGEST_SPELLING = sizeof "\\u0000" };
    char *text = malloc(codes->count * LONGEST_SPELLING + 1), *end = text;
    for (size_t i = 0; text && i < codes->count; i++) {
        uint32_t code = codes->items[i] & ~QUOTED;
        if (codes->items[i] & QUOTED && (code < ' ' || code == '"' || code == '\\'))
            end += snprintf(end, LONGEST_SPELLING, "\\u%04x", (uint8_t)code);
        else
            end += utf8proc_encode_char((int)code, (uint8_t *)end);
    }
    json_t *value =
        text ? json_loadb(text, end - text, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
    terms_require(terms, value, OUT_OF_MEMORY);
    terms_spend(terms, 16 + codes->count);
    term identity = value ? value_identity(terms, value) : NEVER;
    for (int i = 0; i < IDENTITY_LETTERS; i++, identity >>= 4)
        letters[i] = PART_OF_IDENTITY | (identity & 15);
    json_decref(value);
    free(text);
}

static uint32_t letter_of(uint32_t *place, uint32_t code) {
    if (code & QUOTED) return code;
    if (code == ',' || code == ':') {
        *place = OUTSIDE;
        return NEXT_SCALAR;
    }
    if (code == '"') *place = *place == IN_STRING ? OUTSIDE : IN_STRING;
    if (code == 'e' || code == 'E') *place = IN_EXPONENT;
    return code >= '1' && code <= '9' && *place == OUTSIDE ? code : NO_LETTER;
}

static bool is_new(struct terms *terms, const struct distinct *distinct) {
    if (distinct->rest.kind != DISTINCT_ITEM)
        return trie_next(terms, distinct->node, END_OF_KEY) == NEVER;
    number_list codes = recorded_codes(terms, distinct->record);
    uint32_t letters[IDENTITY_LETTERS];
    identify(terms, &codes, letters);
    free(codes.items);
    term node = distinct->rest.used;
    for (int i = 0; i < IDENTITY_LETTERS; i++) node = trie_next(terms, node, letters[i]);
    return node == NEVER;
}

static term used_with_value(struct terms *terms, const struct distinct *distinct) {
    number_list codes = recorded_codes(terms, distinct->record);
    term used = distinct->rest.used;
    if (distinct->rest.kind == DISTINCT_ITEM) {
        uint32_t letters[IDENTITY_LETTERS], place = OUTSIDE;
        identify(terms, &codes, letters);
        used = trie_with(terms, used, letters, IDENTITY_LETTERS);
        /* Each scalar's letters are packed over the codes that have been read. */
        size_t count = 0;
        for (size_t i = 0; i < codes.count; i++) {
            uint32_t letter = letter_of(&place, codes.items[i]);
            if (letter == NEXT_SCALAR) used = trie_with(terms, used, codes.items, count);
            if (letter == NEXT_SCALAR) count = 0;
            if (letter != NEXT_SCALAR && letter != NO_LETTER) codes.items[count++] = letter;
        }
        codes.count = count;
    } else {
        terms_push(terms, &codes, END_OF_KEY);
    }
    used = trie_with(terms, used, codes.items, codes.count);
    free(codes.items);
    return used;
}

/* ---- Terms ---- */

/* Moves past a byte of the value, with no thought for whether it can still end as a new one. */
static bool advance(struct grammar *grammar, struct distinct *distinct, uint8_t byte) {
    distinct->rest.value = grammar_step(grammar, distinct->rest.value, byte);
    if (distinct->rest.value == NEVER) return false;
    uint32_t code = byte;
    bool is_json = distinct->rest.kind != DISTINCT_BARE_KEY;
    if (distinct->place == IN_STRING && (distinct->partial || byte != '"' || !is_json)) {
        character_read(&distinct->partial, byte, is_json, &code);
        if (distinct->partial) return true;
        code |= QUOTED;
    } else if (byte <= ' ') {
        return true;
    }
    struct record record = {distinct->record, code};
    distinct->record = terms_add_data(&grammar->terms, &record, sizeof record);
    uint32_t letter = letter_of(&distinct->place, code);
    if (distinct->node != NEVER && letter != NO_LETTER)
        distinct->node = letter == NEXT_SCALAR ? distinct->rest.used
                                               : trie_next(&grammar->terms, distinct->node, letter);
    return true;
}

static bool may_finish(struct grammar *grammar, const struct distinct *distinct) {
    return may_end(distinct->rest.value) && is_new(&grammar->terms, distinct);
}

/* The bytes that a search tries, those that end a value soonest first; or NULL for all. It can do
 * without white space, and without other spellings of the same. */
static const char *bytes_worth_trying(const struct distinct *distinct) {
    if (distinct->place != IN_STRING) return "]}\",:1234567890-.[{truefalsn";
    return character_is_escape(distinct->partial) ? "\"\\nrtu0123456789abcdef" : NULL;
}

static term with_way_out(struct grammar *grammar, struct distinct distinct, int depth);

/* Looks one byte ahead for a way off the trie before it looks any further. */
static bool search(struct grammar *grammar, const struct distinct *distinct, int depth) {
    if (depth == MOST_SEARCH_DEPTH || may_finish(grammar, distinct)) return true;
    const char *bytes = bytes_worth_trying(distinct);
    size_t count = bytes ? strlen(bytes) : UINT8_MAX + 1;
    for (int goes_deep = 0; goes_deep < 2 && terms_spend(&grammar->terms, count / 8); goes_deep++)
        for (size_t i = 0; i < count; i++) {
            struct distinct next = *distinct;
            if (!advance(grammar, &next, bytes ? bytes[i] : (uint8_t)('"' + i))) continue;
            if (goes_deep ? with_way_out(grammar, next, depth + 1) != NEVER : next.node == NEVER)
                return true;
        }
    return false;
}

static term with_way_out(struct grammar *grammar, struct distinct distinct, int depth) {
    struct terms *terms = &grammar->terms;
    term id = grammar_add(grammar, TERM_DISTINCT, false, distinct);
    if (id == NEVER || distinct.node == NEVER) return id;
    if (term_entry(terms, id)->note == UNSEARCHED) {
        bool found = search(grammar, &distinct, depth);
        term_set_note(terms, id, found ? HAS_WAY_OUT : HAS_NONE);
    }
    return term_entry(terms, id)->note == HAS_WAY_OUT ? id : NEVER;
}

term distinct_term(struct grammar *grammar, struct distinct_value value) {
    if (value.value == NEVER) return NEVER;
    struct distinct distinct = {value, .node = value.used == NOTHING_USED ? NEVER : value.used,
                                .place = value.kind == DISTINCT_ITEM ? OUTSIDE : IN_STRING};
    return with_way_out(grammar, distinct, 0);
}

static term within_value(struct grammar *grammar, struct distinct distinct, symbol next) {
    if (next & FROM_CONTROL || !advance(grammar, &distinct, (uint8_t)next)) return NEVER;
    if (distinct.node != NEVER || !(next & ROUGHLY)) return with_way_out(grammar, distinct, 0);
    return grammar_then(grammar, distinct.rest.value,
                        grammar_then(grammar, distinct.rest.ending, UNSURE));
}

term distinct_step(struct grammar *grammar, term from, symbol next) {
    const struct distinct *distinct = grammar_data(grammar, from);
    const struct distinct_value *rest = &distinct->rest;
    term within = within_value(grammar, *distinct, next);
    if (grammar_step(grammar, rest->ending, next) == NEVER || !may_finish(grammar, distinct))
        return within;
    term container =
        container_with_used(grammar, rest->container, used_with_value(&grammar->terms, distinct));
    term after = grammar_step(grammar, grammar_then(grammar, rest->next, container), next);
    return grammar_either(grammar, within, after);
}
