/* Text files as editors save them, read as clean UTF-8. */
#pragma once

#include "tools/io/outcome.h"

/* Turns a file's contents, which a NUL follows, into UTF-8 with LF line ends and no byte-order
 * mark. `*text` may be replaced, and is the caller's to free whatever the outcome. Bytes that are
 * not text are refused, under the file's `name`, since any repair would be a guess. */
enum outcome text_file_clean(const char *name, char **text, size_t *length);

/* file_read(), then text_file_clean(). */
enum outcome text_file_read(const char *path, char **text, size_t *length);
