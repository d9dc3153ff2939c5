#include "runtime/text/grammar/schema_grammar.h"

#include "base/error.h"
#include "runtime/text/grammar/schema.h"
#include "runtime/text/prompt/prompt_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_DEPTH = 128,
    MOST_STEPS = 1 << 17,
    MOST_COUNTED = 1 << 15, /* a higher maxLength or maxItems is met by stopping here */
};

struct compiler {
    const struct json_rules *rules;
    struct grammar *grammar;
    struct schema_source source;
    json_t *references; /* the rule for each `$ref` met */
    int depth, steps;
    ds4p_error *error;
};

/* What may be written at some place, and how. */
struct form {
    unsigned types;
    const struct parameter_syntax *tags; /* a string is bare, and has the closing tag; or NULL */
};

static const struct form any_json = {.types = ANY_TYPE};

static node_id value_of(struct compiler *compiler, const json_t *schema, struct form form,
                        node_id next);

static void refuse(struct compiler *compiler, const char *keyword, const char *reason) {
    if (compiler->error->status != DS4P_OK) return;
    error_set(compiler->error, DS4P_UNSUPPORTED, "the schema of %s has `%s`, %s.",
              compiler->source.owner, gguf_printable(keyword).text, reason);
}

static void refuse_if_strict(struct compiler *compiler, const char *keyword, const char *reason) {
    if (compiler->source.strict) refuse(compiler, keyword, reason);
}

/* ---- Keywords ---- */

/* `words` has a space before and after each. */
static bool is_among(const char *word, const char *words) {
    size_t length = strlen(word);
    for (const char *found = words; length > 0 && (found = strstr(found + 1, word));)
        if (found[-1] == ' ' && found[length] == ' ') return true;
    return false;
}

/* Refuses all but annotations and the `enforced` keywords. */
static void check_keywords(struct compiler *compiler, const json_t *schema, const char *enforced,
                           const char *reason) {
    static const char annotations[] = " title description default examples deprecated readOnly "
                                      "writeOnly $comment $schema $id $defs definitions ";
    const char *keyword;
    json_t *value;
    json_object_foreach((json_t *)schema, keyword, value) {
        if (!is_among(keyword, annotations) && !is_among(keyword, enforced))
            refuse_if_strict(compiler, keyword, reason);
    }
}

static uint32_t count_of(struct compiler *compiler, const json_t *schema, const char *keyword,
                         uint32_t absent) {
    const json_t *value = json_object_get(schema, keyword);
    if (!value || !compiler->source.strict) return absent;
    json_int_t count = json_integer_value(value);
    if (json_is_integer(value) && count >= 0 && (count <= MOST_COUNTED || absent == UNBOUNDED))
        return count < MOST_COUNTED ? count : MOST_COUNTED;
    refuse(compiler, keyword, "which must be a whole number from 0 to 32768");
    return absent;
}

/* ---- Values ---- */

static node_id close_tag(struct compiler *compiler, const struct parameter_syntax *tags,
                         node_id next) {
    return grammar_text(compiler->grammar, tags->padding,
                        grammar_markup(compiler->grammar, tags->close, next));
}

static node_id literal(struct compiler *compiler, const json_t *value, struct form form,
                       node_id next) {
    if (!(value_type(value) & form.types)) return NEVER;
    if (form.tags)
        return grammar_text(compiler->grammar, json_string_value(value),
                            close_tag(compiler, form.tags, next));
    struct prompt spelling = {0};
    prompt_json(&spelling, value, 0);
    compiler->grammar->is_too_large |= spelling.is_out_of_memory;
    node_id start = grammar_text(compiler->grammar, spelling.text.items, next);
    prompt_free(&spelling);
    return start;
}

