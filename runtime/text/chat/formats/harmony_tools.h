/* Harmony's declaration of tools, in a likeness of TypeScript. */
#pragma once

#include "runtime/text/prompt/prompt_json.h"

void harmony_declare_tools(struct prompt *prompt, const json_t *tools);
