#include "runtime/text/chat/json_mender.h"

#include "runtime/text/prompt/prompt_json.h"

#include <stdint.h>
#include <stdlib.h>

enum { LONGEST_WORD = 1024 };

static const char replacement[] = "\xef\xbf\xbd";

static void copy(struct prompt *out, const struct scanner *from, const struct scanner *to) {
    prompt_text_part(out, from->text + from->at, from->text + to->at);
}

/* ---- Strings ---- */

/* The number in \uXXXX, or -1. */
static long scan_code_unit(struct scanner *scanner) {
    if (!scan_text(scanner, "\\u") || scan_while(scanner, DIGITS "abcdefABCDEF", 4) < 4) return -1;
    char digits[5] = "";
    memcpy(digits, scanner->text + scanner->at - 4, 4);
    return strtol(digits, NULL, 16);
}

/* Moves past an escape. Gives what to write for it, or NULL if it is sound. */
static const char *scan_escape(const struct json_mender *mender, struct scanner *scanner) {
    struct scanner ahead = *scanner;
    long unit = scan_code_unit(&ahead);
    if (unit < 0) {
        scanner->at++;
        if (scan_while(scanner, "\"\\/bfnrt", 1)) return NULL;
        return scan_text(scanner, "'") ? "'" : "\\\\";
    }
    *scanner = ahead;
    if (unit == 0 && mender->is_key) return replacement; /* jansson takes no such key */
    if (unit < 0xd800 || unit > 0xdfff) return NULL;
    long low = unit < 0xdc00 ? scan_code_unit(&ahead) : -1;
    if (low < 0xdc00 || low > 0xdfff) return replacement;
    *scanner = ahead;
    return NULL;
}

/* A quote that nothing of JSON's follows was meant to be escaped. */
static bool ends_string(const struct json_mender *mender, struct scanner after) {
    if (mender->is_key) return true;
    size_t gap = scan_space(&after);
    return gap == LONGEST_GAP || scan_peek(&after) == END_OF_TEXT || scan_sees(&after, ",:]}") ||
           (gap > 0 && scan_sees(&after, "\"'<`"));
}

static enum mending mend_string(struct json_mender *mender, struct scanner *scanner,
                                struct prompt *out) {
    int byte = scan_peek(scanner);
    if (byte == END_OF_TEXT) return is_starved(scanner) ? MENDING_STARVED : MENDING_STUCK;
    struct scanner ahead = *scanner;
    const char *mended = byte == '\\' ? scan_escape(mender, &ahead) : byte ? NULL : replacement;
    if (byte != '\\') ahead.at++;
    bool ends = byte == mender->quote && ends_string(mender, ahead);
    if (is_starved(scanner)) return MENDING_STARVED;
    if (ends) {
        prompt_text(out, "\"");
        mender->quote = 0;
        mender->place = mender->is_key ? AFTER_KEY : AFTER_VALUE;
    } else if (mended) {
        prompt_text(out, mended);
    } else if (byte == '\\') {
        copy(out, scanner, &ahead);
    } else {
        while (ahead.at < ahead.end && ahead.text[ahead.at] &&
               !is_among(ahead.text[ahead.at], "\"'\\\n"))
            ahead.at++;
        prompt_escaped(out, scanner->text + scanner->at, scanner->text + ahead.at);
    }
    mender->gap = scanner->at = ahead.at;
    return MENDING_ON;
}

/* ---- Between strings ---- */

static bool gap_has_comma(const struct json_mender *mender, const struct scanner *scanner) {
    return memchr(scanner->text + mender->gap, ',', scanner->at - mender->gap);
}

static void write_gap(const struct json_mender *mender, const struct scanner *scanner,
                      bool needs_comma, struct prompt *out) {
    if (!mender->keeps_spacing) {
        prompt_text(out, needs_comma                                     ? ", "
                         : mender->place == AFTER_COLON && mender->depth ? " "
                                                                         : "");
        return;
    }
    if (needs_comma && !gap_has_comma(mender, scanner)) prompt_text(out, ",");
    for (const char *at = scanner->text + mender->gap; at < scanner->text + scanner->at; at++) {
        if (is_among(*at, needs_comma ? " \t\n\r," : " \t\n\r")) prompt_text_part(out, at, at + 1);
        needs_comma &= *at != ',';
    }
}

const char *json_constant(const char *text, struct span word) {
    static const char *const spellings[][2] = {
        {"true", "True"}, {"false", "False"}, {"null", "None"}};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (span_is(text, word, spellings[i][0]) || span_is(text, word, spellings[i][1]))
            return spellings[i][0];
    return NULL;
}

