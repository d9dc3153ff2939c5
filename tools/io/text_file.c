#include "tools/io/text_file.h"

#include "base/text.h"
#include "tools/io/files.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define WAY_OUT "Save it as UTF-8, or give its bytes as they are with --binary."

static enum outcome check_characters(const char *name, const char *text, size_t length) {
    for (size_t at = 0; at < length;) {
        utf8proc_int32_t character;
        utf8proc_ssize_t count = utf8proc_iterate((const utf8proc_uint8_t *)text + at,
                                                  (utf8proc_ssize_t)(length - at), &character);
        if (count < 0)
            return failed("%s is not valid UTF-8: line %zu has the byte 0x%02X. " WAY_OUT, name,
                          text_line_at(text, at), (unsigned char)text[at]);
        if (character == 0)
            return failed("%s has a NUL in line %zu, so it is UTF-16 without a byte-order mark, or "
                          "not text. " WAY_OUT,
                          name, text_line_at(text, at));
        at += count;
    }
    return DONE;
}

/* A carriage return ends a line by itself only in a file that has no line feeds. `unified` may be
 * `text`, or lie before it. */
static size_t unify_line_ends(const char *text, size_t length, char *unified) {
    bool has_feeds = memchr(text, '\n', length);
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '\n')
            while (kept > 0 && unified[kept - 1] == '\r') kept--;
        unified[kept++] = (char)(text[i] == '\r' && !has_feeds ? '\n' : text[i]);
    }
    unified[kept] = '\0';
    return kept;
}

enum outcome text_file_clean(const char *name, char **text, size_t *length) {
    struct utf8_text decoded;
    ds4p_error error;
    if (text_decode(name, *text, *length, &decoded, &error) != DS4P_OK)
        return failed("%s%s", error.message, error.status == DS4P_NO_MEMORY ? "" : " " WAY_OUT);
    if (decoded.converted) {
        free(*text);
        *text = decoded.converted;
    }
    TRY(check_characters(name, decoded.bytes, decoded.length));
    *length = unify_line_ends(decoded.bytes, decoded.length, *text);
    return DONE;
}

enum outcome text_file_read(const char *path, char **text, size_t *length) {
    TRY(file_read(path, text, length));
    return text_file_clean(path, text, length);
}
