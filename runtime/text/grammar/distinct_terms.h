/* Terms for a value that must differ from those before it: an item of a list with `uniqueItems`, or
 * a key that its object does not declare. Values are compared, and not their spellings. */
#pragma once

#include "runtime/text/grammar/grammar.h"

#include <jansson.h>

/* A set of the values that have been written is a term too. */
enum { NOTHING_USED = DONE };

term used_with_key(struct grammar *grammar, term used, const char *key, size_t length);

enum distinct_kind { DISTINCT_ITEM, DISTINCT_JSON_KEY, DISTINCT_BARE_KEY };

struct distinct_value {
    uint32_t kind;
    term value, used;
    term ending;    /* the bytes that may come right after the value; it does not take them */
    term next;      /* what follows the value, */
    term container; /* and then this, given the new `used` by container_with_used() */
};

term distinct_term(struct grammar *grammar, struct distinct_value value);
term distinct_step(struct grammar *grammar, term from, symbol next);

/* A term that is the same for two values just if JSON Schema takes them to be equal. */
term value_identity(struct terms *terms, const json_t *value);
