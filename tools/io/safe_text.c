#include "tools/io/safe_text.h"

#include <string.h>

static const char replacement[] = "\xEF\xBF\xBD";

/* Zero if the byte cannot begin a character. */
static size_t character_length(unsigned char lead) {
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

/* The second byte's range rules out overlong forms, surrogates and what lies beyond U+10FFFF. */
static bool continues(const struct safe_text *text, unsigned char byte) {
    unsigned char lead = text->held_count == 1 ? text->held[0] : 0;
    unsigned char low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned char high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

static void write_character(struct safe_text *text, FILE *out) {
    unsigned char last = text->held[text->held_count - 1];
    bool is_c0 = last == 0x7F || (last < 0x20 && last != '\n' && last != '\t');
    bool is_c1 = text->held[0] == 0xC2 && last < 0xA0;
    if (text->hide_controls && (is_c0 || is_c1))
        fprintf(out, "\\x%02x", last);
    else
        fwrite(text->held, 1, text->held_count, out);
    text->held_count = 0;
}

void safe_text_add(struct safe_text *text, const char *bytes, size_t length, FILE *out) {
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = bytes[i];
        if (!continues(text, byte)) safe_text_finish(text, out);
        text->held[text->held_count++] = byte;
        size_t needed = character_length(text->held[0]);
        if (needed == 0)
            safe_text_finish(text, out);
        else if (text->held_count == needed)
            write_character(text, out);
    }
}

void safe_text_finish(struct safe_text *text, FILE *out) {
    if (text->held_count > 0) fputs(replacement, out);
    text->held_count = 0;
}

void safe_text_print(const char *string, FILE *out) {
    struct safe_text text = {.hide_controls = true};
    safe_text_add(&text, string, strlen(string), out);
    safe_text_finish(&text, out);
}
