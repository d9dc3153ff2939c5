/* Turns a JSON Schema into a grammar. All that it matches is valid, though not all that is valid
 * matches: members come in the schema's order, and with none added. */
#pragma once

#include "ds4pager/pager.h"
#include "runtime/text/grammar/json_grammar.h"

#include <jansson.h>

/* Arguments written one to a line; chat/calls.h shows where each string goes. */
struct parameter_syntax {
    const char *before_name, *before_text, *close, *padding;
    /* NULL if only the tool's schema tells text from JSON. Scalars are then spelled as Python's. */
    const char *before_json;
    const char *none; /* stands for no arguments */
};

struct schema_source {
    const json_t *root;
    const char *owner; /* for messages: "the reply", or a tool's name */
    bool strict;       /* a keyword that is not enforced is an error, rather than passed over */
};

/* The first failure sticks in `error`, which must start out as DS4P_OK. */
node_id schema_grammar(const struct json_rules *rules, struct schema_source source, node_id next,
                       ds4p_error *error);
/* The same for a tool's arguments: an object, in `syntax` unless that is NULL. */
node_id arguments_grammar(const struct json_rules *rules, struct schema_source source,
                          const struct parameter_syntax *syntax, node_id next, ds4p_error *error);
