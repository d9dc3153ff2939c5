/* Reads a text file as numbered lines of words, however an editor has saved it: any line ending,
 * any blanks, with or without a byte-order mark. */
#pragma once

#include "ds4pager/pager.h"

#include <stddef.h>

struct lines {
    const char *path;
    struct text_stream *file;
    size_t number; /* of the line in hand, from 1 */
    char *text, *rest;
    size_t room;
};

/* Keeps `path`. Close it even if this fails. */
ds4p_status lines_open(struct lines *lines, const char *path, ds4p_error *error);
void lines_close(struct lines *lines);

/* `found` is false at the end of the file. */
ds4p_status lines_next(struct lines *lines, bool *found, ds4p_error *error);

/* Whether the rest of the line starts with this character, which is then passed over. */
bool lines_skip(struct lines *lines, char mark);

/* The line's next word, or NULL. */
const char *lines_word(struct lines *lines);
size_t lines_count_words(const struct lines *lines);

/* Reads a decimal number, without a sign, from 0 to `most`. */
bool parse_number(const char *word, uint64_t most, uint64_t *number);

/* Fails with DS4P_BAD_FILE, naming the file and the line. */
#define lines_fail(lines, error, format, ...)                                                      \
    fail(error, DS4P_BAD_FILE, "%s, line %zu: " format, (lines)->path, (lines)->number,            \
         ##__VA_ARGS__)
