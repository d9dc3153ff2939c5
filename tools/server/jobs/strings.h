/* Bytes and tokens as new JSON strings, which can hold only whole characters. */
#pragma once

#include "ds4pager/engine.h"

#include <jansson.h>

/* In these two, bytes that are no character become U+FFFD. */
json_t *lenient_string(const char *text);
json_t *detokenize(const ds4p_model *model, const ds4p_token *tokens, size_t count);

/* One token: its text, or else its bytes spelled as OpenAI spells them, "bytes:\xc3". */
json_t *token_string(const ds4p_model *model, ds4p_token token);
/* Its bytes, as a list of numbers. */
json_t *token_bytes(const ds4p_model *model, ds4p_token token);
/* As ds4p_token_text(), but empty for an id that only pads the vocabulary. */
const char *token_text(const ds4p_model *model, ds4p_token token, size_t *length);
