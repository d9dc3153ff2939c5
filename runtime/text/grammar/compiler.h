/* What the files that compile a schema share.
 *
 * A value must meet several schemas at once wherever there is `allOf`, or a keyword beside `$ref`
 * or `anyOf`. So what is compiled is always a list of clauses, all of which must hold. Choices
 * among them are multiplied out until only plain keywords are left, and those are merged type by
 * type. */
#pragma once

#include "runtime/text/grammar/container_terms.h"
#include "runtime/text/grammar/schema.h"
#include "runtime/text/grammar/schema_grammar.h"

/* The part of a schema that a clause stands for, in the order in which they are dealt with. */
enum aspect {
    CONST_ASPECT,
    ENUM_ASPECT,
    NULLABLE_ASPECT, /* null, or all the rest of it */
    ANY_OF_ASPECT,
    ONE_OF_ASPECT,
    DISCRIMINATOR_ASPECT, /* requires the member that it names */
    PLAIN_ASPECT,
};

struct clause {
    const json_t *schema;
    uint32_t aspect;
    uint32_t only_tests; /* so its `properties` neither declare members nor close an object */
};

struct clauses {
    LIST(struct clause) list;
    bool is_false;
};

/* Runs a statement for each `clause`. */
#define for_each_clause(clauses)                                                                   \
    for (const struct clause *clause = (clauses)->list.items;                                      \
         clause && clause < (clauses)->list.items + (clauses)->list.count; clause++)

enum spelling_of_value {
    AS_JSON,
    AS_JSON_KEY,  /* a string without its quotes */
    AS_BARE_TEXT, /* nor with escapes */
    AS_TAGS,      /* an object, in the source's tags */
};

/* What may be written at some place, and how. */
struct form {
    uint32_t types, spelling;
    string_set within;     /* for a string */
    uint32_t is_comparing; /* it is asked only whether there is any such value */
};

struct compiler {
    struct grammar *grammar;
    struct schema_source source;
    ds4p_error *error;
    struct terms keys;         /* of the visits */
    LIST(struct visit) visits; /* to each list of clauses */
    uint32_t pass, depth;
    uint32_t nesting; /* of arrays and objects */
    uint32_t cycles;  /* met so far, that had no array or object in them */
    bool needs_another_pass;
};

/* ---- clauses.c ---- */

/* Refuses the schema if it is strict. `reason` is a clause that starts with "which". */
void cannot_enforce(struct compiler *compiler, const char *keyword, const char *reason);

/* NULL adds nothing. */
void add_schema(struct compiler *compiler, struct clauses *clauses, const json_t *schema,
                bool only_tests);
/* All of it but `nullable`. */
void add_non_null(struct compiler *compiler, struct clauses *clauses, struct clause nullable);
/* A copy, without clause `dropped`. */
struct clauses clauses_but(struct compiler *compiler, const struct clauses *clauses,
                           size_t dropped);

/* The keyword's value if the clause is plain and has it, or NULL. */
const json_t *clause_keyword(const struct clause *clause, const char *keyword);
/* The same if the value is of one of the `types`. */
const json_t *typed_keyword(struct compiler *compiler, const struct clause *clause,
                            const char *keyword, unsigned types);
/* The tightest of the clauses' bounds. */
void merge_counts(struct compiler *compiler, const struct clauses *clauses, const char *min_keyword,
                  const char *max_keyword, uint32_t *least, uint32_t *most);
unsigned merge_types(struct compiler *compiler, const struct clauses *clauses);

/* ---- schema_grammar.c ---- */

/* Frees the clauses. */
term compile_value(struct compiler *compiler, struct clauses clauses, struct form form);

static inline struct form json_form(struct form around, unsigned types) {
    return (struct form){types, AS_JSON, ANY_STRING, around.is_comparing};
}

/* ---- schema_choices.c: each takes the first of the clauses ---- */

term compile_listed_values(struct compiler *compiler, const struct clauses *clauses,
                           struct form form);
term compile_choice(struct compiler *compiler, const struct clauses *clauses, struct form form);

/* ---- schema_scalars.c ---- */

/* NO_STRING_SET if it cannot be enforced. */
string_set compile_pattern(struct compiler *compiler, const char *keyword, const char *pattern,
                           size_t length);
string_set narrow_strings(struct compiler *compiler, const char *keyword, string_set one,
                          string_set other, bool other_has);
term compile_string(struct compiler *compiler, const struct clauses *clauses, struct form form);
/* Puts the quotes around what is inside a string, if the form has them. */
term spell_string(struct grammar *grammar, term inside, struct form form);
term compile_number(struct compiler *compiler, const struct clauses *clauses, struct form form);

/* ---- schema_containers.c ---- */

term compile_array(struct compiler *compiler, const struct clauses *clauses, struct form form);
term compile_object(struct compiler *compiler, const struct clauses *clauses, struct form form);

/* ---- schema_tags.c ---- */

struct object_syntax tags_syntax(struct grammar *grammar, const struct parameter_syntax *tags);
/* The keys that can stand in a tag. */
string_set tag_keys(struct compiler *compiler);
/* All that follows a key, which is NULL if it is not declared. Frees the clauses. */
term compile_tagged_value(struct compiler *compiler, struct clauses clauses, const char *key,
                          struct form form);
