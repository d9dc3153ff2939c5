/* JSON as chat templates write it, which is as Python does. jansson spells reals and control
 * characters otherwise. */
#pragma once

#include "runtime/text/prompt/prompt.h"

#include <jansson.h>

/* json.dumps(value, ensure_ascii=False), on one line if `indent` is zero. NULL stands for a value
 * that memory ran out for. */
void prompt_json(struct prompt *prompt, const json_t *value, unsigned indent);

/* Text as it stands in a JSON string, without the quotes and with them. */
void prompt_escaped(struct prompt *prompt, const char *start, const char *end);
void prompt_quoted(struct prompt *prompt, const char *start, const char *end);

/* A scalar as str() gives it; anything else as JSON. */
void prompt_python(struct prompt *prompt, const json_t *value);

/* `tools`, each in {"type": "function", "function": ...}. */
json_t *wrap_tools(const json_t *tools);
