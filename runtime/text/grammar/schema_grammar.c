#include "runtime/text/grammar/compiler.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 1024, WORK_FOR_ANY_OBJECT = 1 << 16 };

/* A list of clauses may be met again inside its own value. It is then taken to match nothing until
 * a pass has shown otherwise, so that a recursion with no way out never becomes a rule. */
struct visit {
    term result, rule;
    uint32_t pass; /* that `result` is from */
    uint32_t nesting;
    bool is_open, has_values, was_taken_for_empty;
};

static term compile_plain(struct compiler *compiler, const struct clauses *clauses,
                          struct form form) {
    struct grammar *grammar = compiler->grammar;
    size_t first = grammar->ways.count;
    form.types &= merge_types(compiler, clauses);
    if (form.types & NULL_TYPE) grammar_add_way(grammar, grammar_text(grammar, "null", DONE));
    if (form.types & BOOLEAN_TYPE) {
        grammar_add_way(grammar, grammar_text(grammar, "true", DONE));
        grammar_add_way(grammar, grammar_text(grammar, "false", DONE));
    }
    if (form.types & INTEGER_TYPE)
        grammar_add_way(grammar, compile_number(compiler, clauses, form));
    if (form.types & STRING_TYPE) grammar_add_way(grammar, compile_string(compiler, clauses, form));
    compiler->nesting++;
    if (form.types & ARRAY_TYPE) grammar_add_way(grammar, compile_array(compiler, clauses, form));
    if (form.types & OBJECT_TYPE) grammar_add_way(grammar, compile_object(compiler, clauses, form));
    compiler->nesting--;
    return grammar_join_ways(grammar, first);
}

static term compile_anew(struct compiler *compiler, const struct clauses *clauses,
                         struct form form) {
    enum aspect first = clauses->list.count > 0 ? clauses->list.items->aspect : PLAIN_ASPECT;
    if (first <= ENUM_ASPECT) return compile_listed_values(compiler, clauses, form);
    if (first <= ONE_OF_ASPECT) return compile_choice(compiler, clauses, form);
    return compile_plain(compiler, clauses, form);
}

/* Every schema's "anything" is one rule, so that alternatives can share it. */
static term any_json(struct compiler *compiler) {
    struct grammar *grammar = compiler->grammar;
    if (grammar->any_json == NEVER && (grammar->any_json = grammar_declare(grammar)) != NEVER) {
        term meaning =
            compile_plain(compiler, &(struct clauses){0}, (struct form){.types = ANY_TYPE});
        grammar_define(grammar, grammar->any_json, meaning);
        if (grammar->terms.trouble) grammar->any_json = NEVER;
    }
    return grammar->any_json;
}

static int compare_clauses(const void *left, const void *right) {
    const struct clause *a = left, *b = right;
    if (a->aspect != b->aspect) return a->aspect < b->aspect ? -1 : 1;
    if (a->schema != b->schema) return (uintptr_t)a->schema < (uintptr_t)b->schema ? -1 : 1;
    return (int)a->only_tests - (int)b->only_tests;
}

/* Sorts the clauses. Gives the index of their visit, unless there is trouble. */
static size_t find_visit(struct compiler *compiler, struct clauses *clauses, struct form form) {
    struct clause *all = clauses->list.items;
    struct terms *keys = &compiler->keys;
    size_t kept = 0;
    if (all) qsort(all, clauses->list.count, sizeof *all, compare_clauses);
    for (size_t i = 0; all && i < clauses->list.count; i++)
        if (kept == 0 || compare_clauses(&all[i], &all[kept - 1]) != 0) all[kept++] = all[i];
    clauses->list.count = kept;
    term parts[] = {terms_add_data(keys, all, kept * sizeof *all),
                    terms_add_data(keys, &form, sizeof form)};
    term key = terms_add_data(keys, parts, sizeof parts);
    if (!term_entry(keys, key)->note && terms_push(keys, &compiler->visits, (struct visit){0}))
        term_set_note(keys, key, compiler->visits.count);
    terms_require(&compiler->grammar->terms, !keys->trouble, keys->trouble);
    terms_spend(&compiler->grammar->terms, 8 + 12 * kept);
    return term_entry(keys, key)->note - 1;
}

static term recur(struct compiler *compiler, struct visit *visit) {
    if (visit->nesting == compiler->nesting) {
        compiler->cycles++;
        return NEVER;
    }
    visit->was_taken_for_empty |= !visit->has_values;
    if (visit->has_values && !visit->rule) visit->rule = grammar_declare(compiler->grammar);
    return visit->rule;
}

