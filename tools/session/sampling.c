#include "tools/session/sampling.h"

#include <sys/random.h>
#include <time.h>

#define FIELD(name) .offset = offsetof(struct sampling_settings, name)

// clang-format off
const struct option_spec sampling_options[] = {
    {{"--temp", "--temperature"}, "X", OPTION_REAL, FIELD(temperature), .max = 100,
     .help = "0 always takes the likeliest token"},
    {{"--top-k"}, "N", OPTION_INTEGER, FIELD(top_k), .max = INT32_MAX,
     .help = "keep the N likeliest tokens; 0 keeps all"},
    {{"--top-p"}, "X", OPTION_REAL, FIELD(top_p), .max = 1,
     .help = "keep the likeliest tokens that together have this probability; 1 keeps all"},
    {{"--min-p"}, "X", OPTION_REAL, FIELD(min_p), .max = 1,
     .help = "drop tokens below this share of the likeliest's probability; 0 keeps all"},
    {{"-s", "--seed"}, "N", OPTION_INTEGER, FIELD(seed), .min = -1, .max = INT64_MAX,
     .help = "default, or -1: a fresh one, shown in the summary"},
    OPTIONS_END,
};
// clang-format on

/* Short enough to type again. */
static uint32_t fresh_seed(void) {
    uint32_t seed;
    return getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint32_t)time(NULL);
}

ds4p_sampler_options sampling_choose(const struct sampling_settings *settings,
                                     const ds4p_model *model) {
    ds4p_sampler_options options = {.size = sizeof options};
    ds4p_model_suggest_sampling(model, &options);
    if (settings->temperature.given) options.temperature = settings->temperature.value;
    if (settings->top_k.given) options.top_k = settings->top_k.value;
    if (settings->top_p.given) options.top_p = settings->top_p.value;
    if (settings->min_p.given) options.min_p = settings->min_p.value;
    bool has_seed = settings->seed.given && settings->seed.value >= 0;
    options.seed = has_seed ? settings->seed.value : fresh_seed();
    return options;
}
