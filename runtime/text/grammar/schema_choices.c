/* Compiles `const`, `enum`, `nullable`, `anyOf` and `oneOf`. */
#include "runtime/text/grammar/compiler.h"

#include "runtime/text/grammar/distinct_terms.h"
#include "runtime/text/prompt/prompt_json.h"

#include <stdlib.h>
#include <string.h>

/* ---- Listed values ---- */

struct listing {
    struct compiler *compiler;
    struct form form;
    term filter; /* what the other clauses allow, as JSON */
    name_list strings, scalars;
    size_t first_way;
};

static term literal(struct listing *listing, const json_t *value);

static term literal_array(struct listing *listing, const json_t *value) {
    struct grammar *grammar = listing->compiler->grammar;
    number_list items = {0};
    for (size_t i = 0; i < json_array_size(value); i++) {
        term item = literal(listing, json_array_get(value, i));
        terms_push(&grammar->terms, &items, item);
    }
    term prefix = terms_add_data(&grammar->terms, items.items, items.count * sizeof(term));
    free(items.items);
    return array_term(grammar, (struct array_shape){prefix, NEVER, items.count, UNBOUNDED, false});
}

static term literal_object(struct listing *listing, const json_t *value) {
    struct grammar *grammar = listing->compiler->grammar;
    struct object_members members = {.most = UNBOUNDED};
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        struct declared_member declared = {
            key, json_member_value(grammar, literal(listing, member)), true};
        terms_push(&grammar->terms, &members.declared, declared);
    }
    term object = object_term(grammar, json_object_syntax(grammar), &members);
    object_members_free(&members);
    return object;
}

/* The caller frees it. */
static struct prompt spelled(struct grammar *grammar, const json_t *value) {
    struct prompt spelling = {0};
    prompt_json(&spelling, value, 0);
    terms_require(&grammar->terms, !spelling.is_out_of_memory, OUT_OF_MEMORY);
    terms_spend(&grammar->terms, (json_is_real(value) ? 200 : 4) + spelling.text.count / 2);
    return spelling;
}

static term literal(struct listing *listing, const json_t *value) {
    struct grammar *grammar = listing->compiler->grammar;
    if (grammar->terms.trouble) return NEVER;
    if (json_is_array(value)) return literal_array(listing, value);
    if (json_is_object(value)) return literal_object(listing, value);
    if (json_is_string(value)) {
        name_list names = {0};
        names_add(grammar, &names, json_string_value(value), json_string_length(value), 0);
        term inside = names_term(grammar, names_table(grammar, &names), true);
        free(names.items);
        return spell_string(grammar, inside, (struct form){.spelling = AS_JSON});
    }
    struct prompt spelling = spelled(grammar, value);
    term text = grammar_text(grammar, spelling.text.items, DONE);
    prompt_free(&spelling);
    return text;
}

static bool may_be_written(struct listing *listing, const json_t *string) {
    const struct parameter_syntax *tags = listing->compiler->source.tags;
    const char *text = json_string_value(string);
    if (!tags || listing->form.spelling != AS_BARE_TEXT || !strstr(text, tags->close)) return true;
    cannot_enforce(listing->compiler, text, "a value that this model's calls cannot spell");
    return false;
}

static void list_value(struct listing *listing, const json_t *value) {
    struct grammar *grammar = listing->compiler->grammar;
    if (!terms_spend(&grammar->terms, 1) || !(value_type(value) & listing->form.types)) return;
    struct prompt spelling = spelled(grammar, value);
    const char *text = spelling.text.items;
    if (may_end(grammar_follow(grammar, listing->filter, text, spelling.text.count, 0))) {
        if (json_is_array(value) || json_is_object(value))
            grammar_add_way(grammar, literal(listing, value));
        else if (!json_is_string(value))
            names_add(grammar, &listing->scalars, text, spelling.text.count, 0);
        else if (may_be_written(listing, value))
            names_add(grammar, &listing->strings, json_string_value(value),
                      json_string_length(value), 0);
    }
    prompt_free(&spelling);
}

static void list_values(struct listing *listing, const json_t *schema, enum aspect aspect) {
    const json_t *values = json_object_get(schema, "enum");
    if (aspect == CONST_ASPECT) list_value(listing, json_object_get(schema, "const"));
    for (size_t i = 0; aspect == ENUM_ASPECT && i < json_array_size(values); i++)
        list_value(listing, json_array_get(values, i));
}

