/* Text files as editors save them, read as clean UTF-8. */
#pragma once

#include "tools/io/outcome.h"

/* Turns `length` bytes into UTF-8 with LF line ends and no byte-order mark, for the caller to
 * free. UTF-16 and UTF-32 are known by their marks. Bytes that are not text in the encoding found
 * are refused, under the file's `name`, since any repair would be a guess. */
enum outcome text_decode(const char *name, const char *bytes, size_t length, char **text,
                         size_t *text_length);

/* file_read(), then text_decode(). */
enum outcome text_file_read(const char *path, char **text, size_t *length);
