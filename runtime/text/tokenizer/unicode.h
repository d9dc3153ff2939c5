/* What the tokenizers need of Unicode. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The bytes in the character that starts `text`, or zero if that is not valid UTF-8. */
size_t utf8_character_length(const char *text, size_t length);

/* Gives the NFC form of valid UTF-8, for the caller to free, or NULL in `composed` where the text
 * plainly has that form already. False if memory ran out. */
bool utf8_compose(const char *text, size_t length, char **composed, size_t *composed_length);
