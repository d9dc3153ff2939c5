/* Reads JSON Schemas. `root` is the document that references point into. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum {
    NULL_TYPE = 1,
    BOOLEAN_TYPE = 2,
    INTEGER_TYPE = 4,
    FRACTION_TYPE = 8,
    STRING_TYPE = 16,
    ARRAY_TYPE = 32,
    OBJECT_TYPE = 64,
    NUMBER_TYPES = INTEGER_TYPE | FRACTION_TYPE,
    ANY_TYPE = 127,
};

unsigned value_type(const json_t *value);

/* What its `type` keyword allows: all if there is none, and none if it is not understood. */
unsigned declared_types(const json_t *schema);
/* Every type that a member of the object may have, through references, alternatives and lists of
 * values. A type that is not understood counts as a string. A NULL key is one that is not declared.
 * Adds the schemas that it looked at to `work`, unless that is NULL.
 */
unsigned schema_member_types(const json_t *root, const char *key, size_t *work);

/* The key that OpenAPI's `discriminator` names, or NULL. */
const json_t *schema_discriminator(const json_t *schema);

/* What a `$ref` such as "#/$defs/Node" points to, or NULL. */
const json_t *schema_resolve(const json_t *root, const char *reference);

/* NULL if it is unset, as clients in typed languages say with null. Not for `const`. */
const json_t *schema_keyword(const json_t *schema, const char *keyword);
