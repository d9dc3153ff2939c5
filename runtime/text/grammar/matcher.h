/* Follows a text through a grammar, along every path at once. */
#pragma once

#include "runtime/text/grammar/grammar.h"

/* A node, and the calls that led to it as an index of `frames`; zero for none. */
struct place {
    node_id node;
    uint32_t frame;
};

typedef LIST(struct place) place_list;

struct matcher {
    const struct grammar *grammar;
    place_list places; /* each takes a byte, or is the end */
    bool may_start[256];

    place_list frames; /* where each call returns to */
    place_list trials[2], pending;
    struct visit *visits; /* for each node */
    uint32_t round;
};

/* False if memory ran out. Free it either way. */
bool matcher_init(struct matcher *matcher, const struct grammar *grammar, node_id start);
void matcher_free(struct matcher *matcher);

bool matcher_may_end(const struct matcher *matcher);
/* A control token's bytes match only markup. */
bool matcher_allows(struct matcher *matcher, const char *bytes, size_t length, bool is_control);
/* Moves on if it allows them. */
bool matcher_take(struct matcher *matcher, const char *bytes, size_t length, bool is_control);
