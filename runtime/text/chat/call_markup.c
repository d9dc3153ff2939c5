#include "runtime/text/chat/call_markup.h"

#include <ctype.h>
#include <stdint.h>

enum { LONGEST_WORD = 40, LONGEST_ATTRIBUTES = 128, MOST_TYPOS = 2, MOST_LEADING_PARTS = 6 };

/* ---- Names ---- */

bool call_rules_init(struct call_rules *rules, const struct call_syntax *syntax, json_t *tools) {
    *rules = (struct call_rules){.syntax = syntax,
                                 .tools = json_incref(tools),
                                 .odd_names = json_array(),
                                 .takes_bare_json = !syntax->parameters};
    const char *name;
    json_t *tool;
    json_object_foreach(tools, name, tool) {
        if (strpbrk(name, WHITE_SPACE "\"'<>{") && strlen(name) < LONGEST_NAME &&
            json_array_append(rules->odd_names, json_object_get(tool, "name")) != 0)
            return false;
    }
    return rules->odd_names;
}

void call_rules_free(struct call_rules *rules) {
    json_decref(rules->tools);
    json_decref(rules->odd_names);
}

struct name name_at(const char *text, struct span span) {
    struct name name;
    memcpy(name.text, text + span.start, span.end - span.start);
    name.text[span.end - span.start] = '\0';
    return name;
}

static bool scan_name(struct scanner *scanner, const char *stops, struct span *name) {
    size_t start = scanner->at, length = scan_until(scanner, stops, LONGEST_NAME);
    *name = span_trimmed(scanner->text, (struct span){start, scanner->at});
    return length < LONGEST_NAME;
}

bool scan_tool_name(struct scanner *scanner, const struct call_rules *rules, const char *stops,
                    struct span *name) {
    *name = (struct span){scanner->at, scanner->at};
    for (size_t i = 0; i < json_array_size(rules->odd_names); i++) {
        struct scanner ahead = *scanner;
        if (scan_text(&ahead, json_string_value(json_array_get(rules->odd_names, i))) &&
            scan_sees(&ahead, stops) && ahead.at > name->end)
            name->end = ahead.at;
    }
    if (name->end == name->start) return scan_name(scanner, stops, name);
    scanner->at = name->end;
    return true;
}

static bool is_declared(const struct call_rules *rules, const char *text, struct span name) {
    return json_object_get(rules->tools, name_at(text, name).text);
}

/* ---- Tags ---- */

