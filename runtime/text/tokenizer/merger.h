/* The loop that byte-level BPE and SentencePiece share: join the best pair of neighbours, the
 * leftmost of equals, until no pair joins. It takes O(n log n) time. */
#pragma once

#include "base/list.h"
#include "ds4pager/engine.h"

struct symbol {
    ds4p_token token;
    uint32_t start, length;  /* in the caller's text; merging adds the lengths */
    uint32_t previous, next; /* the merger's own */
};

struct merge {
    ds4p_token token;
    float cost; /* the cheapest goes first */
};

/* Says whether two neighbours join, and into what. */
typedef bool merge_rule(const void *context, const struct symbol *left, const struct symbol *right,
                        struct merge *merge);

/* Zero it once, and use it for many words. */
struct merger {
    LIST(struct symbol) symbols;
    LIST(struct candidate) heap;
};

/* Merges `symbols`, none of them empty, in place. False if memory ran out. */
bool merger_run(struct merger *merger, merge_rule *rule, const void *context);
void merger_free(struct merger *merger);
