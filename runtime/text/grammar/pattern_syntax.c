#include "runtime/text/grammar/pattern_syntax.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define NOT_A_CHARACTER UINT32_MAX

enum { MOST_GROUP_DEPTH = 100 };

static const char malformed[] = "which is not a regular expression that PCRE2 and ECMA-262 share";

static const struct code_range spaces[] = {
    {'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680}, {0x2000, 0x200a},
    {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}, {0xfeff, 0xfeff}};
static const struct code_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};

enum surroundings { AT_LARGE, IN_LOOKAHEAD, IN_LOOKBEHIND };

struct reader {
    const char *at, *end; /* a NUL is at the end */
    struct pattern_syntax *syntax;
    struct pattern_part *part;
    struct terms *scratch;
    const char *complaint;
    bool dot_is_all;
};

static void complain(struct reader *reader, const char *complaint) {
    if (!reader->complaint) reader->complaint = complaint;
}

static bool has_more(const struct reader *reader) {
    return reader->at < reader->end && !reader->complaint && !reader->scratch->trouble;
}

static bool skip(struct reader *reader, const char *text) {
    if (strncmp(reader->at, text, strlen(text)) != 0) return false;
    reader->at += strlen(text);
    return true;
}

static void write_bytes(struct reader *reader, const char *bytes, size_t length) {
    terms_spend(reader->scratch, 1 + length / 4);
    for (size_t i = 0; i < length; i++) terms_push(reader->scratch, &reader->part->text, bytes[i]);
}

static void write_text(struct reader *reader, const char *text) {
    write_bytes(reader, text, strlen(text));
}

/* ---- Characters ---- */

static void write_range(struct reader *reader, uint32_t low, uint32_t high) {
    char text[32];
    snprintf(text, sizeof text, low == high ? "\\x{%x}" : "\\x{%x}-\\x{%x}", low, high);
    write_text(reader, text);
    terms_push(reader->scratch, &reader->syntax->cuts, low);
    terms_push(reader->scratch, &reader->syntax->cuts, high + 1);
}

static void write_ranges(struct reader *reader, const struct code_range *ranges, size_t count,
                         bool is_negated) {
    for (size_t i = 0; i < count; i++)
        if (is_negated)
            write_range(reader, i > 0 ? ranges[i - 1].high + 1 : 0, ranges[i].low - 1);
        else
            write_range(reader, ranges[i].low, ranges[i].high);
    if (is_negated) write_range(reader, ranges[count - 1].high + 1, LAST_CODE);
}

static uint32_t read_literal(struct reader *reader) {
    utf8proc_int32_t code;
    utf8proc_ssize_t length =
        utf8proc_iterate((const utf8proc_uint8_t *)reader->at, reader->end - reader->at, &code);
    if (length <= 0) complain(reader, malformed);
    reader->at += length > 0 ? length : 0;
    return code;
}

/* So many digits, or any number in braces. */
static uint32_t read_hex(struct reader *reader, size_t count) {
    bool is_braced = skip(reader, "{");
    char digits[8] = "";
    size_t found = strspn(reader->at, HEX_DIGITS);
    if (is_braced) count = found;
    if (count == 0 || count > found || count >= sizeof digits) {
        complain(reader, malformed);
        return 0;
    }
    memcpy(digits, reader->at, count);
    reader->at += count;
    if (is_braced && !skip(reader, "}")) complain(reader, malformed);
    return strtoul(digits, NULL, 16);
}

static uint32_t read_unicode_escape(struct reader *reader) {
    uint32_t code = read_hex(reader, 4);
    const char *after = reader->at;
    if (code >> 10 != FIRST_SURROGATE >> 10 || !skip(reader, "\\u")) return code;
    uint32_t second = read_hex(reader, 4);
    if (second >> 10 == LAST_SURROGATE >> 10)
        return 0x10000 + ((code & 0x3ff) << 10 | (second & 0x3ff));
    reader->at = after;
    return code;
}

/* At the `p` of \p{Name} or \pL. */
static void copy_property(struct reader *reader) {
    const char *start = reader->at - 1;
    const char *last = start[2] == '{' ? strchr(start, '}') : start + 2;
    if (!last || last >= reader->end) {
        complain(reader, malformed);
        return;
    }
    reader->at = last + 1;
    write_bytes(reader, start, reader->at - start);
    term property = terms_add_data(reader->scratch, start, reader->at - start);
    terms_push(reader->scratch, &reader->syntax->properties, property);
}