/* Levenshtein's distance, blind to case; or some number above MOST_TYPOS. */
static size_t count_typos(const char *text, struct span word, const char *right) {
    size_t length = word.end - word.start, row[LONGEST_WORD + 1];
    if (length > strlen(right) + MOST_TYPOS || strlen(right) > length + MOST_TYPOS) return SIZE_MAX;
    if (span_is(text, word, right)) return 0;
    for (size_t i = 0; i <= length; i++) row[i] = i;
    for (; *right; right++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced =
                diagonal + (tolower((unsigned char)text[word.start + i - 1]) != *right);
            size_t shifted = (row[i] < row[i - 1] ? row[i] : row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[length];
}

static void classify(const char *text, struct tag *tag) {
    static const struct {
        const char *word;
        enum tag_kind kind;
        bool is_right; /* in some format */
    } words[] = {
        {"tool_call", TAG_CALLS, true},      {"tool_calls", TAG_CALLS, true},
        {"function_calls", TAG_CALLS, true}, {"function", TAG_CALL, true},
        {"invoke", TAG_CALL, true},          {"parameter", TAG_PARAMETER, true},
        {"tool", TAG_CALLS, false},          {"tools", TAG_CALLS, false},
        {"tool_use", TAG_CALLS, false},      {"func", TAG_CALL, false},
        {"param", TAG_PARAMETER, false},
    };
    tag->kind = tag->dialect == DIALECT_DSML ? TAG_CALLS : TAG_OTHER;
    /* V4.1's word, which is too common to be taken for markup in any other dialect. */
    tag->is_misspelt = tag->dialect != DIALECT_DSML || !span_is(text, tag->word, "calls");
    size_t fewest = MOST_TYPOS + 1;
    for (size_t i = 0; i < sizeof words / sizeof *words && fewest > 0; i++) {
        size_t typos = count_typos(text, tag->word, words[i].word);
        if (typos >= fewest || (typos > 0 && !words[i].is_right)) continue;
        fewest = typos;
        tag->kind = words[i].kind;
        tag->is_misspelt = !words[i].is_right || !span_is(text, tag->word, words[i].word);
    }
}

static void scan_bars(struct scanner *scanner) {
    for (int i = 0; i < 2 && (scan_text(scanner, "｜") || scan_text(scanner, "|"));) i++;
}

static bool scan_tag_name(struct scanner *scanner, const struct call_rules *rules,
                          struct tag *tag) {
    char quoted[] = {scan_sees(scanner, "\"'") ? scanner->text[scanner->at++] : '\0', '\n', '\0'};
    const char *bare = tag->has_equals ? "\">\n" : "\"> \n";
    struct scanner start = *scanner;
    const char *stops = *quoted ? quoted : bare;
    bool fits = tag->kind == TAG_PARAMETER ? scan_name(scanner, stops, &tag->name)
                                           : scan_tool_name(scanner, rules, stops, &tag->name);
    if (*quoted && scan_peek(scanner) != *quoted) {
        *scanner = start;
        fits = scan_name(scanner, bare, &tag->name);
    }
    scan_while(scanner, "\"'", 1);
    return fits;
}

static bool scan_attributes(struct scanner *scanner, const struct call_rules *rules,
                            struct tag *tag) {
    tag->has_equals = scan_text(scanner, "=");
    if (!tag->has_equals && !(scan_while(scanner, " ", 4) && scan_text(scanner, "name=")))
        return true;
    if (!scan_tag_name(scanner, rules, tag)) return false;
    scan_while(scanner, " ", 4);
    if (scan_text(scanner, "string=")) {
        scan_while(scanner, "\"'", 1);
        tag->says_text = scan_text(scanner, "true");
        tag->says_json = !tag->says_text && scan_text(scanner, "false");
        scan_while(scanner, "\"'", 1);
    }
    if (scan_sees(scanner, LETTERS)) scan_until(scanner, "<>\n", LONGEST_ATTRIBUTES);
    return true;
}

static struct tag scan_one_tag(struct scanner *scanner, const struct call_rules *rules) {
    struct scanner ahead = *scanner;
    struct tag tag = {0};
    if (!scan_text(&ahead, "<")) return tag;
    tag.closes = scan_text(&ahead, "/");
    scan_bars(&ahead);
    scan_text(&ahead, "minimax:");
    if (scan_text(&ahead, "DSML")) {
        tag.dialect = DIALECT_DSML;
        scan_bars(&ahead);
        scan_text(&ahead, " ");
        tag.closes |= scan_text(&ahead, "/");
    }
    tag.word.start = ahead.at;
    if (!scan_while(&ahead, LETTERS DIGITS "_-", LONGEST_WORD) && tag.dialect != DIALECT_DSML)
        return (struct tag){0};
    tag.word.end = ahead.at;
    classify(ahead.text, &tag);
    if (tag.kind != TAG_OTHER && !tag.closes && !scan_attributes(&ahead, rules, &tag))
        return (struct tag){0};
    scan_while(&ahead, " /", 4);
    scan_bars(&ahead);
    if (!scan_text(&ahead, ">")) {
        if (scan_peek(&ahead) != END_OF_TEXT && !scan_sees(&ahead, "\n<{[")) return (struct tag){0};
        tag.is_misspelt = true;
    }
    /* Of the two outer tags, the one that has a name is the call's. */
    if (!tag.closes && (tag.kind == TAG_CALLS || tag.kind == TAG_CALL)) {
        enum tag_kind kind = tag.name.end > tag.name.start ? TAG_CALL : TAG_CALLS;
        tag.is_misspelt |= kind != tag.kind;
        tag.kind = kind;
    }
    *scanner = ahead;
    return tag;
}

/* Moves past the next tag if it is nearly `word`. */
static bool scan_companion(struct scanner *scanner, const struct call_rules *rules,
                           const char *word, bool closes) {
    struct scanner ahead = *scanner;
    scan_space(&ahead);
    struct tag tag = scan_one_tag(&ahead, rules);
    if (tag.kind != TAG_OTHER || tag.closes != closes ||
        count_typos(ahead.text, tag.word, word) > MOST_TYPOS)
        return false;
    *scanner = ahead;
    return true;
}

/* All from <arg_key> through <arg_value> opens one parameter. One later tag may be missing. */
static bool scan_key(struct scanner *scanner, const struct call_rules *rules, struct tag *tag) {
    struct scanner ahead = *scanner;
    struct span key;
    if (!scan_name(&ahead, "<\n", &key)) return false;
    bool is_closed = scan_companion(&ahead, rules, "arg_key", true);
    bool has_value = scan_companion(&ahead, rules, "arg_value", false);
    if (!is_closed && !has_value) return false;
    if (!has_value) scan_text(&ahead, "\n");
    tag->name = key;
    *scanner = ahead;
    return true;
}

struct tag scan_tag(struct scanner *scanner, const struct call_rules *rules) {
    struct tag tag = scan_one_tag(scanner, rules);
    if (tag.kind != TAG_OTHER || rules->syntax->dialect != DIALECT_KEYED) return tag;
    const char *word = tag.closes ? "arg_value" : "arg_key";
    if (count_typos(scanner->text, tag.word, word) > MOST_TYPOS ||
        (!tag.closes && !scan_key(scanner, rules, &tag)))
        return tag;
    tag.kind = TAG_PARAMETER;
    tag.dialect = DIALECT_KEYED;
    tag.is_misspelt = !span_is(scanner->text, tag.word, word);
    return tag;
}

/* ---- The start of a call ---- */

static bool scan_spaced(struct scanner *scanner, const char *word) {
    scan_space(scanner);
    return scan_text(scanner, word);
}

/* {"name": "NAME", "arguments": and then an object. */
static void scan_usual_start(struct scanner *scanner, struct call_lead *lead) {
    struct scanner ahead = *scanner;
    if (!scan_text(&ahead, "{") || !scan_spaced(&ahead, "\"name\"") || !scan_spaced(&ahead, ":") ||
        !scan_spaced(&ahead, "\""))
        return;
    struct span name = {ahead.at, 0};
    scan_until(&ahead, "\"\\\n", LONGEST_NAME);
    name.end = ahead.at;
    if (name.end == name.start || !scan_text(&ahead, "\"") || !scan_spaced(&ahead, ",") ||
        !scan_spaced(&ahead, "\"arguments\"") || !scan_spaced(&ahead, ":"))
        return;
    scan_space(&ahead);
    if (scan_peek(&ahead) != '{') return;
    lead->name = name;
    *scanner = ahead;
}

/* With no tag before it, an object must start with a declared tool's name or with the arguments. */
static bool may_be_call(struct scanner scanner, const struct call_rules *rules, bool is_opened) {
    if (!is_opened && !rules->takes_bare_json) return false;
    scanner.at++;
    scan_space(&scanner);
    scan_while(&scanner, "\"'", 1);
    if (is_opened) return scan_sees(&scanner, LETTERS);
    if (scan_text(&scanner, "arguments")) return true;
    if (!scan_text(&scanner, "name")) return false;
    scan_while(&scanner, "\"': ", 8);
    struct span name;
    return scan_tool_name(&scanner, rules, "\"'\n", &name) &&
           is_declared(rules, scanner.text, name);
}

/* A name with no tag of its own could be any word, so what follows must be the rest of a call. */
static bool scan_bare_name(struct scanner *scanner, const struct call_rules *rules,
                           struct call_lead *lead) {
    struct scanner after = *scanner;
    bool starts_at_once = scan_space(&after) == 0 && scan_sees(&after, LETTERS "_");
    struct span name;
    if (!scan_tool_name(&after, rules, WHITE_SPACE "<{", &name) || name.start == name.end)
        return false;
    struct scanner ahead = after;
    scan_space(&ahead);
    bool is_known = is_declared(rules, after.text, name);
    bool has_json = scan_peek(&ahead) == '{', is_last = scan_peek(&ahead) == END_OF_TEXT;
    struct tag next = scan_tag(&ahead, rules);
    if (!tag_opens(next, TAG_PARAMETER) && !(is_known && (has_json || is_last)) &&
        !(tag_closes_call(next) && (is_known || starts_at_once)))
        return false;
    lead->head = (struct tag){.kind = TAG_CALL, .dialect = DIALECT_KEYED, .name = name};
    lead->name = name;
    *scanner = after;
    return true;
}

bool scan_call_lead(struct scanner *scanner, const struct call_rules *rules,
                    struct call_lead *lead) {
    if (rules->syntax->is_addressed) return false;
    for (int i = 0; i < MOST_LEADING_PARTS; i++, scan_space(scanner)) {
        size_t start = scanner->at;
        if (scan_peek(scanner) == '{') {
            if (!may_be_call(*scanner, rules, lead->is_opened)) return false;
            scan_usual_start(scanner, lead);
            return true;
        }
        if (!lead->is_fenced && scan_text(scanner, "```")) {
            scan_while(scanner, LETTERS "_", LONGEST_WORD);
            lead->is_fenced = true;
            lead->is_quoted = !lead->is_opened;
            continue;
        }
        if (!lead->is_listed && (lead->is_listed = scan_text(scanner, "["))) continue;
        struct tag tag = scan_tag(scanner, rules);
        if (!tag_opens(tag, TAG_CALLS) && !tag_opens(tag, TAG_CALL)) return false;
        lead->has_tag = true;
        if (tag.kind == TAG_CALL) {
            lead->head = tag;
            lead->name = tag.name;
            return lead->is_opened || tag.dialect == DIALECT_DSML ||
                   is_declared(rules, scanner->text, tag.name);
        }
        lead->is_opened = true;
        lead->is_slipped =
            !span_is(scanner->text, (struct span){start, scanner->at}, rules->syntax->open);
        if (rules->syntax->dialect == DIALECT_KEYED && scan_bare_name(scanner, rules, lead))
            return true;
    }
    return false;
}
