#include "offload/trace/lines.h"

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\v\f"

/* Room to name every expert of the largest layout. */
enum { LONGEST_LINE = 64 << 20, FIRST_ROOM = 4096 };

static ds4p_status fail_to_read(const struct lines *lines, int cause, ds4p_error *error) {
    return fail(error, cause == EINTR ? DS4P_CANCELLED : DS4P_BAD_FILE, "cannot read %s: %s.",
                lines->path, text_strerror(cause));
}

ds4p_status lines_open(struct lines *lines, const char *path, ds4p_error *error) {
    *lines = (struct lines){.path = path, .room = FIRST_ROOM, .text = malloc(FIRST_ROOM)};
    if (!lines->text) return fail_out_of_memory(error);
    lines->file = text_open(path);
    return lines->file ? DS4P_OK : fail_to_read(lines, errno, error);
}

void lines_close(struct lines *lines) {
    text_close(lines->file);
    free(lines->text);
}

static ds4p_status grow(struct lines *lines, ds4p_error *error) {
    if (lines->room >= LONGEST_LINE)
        return lines_fail(lines, error, "it is longer than %s.", format_size(LONGEST_LINE).text);
    char *text = realloc(lines->text, 2 * lines->room);
    if (!text) return fail_out_of_memory(error);
    lines->text = text;
    lines->room *= 2;
    return DS4P_OK;
}

ds4p_status lines_next(struct lines *lines, bool *found, ds4p_error *error) {
    size_t length = 0;
    int byte;
    lines->number++;
    while ((byte = text_take(lines->file)) != EOF && byte != '\n' && byte != '\r') {
        if (byte == 0)
            return lines_fail(
                lines, error,
                "this is binary or UTF-16 without a byte-order mark. Save it as UTF-8.");
        if (length + 1 == lines->room) TRY(grow(lines, error));
        lines->text[length++] = (char)byte;
    }
    *found = byte != EOF || length > 0;
    if (byte == '\r' && text_peek(lines->file) == '\n') text_take(lines->file);
    if (text_failure(lines->file)) return fail_to_read(lines, text_failure(lines->file), error);
    lines->text[length] = '\0';
    /* Files that were joined have a mark each. */
    size_t mark = strlen(UTF8_MARK);
    lines->rest = lines->text + (strncmp(lines->text, UTF8_MARK, mark) == 0 ? mark : 0);
    return DS4P_OK;
}

bool lines_skip(struct lines *lines, char mark) {
    lines->rest += strspn(lines->rest, BLANKS);
    if (*lines->rest != mark) return false;
    lines->rest++;
    return true;
}

const char *lines_word(struct lines *lines) {
    char *word = lines->rest + strspn(lines->rest, BLANKS);
    if (!*word) return NULL;
    lines->rest = word + strcspn(word, BLANKS);
    if (*lines->rest) *lines->rest++ = '\0';
    return word;
}

size_t lines_count_words(const struct lines *lines) {
    size_t count = 0;
    for (const char *at = lines->rest; *(at += strspn(at, BLANKS)); count++)
        at += strcspn(at, BLANKS);
    return count;
}

bool parse_number(const char *word, uint64_t most, uint64_t *number) {
    if (!word || *word < '0' || *word > '9') return false;
    char *end;
    errno = 0;
    *number = strtoull(word, &end, 10);
    return !*end && !errno && *number <= most;
}
