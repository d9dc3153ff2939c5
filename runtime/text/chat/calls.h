/* Tool calls in a model's own syntax. One description serves to write them, to read them and, in
 * reply_grammar.c, to force them:
 *
 *     open before_first CALL between CALL ... close
 *     CALL      = before_name NAME after_name ARGUMENTS after_arguments
 *     ARGUMENTS = a JSON object, or a line for each:
 *                 before_name KEY (before_text | before_json) padding VALUE padding close */
#pragma once

#include "runtime/text/grammar/schema_grammar.h"
#include "runtime/text/prompt/prompt_json.h"

#define WHITE_SPACE " \t\n\r\f\v"

struct call_syntax;

/* Reads a CALL from a string. Gives {"name", "arguments"} and moves `at` past it, or gives NULL. */
typedef json_t *call_reader(const struct call_syntax *syntax, const json_t *tools, const char **at);
call_reader read_tagged_call; /* by the syntax alone, but for white space */
call_reader read_json_call;   /* a JSON object with those two members, in any order */

struct call_syntax {
    const char *open, *close;
    const char *open_token;   /* a token that is read as `open`, or NULL */
    const char *before_first; /* or NULL */
    const char *between;      /* NULL if a reply has room for one call */
    const char *before_name, *after_name, *after_arguments;
    const struct parameter_syntax *parameters; /* NULL for a JSON object */
    const char *hallmark; /* the part of `open` that a reply without calls may not have; or all */
    call_reader *read_call;
};

void write_calls(struct prompt *prompt, const struct call_syntax *syntax, const json_t *calls);

/* Reads from `open` through the first `close`. Gives the calls and moves `at` past them, or gives
 * NULL if any is malformed or is to none of the `tools`. */
json_t *read_calls(const struct call_syntax *syntax, const json_t *tools, const char **at);

/* Moves `at` past `expected` if that is next. White space, before it or in it, may differ. */
bool skip_expected(const char **at, const char *expected);
/* Moves `at` past the JSON value that is next, or gives NULL. */
json_t *read_json_value(const char **at);