static term visit_clauses(struct compiler *compiler, struct clauses *clauses, struct form form) {
    struct terms *terms = &compiler->grammar->terms;
    size_t index = find_visit(compiler, clauses, form);
    if (!terms_require(terms, compiler->depth < MOST_DEPTH, TOO_DEEP)) return NEVER;
    struct visit *visit = &compiler->visits.items[index];
    if (visit->is_open) return recur(compiler, visit);
    if (visit->pass == compiler->pass) return visit->result;
    visit->is_open = true;
    visit->nesting = compiler->nesting;
    uint32_t cycles = compiler->cycles;
    compiler->depth++;
    term result = compile_anew(compiler, clauses, form);
    compiler->depth--;

    visit = &compiler->visits.items[index];
    compiler->needs_another_pass |= visit->was_taken_for_empty && result != NEVER;
    grammar_define(compiler->grammar, visit->rule, result);
    /* What was cut short by a cycle may be more when it is reached from elsewhere. */
    *visit = (struct visit){result, visit->rule, cycles == compiler->cycles ? compiler->pass : 0,
                            .has_values = visit->has_values || result != NEVER};
    return result;
}

term compile_value(struct compiler *compiler, struct clauses clauses, struct form form) {
    term result = NEVER;
    if (!clauses.is_false && form.types && compiler->error->status == DS4P_OK)
        result = clauses.list.count == 0 && form.types == ANY_TYPE
                     ? any_json(compiler)
                     : visit_clauses(compiler, &clauses, form);
    free(clauses.list.items);
    return result;
}

static term compile_root(struct grammar *grammar, struct schema_source source, struct form form,
                         ds4p_error *error) {
    struct compiler compiler = {.grammar = grammar, .source = source, .error = error};
    term result = NEVER;
    compiler.needs_another_pass =
        terms_require(&grammar->terms, terms_init(&compiler.keys, INT64_MAX), OUT_OF_MEMORY);
    while (compiler.needs_another_pass && !grammar->terms.trouble) {
        compiler.needs_another_pass = false;
        compiler.pass++;
        struct clauses clauses = {0};
        add_schema(&compiler, &clauses, source.root, false);
        result = compile_value(&compiler, clauses, form);
    }
    terms_free(&compiler.keys);
    free(compiler.visits.items);
    return grammar->terms.trouble ? NEVER : result;
}

static term checked_result(const struct grammar *grammar, const char *owner, term result,
                           ds4p_error *error) {
    enum trouble trouble = grammar->terms.trouble;
    if (error->status != DS4P_OK || result != NEVER) return result;
    if (trouble == OUT_OF_MEMORY)
        (void)fail_out_of_memory(error);
    else if (trouble)
        error_set(error, DS4P_UNSUPPORTED, "the schema of %s is too %s. Simplify it.", owner,
                  trouble == TOO_DEEP ? "deep: it passes the limit of 1024 schemas inside one "
                                        "another, or of 256 `$ref` in a row"
                                      : "large: it passes the limit on the work of preparing a "
                                        "request's schemas");
    else
        error_set(error, DS4P_INVALID, "nothing fits the schema of %s. Correct it.", owner);
    return NEVER;
}

term schema_grammar(struct grammar *grammar, struct schema_source source, ds4p_error *error) {
    term result = compile_root(grammar, source, (struct form){.types = ANY_TYPE}, error);
    return checked_result(grammar, source.owner, result, error);
}

term arguments_grammar(struct grammar *grammar, struct schema_source source, ds4p_error *error) {
    struct terms *terms = &grammar->terms;
    struct form form = {.types = OBJECT_TYPE, .spelling = source.tags ? AS_TAGS : AS_JSON};
    if (!source.root)
        return source.tags ? tags_syntax(grammar, source.tags).close_empty
                           : grammar_text(grammar, "{}", DONE);
    bool may_give_up = source.rigour == SCHEMA_PERMISSIVE && !terms->trouble;
    term result = compile_root(grammar, source, form, error);
    if (result == NEVER && may_give_up && terms->trouble != OUT_OF_MEMORY) {
        terms->trouble = NO_TROUBLE;
        source.root = NULL;
        terms_allow(terms, grammar->any_arguments ? 0 : WORK_FOR_ANY_OBJECT);
        if (!grammar->any_arguments)
            grammar->any_arguments = compile_root(grammar, source, form, error);
        result = grammar->any_arguments;
    }
    return checked_result(grammar, source.owner, result, error);
}
