/* A place in a reply that is still being written.
 *
 * To look ahead, copy the scanner. Looking past the last byte so far sets `is_starved`, which the
 * copies share: whatever was then concluded must be thrown away, and tried again when there is
 * more. So no result depends on where the stream is cut. Each look has a bounded length, which
 * keeps the time linear. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#define WHITE_SPACE " \t\n\r\f\v"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define DIGITS "0123456789"

enum { END_OF_TEXT = -1, LONGEST_GAP = 256 };

enum reply_end {
    REPLY_GOES_ON,
    REPLY_CUT,  /* by a limit: the model had more to say */
    REPLY_ENDED /* by the model */
};

struct scanner {
    const char *text; /* valid UTF-8, which may hold NULs */
    size_t at, end;
    enum reply_end ending;
    bool *is_starved;
};

struct span {
    size_t start, end;
};

static inline bool is_among(int byte, const char *set) {
    return byte > 0 && strchr(set, byte);
}

static inline bool is_starved(const struct scanner *scanner) {
    return *scanner->is_starved;
}

static inline int scan_peek(const struct scanner *scanner) {
    if (scanner->at < scanner->end) return (unsigned char)scanner->text[scanner->at];
    *scanner->is_starved |= scanner->ending != REPLY_ENDED;
    return END_OF_TEXT;
}

static inline bool scan_sees(const struct scanner *scanner, const char *set) {
    return is_among(scan_peek(scanner), set);
}

/* Moves past `word` if that is next. */
static inline bool scan_text(struct scanner *scanner, const char *word) {
    struct scanner ahead = *scanner;
    for (; *word; word++, ahead.at++)
        if (scan_peek(&ahead) != (unsigned char)*word) return false;
    *scanner = ahead;
    return true;
}

/* These three give how many bytes they moved past. */
static inline size_t scan_while(struct scanner *scanner, const char *set, size_t most) {
    size_t count = 0;
    for (; count < most && scan_sees(scanner, set); count++) scanner->at++;
    return count;
}

static inline size_t scan_until(struct scanner *scanner, const char *set, size_t most) {
    size_t count = 0;
    for (; count < most && scan_peek(scanner) > 0 && !scan_sees(scanner, set); count++)
        scanner->at++;
    return count;
}

static inline size_t scan_space(struct scanner *scanner) {
    return scan_while(scanner, WHITE_SPACE, LONGEST_GAP);
}

static inline bool span_is(const char *text, struct span span, const char *word) {
    return span.end - span.start == strlen(word) &&
           memcmp(text + span.start, word, span.end - span.start) == 0;
}

static inline struct span span_trimmed(const char *text, struct span span) {
    while (span.start < span.end && is_among(text[span.start], WHITE_SPACE)) span.start++;
    while (span.start < span.end && is_among(text[span.end - 1], WHITE_SPACE)) span.end--;
    return span;
}
