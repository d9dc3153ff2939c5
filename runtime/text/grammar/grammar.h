/* A grammar over bytes: a graph of nodes, in which a rule is a node that others call.
 *
 * It is built from the end backwards. Each builder takes what is to follow and gives the node that
 * starts it all. NEVER spreads through them, so no path that is built is a dead end. */
#pragma once

#include "base/list.h"

typedef uint32_t node_id;

enum {
    NEVER = 0,  /* matches nothing */
    RETURN = 1, /* ends a rule, or else the whole text */
};

enum node_kind { NODE_NEVER, NODE_RETURN, NODE_BYTES, NODE_EITHER, NODE_CALL };

struct node {
    uint8_t kind;
    uint8_t low, high; /* the bytes that it takes */
    bool is_markup;    /* a control token may supply them */
    node_id next;
    node_id other; /* the alternative, or the rule */
};

struct grammar {
    LIST(struct node) nodes;
    bool is_too_large; /* sticks, so that builders need not check */
};

void grammar_init(struct grammar *grammar);
void grammar_free(struct grammar *grammar);

node_id grammar_range(struct grammar *grammar, uint8_t low, uint8_t high, node_id next);
node_id grammar_any_of(struct grammar *grammar, const char *bytes, node_id next);
/* NULL is an empty text. */
node_id grammar_text(struct grammar *grammar, const char *text, node_id next);
node_id grammar_markup(struct grammar *grammar, const char *text, node_id next);
node_id grammar_either(struct grammar *grammar, node_id one, node_id other);
node_id grammar_call(struct grammar *grammar, node_id rule, node_id next);

/* For loops and recursion: a node that stands for what grammar_define() will name. */
node_id grammar_declare(struct grammar *grammar);
node_id grammar_define(struct grammar *grammar, node_id declared, node_id meaning);

#define UNBOUNDED UINT32_MAX
node_id grammar_repeat(struct grammar *grammar, node_id rule, uint32_t least, uint32_t most,
                       node_id next);

/* Any bytes up to and including the first `marker`, then `next`. Until then, `instead` may follow.
 */
node_id grammar_until(struct grammar *grammar, const char *marker, node_id next, node_id instead);
