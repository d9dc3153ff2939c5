#include "tools/session/sampling.h"

#include <sys/random.h>
#include <time.h>

enum { DEFAULT_PENALTY_WINDOW = 64 }; /* as in llama.cpp */

#define FIELD(name) .offset = offsetof(struct sampling_settings, name)

// clang-format off
const struct option_spec sampling_options[] = {
    {{"--temp", "--temperature"}, "X", OPTION_REAL, FIELD(temperature), .max = 100,
     .help = "0 always takes the likeliest token"},
    {{"--top-k"}, "N", OPTION_INTEGER, FIELD(top_k), .min = -1, .max = INT32_MAX,
     .help = "keep the N likeliest tokens; 0 or -1 keeps all"},
    {{"--top-p"}, "X", OPTION_REAL, FIELD(top_p), .max = 1,
     .help = "keep the likeliest tokens that together have this probability; 1 keeps all"},
    {{"--min-p"}, "X", OPTION_REAL, FIELD(min_p), .max = 1,
     .help = "drop tokens below this share of the likeliest's probability; 0 keeps all"},
    {{"--repeat-penalty"}, "X", OPTION_REAL, FIELD(repeat_penalty), .max = 100,
     .help = "divides the logits of recent tokens; 1 is none"},
    {{"--presence-penalty"}, "X", OPTION_REAL, FIELD(presence_penalty), .min = -100, .max = 100,
     .help = "is taken from the logits of recent tokens; 0 is none"},
    {{"--frequency-penalty"}, "X", OPTION_REAL, FIELD(frequency_penalty), .min = -100, .max = 100,
     .help = "the same, for each time that they came"},
    {{"--repeat-last-n"}, "N", OPTION_INTEGER, FIELD(penalty_window), .min = -1, .max = INT32_MAX,
     .counts_tokens = true,
     .help = "tokens that are recent, of prompt and reply; default: 64; -1 is all, and 0 none"},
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

/* With no penalty and no window asked for, the window stays zero: a request's own penalties then
 * count its reply alone, as OpenAI's do. */
static void choose_penalties(const struct sampling_settings *settings,
                             ds4p_sampler_options *options) {
    const struct integer *window = &settings->penalty_window;
    if (window->given && window->value == 0) return;
    if (settings->repeat_penalty.value != 1)
        options->repeat_penalty = settings->repeat_penalty.value;
    options->presence_penalty = settings->presence_penalty.value;
    options->frequency_penalty = settings->frequency_penalty.value;
    if (window->given)
        options->penalty_window = window->value < 0 ? SIZE_MAX : (size_t)window->value;
    else if (options->repeat_penalty != 0 || options->presence_penalty != 0 ||
             options->frequency_penalty != 0)
        options->penalty_window = DEFAULT_PENALTY_WINDOW;
}

ds4p_sampler_options sampling_choose(const struct sampling_settings *settings,
                                     const ds4p_model *model) {
    ds4p_sampler_options options = {.size = sizeof options};
    ds4p_model_suggest_sampling(model, &options);
    if (settings->temperature.given) options.temperature = settings->temperature.value;
    if (settings->top_k.given)
        options.top_k = settings->top_k.value < 0 ? 0 : settings->top_k.value;
    if (settings->top_p.given) options.top_p = settings->top_p.value;
    if (settings->min_p.given) options.min_p = settings->min_p.value;
    choose_penalties(settings, &options);
    bool has_seed = settings->seed.given && settings->seed.value >= 0;
    options.seed = has_seed ? settings->seed.value : fresh_seed();
    return options;
}
