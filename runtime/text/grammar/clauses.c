/* Takes schemas apart into clauses, and reads their keywords. */
#include "runtime/text/grammar/compiler.h"

#include "base/error.h"
#include "runtime/file/model_file.h"

#include <math.h>
#include <string.h>

enum { MOST_REFERENCES_IN_A_ROW = 256, LONGEST_KEYWORD = 32 };

/* Any keyword in neither list is an annotation, or is dealt with by name. */
static const char plain_keywords[] =
    " type not pattern format minLength maxLength minimum maximum exclusiveMinimum "
    "exclusiveMaximum multipleOf items prefixItems additionalItems minItems maxItems uniqueItems "
    "properties required additionalProperties patternProperties propertyNames minProperties "
    "maxProperties ";
static const char unenforced_keywords[] =
    " if contains dependencies dependentRequired dependentSchemas unevaluatedItems "
    "unevaluatedProperties $dynamicRef $recursiveRef ";

void cannot_enforce(struct compiler *compiler, const char *keyword, const char *reason) {
    if (compiler->source.rigour != SCHEMA_STRICT || compiler->error->status != DS4P_OK) return;
    error_set(compiler->error, DS4P_UNSUPPORTED,
              "the schema of %s has `%s`, %s. Change it, or set `strict` to false.",
              compiler->source.owner, gguf_printable(keyword).text, reason);
}

/* `words` has a space before and after each. */
static bool is_among(const char *word, const char *words) {
    size_t length = strnlen(word, LONGEST_KEYWORD + 1);
    for (const char *found = words;
         length > 0 && length <= LONGEST_KEYWORD && (found = strstr(found + 1, word));)
        if (found[-1] == ' ' && found[length] == ' ') return true;
    return false;
}

/* PHP and Lua write an empty object as an empty list. */
static bool says_nothing(const json_t *schema) {
    return !schema || json_is_true(schema) || json_is_null(schema) ||
           (json_is_array(schema) && json_array_size(schema) == 0);
}

static const json_t *checked(struct compiler *compiler, const json_t *value, const char *keyword,
                             unsigned types) {
    if (!value || value_type(value) & types) return value;
    cannot_enforce(compiler, keyword, "whose value is of the wrong type");
    return NULL;
}

static const json_t *list_of(struct compiler *compiler, const json_t *schema, const char *keyword) {
    return checked(compiler, schema_keyword(schema, keyword), keyword, ARRAY_TYPE);
}

/* ---- Gathering ---- */

/* The schemas that led to this one, by `$ref` and `allOf`. */
struct trail {
    const json_t *schema;
    const struct trail *earlier;
    size_t length;
};

struct gatherer {
    struct compiler *compiler;
    struct clauses *clauses;
    bool only_tests;
};

static void add_clause(struct gatherer gatherer, const json_t *schema, enum aspect aspect) {
    struct clause clause = {schema, aspect, gatherer.only_tests};
    terms_push(&gatherer.compiler->grammar->terms, &gatherer.clauses->list, clause);
}

static void gather(struct gatherer gatherer, const json_t *schema, const struct trail *earlier);

static void gather_keywords(struct gatherer gatherer, const json_t *schema) {
    struct compiler *compiler = gatherer.compiler;
    bool is_plain = false;
    const char *keyword;
    json_t *value;
    json_object_foreach((json_t *)schema, keyword, value) {
        if (json_is_null(value)) continue;
        is_plain = is_plain || is_among(keyword, plain_keywords);
        if (is_among(keyword, unenforced_keywords))
            cannot_enforce(compiler, keyword, "which is not enforced");
    }
    if (is_plain) add_clause(gatherer, schema, PLAIN_ASPECT);
    if (json_object_get(schema, "const")) add_clause(gatherer, schema, CONST_ASPECT);
    if (list_of(compiler, schema, "enum")) add_clause(gatherer, schema, ENUM_ASPECT);
    if (list_of(compiler, schema, "anyOf")) add_clause(gatherer, schema, ANY_OF_ASPECT);
    if (list_of(compiler, schema, "oneOf")) add_clause(gatherer, schema, ONE_OF_ASPECT);
    /* Pydantic needs the member, but leaves it out of `required` if it has a default. */
    if (schema_discriminator(schema) && compiler->source.rigour != SCHEMA_PERMISSIVE)
        add_clause(gatherer, schema, DISCRIMINATOR_ASPECT);
}

static void gather_parts(struct gatherer gatherer, const struct trail *trail) {
    struct compiler *compiler = gatherer.compiler;
    const json_t *reference = schema_keyword(trail->schema, "$ref");
    const json_t *target = json_is_string(reference)
                               ? schema_resolve(compiler->source.root, json_string_value(reference))
                               : NULL;
    if (reference && !target) cannot_enforce(compiler, "$ref", "which points to nothing within it");
    terms_spend(&compiler->grammar->terms, json_string_length(reference) / 8);
    gather(gatherer, target, trail);
    const json_t *parts = list_of(compiler, trail->schema, "allOf");
    for (size_t i = 0; i < json_array_size(parts); i++)
        gather(gatherer, json_array_get(parts, i), trail);
    gather_keywords(gatherer, trail->schema);
}

