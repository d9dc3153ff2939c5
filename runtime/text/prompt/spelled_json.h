/* Valid JSON, read as text so that its spelling is kept. A call's arguments go back into the prompt
 * as the model wrote them, which a parser would not allow: it makes 1e3 into 1000.0. */
#pragma once

#include "runtime/text/prompt/prompt_json.h"

struct spelled_member {
    struct text_range key, value; /* strings have their quotes */
};

/* `at` starts at an object. Gives false after its last member. */
bool spelled_next_member(const char **at, struct spelled_member *member);

/* For the caller to drop. NULL if memory ran out. */
json_t *spelled_string(struct text_range quoted);

/* Whether it has no white space outside its strings. */
bool spelled_is_compact(struct text_range json);

/* Undoes only what a client's encoder does and a model would not: \u for a printable character,
 * 0.10000000000000001 for 0.1 and, if `adds_spaces`, no space after a comma or colon. */
void prompt_spelled(struct prompt *prompt, struct text_range json, bool adds_spaces);