static struct listing start_listing(struct compiler *compiler, const struct clauses *clauses,
                                    struct form form) {
    struct clauses tests = clauses_but(compiler, clauses, 0);
    for (size_t i = 0; i < tests.list.count; i++) tests.list.items[i].only_tests = true;
    struct form as_json = form;
    as_json.spelling = AS_JSON;
    term filter = compile_value(compiler, tests, as_json);
    return (struct listing){compiler, form, filter, .first_way = compiler->grammar->ways.count};
}

static term finish_listing(struct listing *listing) {
    struct grammar *grammar = listing->compiler->grammar;
    term strings = names_term(grammar, names_table(grammar, &listing->strings),
                              listing->form.spelling != AS_BARE_TEXT);
    grammar_add_way(grammar, spell_string(grammar, strings, listing->form));
    grammar_add_way(grammar, names_term(grammar, names_table(grammar, &listing->scalars), false));
    free(listing->strings.items);
    free(listing->scalars.items);
    return grammar_join_ways(grammar, listing->first_way);
}

term compile_listed_values(struct compiler *compiler, const struct clauses *clauses,
                           struct form form) {
    struct clause listed = clauses->list.items[0];
    if (form.spelling == AS_TAGS) {
        cannot_enforce(compiler, listed.aspect == CONST_ASPECT ? "const" : "enum",
                       "which is not enforced for all of a tool's arguments at once");
        return compile_value(compiler, clauses_but(compiler, clauses, 0), form);
    }
    struct listing listing = start_listing(compiler, clauses, form);
    list_values(&listing, listed.schema, listed.aspect);
    return finish_listing(&listing);
}

/* ---- Alternatives that cannot both hold ---- */

/* The clause that lists the values of the schema, or those of its member `key`; or else zeros. */
static struct clause find_listed(struct compiler *compiler, const json_t *schema, const char *key) {
    struct clauses clauses = {0};
    struct clause listed = {0};
    add_schema(compiler, &clauses, schema, true);
    for_each_clause(&clauses) {
        if (key && !listed.schema)
            listed = find_listed(compiler,
                                 json_object_get(clause_keyword(clause, "properties"), key), NULL);
        if (!key && clause->aspect <= ENUM_ASPECT) listed = *clause;
    }
    free(clauses.list.items);
    return listed;
}

/* Whether each branch lists its values, or those of its member `key`, and no two share one. */
static bool lists_differ(struct compiler *compiler, const json_t *branches, const char *key) {
    struct terms seen;
    int64_t work = compiler->grammar->terms.work_left;
    bool differ = terms_init(&seen, work);
    for (size_t i = 0; differ && i < json_array_size(branches); i++) {
        struct clause listed = find_listed(compiler, json_array_get(branches, i), key);
        const json_t *values = json_object_get(listed.schema, "enum");
        size_t count = listed.aspect == CONST_ASPECT ? 1 : json_array_size(values);
        differ = listed.schema;
        for (size_t k = 0; differ && k < count; k++) {
            term identity = value_identity(&seen, listed.aspect == CONST_ASPECT
                                                      ? json_object_get(listed.schema, "const")
                                                      : json_array_get(values, k));
            uint32_t owner = term_entry(&seen, identity)->note;
            differ = identity != NEVER && (owner == 0 || owner == i + 1);
            term_set_note(&seen, identity, i + 1);
        }
    }
    terms_spend(&compiler->grammar->terms, work - seen.work_left);
    terms_free(&seen);
    return differ;
}

static bool is_object_that_requires(struct compiler *compiler, const json_t *schema,
                                    const json_t *key, bool is_required) {
    struct clauses clauses = {0};
    add_schema(compiler, &clauses, schema, true);
    for_each_clause(&clauses) {
        const json_t *keys = clause_keyword(clause, "required");
        terms_spend(&compiler->grammar->terms, json_array_size(keys) / 4);
        for (size_t i = 0; i < json_array_size(keys); i++)
            is_required |= json_equal(json_array_get(keys, i), key);
    }
    bool is_object = merge_types(compiler, &clauses) == OBJECT_TYPE;
    free(clauses.list.items);
    return is_object && is_required;
}

static bool is_told_apart_by(struct compiler *compiler, const json_t *branches, const json_t *key,
                             bool is_required) {
    if (!json_is_string(key) || !lists_differ(compiler, branches, json_string_value(key)))
        return false;
    for (size_t i = 0; i < json_array_size(branches); i++)
        if (!is_object_that_requires(compiler, json_array_get(branches, i), key, is_required))
            return false;
    return true;
}

