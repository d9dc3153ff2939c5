/* Compiles the keywords of arrays and objects. */
#include "runtime/text/grammar/compiler.h"

#include <stdlib.h>
#include <string.h>

/* ---- Arrays ---- */

/* Drafts before 2020-12 call `prefixItems` `items`, and `items` `additionalItems`. */
static const json_t *prefix_of(struct compiler *compiler, const struct clause *clause) {
    const json_t *items = clause_keyword(clause, "items");
    return json_is_array(items) ? items
                                : typed_keyword(compiler, clause, "prefixItems", ARRAY_TYPE);
}

static term compile_item(struct compiler *compiler, const struct clauses *clauses, size_t index,
                         struct form form) {
    struct clauses item = {0};
    terms_spend(&compiler->grammar->terms, 2 * clauses->list.count);
    for_each_clause(clauses) {
        const json_t *schema = json_array_get(prefix_of(compiler, clause), index);
        const json_t *items = clause_keyword(clause, "items");
        if (!schema)
            schema = json_is_array(items) ? clause_keyword(clause, "additionalItems") : items;
        add_schema(compiler, &item, schema, clause->only_tests);
    }
    return compile_value(compiler, item, json_form(form, ANY_TYPE));
}

term compile_array(struct compiler *compiler, const struct clauses *clauses, struct form form) {
    struct terms *terms = &compiler->grammar->terms;
    struct array_shape shape = {0};
    merge_counts(compiler, clauses, "minItems", "maxItems", &shape.least, &shape.most);
    size_t count = 0;
    for_each_clause(clauses) {
        size_t own = json_array_size(prefix_of(compiler, clause));
        if (own > count) count = own;
        shape.is_unique |=
            json_is_true(typed_keyword(compiler, clause, "uniqueItems", BOOLEAN_TYPE));
    }
    if (shape.is_unique && count > 0) {
        cannot_enforce(compiler, "uniqueItems", "which is not enforced for a tuple");
        shape.is_unique = false;
    }
    number_list prefix = {0};
    for (size_t i = 0; i < count && !terms->trouble; i++) {
        term item = compile_item(compiler, clauses, i, form);
        terms_push(terms, &prefix, item);
    }
    shape.prefix = terms_add_data(terms, prefix.items, prefix.count * sizeof(term));
    free(prefix.items);
    shape.item = shape.most > count ? compile_item(compiler, clauses, count, form) : NEVER;
    return array_term(compiler->grammar, shape);
}

/* ---- Objects ---- */

enum { MOST_KEY_PATTERNS = 32 };
enum { IS_REQUIRED = 1, IS_DECLARED = 2 };

struct key_pattern {
    const struct clause *clause;
    const json_t *schema;
    string_set keys;
};

/* Sets of key patterns are bits. */
struct object_compiler {
    struct compiler *compiler;
    const struct clauses *clauses;
    struct form form;
    struct key_pattern patterns[MOST_KEY_PATTERNS];
    size_t pattern_count;
    bool passes_over_patterns;
    bool is_closed;          /* to keys that are neither declared nor of a pattern */
    string_set keys;         /* that can be spelled */
    struct clauses key_rule; /* from `propertyNames` */
    json_t *names;           /* flags, by key */
    struct object_members members;
};

static void read_key_patterns(struct object_compiler *object, const struct clause *clause) {
    struct compiler *compiler = object->compiler;
    json_t *patterns = (json_t *)typed_keyword(compiler, clause, "patternProperties", OBJECT_TYPE);
    const char *pattern;
    json_t *schema;
    json_object_foreach(patterns, pattern, schema) {
        string_set keys = NO_STRING_SET;
        if (object->pattern_count == MOST_KEY_PATTERNS)
            cannot_enforce(compiler, "patternProperties", "which may have at most 32 patterns");
        else
            keys = compile_pattern(compiler, "patternProperties", pattern, strlen(pattern));
        if ((object->passes_over_patterns |= keys == NO_STRING_SET)) return;
        object->patterns[object->pattern_count++] = (struct key_pattern){clause, schema, keys};
    }
}

static void note_name(struct object_compiler *object, const char *key, int flags) {
    struct terms *terms = &object->compiler->grammar->terms;
    if (!terms_spend(terms, key ? 8 + strlen(key) / 16 : 1) || !key) return;
    flags |= (int)json_integer_value(json_object_get(object->names, key));
    terms_require(terms, json_object_set_new(object->names, key, json_integer(flags)) == 0,
                  OUT_OF_MEMORY);
}

static void read_names(struct object_compiler *object, const struct clause *clause) {
    struct compiler *compiler = object->compiler;
    int declares = clause->only_tests ? 0 : IS_DECLARED;
    if (clause->aspect == DISCRIMINATOR_ASPECT)
        note_name(object, json_string_value(schema_discriminator(clause->schema)),
                  declares | IS_REQUIRED);
    /* Draft 3 has a flag of this name, which means nothing here. */
    const json_t *required = typed_keyword(compiler, clause, "required", ARRAY_TYPE | BOOLEAN_TYPE);
    for (size_t i = 0; i < json_array_size(required); i++)
        note_name(object, json_string_value(json_array_get(required, i)), declares | IS_REQUIRED);
    json_t *properties = (json_t *)typed_keyword(compiler, clause, "properties", OBJECT_TYPE),
           *value;
    const char *key;
    json_object_foreach(properties, key, value) note_name(object, key, declares);
}

/* JSON Schema leaves an object open unless it says otherwise. But a model that has not seen the
 * schema would fill it with keys of its own, so one that describes its members is taken to have no
 * others unless it says so. */
