/* Log-probabilities of tokens, as the model gave them: before penalties, filters and temperature.
 */
#pragma once

#include "base/list.h"
#include "ds4pager/engine.h"

struct score {
    ds4p_token token;
    float logprob; /* NaN for a prompt's first token, which nothing predicts */
};

/* A row for each position: the token that stands there, then the likeliest in order. */
struct scores {
    uint32_t width;
    LIST(struct score) rows;
};

/* Fills in `width` scores. `logits` is NULL for a prompt's first token. */
void score_token(ds4p_token token, const float *logits, uint32_t vocabulary, struct score *row,
                 uint32_t width);

static inline size_t scores_count(const struct scores *scores) {
    return scores->width ? scores->rows.count / scores->width : 0;
}
