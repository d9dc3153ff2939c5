/* Draws among the tokens that a filter allows, and asks it about as few as possible. */
#pragma once

#include "runtime/sampling/sampler.h"

/* As sampler_draw() would if the other tokens were not there. */
ds4p_token sampler_draw_allowed(ds4p_sampler *sampler, const float *logits,
                                struct token_filter filter);