static node_id string_of(struct compiler *compiler, const json_t *schema, struct form form,
                         node_id next) {
    struct grammar *grammar = compiler->grammar;
    uint32_t least = count_of(compiler, schema, "minLength", 0);
    uint32_t most = count_of(compiler, schema, "maxLength", UNBOUNDED);
    if (form.tags && least == 0 && most == UNBOUNDED)
        return grammar_until(grammar, form.tags->close, next, NEVER);
    if (form.tags)
        return grammar_repeat(grammar, compiler->rules->plain_character, least, most,
                              close_tag(compiler, form.tags, next));
    return grammar_text(grammar, "\"",
                        grammar_repeat(grammar, compiler->rules->character, least, most,
                                       grammar_text(grammar, "\"", next)));
}

static node_id number_of(struct compiler *compiler, const json_t *schema, unsigned types,
                         node_id next) {
    static const char *const keywords[] = {"minimum", "exclusiveMinimum", "maximum",
                                           "exclusiveMaximum"};
    int64_t least = -LARGEST_INTEGER, most = LARGEST_INTEGER;
    for (int i = 0; i < 4; i++) {
        const json_t *given = json_object_get(schema, keywords[i]);
        if (given && (!json_is_number(given) || types & FRACTION_TYPE))
            refuse_if_strict(compiler, keywords[i], "which is enforced only for integers");
        if (!json_is_number(given)) continue;
        long double bound = json_is_integer(given) ? (long double)json_integer_value(given)
                                                   : json_real_value(given);
        bound = fminl(fmaxl(bound, -LARGEST_INTEGER - 1), LARGEST_INTEGER + 1);
        if (i < 2)
            least = (int64_t)fmaxl(least, i % 2 ? floorl(bound) + 1 : ceill(bound));
        else
            most = (int64_t)fminl(most, i % 2 ? ceill(bound) - 1 : floorl(bound));
    }
    if (types & FRACTION_TYPE)
        return grammar_call(compiler->grammar, compiler->rules->number, next);
    return json_integer_between(compiler->rules, least, most, next);
}

static node_id array_of(struct compiler *compiler, const json_t *schema, node_id next) {
    const json_t *items = json_object_get(schema, "items");
    if (json_is_array(items))
        refuse_if_strict(compiler, "items", "as a list, which is not enforced");
    return json_array_of(compiler->rules, value_of(compiler, items, any_json, RETURN),
                         count_of(compiler, schema, "minItems", 0),
                         count_of(compiler, schema, "maxItems", UNBOUNDED), next);
}

/* ---- Objects ---- */

/* An object's members in order, as [key, schema, is required]. */
static json_t *list_members(struct compiler *compiler, const json_t *schema) {
    json_t *properties = json_object_get(schema, "properties"), *value;
    json_t *members = json_array(), *required = json_object();
    const json_t *names = json_object_get(schema, "required");
    const json_t *others = json_object_get(schema, "additionalProperties");
    if (properties && !json_is_object(properties))
        refuse_if_strict(compiler, "properties", "which must be an object");
    if (names && !json_is_array(names))
        refuse_if_strict(compiler, "required", "which must be a list");
    bool failed = !required;
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set(required, json_string_value(json_array_get(names, i)), json_true());
    const char *key;
    json_object_foreach(properties, key, value) {
        failed |= json_array_append_new(
            members, json_pack("[sOb]", key, value, json_object_del(required, key) == 0));
    }
    json_object_foreach(required, key, value) {
        failed |= json_array_append_new(
            members, json_pack("[sOb]", key, others ? others : json_true(), true));
    }
    json_decref(required);
    compiler->grammar->is_too_large |= failed;
    return members;
}

static node_id object_of(struct compiler *compiler, const json_t *schema, node_id next) {
    const struct json_rules *rules = compiler->rules;
    struct grammar *grammar = compiler->grammar;
    json_t *members = list_members(compiler, schema);
    if (json_array_size(members) == 0 && !json_object_get(schema, "properties")) {
        json_decref(members);
        const json_t *others = json_object_get(schema, "additionalProperties");
        return json_object_of(rules, value_of(compiler, others, any_json, RETURN), next);
    }
    /* What may follow if no member has been written yet, and if one has. */
    node_id first = grammar_text(grammar, "}", next), later = json_close(rules, "}", next);
    for (size_t i = json_array_size(members); i-- > 0;) {
        const json_t *member = json_array_get(members, i);
        bool is_required = json_is_true(json_array_get(member, 2));
        node_id value = value_of(compiler, json_array_get(member, 1), any_json, later);
        node_id start =
            literal(compiler, json_array_get(member, 0), any_json, json_colon(rules, value));
        first = grammar_either(grammar, start, is_required ? NEVER : first);
        later = grammar_either(grammar, json_comma(rules, start), is_required ? NEVER : later);
    }
    json_decref(members);
    return json_open(rules, "{", first);
}