/* Gives the character that follows a backslash. A set of them is written instead. */
static uint32_t read_escape(struct reader *reader) {
    static const char letters[] = "tnvfrb0", meanings[] = "\t\n\v\f\r\b";
    char letter = *reader->at;
    if (letter == 'p' || letter == 'P') {
        copy_property(reader);
        return NOT_A_CHARACTER;
    }
    uint32_t code = read_literal(reader);
    if (letter == 's' || letter == 'S') {
        write_ranges(reader, spaces, sizeof spaces / sizeof *spaces, letter == 'S');
        return NOT_A_CHARACTER;
    }
    if (letter && strchr("dDwW", letter)) {
        write_bytes(reader, reader->at - 2, 2);
        return NOT_A_CHARACTER;
    }
    if (letter == 'u') return read_unicode_escape(reader);
    if (letter == 'x') return read_hex(reader, 2);
    if (letter == 'c') return read_literal(reader) % 32;
    if (letter && strchr(letters, letter)) return meanings[strchr(letters, letter) - letters];
    if (letter == 'k' || (letter >= '1' && letter <= '9'))
        complain(reader, "which refers back to a group");
    if ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z') complain(reader, malformed);
    return code;
}

static uint32_t read_character(struct reader *reader) {
    return skip(reader, "\\") ? read_escape(reader) : read_literal(reader);
}

/* Pydantic's patterns may have [:alpha:] and its like. */
static bool copy_named_class(struct reader *reader) {
    if (strncmp(reader->at, "[:", 2) != 0) return false;
    size_t length = 2 + strspn(reader->at + 2, "^abcdefghijklmnopqrstuvwxyz");
    if (strncmp(reader->at + length, ":]", 2) != 0) return false;
    write_bytes(reader, reader->at, length + 2);
    reader->at += length + 2;
    return true;
}

static void read_class_member(struct reader *reader) {
    if (copy_named_class(reader)) return;
    uint32_t low = read_character(reader), high = low;
    if (low == NOT_A_CHARACTER) return;
    if (reader->at[0] == '-' && reader->at[1] != ']' && skip(reader, "-"))
        high = read_character(reader);
    if (high == NOT_A_CHARACTER) write_range(reader, '-', '-');
    write_range(reader, low, high == NOT_A_CHARACTER ? low : high);
}

/* Every atom is written as a class. */
static term read_atom(struct reader *reader) {
    size_t start = reader->part->text.count;
    write_text(reader, "[");
    if (skip(reader, "[")) {
        if (skip(reader, "^")) write_text(reader, "^");
        while (has_more(reader) && *reader->at != ']') read_class_member(reader);
        if (!skip(reader, "]")) complain(reader, malformed);
    } else if (skip(reader, ".")) {
        if (reader->dot_is_all)
            write_range(reader, 0, LAST_CODE);
        else
            write_ranges(reader, line_ends, sizeof line_ends / sizeof *line_ends, true);
    } else {
        uint32_t code = read_character(reader);
        if (code != NOT_A_CHARACTER) write_range(reader, code, code);
    }
    write_text(reader, "]");
    if (reader->scratch->trouble) return NEVER;
    term atom = terms_add_data(reader->scratch, reader->part->text.items + start,
                               reader->part->text.count - start);
    terms_push(reader->scratch, &reader->syntax->atoms, atom);
    return atom;
}

/* ---- Structure ---- */

static size_t quantifier_length(const char *at) {
    if (*at == '*' || *at == '+' || *at == '?') return 1;
    size_t length = *at == '{' ? 1 + strspn(at + 1, DIGITS) : 0;
    if (length < 2) return 0;
    if (at[length] == ',') length += 1 + strspn(at + length + 1, DIGITS);
    return at[length] == '}' ? length + 1 : 0;
}

/* `atom` is NEVER after a group. */
static void read_quantifier(struct reader *reader, term atom) {
    const char *start = reader->at;
    size_t length = quantifier_length(start);
    if (length == 0) return;
    reader->at += length;
    skip(reader, "?"); /* laziness does not change whether there is a match */
    bool is_open = *start == '+' || (length > 2 && start[length - 2] == ',');
    if (atom == NEVER || !is_open) {
        write_bytes(reader, start, length);
        return;
    }
    if (*start == '{') {
        write_bytes(reader, start, length - 2);
        write_text(reader, "}");
    }
    write_text(reader, term_data(reader->scratch, atom));
    write_text(reader, "*");
}

static void read_sequence(struct reader *reader, enum surroundings surroundings, int depth);

static void read_group_body(struct reader *reader, enum surroundings surroundings, int depth) {
    if (depth == MOST_GROUP_DEPTH) complain(reader, "which nests groups more than 100 deep");
    read_sequence(reader, surroundings, depth + 1);
    if (!skip(reader, ")")) complain(reader, malformed);
}

