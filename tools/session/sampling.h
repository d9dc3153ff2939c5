/* The sampling options of the commands that generate. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/cli/options.h"

#include <math.h>

struct sampling_settings {
    struct real temperature, top_p, min_p;
    struct real repeat_penalty, presence_penalty, frequency_penalty;
    struct integer top_k, seed, penalty_window;
};

extern const struct option_spec sampling_options[];

/* What the user asked for; the model's suggestions and a fresh seed for the rest. If
 * `penalty_window` is not zero, give the prompt as `earlier`. */
ds4p_sampler_options sampling_choose(const struct sampling_settings *settings,
                                     const ds4p_model *model);

/* 0.8 rather than 0.800000011920929. */
static inline double as_typed(float value) {
    return round((double)value * 1e6) / 1e6;
}