static node_id tagged_value(struct compiler *compiler, const json_t *schema,
                            const struct parameter_syntax *tags, node_id next) {
    struct grammar *grammar = compiler->grammar;
    node_id text = value_of(compiler, schema, (struct form){STRING_TYPE, tags}, next);
    node_id json = value_of(compiler, schema, (struct form){ANY_TYPE & ~STRING_TYPE, NULL},
                            close_tag(compiler, tags, next));
    text = grammar_markup(grammar, tags->before_text, grammar_text(grammar, tags->padding, text));
    json = grammar_markup(grammar, tags->before_json ? tags->before_json : tags->before_text,
                          grammar_text(grammar, tags->padding, json));
    return grammar_either(grammar, text, json);
}

static node_id tagged_members(struct compiler *compiler, const json_t *schema,
                              const struct parameter_syntax *tags, node_id next) {
    struct grammar *grammar = compiler->grammar;
    json_t *members = list_members(compiler, schema);
    next = grammar_either(grammar, next, grammar_text(grammar, tags->none, next));
    for (size_t i = json_array_size(members); i-- > 0;) {
        const json_t *member = json_array_get(members, i);
        const char *key = json_string_value(json_array_get(member, 0));
        if (strchr(key, tags->before_text[0]) || strchr(key, '\n'))
            refuse(compiler, key, "a name that this model's calls cannot spell");
        node_id start = tagged_value(compiler, json_array_get(member, 1), tags,
                                     grammar_text(grammar, "\n", next));
        start = grammar_markup(grammar, tags->before_name, grammar_text(grammar, key, start));
        next =
            grammar_either(grammar, start, json_is_true(json_array_get(member, 2)) ? NEVER : next);
    }
    json_decref(members);
    return next;
}

/* ---- Schemas ---- */

static node_id by_type(struct compiler *compiler, const json_t *schema, struct form form,
                       node_id next) {
    struct grammar *grammar = compiler->grammar;
    check_keywords(compiler, schema,
                   " type properties required additionalProperties items minItems maxItems "
                   "minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum ",
                   "which is not enforced. Remove it");
    node_id ways[] = {
        literal(compiler, json_null(), form, next),
        literal(compiler, json_true(), form, next),
        literal(compiler, json_false(), form, next),
        form.types & INTEGER_TYPE ? number_of(compiler, schema, form.types, next) : NEVER,
        form.types & STRING_TYPE ? string_of(compiler, schema, form, next) : NEVER,
        form.types & ARRAY_TYPE ? array_of(compiler, schema, next) : NEVER,
        form.types & OBJECT_TYPE ? object_of(compiler, schema, next) : NEVER,
    };
    node_id any = NEVER;
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++)
        any = grammar_either(grammar, any, ways[i]);
    return any;
}

/* A reference may be met again inside what it points to, so it becomes a rule. */
static node_id by_reference(struct compiler *compiler, const json_t *given, struct form form,
                            node_id next) {
    const char *reference = json_string_value(given);
    const json_t *target = reference ? schema_resolve(compiler->source.root, reference) : NULL;
    if (!target) refuse_if_strict(compiler, "$ref", "which points to nothing within it");
    if (!target || form.types != ANY_TYPE) return value_of(compiler, target, form, next);
    const json_t *known = json_object_get(compiler->references, reference);
    node_id rule = known ? json_integer_value(known) : grammar_declare(compiler->grammar);
    if (!known) {
        json_object_set_new(compiler->references, reference, json_integer(rule));
        rule = grammar_define(compiler->grammar, rule, value_of(compiler, target, form, RETURN));
        json_object_set_new(compiler->references, reference, json_integer(rule));
    }
    return grammar_call(compiler->grammar, rule, next);
}

