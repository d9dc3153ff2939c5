/* Copies a JSON object or array as a model writes it, and mends the slips that have one meaning:
 * single or missing quotes, Python's constants, a comma too many or too few, a missing bracket, and
 * unescaped characters. Strings and numbers keep their spelling. Nothing written is taken back, so
 * it can be streamed. */
#pragma once

#include "runtime/text/chat/scanner.h"
#include "runtime/text/prompt/prompt.h"

enum { DEEPEST_JSON = 256 };

/* Holds what a call's arguments could not, once their start has been streamed. */
#define UNPARSED_KEY "unparsed_text"

enum json_place { AFTER_COLON, AFTER_OPENING, AFTER_KEY, AFTER_VALUE };

/* Zeroed, with `gap` at the opening bracket, it is ready. */
struct json_mender {
    size_t gap;         /* where the white space and commas start that are not yet written */
    bool keeps_spacing; /* rather than put one space after each comma and colon */
    enum json_place place;
    char quote; /* that opened the present string, or zero */
    bool is_key;
    size_t depth;
    char closers[DEEPEST_JSON];
};

enum mending { MENDING_ON, MENDING_STARVED, MENDING_DONE, MENDING_STUCK };

/* One step. Each line break in a string begins a step. */
enum mending json_mend(struct json_mender *mender, struct scanner *scanner, struct prompt *out);

/* Whether only closing brackets are missing. */
bool json_mender_may_close(const struct json_mender *mender);
/* Writes whatever is needed to leave `depth` brackets open. */
void json_mender_close(struct json_mender *mender, size_t depth, struct prompt *out);

/* JSON's spelling of one of its constants or of Python's; else NULL. */
const char *json_constant(const char *text, struct span word);
