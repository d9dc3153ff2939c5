/* Turns a JSON Schema into a term of a grammar. docs/schemas.md says what is enforced. */
#pragma once

#include "ds4pager/pager.h"
#include "runtime/text/grammar/grammar.h"
#include "runtime/text/grammar/parameter_syntax.h"

#include <jansson.h>

enum rigour {
    SCHEMA_STRICT,     /* all that it matches is valid, or else the schema is refused */
    SCHEMA_LOOSE,      /* a keyword that cannot be enforced is passed over */
    SCHEMA_PERMISSIVE, /* no schema is refused, and `format` is an annotation */
};

struct schema_source {
    const json_t *root;
    const char *owner; /* for messages: "the reply", or a tool's name */
    enum rigour rigour;
    const struct parameter_syntax *tags; /* for arguments; NULL if they are a JSON object */
    /* If set, a text between tags may hold its own closing tag, unless another argument or this
     * comes on the next line. */
    const char *end_of_call;
};

/* The first failure sticks in `error`, which must start out as DS4P_OK. */
term schema_grammar(struct grammar *grammar, struct schema_source source, ds4p_error *error);
/* The same for a tool's arguments. Without a schema there are none. */
term arguments_grammar(struct grammar *grammar, struct schema_source source, ds4p_error *error);
