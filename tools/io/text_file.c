#include "tools/io/text_file.h"

#include "tools/io/files.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#define WAY_OUT "Save it as UTF-8, or give its bytes as they are with --binary."

struct encoding {
    const char *name, *mark;
    size_t mark_bytes;
};

/* UTF-32LE's mark begins with UTF-16LE's. */
static const struct encoding encodings[] = {
    {"UTF-32LE", "\xFF\xFE\0\0", 4}, {"UTF-32BE", "\0\0\xFE\xFF", 4}, {"UTF-16LE", "\xFF\xFE", 2},
    {"UTF-16BE", "\xFE\xFF", 2},     {"UTF-8", "\xEF\xBB\xBF", 3},    {"UTF-8", "", 0},
};

static const struct encoding *encoding_of(const char *bytes, size_t length) {
    const struct encoding *encoding = encodings;
    while (length < encoding->mark_bytes ||
           memcmp(bytes, encoding->mark, encoding->mark_bytes) != 0)
        encoding++;
    return encoding;
}

static size_t line_at(const char *text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++) line += text[i] == '\n';
    return line;
}

/* Passing through UTF-16 refuses the surrogates and overlarge values that the C library would let
 * by from UTF-8 to UTF-8. */
struct converter {
    iconv_t to_units, to_text;
};

/* Converts as far as the input is sound, and returns how many of its bytes that was. */
static size_t convert(struct converter converter, const char *bytes, size_t length, char *text,
                      size_t room, size_t *text_length) {
    char *from = (char *)bytes, *to = text;
    for (bool more = true; more;) {
        char units[4096], *unit = units;
        size_t space = sizeof units;
        more = iconv(converter.to_units, &from, &length, &unit, &space) == (size_t)-1 &&
               errno == E2BIG;
        size_t filled = sizeof units - space;
        unit = units;
        iconv(converter.to_text, &unit, &filled, &to, &room);
    }
    *text_length = (size_t)(to - text);
    return (size_t)(from - bytes);
}

static bool is_open(iconv_t conversion) {
    return (intptr_t)conversion != -1;
}

static enum outcome transcode(const char *name, const char *bytes, size_t length, char *text,
                              size_t room, size_t *text_length) {
    const struct encoding *encoding = encoding_of(bytes, length);
    struct converter converter = {iconv_open("UTF-16LE", encoding->name),
                                  iconv_open("UTF-8", "UTF-16LE")};
    bool able = is_open(converter.to_units) && is_open(converter.to_text);
    size_t sound = encoding->mark_bytes;
    if (able) sound += convert(converter, bytes + sound, length - sound, text, room, text_length);
    if (is_open(converter.to_units)) iconv_close(converter.to_units);
    if (is_open(converter.to_text)) iconv_close(converter.to_text);
    if (!able)
        return failed("cannot read %s: this system has no converter for %s. Install the C "
                      "library's gconv modules, or use --binary.",
                      name, encoding->name);

    const char *zero = memchr(text, 0, *text_length);
    if (zero)
        return failed("%s has a NUL in line %zu, so it is UTF-16 without a byte-order mark, or not "
                      "text. " WAY_OUT,
                      name, line_at(text, (size_t)(zero - text)));
    if (sound < length)
        return failed("%s is not valid %s: line %zu has the byte 0x%02X. " WAY_OUT, name,
                      encoding->name, line_at(text, *text_length), (unsigned char)bytes[sound]);
    return DONE;
}

/* A carriage return ends a line by itself only in a file that has no line feeds. */
static size_t unify_line_ends(char *text, size_t length) {
    bool has_feeds = memchr(text, '\n', length);
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\n')
            while (kept > 0 && text[kept - 1] == '\r') kept--;
        text[kept++] = (char)(text[i] == '\r' && !has_feeds ? '\n' : text[i]);
    }
    return kept;
}

enum outcome text_decode(const char *name, const char *bytes, size_t length, char **text,
                         size_t *text_length) {
    size_t room = length + length / 2; /* two bytes of UTF-16 make at most three */
    if (!(*text = malloc(room + 1))) return out_of_memory();
    if (transcode(name, bytes, length, *text, room, text_length) != DONE) {
        free(*text);
        *text = NULL;
        return FAILED;
    }
    *text_length = unify_line_ends(*text, *text_length);
    (*text)[*text_length] = '\0';
    return DONE;
}

enum outcome text_file_read(const char *path, char **text, size_t *length) {
    char *bytes;
    size_t count;
    *text = NULL;
    TRY(file_read(path, &bytes, &count));
    enum outcome outcome = text_decode(path, bytes, count, text, length);
    free(bytes);
    return outcome;
}