static bool is_number(const char *text, struct span word) {
    json_t *value = json_loadb(text + word.start, word.end - word.start,
                               JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
    bool parses = json_is_number(value);
    json_decref(value);
    return parses;
}

/* A number, a constant, or a key or string without its quotes. */
static enum mending mend_word(struct json_mender *mender, struct scanner *scanner, bool is_key,
                              struct prompt *out) {
    struct scanner ahead = *scanner;
    size_t length = scan_until(&ahead, WHITE_SPACE ",:{}[]()\"'<`\\", LONGEST_WORD);
    struct span word = {scanner->at, ahead.at};
    if (is_key) scan_while(&ahead, "\"'", 1);
    if (is_starved(scanner)) return MENDING_STARVED;
    bool needs_comma = mender->place == AFTER_VALUE;
    if (length == LONGEST_WORD || !scan_sees(scanner, LETTERS DIGITS "-_/") ||
        (needs_comma && !gap_has_comma(mender, scanner)))
        return MENDING_STUCK;
    write_gap(mender, scanner, needs_comma, out);
    const char *text = scanner->text, *constant = is_key ? NULL : json_constant(text, word);
    if (constant)
        prompt_text(out, constant);
    else if (!is_key && is_number(text, word))
        copy(out, scanner, &ahead);
    else
        prompt_quoted(out, text + word.start, text + word.end);
    mender->place = is_key ? AFTER_KEY : AFTER_VALUE;
    *scanner = ahead;
    return MENDING_ON;
}

static void close_bracket(struct json_mender *mender, struct prompt *out) {
    const char *closer = &mender->closers[--mender->depth];
    prompt_text_part(out, closer, closer + 1);
    mender->place = AFTER_VALUE;
}

/* An outer bracket closes the inner ones too, a step for each. */
static enum mending mend_closer(struct json_mender *mender, struct scanner *scanner, int closer,
                                struct prompt *out) {
    if (!memchr(mender->closers, closer, mender->depth)) return MENDING_STUCK;
    write_gap(mender, scanner, false, out);
    scanner->at += mender->closers[mender->depth - 1] == closer;
    close_bracket(mender, out);
    return mender->depth > 0 ? MENDING_ON : MENDING_DONE;
}

static enum mending mend_token(struct json_mender *mender, struct scanner *scanner,
                               struct prompt *out) {
    bool is_between = mender->place == AFTER_OPENING || mender->place == AFTER_VALUE;
    scan_while(scanner, is_between ? WHITE_SPACE "," : WHITE_SPACE, SIZE_MAX);
    int byte = scan_peek(scanner);
    if (is_starved(scanner)) return MENDING_STARVED;
    if (is_between && is_among(byte, "]}")) return mend_closer(mender, scanner, byte, out);
    if ((byte == ':') != (mender->place == AFTER_KEY)) return MENDING_STUCK;
    bool is_key = is_between && mender->closers[mender->depth - 1] == '}';
    if (!is_among(byte, ":\"'[{")) return mend_word(mender, scanner, is_key, out);
    if (is_among(byte, "[{") && (is_key || mender->depth == DEEPEST_JSON)) return MENDING_STUCK;

    write_gap(mender, scanner, mender->place == AFTER_VALUE, out);
    prompt_text(out, byte == '\'' ? "\"" : (char[]){(char)byte, '\0'});
    scanner->at++;
    if (byte == ':') {
        mender->place = AFTER_COLON;
    } else if (is_among(byte, "[{")) {
        mender->closers[mender->depth++] = byte == '[' ? ']' : '}';
        mender->place = AFTER_OPENING;
    } else {
        mender->quote = (char)byte;
        mender->is_key = is_key;
    }
    return MENDING_ON;
}

enum mending json_mend(struct json_mender *mender, struct scanner *scanner, struct prompt *out) {
    if (mender->quote) return mend_string(mender, scanner, out);
    enum mending mending = mend_token(mender, scanner, out);
    if (mending == MENDING_ON || mending == MENDING_DONE) mender->gap = scanner->at;
    return mending;
}

bool json_mender_may_close(const struct json_mender *mender) {
    return !mender->quote &&
           (mender->place == AFTER_VALUE || (mender->place == AFTER_OPENING && mender->depth == 1));
}

void json_mender_close(struct json_mender *mender, size_t depth, struct prompt *out) {
    if (mender->quote) {
        prompt_text(out, "\"");
        mender->quote = 0;
        mender->place = mender->is_key ? AFTER_KEY : AFTER_VALUE;
    }
    if (mender->place == AFTER_KEY || mender->place == AFTER_COLON) {
        prompt_text(out, mender->place == AFTER_KEY ? ": null" : "null");
        mender->place = AFTER_VALUE;
    }
    while (mender->depth > depth) close_bracket(mender, out);
}
