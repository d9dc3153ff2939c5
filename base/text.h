/* The one place where a user's bytes become text: UTF-8, without a byte-order mark.
 *
 * A mark names the encoding: UTF-8, UTF-16 or UTF-32. Nothing else is guessed, and line ends stay.
 * UTF-8 passes unchecked, since each parser has its own use for what is not valid. */
#pragma once

#include "ds4pager/pager.h"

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

/* The same for a file or a pipe, as its bytes arrive. A read fails with EILSEQ where the encoding
 * is broken. The stream owns the descriptor. NULL, with errno, if that is negative or memory ran
 * out. */
FILE *text_stream(int descriptor);
FILE *text_open(const char *path);

/* strerror(), for the failures of such a stream. */
const char *text_strerror(int cause);

/* The number of the line that holds this byte, from 1. */
size_t text_line_at(const char *text, size_t offset);
