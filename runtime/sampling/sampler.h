/* Sampling among some of the tokens. */
#pragma once

#include "ds4pager/engine.h"

struct token_filter {
    bool (*allows)(void *user, ds4p_token token); /* NULL allows all */
    void *user;
};

ds4p_status sample_allowed(ds4p_sampler *sampler, const float *logits, struct token_filter filter,
                           ds4p_token *token, ds4p_error *error);

/* How many logits it takes. */
uint32_t sampler_vocabulary(const ds4p_sampler *sampler);
