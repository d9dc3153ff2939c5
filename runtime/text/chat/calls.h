/* Tool calls in a model's own syntax. One description serves to write them, to tell the well-formed
 * ones in a reply and, in reply_grammar.c, to force them:
 *
 *     open before_first CALL between CALL ... close
 *     CALL      = before_name NAME after_name ARGUMENTS after_arguments
 *     ARGUMENTS = a JSON object, or for each:
 *                 before_name KEY (before_text | before_json) padding VALUE padding close
 *                 after_close */
#pragma once

#include "runtime/text/grammar/parameter_syntax.h"
#include "runtime/text/prompt/prompt_json.h"

#include <string.h>

/* The families of tags. A tag of another than the call's own is more likely part of a value. */
enum dialect {
    DIALECT_PLAIN, /* <function=NAME> or <invoke name="NAME">, and <parameter> */
    DIALECT_DSML,  /* the same, with ｜DSML｜ in each tag */
    DIALECT_KEYED  /* a bare name, then <arg_key>KEY</arg_key><arg_value> */
};

struct call_syntax {
    enum dialect dialect;
    const char *open, *close;
    const char *open_token;   /* a token that is read as `open`, or NULL */
    const char *before_first; /* or NULL */
    const char *between;      /* NULL if a reply has room for one call */
    const char *before_name, *after_name, *after_arguments;
    const struct parameter_syntax *parameters; /* NULL for a JSON object */
    const char *hallmark; /* the part of `open` that a reply without calls may not have; or all */
    bool is_addressed;    /* the name is in a message's header, and the arguments are its body */
};

/* `calls` is NULL if there are to be none. */
static inline struct token token_as_read(struct token token, const struct call_syntax *calls) {
    if (token.is_markup && calls && calls->open_token &&
        strcmp(token.text, calls->open_token) == 0) {
        token.text = calls->open;
        token.length = strlen(calls->open);
    }
    return token;
}

void write_calls(struct prompt *prompt, const struct call_syntax *syntax, const json_t *calls);

/* Those of one of a message's calls, as JSON. `adds_spaces` matters only if they have none. */
void write_arguments(struct prompt *prompt, const json_t *call, bool adds_spaces);
