/* A chat prompt being written. It keeps the format's markup apart from what people wrote, so that
 * only the former can become control tokens. */
#pragma once

#include "runtime/text/tokenizer/internal.h"

struct text_range {
    const char *start, *end;
};

struct prompt {
    const struct vocabulary *vocabulary;
    LIST(char) text; /* a NUL follows the count */
    LIST(struct markup_span) spans;
    bool is_out_of_memory; /* sticks, so that writers need not check */
};

void prompt_markup(struct prompt *prompt, const char *markup);
void prompt_token(struct prompt *prompt, ds4p_token token);
void prompt_text(struct prompt *prompt, const char *text);
void prompt_text_part(struct prompt *prompt, const char *start, const char *end);
void prompt_range(struct prompt *prompt, struct text_range range);
void prompt_free(struct prompt *prompt);
