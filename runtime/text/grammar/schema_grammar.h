/* Turns a JSON Schema into a grammar. All that it matches is valid, though not all that is valid
 * matches: members come in the schema's order, and with none added. */
#pragma once

#include "runtime/text/chat/calls.h"
#include "runtime/text/grammar/json_grammar.h"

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
