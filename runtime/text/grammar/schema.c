#include "runtime/text/grammar/schema.h"

#include <string.h>

/* References may form cycles. */
enum { MOST_STEPS = 256 };

unsigned value_type(const json_t *value) {
    static const unsigned types[] = {
        [JSON_OBJECT] = OBJECT_TYPE,   [JSON_ARRAY] = ARRAY_TYPE,   [JSON_STRING] = STRING_TYPE,
        [JSON_INTEGER] = INTEGER_TYPE, [JSON_REAL] = FRACTION_TYPE, [JSON_TRUE] = BOOLEAN_TYPE,
        [JSON_FALSE] = BOOLEAN_TYPE,   [JSON_NULL] = NULL_TYPE};
    return types[json_typeof(value)];
}

static unsigned named_types(const char *name) {
    static const struct {
        const char *name;
        unsigned types;
    } known[] = {{"null", NULL_TYPE},       {"boolean", BOOLEAN_TYPE},
                 {"integer", INTEGER_TYPE}, {"number", INTEGER_TYPE | FRACTION_TYPE},
                 {"string", STRING_TYPE},   {"array", ARRAY_TYPE},
                 {"object", OBJECT_TYPE}};
    for (size_t i = 0; name && i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0) return known[i].types;
    return 0;
}

unsigned declared_types(const json_t *schema) {
    const json_t *type = json_object_get(schema, "type");
    if (!type) return ANY_TYPE;
    unsigned types = named_types(json_string_value(type));
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= named_types(json_string_value(json_array_get(type, i)));
    return types;
}

static unsigned admitted_types(const json_t *root, const json_t *schema, int *steps) {
    if (++*steps > MOST_STEPS) return ANY_TYPE;
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    if (reference) return admitted_types(root, schema_resolve(root, reference), steps);
    const json_t *constant = json_object_get(schema, "const");
    const json_t *values = json_object_get(schema, "enum");
    unsigned listed = constant ? value_type(constant) : 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        listed |= value_type(json_array_get(values, i));
    static const char *const combiners[] = {"anyOf", "oneOf", "allOf"};
    for (size_t k = 0; k < sizeof combiners / sizeof *combiners; k++) {
        const json_t *parts = json_object_get(schema, combiners[k]);
        for (size_t i = 0; i < json_array_size(parts); i++)
            listed |= admitted_types(root, json_array_get(parts, i), steps);
    }
    return declared_types(schema) & (listed ? listed : ANY_TYPE);
}

unsigned schema_types(const json_t *root, const json_t *schema) {
    int steps = 0;
    return admitted_types(root, schema, &steps);
}

const json_t *schema_resolve(const json_t *root, const char *reference) {
    if (*reference++ != '#') return NULL;
    while (root && *reference == '/') {
        char key[256];
        size_t length = 0;
        for (reference++; *reference && *reference != '/' && length + 1 < sizeof key; reference++) {
            bool is_escape = reference[0] == '~' && (reference[1] == '0' || reference[1] == '1');
            key[length++] = !is_escape ? *reference : *++reference == '0' ? '~' : '/';
        }
        key[length] = '\0';
        root = json_object_get(root, key);
    }
    return *reference ? NULL : root;
}
