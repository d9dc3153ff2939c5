#include "tools/io/safe_text.h"

#include <string.h>
#include <utf8proc.h>

static const char replacement[] = "\xEF\xBF\xBD";

/* The length of a character that begins with the bytes held, or zero if none does. One of the two
 * extreme continuations completes any sound beginning. */
static size_t whole_length(const struct safe_text *text, utf8proc_int32_t *character) {
    static const unsigned char continuations[] = {0x80, 0xBF};
    for (size_t i = 0; i < sizeof continuations; i++) {
        utf8proc_uint8_t completed[sizeof text->held];
        memset(completed, continuations[i], sizeof completed);
        memcpy(completed, text->held, text->held_count);
        utf8proc_ssize_t length = utf8proc_iterate(completed, sizeof completed, character);
        if (length > 0) return length;
    }
    return 0;
}

/* One of the two is NULL. */
struct sink {
    FILE *file;
    struct buffer *buffer;
};

static void put(struct sink out, const void *bytes, size_t length) {
    if (out.buffer) buffer_add(out.buffer, bytes, length);
    if (out.file) fwrite(bytes, 1, length, out.file);
}

static void put_character(struct safe_text *text, utf8proc_int32_t character, struct sink out) {
    char escape[16];
    if (text->hide_controls && character != '\n' && character != '\t' &&
        utf8proc_category(character) == UTF8PROC_CATEGORY_CC)
        put(out, escape, snprintf(escape, sizeof escape, "\\x%02x", character));
    else
        put(out, text->held, text->held_count);
    text->held_count = 0;
}

static void replace_held(struct safe_text *text, struct sink out) {
    if (text->held_count > 0) put(out, replacement, strlen(replacement));
    text->held_count = 0;
}

static void convert(struct safe_text *text, const char *bytes, size_t length, struct sink out) {
    for (size_t i = 0; i < length; i++) {
        text->held[text->held_count++] = bytes[i];
        utf8proc_int32_t character;
        size_t needed = whole_length(text, &character);
        if (needed == text->held_count) put_character(text, character, out);
        if (needed > 0) continue;
        if (text->held_count > 1) i--; /* the byte that broke one character may begin the next */
        replace_held(text, out);
    }
}

void safe_text_collect(struct safe_text text, const char *bytes, size_t length,
                       struct buffer *out) {
    convert(&text, bytes, length, (struct sink){.buffer = out});
    replace_held(&text, (struct sink){.buffer = out});
}

void safe_text_add(struct safe_text *text, const char *bytes, size_t length, FILE *out) {
    convert(text, bytes, length, (struct sink){.file = out});
}

void safe_text_finish(struct safe_text *text, FILE *out) {
    replace_held(text, (struct sink){.file = out});
}

void safe_text_print(const char *string, FILE *out) {
    struct safe_text text = {.hide_controls = true};
    safe_text_add(&text, string, strlen(string), out);
    safe_text_finish(&text, out);
}