static node_id by_keywords(struct compiler *compiler, const json_t *schema, struct form form,
                           node_id next) {
    static const char crowded[] = "which is not enforced beside $ref, anyOf, enum or const";
    const json_t *given;
    node_id any = NEVER;
    if ((given = json_object_get(schema, "$ref"))) {
        check_keywords(compiler, schema, " type $ref ", crowded);
        return by_reference(compiler, given, form, next);
    }
    if ((given = json_object_get(schema, "const"))) {
        check_keywords(compiler, schema, " type const ", crowded);
        return literal(compiler, given, form, next);
    }
    if ((given = json_object_get(schema, "enum"))) {
        check_keywords(compiler, schema, " type enum ", crowded);
        for (size_t i = 0; i < json_array_size(given); i++)
            any = grammar_either(compiler->grammar, any,
                                 literal(compiler, json_array_get(given, i), form, next));
        return any;
    }
    if (json_array_size(given = json_object_get(schema, "allOf")) == 1) {
        check_keywords(compiler, schema, " type allOf ", "which is not enforced beside allOf");
        return value_of(compiler, json_array_get(given, 0), form, next);
    }
    given = json_object_get(schema, "anyOf");
    if (!given && !compiler->source.strict) given = json_object_get(schema, "oneOf");
    if (!given) return by_type(compiler, schema, form, next);
    check_keywords(compiler, schema, " type anyOf ", crowded);
    for (size_t i = 0; i < json_array_size(given); i++)
        any = grammar_either(compiler->grammar, any,
                             value_of(compiler, json_array_get(given, i), form, next));
    return any;
}

/* A NULL schema admits anything. */
static node_id value_of(struct compiler *compiler, const json_t *schema, struct form form,
                        node_id next) {
    if (compiler->depth == MOST_DEPTH || ++compiler->steps > MOST_STEPS)
        compiler->grammar->is_too_large = true;
    if (json_is_false(schema) || compiler->grammar->is_too_large) return NEVER;
    if (json_object_size(schema) == 0 && form.types == ANY_TYPE)
        return grammar_call(compiler->grammar, compiler->rules->value, next);
    if (declared_types(schema) == 0)
        refuse_if_strict(compiler, "type", "which names no type of JSON");
    else
        form.types &= declared_types(schema);
    compiler->depth++;
    node_id start = by_keywords(compiler, schema, form, next);
    compiler->depth--;
    return start;
}

static node_id compile(const struct json_rules *rules, struct schema_source source, unsigned types,
                       const struct parameter_syntax *syntax, node_id next, ds4p_error *error) {
    struct compiler compiler = {.rules = rules,
                                .grammar = rules->grammar,
                                .source = source,
                                .references = json_object(),
                                .error = error};
    if (syntax)
        check_keywords(&compiler, source.root, " type properties required additionalProperties ",
                       "which is not enforced at the top of a tool's parameters");
    node_id start = syntax ? tagged_members(&compiler, source.root, syntax, next)
                           : value_of(&compiler, source.root, (struct form){types, NULL}, next);
    json_decref(compiler.references);
    if (error->status == DS4P_OK && rules->grammar->is_too_large)
        error_set(error, DS4P_UNSUPPORTED, "the schema of %s is too large or deep. Simplify it.",
                  source.owner);
    if (error->status == DS4P_OK && start == NEVER)
        error_set(error, DS4P_INVALID, "nothing fits the schema of %s. Correct it.", source.owner);
    return start;
}

node_id schema_grammar(const struct json_rules *rules, struct schema_source source, node_id next,
                       ds4p_error *error) {
    return compile(rules, source, ANY_TYPE, NULL, next, error);
}

node_id arguments_grammar(const struct json_rules *rules, struct schema_source source,
                          const struct parameter_syntax *syntax, node_id next, ds4p_error *error) {
    if (!source.root && !syntax) return grammar_text(rules->grammar, "{}", next);
    return compile(rules, source, OBJECT_TYPE, syntax, next, error);
}
