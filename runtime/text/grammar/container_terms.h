/* Terms for arrays and objects. They count what has been written as they go, so their size does not
 * depend on their bounds, nor on the number of orders that members may come in. */
#pragma once

#include "runtime/text/grammar/string_terms.h"

struct array_shape {
    term prefix; /* holds an array: a term for each of the first items */
    term item;   /* any later one */
    uint32_t least, most, is_unique;
};

term array_term(struct grammar *grammar, struct array_shape shape);
term array_step(struct grammar *grammar, term from, symbol next);

/* open first_member KEY VALUE next_member KEY VALUE ... close; or open close_empty. A VALUE has all
 * that follows its key, from the byte `after_key` on. */
struct object_syntax {
    term open, first_member, next_member, close, close_empty;
    uint32_t after_key, is_json;
};

struct object_syntax json_object_syntax(struct grammar *grammar);
/* The VALUE for a member of that syntax. */
term json_member_value(struct grammar *grammar, term value);

struct declared_member {
    const char *key;
    term value; /* NEVER if it may not be there */
    bool is_required;
};

/* The members that are not declared, of one kind. No key is of two kinds. */
struct other_members {
    term keys, value;
};

struct object_members {
    LIST(struct declared_member) declared; /* no key twice */
    LIST(struct other_members) others;
    uint32_t least, most;
};

term object_term(struct grammar *grammar, struct object_syntax syntax,
                 const struct object_members *members);
void object_members_free(struct object_members *members);
uint8_t object_after_key(const struct grammar *grammar, term progress);
/* The step that follows the key of declared member `index`. */
term object_step_past_name(struct grammar *grammar, term before, size_t index, symbol next);

/* What remains of an array or an object, once it has used these values or keys. */
term container_with_used(struct grammar *grammar, term container, term used);
