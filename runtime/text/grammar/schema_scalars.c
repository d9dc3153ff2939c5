/* Compiles the keywords of strings and numbers. */
#include "runtime/text/grammar/compiler.h"

#include "runtime/file/model_file.h"
#include "runtime/text/grammar/number_terms.h"
#include "runtime/text/grammar/string_formats.h"

#include <stdio.h>
#include <string.h>

string_set compile_pattern(struct compiler *compiler, const char *keyword, const char *pattern,
                           size_t length) {
    const char *complaint = NULL;
    string_set set = strings_matching(compiler->grammar, pattern, length, &complaint);
    if (complaint) {
        char reason[256];
        snprintf(reason, sizeof reason, "/%s/, %s", gguf_printable(pattern).text, complaint);
        cannot_enforce(compiler, keyword, reason);
    }
    return set;
}

string_set narrow_strings(struct compiler *compiler, const char *keyword, string_set one,
                          string_set other, bool other_has) {
    const char *complaint = NULL;
    string_set both = strings_in_both(compiler->grammar, one, other, other_has, &complaint);
    if (complaint) cannot_enforce(compiler, keyword, complaint);
    return both == NO_STRING_SET ? one : both;
}

/* Zod gives `format: "time"` with a pattern that forbids the offset which that format requires. So
 * where one schema has both and they have nothing in common, its pattern wins. */
static string_set clause_strings(struct compiler *compiler, const struct clause *clause,
                                 uint32_t *most) {
    const json_t *pattern = typed_keyword(compiler, clause, "pattern", STRING_TYPE);
    const struct string_format *format =
        find_string_format(json_string_value(clause_keyword(clause, "format")));
    string_set set = ANY_STRING;
    if (pattern)
        set = compile_pattern(compiler, "pattern", json_string_value(pattern),
                              json_string_length(pattern));
    if (set == NO_STRING_SET) set = ANY_STRING;
    /* Our formats leave out some forms that are valid. */
    if (!format || compiler->source.rigour == SCHEMA_PERMISSIVE) return set;
    string_set formatted =
        compile_pattern(compiler, "format", format->pattern, strlen(format->pattern));
    string_set both = narrow_strings(compiler, "format", set, formatted, true);
    if (strings_are_none(compiler->grammar, both)) return set;
    if (format->most && format->most < *most) *most = format->most;
    return both;
}

term spell_string(struct grammar *grammar, term inside, struct form form) {
    if (form.spelling != AS_JSON) return inside;
    return grammar_text(grammar, "\"",
                        grammar_then(grammar, inside, grammar_text(grammar, "\"", DONE)));
}

term compile_string(struct compiler *compiler, const struct clauses *clauses, struct form form) {
    uint32_t least, most;
    merge_counts(compiler, clauses, "minLength", "maxLength", &least, &most);
    string_set set = form.within;
    for_each_clause(clauses) {
        string_set own = clause_strings(compiler, clause, &most);
        if (own != ANY_STRING) set = narrow_strings(compiler, "pattern", set, own, true);
    }
    term inside = string_term(compiler->grammar, set, least, most, form.spelling != AS_BARE_TEXT);
    return spell_string(compiler->grammar, inside, form);
}

/* In draft 4, which Zod writes for OpenAPI, the exclusive keyword is a flag on the other. */
static void limit_side(struct compiler *compiler, const struct clause *clause,
                       struct number_limits *limits, bool is_upper) {
    const json_t *bound =
        typed_keyword(compiler, clause, is_upper ? "maximum" : "minimum", NUMBER_TYPES);
    const json_t *exclusive =
        typed_keyword(compiler, clause, is_upper ? "exclusiveMaximum" : "exclusiveMinimum",
                      NUMBER_TYPES | BOOLEAN_TYPE);
    if (bound) number_limit(limits, bound, is_upper, json_is_true(exclusive));
    if (json_is_number(exclusive)) number_limit(limits, exclusive, is_upper, true);
}

term compile_number(struct compiler *compiler, const struct clauses *clauses, struct form form) {
    struct number_limits limits = NO_NUMBER_LIMITS;
    for_each_clause(clauses) {
        limit_side(compiler, clause, &limits, false);
        limit_side(compiler, clause, &limits, true);
        const json_t *factor = typed_keyword(compiler, clause, "multipleOf", NUMBER_TYPES);
        if (factor && !number_limit_to_multiples(&limits, factor))
            cannot_enforce(compiler, "multipleOf",
                           "which must be positive, and have a common multiple of at most 19 "
                           "digits with any other");
    }
    return number_term(compiler->grammar, limits, !(form.types & FRACTION_TYPE));
}
