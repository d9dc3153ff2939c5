/* Turns any bytes into valid UTF-8 and, for a terminal, into text that cannot command it. */
#pragma once

#include "base/buffer.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* Bytes may arrive in pieces that split a character. */
struct safe_text {
    bool hide_controls; /* show control characters, other than newline and tab, as \x1b */
    unsigned char held[4];
    size_t held_count;
};

void safe_text_add(struct safe_text *text, const char *bytes, size_t length, FILE *out);
/* A character that is still incomplete becomes U+FFFD. */
void safe_text_finish(struct safe_text *text, FILE *out);

/* Writes a whole string, hiding its control characters. */
void safe_text_print(const char *string, FILE *out);

/* Adds a whole text to a buffer. */
void safe_text_collect(struct safe_text text, const char *bytes, size_t length, struct buffer *out);
