#include "runtime/text/grammar/schema.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* References may form cycles. */
enum { MOST_STEPS = 1 << 11, VALUES_A_STEP = 128 };
enum { LONGEST_KEY = 1024 };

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
    } known[] = {{"null", NULL_TYPE},      {"boolean", BOOLEAN_TYPE}, {"integer", INTEGER_TYPE},
                 {"number", NUMBER_TYPES}, {"string", STRING_TYPE},   {"array", ARRAY_TYPE},
                 {"object", OBJECT_TYPE}};
    for (size_t i = 0; name && i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0) return known[i].types;
    return 0;
}

const json_t *schema_keyword(const json_t *schema, const char *keyword) {
    const json_t *value = json_object_get(schema, keyword);
    return json_is_null(value) ? NULL : value;
}

unsigned declared_types(const json_t *schema) {
    const json_t *type = schema_keyword(schema, "type");
    if (!type) return ANY_TYPE;
    unsigned types = named_types(json_string_value(type));
    for (size_t i = 0; i < json_array_size(type); i++)
        types |= named_types(json_string_value(json_array_get(type, i)));
    return types;
}

static const char *const combiners[] = {"anyOf", "oneOf", "allOf"};

static const json_t *referred_to(const json_t *root, const json_t *schema) {
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    return reference ? schema_resolve(root, reference) : NULL;
}

static unsigned listed_types(const json_t *schema) {
    const json_t *constant = json_object_get(schema, "const");
    const json_t *values = schema_keyword(schema, "enum");
    unsigned listed = constant ? value_type(constant) : 0;
    for (size_t i = 0; i < json_array_size(values); i++)
        listed |= value_type(json_array_get(values, i));
    return listed & FRACTION_TYPE ? listed | INTEGER_TYPE : listed ? listed : ANY_TYPE;
}

static unsigned admitted_types(const json_t *root, const json_t *schema, int *steps) {
    if (!schema || ++*steps > MOST_STEPS) return ANY_TYPE;
    if (json_is_false(schema)) return 0;
    *steps += (int)(json_array_size(json_object_get(schema, "enum")) / VALUES_A_STEP +
                    json_array_size(json_object_get(schema, "type")) / 8 +
                    json_string_length(json_object_get(schema, "$ref")) / VALUES_A_STEP);
    unsigned types = declared_types(schema) ? declared_types(schema) : STRING_TYPE;
    types &= listed_types(schema) & admitted_types(root, referred_to(root, schema), steps);
    for (size_t k = 0; k < sizeof combiners / sizeof *combiners; k++) {
        const json_t *parts = json_object_get(schema, combiners[k]);
        unsigned any = 0, all = ANY_TYPE;
        for (size_t i = 0; i < json_array_size(parts) && *steps <= MOST_STEPS; i++) {
            unsigned own = admitted_types(root, json_array_get(parts, i), steps);
            any |= own;
            all &= own;
        }
        if (json_array_size(parts) > 0 && *steps <= MOST_STEPS)
            types &= strcmp(combiners[k], "allOf") == 0 ? all : any;
    }
    return types | (json_is_true(json_object_get(schema, "nullable")) ? NULL_TYPE : 0);
}

struct member_search {
    const json_t *root;
    const char *key;
    unsigned declared, others; /* the types that were found for each kind of key */
    int steps;
};

static void find_member(struct member_search *search, const json_t *schema) {
    if (!schema || ++search->steps > MOST_STEPS) return;
    const json_t *properties = json_object_get(schema, "properties");
    const json_t *own = search->key ? json_object_get(properties, search->key) : NULL;
    const json_t *others = schema_keyword(schema, "additionalProperties");
    if (own) search->declared |= admitted_types(search->root, own, &search->steps);
    if (others) search->others |= admitted_types(search->root, others, &search->steps);
    const char *pattern;
    json_t *value;
    json_object_foreach(json_object_get(schema, "patternProperties"), pattern, value) {
        search->others |= admitted_types(search->root, value, &search->steps);
        if (search->steps > MOST_STEPS) return;
    }
    find_member(search, referred_to(search->root, schema));
    for (size_t k = 0; k < sizeof combiners / sizeof *combiners; k++) {
        const json_t *parts = json_object_get(schema, combiners[k]);
        for (size_t i = 0; i < json_array_size(parts) && search->steps <= MOST_STEPS; i++)
            find_member(search, json_array_get(parts, i));
    }
}

unsigned schema_member_types(const json_t *root, const char *key, size_t *work) {
    struct member_search search = {.root = root, .key = key};
    find_member(&search, root);
    if (work) *work += search.steps;
    unsigned types = search.declared ? search.declared : search.others;
    return types && search.steps <= MOST_STEPS ? types : ANY_TYPE;
}

const json_t *schema_discriminator(const json_t *schema) {
    const json_t *key = json_object_get(json_object_get(schema, "discriminator"), "propertyName");
    return json_is_string(key) ? key : NULL;
}

/* Reads a character of a JSON Pointer that is in a URI. */
static char unescape(const char **at) {
    const char *text = (*at)++;
    if (text[0] == '~' && (text[1] == '0' || text[1] == '1')) return *(*at)++ == '0' ? '~' : '/';
    if (text[0] != '%' || !isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
        return text[0];
    *at += 2;
    return (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

const json_t *schema_resolve(const json_t *root, const char *reference) {
    if (*reference++ != '#') return NULL;
    while (root && *reference == '/') {
        char key[LONGEST_KEY + 1], *end;
        size_t length = 0;
        for (reference++; *reference && *reference != '/' && length < LONGEST_KEY;)
            key[length++] = unescape(&reference);
        key[length] = '\0';
        size_t index = strtoul(key, &end, 10);
        root = json_is_array(root) && length > 0 && !*end ? json_array_get(root, index)
                                                          : json_object_get(root, key);
    }
    return *reference ? NULL : root;
}