static void gather(struct gatherer gatherer, const json_t *schema, const struct trail *earlier) {
    struct terms *terms = &gatherer.compiler->grammar->terms;
    struct trail trail = {schema, earlier, earlier ? earlier->length + 1 : 0};
    bool *is_false = &gatherer.clauses->is_false;
    if (says_nothing(schema) || *is_false) return;
    for (; earlier; earlier = earlier->earlier) *is_false |= earlier->schema == schema;
    *is_false |= json_is_false(schema) ||
                 !terms_spend(terms, 4 + 3 * json_object_size(schema) + trail.length / 16) ||
                 !terms_require(terms, trail.length < MOST_REFERENCES_IN_A_ROW, TOO_DEEP);
    if (*is_false) return;
    if (!json_is_object(schema))
        cannot_enforce(gatherer.compiler, json_is_array(schema) ? "[...]" : "a plain value",
                       "which stands where a schema should");
    else if (json_is_true(json_object_get(schema, "nullable")))
        add_clause(gatherer, schema, NULLABLE_ASPECT);
    else
        gather_parts(gatherer, &trail);
}

void add_schema(struct compiler *compiler, struct clauses *clauses, const json_t *schema,
                bool only_tests) {
    gather((struct gatherer){compiler, clauses, only_tests}, schema, NULL);
}

void add_non_null(struct compiler *compiler, struct clauses *clauses, struct clause nullable) {
    gather_parts((struct gatherer){compiler, clauses, nullable.only_tests},
                 &(struct trail){.schema = nullable.schema});
}

struct clauses clauses_but(struct compiler *compiler, const struct clauses *clauses,
                           size_t dropped) {
    struct terms *terms = &compiler->grammar->terms;
    struct clauses copy = {.is_false =
                               clauses->is_false || !terms_spend(terms, clauses->list.count)};
    for (size_t i = 0; i < clauses->list.count && !copy.is_false; i++)
        if (i != dropped) terms_push(terms, &copy.list, clauses->list.items[i]);
    return copy;
}

/* ---- Reading ---- */

const json_t *clause_keyword(const struct clause *clause, const char *keyword) {
    return clause->aspect == PLAIN_ASPECT ? schema_keyword(clause->schema, keyword) : NULL;
}

const json_t *typed_keyword(struct compiler *compiler, const struct clause *clause,
                            const char *keyword, unsigned types) {
    return checked(compiler, clause_keyword(clause, keyword), keyword, types);
}

static uint32_t count_of(struct compiler *compiler, const struct clause *clause,
                         const char *keyword, uint32_t absent) {
    const json_t *given = typed_keyword(compiler, clause, keyword, NUMBER_TYPES);
    double count = json_number_value(given);
    if (!given) return absent;
    if (count >= 0 && count == floor(count)) return (uint32_t)fmin(count, UNBOUNDED);
    cannot_enforce(compiler, keyword, "which must be a whole number, and not negative");
    return absent;
}

void merge_counts(struct compiler *compiler, const struct clauses *clauses, const char *min_keyword,
                  const char *max_keyword, uint32_t *least, uint32_t *most) {
    *least = 0;
    *most = UNBOUNDED;
    for_each_clause(clauses) {
        uint32_t low = count_of(compiler, clause, min_keyword, 0);
        uint32_t high = count_of(compiler, clause, max_keyword, UNBOUNDED);
        if (low > *least) *least = low;
        if (high < *most) *most = high;
    }
}

/* Zod writes {"not": {}} for a value that cannot be. */
static unsigned negated_types(struct compiler *compiler, const json_t *negated) {
    if (!negated || json_is_false(negated)) return 0;
    unsigned types = declared_types(negated);
    size_t keywords = json_object_size(negated) - (json_object_get(negated, "type") != NULL);
    if (json_is_true(negated) || (json_is_object(negated) && keywords == 0 && types &&
                                  (types & NUMBER_TYPES) != INTEGER_TYPE))
        return types;
    cannot_enforce(compiler, "not", "which is enforced only if it names types and nothing else");
    return 0;
}

unsigned merge_types(struct compiler *compiler, const struct clauses *clauses) {
    unsigned types = ANY_TYPE;
    for_each_clause(clauses) {
        if (clause->aspect != PLAIN_ASPECT) continue;
        terms_spend(&compiler->grammar->terms,
                    json_array_size(clause_keyword(clause, "type")) +
                        json_array_size(json_object_get(clause_keyword(clause, "not"), "type")));
        unsigned declared = declared_types(clause->schema);
        if (!declared) cannot_enforce(compiler, "type", "which names no type of JSON");
        types &= (declared ? declared : ANY_TYPE) &
                 ~negated_types(compiler, clause_keyword(clause, "not"));
    }
    return types;
}