/* Spares a large union the comparing of each pair. */
static bool is_discriminated(struct compiler *compiler, const json_t *schema) {
    const json_t *branches = json_object_get(schema, "oneOf");
    bool is = lists_differ(compiler, branches, NULL) ||
              is_told_apart_by(compiler, branches, schema_discriminator(schema), true);
    struct clauses first = {0};
    add_schema(compiler, &first, json_array_get(branches, 0), true);
    for_each_clause(&first) {
        const json_t *keys = clause_keyword(clause, "required");
        for (size_t i = 0; i < json_array_size(keys) && !is && !compiler->grammar->terms.trouble;
             i++)
            is = is_told_apart_by(compiler, branches, json_array_get(keys, i), false);
    }
    free(first.list.items);
    return is;
}

/* Whether something that is written for one branch of the `oneOf` would fit another too. */
static bool has_overlap(struct compiler *compiler, const struct clauses *clauses,
                        struct form form) {
    struct clause choice = clauses->list.items[0];
    const json_t *branches = json_object_get(choice.schema, "oneOf");
    size_t count = json_array_size(branches);
    if (is_discriminated(compiler, choice.schema)) return false;
    form.is_comparing = true;
    for (size_t pair = 0; pair < count * count && !compiler->grammar->terms.trouble; pair++) {
        if (pair / count == pair % count) continue;
        struct clauses both = clauses_but(compiler, clauses, 0);
        add_schema(compiler, &both, json_array_get(branches, pair / count), choice.only_tests);
        add_schema(compiler, &both, json_array_get(branches, pair % count), true);
        terms_spend(&compiler->grammar->terms, 1);
        if (compile_value(compiler, both, form) != NEVER) return true;
    }
    return false;
}

/* ---- Choices ---- */

/* The clause of a schema that only lists values, and perhaps says their type; or else zeros. */
static struct clause only_listed(const struct clauses *clauses) {
    static const char *const harmless[] = {"const", "enum", "type", "title", "description"};
    if (clauses->is_false || clauses->list.count == 0) return (struct clause){0};
    struct clause last = clauses->list.items[clauses->list.count - 1];
    size_t known = 0;
    for (size_t i = 0; i < sizeof harmless / sizeof *harmless; i++)
        known += json_object_get(last.schema, harmless[i]) != NULL;
    bool has_type = json_object_get(last.schema, "type");
    bool is_only = last.aspect <= ENUM_ASPECT && known == json_object_size(last.schema) &&
                   clauses->list.count == 1u + has_type && declared_types(last.schema);
    return is_only ? last : (struct clause){0};
}

/* Branches that are constants go into one list, since there may be thousands. */
static term compile_branches(struct compiler *compiler, const struct clauses *clauses,
                             const json_t *branches, struct form form) {
    struct grammar *grammar = compiler->grammar;
    struct listing listing = {compiler, form, .first_way = grammar->ways.count};
    bool has_filter = false;
    for (size_t i = 0; i < json_array_size(branches) && !grammar->terms.trouble; i++) {
        struct clauses branch = {0};
        add_schema(compiler, &branch, json_array_get(branches, i), clauses->list.items->only_tests);
        struct clause listed = only_listed(&branch);
        if (listed.schema && form.spelling != AS_TAGS) {
            if (!has_filter) listing.filter = start_listing(compiler, clauses, form).filter;
            has_filter = true;
            listing.form.types = form.types & declared_types(listed.schema);
            list_values(&listing, listed.schema, listed.aspect);
            free(branch.list.items);
            continue;
        }
        for (size_t k = 1; k < clauses->list.count; k++)
            terms_push(&grammar->terms, &branch.list, clauses->list.items[k]);
        grammar_add_way(grammar, compile_value(compiler, branch, form));
    }
    return finish_listing(&listing);
}

static term compile_nullable(struct compiler *compiler, const struct clauses *clauses,
                             struct form form) {
    struct clauses others = clauses_but(compiler, clauses, 0);
    add_non_null(compiler, &others, clauses->list.items[0]);
    term value = compile_value(compiler, others, form);
    form.types &= NULL_TYPE;
    return grammar_either(compiler->grammar, value,
                          compile_value(compiler, clauses_but(compiler, clauses, 0), form));
}

term compile_choice(struct compiler *compiler, const struct clauses *clauses, struct form form) {
    struct clause choice = clauses->list.items[0];
    if (choice.aspect == NULLABLE_ASPECT) return compile_nullable(compiler, clauses, form);
    bool is_one_of = choice.aspect == ONE_OF_ASPECT;
    if (is_one_of && compiler->source.rigour == SCHEMA_STRICT && !form.is_comparing &&
        has_overlap(compiler, clauses, form))
        cannot_enforce(compiler, "oneOf",
                       "whose alternatives overlap, which is enforced only as `anyOf`");
    return compile_branches(compiler, clauses,
                            json_object_get(choice.schema, is_one_of ? "oneOf" : "anyOf"), form);
}
