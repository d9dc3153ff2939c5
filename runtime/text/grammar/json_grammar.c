#include "runtime/text/grammar/json_grammar.h"

#include <stdio.h>
#include <string.h>

enum { MOST_INDENT = 24, MOST_DECIMALS = 17, DIGITS_BYTES = 24 };

/* A well-formed UTF-8 sequence of more than one byte. */
static node_id wide_character(struct grammar *grammar) {
    static const struct {
        uint8_t first[2], second[2], more;
    } forms[] = {{{0xc2, 0xdf}, {0x80, 0xbf}, 0}, {{0xe0, 0xe0}, {0xa0, 0xbf}, 1},
                 {{0xe1, 0xec}, {0x80, 0xbf}, 1}, {{0xed, 0xed}, {0x80, 0x9f}, 1},
                 {{0xee, 0xef}, {0x80, 0xbf}, 1}, {{0xf0, 0xf0}, {0x90, 0xbf}, 2},
                 {{0xf1, 0xf3}, {0x80, 0xbf}, 2}, {{0xf4, 0xf4}, {0x80, 0x8f}, 2}};
    node_id any = NEVER;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        node_id form = RETURN;
        for (int more = 0; more < forms[i].more; more++)
            form = grammar_range(grammar, 0x80, 0xbf, form);
        form = grammar_range(grammar, forms[i].second[0], forms[i].second[1], form);
        form = grammar_range(grammar, forms[i].first[0], forms[i].first[1], form);
        any = grammar_either(grammar, any, form);
    }
    return any;
}

/* One character from ' ' up, but for the two given in rising order. */
static node_id character_but(struct grammar *grammar, node_id wide, char low, char high) {
    node_id any = grammar_either(grammar, wide, grammar_range(grammar, ' ', low - 1, RETURN));
    if (low < high)
        any = grammar_either(grammar, any, grammar_range(grammar, low + 1, high - 1, RETURN));
    return grammar_either(grammar, any, grammar_range(grammar, high + 1, 0x7f, RETURN));
}

/* Parsers differ over surrogates and NUL, so \u gives neither. */
static node_id escape(struct grammar *grammar) {
    static const char hex[] = "0123456789abcdefABCDEF";
    node_id any = RETURN, nonzero = NEVER; /* the digits that are left */
    for (int digit = 0; digit < 4; digit++) {
        node_id leading = digit < 3 ? grammar_any_of(grammar, hex + 1, any)
                                    : grammar_any_of(grammar, "123456789abcefABCEF", any);
        nonzero = grammar_either(grammar, grammar_text(grammar, "0", nonzero), leading);
        any = grammar_any_of(grammar, hex, any);
    }
    return grammar_text(grammar, "\\",
                        grammar_either(grammar, grammar_any_of(grammar, "\"\\/bfnrt", RETURN),
                                       grammar_text(grammar, "u", nonzero)));
}

static node_id any_digits(struct grammar *grammar, size_t count, node_id next) {
    while (count-- > 0) next = grammar_range(grammar, '0', '9', next);
    return next;
}

/* The numerals from `low` to `high`, which are equally long. */
static node_id numerals(struct grammar *grammar, const char *low, const char *high, node_id next) {
    static const char zeros[] = "00000000000000000000", nines[] = "99999999999999999999";
    if (!*low) return next;
    if (*low == *high)
        return grammar_range(grammar, *low, *low, numerals(grammar, low + 1, high + 1, next));
    size_t rest = strlen(low + 1), skipped = strlen(zeros) - rest;
    char first = *low, last = *high;
    node_id any = NEVER;
    if (strspn(low + 1, "0") < rest) {
        any =
            grammar_range(grammar, first, first, numerals(grammar, low + 1, nines + skipped, next));
        first++;
    }
    if (strspn(high + 1, "9") < rest) {
        node_id top = numerals(grammar, zeros + skipped, high + 1, next);
        any = grammar_either(grammar, any, grammar_range(grammar, last, last, top));
        last--;
    }
    if (first > last) return any;
    return grammar_either(grammar, any,
                          grammar_range(grammar, first, last, any_digits(grammar, rest, next)));
}

static node_id naturals(struct grammar *grammar, int64_t least, int64_t most, node_id next) {
    node_id any = NEVER;
    for (int64_t limit = 9; least <= most; limit = limit < most ? limit * 10 + 9 : limit) {
        if (least > limit) continue;
        char low[DIGITS_BYTES], high[DIGITS_BYTES];
        snprintf(low, sizeof low, "%lld", (long long)least);
        snprintf(high, sizeof high, "%lld", (long long)(most < limit ? most : limit));
        any = grammar_either(grammar, any, numerals(grammar, low, high, next));
        least = limit + 1;
    }
    return any;
}

