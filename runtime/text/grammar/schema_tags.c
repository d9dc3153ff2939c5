/* Compiles arguments that are written between tags, where a string is bare text. */
#include "runtime/text/grammar/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_MARKUP = 128 };

struct object_syntax tags_syntax(struct grammar *grammar, const struct parameter_syntax *tags) {
    term member = grammar_markup(grammar, tags->before_name, DONE);
    term close = grammar_either(grammar, DONE, grammar_text(grammar, tags->none, DONE));
    return (struct object_syntax){
        DONE, member, member, close, close, (uint8_t)tags->before_text[0], .is_json = false};
}

static string_set known_pattern(struct compiler *compiler, const char *pattern) {
    return compile_pattern(compiler, "properties", pattern, strlen(pattern));
}

/* The reader ends a key at a quote or a bracket, and trims it. */
string_set tag_keys(struct compiler *compiler) {
    bool is_between_tags = compiler->source.tags->before_text[0] == '<';
    string_set keys =
        known_pattern(compiler, is_between_tags ? "^[^\\s<]([^\\n<]*[^\\s<])?$"
                                                : "^[^\\s\"'>]([^\\n\">]*[^\\s\">])?$");
    return keys == NO_STRING_SET ? ANY_STRING : keys;
}

/* Where only the schema tells text from JSON, the reader takes text that looks like a value of
 * another of the `types` for that value. Gives the texts that cannot so become one that is invalid.
 */
static string_set unmistakable_texts(struct compiler *compiler, const struct clauses *clauses,
                                     unsigned types, struct form form) {
    static const struct {
        unsigned types;
        const char *pattern;
    } lookalikes[] = {
        {NULL_TYPE, "^\\s*(null|None)\\s*$"},
        {BOOLEAN_TYPE, "^\\s*([tT]rue|[fF]alse)\\s*$"},
        {NUMBER_TYPES, "^\\s*-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?\\s*$"},
        {ARRAY_TYPE, "^\\s*\\[\\s*(([-\\d\"\\[{]|true|false|null)[^]*)?\\]\\s*$"},
        {OBJECT_TYPE, "^\\s*\\{\\s*(\"[^]*)?\\}\\s*$"},
    };
    string_set texts = ANY_STRING;
    for (size_t i = 0; types & STRING_TYPE && i < sizeof lookalikes / sizeof *lookalikes; i++) {
        struct form other = json_form(form, types & lookalikes[i].types);
        if (compile_value(compiler, clauses_but(compiler, clauses, SIZE_MAX), other) !=
            compile_value(compiler, (struct clauses){0}, other))
            texts = narrow_strings(compiler, "type", texts,
                                   known_pattern(compiler, lookalikes[i].pattern), false);
    }
    return texts;
}

static term with_python_spellings(struct grammar *grammar, term json) {
    static const char *const spellings[][2] = {
        {"null", "None"}, {"true", "True"}, {"false", "False"}};
    term any = json;
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++)
        if (may_end(grammar_follow(grammar, json, spellings[i][0], strlen(spellings[i][0]), 0)))
            any = grammar_either(grammar, any, grammar_text(grammar, spellings[i][1], DONE));
    return any;
}

static term without_after_close(struct grammar *grammar, term text,
                                const struct parameter_syntax *tags, const char *sequel) {
    char marker[LONGEST_MARKUP];
    snprintf(marker, sizeof marker, "%s%s%s", tags->close, tags->after_close, sequel);
    return grammar_without(grammar, text, marker);
}

/* `text` up to its closing tag. */
static term padded_text(struct compiler *compiler, term text) {
    struct grammar *grammar = compiler->grammar;
    const struct parameter_syntax *tags = compiler->source.tags;
    term padding = grammar_text(grammar, tags->padding, DONE);
    /* Without the padding, the reader takes a last line break for it. Only free text can spare one.
     */
    if (text == string_term(grammar, ANY_STRING, 0, UNBOUNDED, false)) padding = DONE;
    if (!compiler->source.end_of_call)
        return grammar_then(grammar, grammar_without(grammar, text, tags->close), padding);
    text = without_after_close(grammar, text, tags, tags->before_name);
    text = without_after_close(grammar, text, tags, compiler->source.end_of_call);
    return grammar_then(grammar, text, padding);
}

static term tagged(struct grammar *grammar, const struct parameter_syntax *tags, const char *before,
                   term value) {
    term close =
        grammar_markup(grammar, tags->close, grammar_text(grammar, tags->after_close, DONE));
    return grammar_markup(
        grammar, before, grammar_text(grammar, tags->padding, grammar_then(grammar, value, close)));
}

term compile_tagged_value(struct compiler *compiler, struct clauses clauses, const char *key,
                          struct form form) {
    struct grammar *grammar = compiler->grammar;
    const struct parameter_syntax *tags = compiler->source.tags;
    struct form bare = {STRING_TYPE, AS_BARE_TEXT, ANY_STRING, form.is_comparing};
    unsigned types = ANY_TYPE;
    if (!tags->before_json && !clauses.is_false) {
        size_t work = 0;
        types = schema_member_types(compiler->source.root, key, &work);
        terms_spend(&grammar->terms, work * (40 + (key ? strlen(key) / 64 : 0)));
        if (compiler->source.rigour != SCHEMA_PERMISSIVE)
            bare.within = unmistakable_texts(compiler, &clauses, types, form);
    }
    term text = compile_value(compiler, clauses_but(compiler, &clauses, SIZE_MAX), bare);
    term json = compile_value(compiler, clauses, json_form(form, types & ~(unsigned)STRING_TYPE));
    if (!tags->before_json) json = with_python_spellings(grammar, json);
    json = grammar_then(grammar, json, grammar_text(grammar, tags->padding, DONE));
    return grammar_either(
        grammar, tagged(grammar, tags, tags->before_text, padded_text(compiler, text)),
        tagged(grammar, tags, tags->before_json ? tags->before_json : tags->before_text, json));
}