static bool is_closed(const struct object_compiler *object) {
    bool describes = false, opens = object->passes_over_patterns;
    for_each_clause(object->clauses) {
        if (clause->only_tests) continue;
        describes |=
            clause_keyword(clause, "properties") || clause_keyword(clause, "patternProperties");
        opens |= clause_keyword(clause, "additionalProperties") != NULL;
    }
    bool needs_others =
        object->pattern_count == 0 && object->members.least > json_object_size(object->names);
    return describes && !opens && !needs_others;
}

/* All that follows a key, which is NULL if it is not among the names. */
static term compile_member(struct object_compiler *object, const char *key, uint32_t matched,
                           bool is_declared) {
    struct compiler *compiler = object->compiler;
    struct clauses value = {0};
    terms_spend(&compiler->grammar->terms, 2 * object->clauses->list.count);
    for_each_clause(object->clauses) {
        const json_t *named =
            key ? json_object_get(clause_keyword(clause, "properties"), key) : NULL;
        add_schema(compiler, &value, named, clause->only_tests);
        bool is_described =
            named || (object->passes_over_patterns && clause_keyword(clause, "patternProperties"));
        for (size_t i = 0; i < object->pattern_count; i++) {
            if (object->patterns[i].clause != clause || !(matched >> i & 1)) continue;
            add_schema(compiler, &value, object->patterns[i].schema, clause->only_tests);
            is_described = true;
            is_declared |= !clause->only_tests;
        }
        if (!is_described)
            add_schema(compiler, &value, clause_keyword(clause, "additionalProperties"),
                       clause->only_tests);
    }
    value.is_false |= object->is_closed && !is_declared;
    if (object->form.spelling == AS_TAGS)
        return compile_tagged_value(compiler, value, key, object->form);
    return json_member_value(compiler->grammar,
                             compile_value(compiler, value, json_form(object->form, ANY_TYPE)));
}

static term compile_keys(struct object_compiler *object, string_set within, uint32_t spelling) {
    struct form form = {STRING_TYPE, spelling, within, object->form.is_comparing};
    return compile_value(object->compiler,
                         clauses_but(object->compiler, &object->key_rule, SIZE_MAX), form);
}

static bool may_have_key(struct object_compiler *object, const char *key) {
    struct grammar *grammar = object->compiler->grammar;
    if (!strings_include(grammar, object->keys, key, strlen(key))) {
        cannot_enforce(object->compiler, key, "a name that this model's calls cannot spell");
        return false;
    }
    if (object->key_rule.list.count == 0) return !object->key_rule.is_false;
    term keys = compile_keys(object, ANY_STRING, AS_BARE_TEXT);
    return may_end(grammar_follow(grammar, keys, key, strlen(key), 0));
}

/* False if a member that is required cannot be. */
static bool compile_named_members(struct object_compiler *object) {
    struct grammar *grammar = object->compiler->grammar;
    const char *key;
    json_t *given;
    json_object_foreach(object->names, key, given) {
        json_int_t flags = json_integer_value(given);
        uint32_t matched = 0;
        if (!terms_spend(&grammar->terms, (1 + object->pattern_count) * strlen(key) / 4)) break;
        for (size_t i = 0; i < object->pattern_count; i++)
            matched |=
                (uint32_t)strings_include(grammar, object->patterns[i].keys, key, strlen(key)) << i;
        struct declared_member member = {key, NEVER, flags & IS_REQUIRED};
        if (may_have_key(object, key))
            member.value = compile_member(object, key, matched, flags & IS_DECLARED);
        if (member.is_required && member.value == NEVER) return false;
        terms_push(&grammar->terms, &object->members.declared, member);
    }
    return true;
}

/* Parts `keys` by the patterns from `index` on, into kinds that match the same ones. */
static void compile_other_members(struct object_compiler *object, string_set keys, size_t index,
                                  uint32_t matched) {
    struct compiler *compiler = object->compiler;
    if (!terms_spend(&compiler->grammar->terms, 8) || compiler->error->status != DS4P_OK ||
        strings_are_none(compiler->grammar, keys))
        return;
    for (uint32_t has = 0; index < object->pattern_count && has < 2; has++)
        compile_other_members(
            object,
            narrow_strings(compiler, "patternProperties", keys, object->patterns[index].keys, has),
            index + 1, matched | has << index);
    if (index < object->pattern_count) return;
    struct other_members others = {.value = compile_member(object, NULL, matched, false)};
    if (others.value != NEVER)
        others.keys = compile_keys(object, keys,
                                   object->form.spelling == AS_TAGS ? AS_BARE_TEXT : AS_JSON_KEY);
    if (others.keys != NEVER)
        terms_push(&compiler->grammar->terms, &object->members.others, others);
}

term compile_object(struct compiler *compiler, const struct clauses *clauses, struct form form) {
    struct grammar *grammar = compiler->grammar;
    bool is_tagged = form.spelling == AS_TAGS;
    struct object_compiler object = {compiler, clauses, form, .names = json_object(),
                                     .keys = is_tagged ? tag_keys(compiler) : ANY_STRING};
    merge_counts(compiler, clauses, "minProperties", "maxProperties", &object.members.least,
                 &object.members.most);
    for_each_clause(clauses) {
        read_names(&object, clause);
        read_key_patterns(&object, clause);
        add_schema(compiler, &object.key_rule, clause_keyword(clause, "propertyNames"),
                   clause->only_tests);
    }
    object.is_closed = is_closed(&object);
    term result = NEVER;
    if (compile_named_members(&object)) {
        compile_other_members(&object, object.keys, 0, 0);
        result = object_term(grammar,
                             is_tagged ? tags_syntax(grammar, compiler->source.tags)
                                       : json_object_syntax(grammar),
                             &object.members);
    }
    object_members_free(&object.members);
    free(object.key_rule.list.items);
    json_decref(object.names);
    return result;
}
