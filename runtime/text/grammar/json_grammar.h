/* The grammar of JSON. White space and numbers have bounded lengths, so that a model cannot wander
 * in them for ever. */
#pragma once

#include "runtime/text/grammar/grammar.h"

struct json_rules {
    struct grammar *grammar;
    node_id space;           /* perhaps none */
    node_id character;       /* of a string */
    node_id plain_character; /* of text between tags: unescaped, and never '<' */
    node_id string, number, value;
};

void json_rules_init(struct json_rules *rules, struct grammar *grammar);

/* The largest integer that may be written. */
#define LARGEST_INTEGER 999999999999999999LL

node_id json_integer_between(const struct json_rules *rules, int64_t least, int64_t most,
                             node_id next);
node_id json_comma(const struct json_rules *rules, node_id next);
node_id json_colon(const struct json_rules *rules, node_id next);
/* `inside` was built to be followed by what json_close() gave. */
node_id json_open(const struct json_rules *rules, const char *bracket, node_id inside);
node_id json_close(const struct json_rules *rules, const char *bracket, node_id next);
/* `item` and `value` are rules. */
node_id json_array_of(const struct json_rules *rules, node_id item, uint32_t least, uint32_t most,
                      node_id next);
node_id json_object_of(const struct json_rules *rules, node_id value, node_id next);
