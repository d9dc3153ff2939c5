/* A drafter guesses the tokens that will follow a text. It can be wrong at will: a draft is kept
 * only if the caller then asks for that very token. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/network/state.h"

struct draft {
    uint32_t count;
    ds4p_token tokens[MOST_DRAFTS];
    float chances[MOST_DRAFTS]; /* that each is right, if those before it are */
};

/* It is the first member of a kind's own struct. */
struct drafter {
    void (*propose)(struct drafter *, const ds4p_token *text, uint32_t length, struct draft *draft);
    /* The token at `index` of the latest draft has proved right or wrong, tried or not. */
    void (*learn)(struct drafter *, uint32_t index, bool was_right);
};