static void read_lookahead(struct reader *reader, bool is_negative, int depth) {
    struct pattern_syntax *syntax = reader->syntax;
    if (syntax->part_count == MOST_PARTS) {
        complain(reader, "which has more than 31 lookaheads");
        return;
    }
    char callout[32];
    snprintf(callout, sizeof callout, "(?:(?C%zu))", syntax->part_count);
    write_text(reader, callout);
    reader->part = &syntax->parts[syntax->part_count++];
    reader->part->is_negative = is_negative;
    read_group_body(reader, IN_LOOKAHEAD, depth);
    reader->part = syntax->parts;
}

static void read_group(struct reader *reader, enum surroundings surroundings, int depth) {
    bool looks_ahead = skip(reader, "?=") || skip(reader, "?!");
    bool looks_behind = !looks_ahead && (skip(reader, "?<=") || skip(reader, "?<!"));
    bool is_negative = reader->at[-1] == '!';
    if ((looks_ahead && surroundings != AT_LARGE) ||
        (looks_behind && surroundings == IN_LOOKBEHIND))
        complain(reader, "which has one lookaround inside another");
    if (looks_ahead) {
        read_lookahead(reader, is_negative, depth);
        return;
    }
    if (!looks_behind && (skip(reader, "?<") || skip(reader, "?P<"))) {
        reader->at += strcspn(reader->at, ">");
        skip(reader, ">");
    } else if (!looks_behind) {
        skip(reader, "?:");
    }
    write_text(reader, !looks_behind ? "(?:" : is_negative ? "(?<!" : "(?<=");
    read_group_body(reader, looks_behind ? IN_LOOKBEHIND : surroundings, depth);
    write_text(reader, ")");
}

static void read_word_boundary(struct reader *reader, enum surroundings surroundings) {
    static const char word[] = "[\\w]";
    if (surroundings == IN_LOOKBEHIND) complain(reader, "which has one lookaround inside another");
    write_bytes(reader, reader->at - 2, 2);
    term atom = terms_add_data(reader->scratch, word, strlen(word));
    terms_push(reader->scratch, &reader->syntax->atoms, atom);
}

static void read_sequence(struct reader *reader, enum surroundings surroundings, int depth) {
    while (has_more(reader) && *reader->at != ')') {
        if (quantifier_length(reader->at) > 0) {
            complain(reader, malformed);
        } else if (skip(reader, "|")) {
            write_text(reader, "|");
        } else if (skip(reader, "^") || skip(reader, "\\A")) {
            write_text(reader, "^");
        } else if (skip(reader, "$") || skip(reader, "\\z") || skip(reader, "\\Z")) {
            write_text(reader, "$");
        } else if (skip(reader, "\\b") || skip(reader, "\\B")) {
            read_word_boundary(reader, surroundings);
        } else if (skip(reader, "(")) {
            read_group(reader, surroundings, depth);
            read_quantifier(reader, NEVER);
        } else {
            read_quantifier(reader, read_atom(reader));
        }
    }
}

/* Pydantic's patterns may start with flags, as in (?is) or ^(?i). */
static void read_flags(struct reader *reader) {
    if (skip(reader, "^")) write_text(reader, "^");
    while (strncmp(reader->at, "(?", 2) == 0) {
        const char *flags = reader->at + 2;
        size_t count = strspn(flags, "isu");
        if (count == 0 || flags[count] != ')') return;
        reader->syntax->ignores_case |= memchr(flags, 'i', count) != NULL;
        reader->dot_is_all |= memchr(flags, 's', count) != NULL;
        reader->at = flags + count + 1;
    }
}

const char *pattern_syntax_read(const char *pattern, size_t length, struct pattern_syntax *syntax,
                                struct terms *scratch) {
    *syntax = (struct pattern_syntax){.part_count = 1};
    struct reader reader = {pattern, pattern + length, syntax, syntax->parts, scratch, NULL, false};
    read_flags(&reader);
    read_sequence(&reader, AT_LARGE, 0);
    if (has_more(&reader)) complain(&reader, malformed);
    syntax->atoms.count = sort_distinct(syntax->atoms.items, syntax->atoms.count);
    syntax->properties.count = sort_distinct(syntax->properties.items, syntax->properties.count);
    return reader.complaint;
}

void pattern_syntax_free(struct pattern_syntax *syntax) {
    for (size_t i = 0; i < syntax->part_count; i++) free(syntax->parts[i].text.items);
    free(syntax->atoms.items);
    free(syntax->properties.items);
    free(syntax->cuts.items);
}