node_id json_integer_between(const struct json_rules *rules, int64_t least, int64_t most,
                             node_id next) {
    struct grammar *grammar = rules->grammar;
    node_id negative = naturals(grammar, most < 0 ? -most : 1, -least, next);
    return grammar_either(grammar, naturals(grammar, least > 0 ? least : 0, most, next),
                          grammar_text(grammar, "-", negative));
}

static node_id number(struct grammar *grammar) {
    node_id digit = any_digits(grammar, 1, RETURN);
    node_id power = grammar_repeat(grammar, digit, 1, 2, RETURN);
    power = grammar_either(grammar, grammar_any_of(grammar, "+-", power), power);
    node_id exponent = grammar_either(grammar, grammar_any_of(grammar, "eE", power), RETURN);
    node_id decimals = grammar_repeat(grammar, digit, 1, MOST_DECIMALS, exponent);
    node_id fraction = grammar_either(grammar, grammar_text(grammar, ".", decimals), exponent);
    node_id whole = naturals(grammar, 0, LARGEST_INTEGER, fraction);
    return grammar_either(grammar, grammar_text(grammar, "-", whole), whole);
}

node_id json_open(const struct json_rules *rules, const char *bracket, node_id inside) {
    return grammar_text(rules->grammar, bracket,
                        grammar_call(rules->grammar, rules->space, inside));
}

node_id json_close(const struct json_rules *rules, const char *bracket, node_id next) {
    return grammar_call(rules->grammar, rules->space, grammar_text(rules->grammar, bracket, next));
}

node_id json_comma(const struct json_rules *rules, node_id next) {
    return json_open(rules, ",", next);
}

node_id json_colon(const struct json_rules *rules, node_id next) {
    return json_open(rules, ":", next);
}

static node_id list_of(const struct json_rules *rules, const char *open, node_id item,
                       uint32_t least, uint32_t most, const char *close, node_id next) {
    struct grammar *grammar = rules->grammar;
    node_id inside = least == 0 ? grammar_text(grammar, close, next) : NEVER;
    if (most > 0) {
        node_id rest = grammar_repeat(grammar, json_comma(rules, item), least - (least > 0),
                                      most - (most != UNBOUNDED), json_close(rules, close, next));
        inside = grammar_either(grammar, inside, grammar_call(grammar, item, rest));
    }
    return json_open(rules, open, inside);
}

node_id json_array_of(const struct json_rules *rules, node_id item, uint32_t least, uint32_t most,
                      node_id next) {
    return list_of(rules, "[", item, least, most, "]", next);
}

node_id json_object_of(const struct json_rules *rules, node_id value, node_id next) {
    node_id member = grammar_call(rules->grammar, rules->string, json_colon(rules, value));
    return list_of(rules, "{", member, 0, UNBOUNDED, "}", next);
}

void json_rules_init(struct json_rules *rules, struct grammar *grammar) {
    rules->grammar = grammar;
    node_id indent =
        grammar_repeat(grammar, grammar_any_of(grammar, " \t", RETURN), 0, MOST_INDENT, RETURN);
    rules->space =
        grammar_either(grammar, grammar_text(grammar, "\n", indent),
                       grammar_either(grammar, grammar_text(grammar, " ", RETURN), RETURN));
    node_id wide = wide_character(grammar);
    rules->character =
        grammar_either(grammar, character_but(grammar, wide, '"', '\\'), escape(grammar));
    rules->plain_character = grammar_either(grammar, character_but(grammar, wide, '<', '<'),
                                            grammar_any_of(grammar, "\n\t", RETURN));
    node_id characters = grammar_repeat(grammar, rules->character, 0, UNBOUNDED,
                                        grammar_text(grammar, "\"", RETURN));
    rules->string = grammar_text(grammar, "\"", characters);
    rules->number = number(grammar);

    rules->value = grammar_declare(grammar);
    node_id kinds[] = {rules->number,
                       grammar_text(grammar, "true", RETURN),
                       grammar_text(grammar, "false", RETURN),
                       grammar_text(grammar, "null", RETURN),
                       json_array_of(rules, rules->value, 0, UNBOUNDED, RETURN),
                       json_object_of(rules, rules->value, RETURN)};
    node_id any = rules->string;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        any = grammar_either(grammar, any, kinds[i]);
    grammar_define(grammar, rules->value, any);
}
