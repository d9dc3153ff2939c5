/* The one place where a user's bytes become text: UTF-8, without a byte-order mark.
 *
 * A mark names the encoding: UTF-8, UTF-16 or UTF-32. Nothing else is guessed, and line ends stay.
 * UTF-8 passes unchecked, since each parser has its own use for what is not valid. */
#pragma once

#include "ds4pager/pager.h"

#include <jansson.h>
#include <stdio.h>

#define UTF8_MARK "\xEF\xBB\xBF"

struct utf8_text {
    char *bytes; /* within the input, unless that had to be converted */
    size_t length;
    char *converted; /* for the caller to free; NULL for UTF-8, and after a failure */
};

/* If a NUL follows the input, one follows the text. A message starts with `name`, and leaves the
 * way out to the caller. */
ds4p_status text_decode(const char *name, char *bytes, size_t length, struct utf8_text *text,
                        ds4p_error *error);

/* The same for a file or a pipe, as its bytes arrive. The stream owns the descriptor. NULL, with
 * errno, if that is negative or memory ran out. */
struct text_stream *text_stream(int descriptor);
struct text_stream *text_open(const char *path);
void text_close(struct text_stream *stream);

/* The next byte; or EOF, at the end and after a failure. */
int text_peek(struct text_stream *stream);
int text_take(struct text_stream *stream);

/* 0 or an errno, which is EILSEQ where the encoding is broken. */
int text_failure(const struct text_stream *stream);

/* As much of it as fits, without its line feed. Empty if the file cannot be read. */
void text_read_first_line(const char *path, char *line, size_t size);

/* Parses a stream that has just been opened, or NULL, and closes it. Without a result, `cause` is
 * an errno, or else 0 and `error` is set. */
json_t *text_parse_json(struct text_stream *stream, json_error_t *error, int *cause);

/* strerror(), for the failures of such a stream. */
const char *text_strerror(int cause);

/* The number of the line that holds this byte, from 1. */
size_t text_line_at(const char *text, size_t offset);
