#include "tools/session/trial.h"

#include "base/clock.h"
#include "base/units.h"
#include "tools/report/cost.h"
#include "tools/report/interval.h"
#include "tools/report/query.h"
#include "tools/session/generation.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WARM_UP_TOKENS = 16, FIRST_SEED = 1, DEPTH_SEED = 2 };

/* ---- Tokens ---- */

enum outcome feed_open(struct feed *feed, struct session *session, const ds4p_trace_info *trace) {
    *feed = (struct feed){.session = session, .trace = trace, .seed = FIRST_SEED};
    /* Greedy decoding soon loops, and a loop always hits. */
    ds4p_sampler_options options = {.size = sizeof options, .seed = FIRST_SEED};
    ds4p_model_suggest_sampling(session->model, &options);
    uint32_t vocabulary = ds4p_model_describe(session->model)->vocabulary;
    ds4p_error error;
    return outcome_of(ds4p_sampler_open(vocabulary, &options, &feed->sampler, &error), &error);
}

void feed_close(struct feed *feed) {
    ds4p_sampler_close(feed->sampler);
    feed->sampler = NULL;
}

static ds4p_token *random_tokens(const struct feed *feed, size_t count, unsigned *seed) {
    uint32_t vocabulary = ds4p_model_describe(feed->session->model)->vocabulary;
    ds4p_token *tokens = calloc(count, sizeof *tokens);
    for (size_t i = 0; tokens && i < count; i++) tokens[i] = (uint32_t)rand_r(seed) % vocabulary;
    return tokens;
}

/* Of one token. */
static size_t routing_bytes(const ds4p_trace_info *trace) {
    return (size_t)trace->layers * trace->top_k * sizeof *trace->routing;
}

static const uint32_t *next_routing(struct feed *feed) {
    const ds4p_trace_info *trace = feed->trace;
    return trace->routing + feed->traced++ % trace->tokens * trace->layers * trace->top_k;
}

/* ---- Evaluating ---- */

/* These two add the engine's time to `seconds`. */
static enum outcome prefill(struct feed *feed, uint32_t count, double *seconds) {
    ds4p_token *tokens = random_tokens(feed, count, &feed->seed);
    uint32_t *routing = feed->trace ? calloc(count, routing_bytes(feed->trace)) : NULL;
    enum outcome outcome = tokens && (routing || !feed->trace) ? DONE : out_of_memory();
    for (size_t i = 0; routing && i < count; i++)
        memcpy((char *)routing + i * routing_bytes(feed->trace), next_routing(feed),
               routing_bytes(feed->trace));
    ds4p_batch batch = {.size = sizeof batch,
                        .tokens = tokens,
                        .count = count,
                        .is_prompt = true,
                        .routing = routing,
                        .routing_layers = routing ? feed->trace->layers : 0};
    double start = clock_seconds();
    if (outcome == DONE) outcome = session_eval(feed->session, &batch);
    *seconds += clock_seconds() - start;
    free(routing);
    free(tokens);
    return outcome;
}

static enum outcome decode(struct feed *feed, uint32_t count, double *seconds) {
    struct generation generation = {.ignore_eos = true,
                                    .limit = count,
                                    .sampler = feed->sampler,
                                    .routing_layers = feed->trace ? feed->trace->layers : 0,
                                    .token = feed->next,
                                    .token_is_pending = true};
    do generation.routing = feed->trace ? next_routing(feed) : NULL;
    while (generation_step(&generation, feed->session));
    feed->next = generation.token;
    *seconds += generation.decode_seconds;
    return generation_outcome(&generation);
}

/* The same tokens every time, so that the engine has to evaluate them only once. */
static enum outcome reach_depth(struct feed *feed, uint32_t depth) {
    ds4p_engine *engine = feed->session->engine;
    if (depth == 0) {
        ds4p_engine_reset(engine);
        return DONE;
    }
    ds4p_token *tokens = random_tokens(feed, depth, &(unsigned){DEPTH_SEED});
    if (!tokens) return out_of_memory();
    ds4p_prompt prompt = {.size = sizeof prompt, .tokens = tokens, .count = depth};
    ds4p_error error;
    ds4p_status status = ds4p_engine_read_prompt(engine, &prompt, NULL, &error);
    free(tokens);
    return outcome_of(status, &error);
}

enum outcome trial_warm_up(struct feed *feed) {
    uint32_t context = feed->session->plan.context;
    uint32_t count = context < WARM_UP_TOKENS ? context : WARM_UP_TOKENS;
    /* One token over and over wants few experts, which spares a slow disk. */
    const ds4p_token prompt[WARM_UP_TOKENS] = {0};
    ds4p_batch batch = {.size = sizeof batch, .tokens = prompt, .count = count};
    TRY(session_eval(feed->session, &batch));
    ds4p_engine_reset(feed->session->engine);
    return decode(feed, count, &(double){0});
}

/* Adds one repetition's counters to `total`, and its speed to `samples`. */
static enum outcome repeat(struct feed *feed, struct trial trial, json_t **total, json_t *samples) {
    json_t *before, *after = NULL;
    double seconds = 0;
    TRY(reach_depth(feed, trial.depth));
    TRY(session_report(feed->session, &before));
    enum outcome outcome =
        (trial.phase == DS4P_PHASE_DECODE ? decode : prefill)(feed, trial.tokens, &seconds);
    if (outcome == DONE) outcome = session_report(feed->session, &after);
    report_subtract(after, before);
    report_add(after, *total);
    json_decref(before);
    json_decref(*total);
    *total = after;
    json_array_append_new(samples, json_real(ratio(trial.tokens, seconds)));
    return outcome;
}

/* ---- The result ---- */

/* Zero if the ceilings are not known. */
static double limit_rate(const json_t *report, struct trial trial) {
    struct costs costs;
    if (!costs_from_report(report, &costs)) return 0;
    if (trial.phase == DS4P_PHASE_DECODE)
        return ratio(1, token_seconds(cost_at_limit(&costs, misses_from_report(report))));
    double copied = ratio(query_number(report, "bytes_copied"), costs.expert_bytes);
    double read = ratio(query_number(report, "bytes_read"), costs.expert_bytes);
    return ratio(query_number(report, "prefill.tokens"),
                 cost_prefill_at_limit(&costs, trial.repetitions, copied, read));
}

static json_t *describe(const struct feed *feed, struct trial trial, const json_t *report,
                        json_t *samples) {
    double count = (double)json_array_size(samples), mean = 0, squares = 0;
    for (size_t i = 0; i < json_array_size(samples); i++)
        mean += json_real_value(json_array_get(samples, i)) / count;
    for (size_t i = 0; i < json_array_size(samples); i++)
        squares += pow(json_real_value(json_array_get(samples, i)) - mean, 2);
    struct label name =
        make_label("%s%u%s", trial.phase == DS4P_PHASE_DECODE ? "tg" : "pp", trial.tokens,
                   trial.depth ? make_label(" @ d%u", trial.depth).text : "");
    // clang-format off
    return json_pack("{ss si si ss sf sf sO sf}",
        "test", name.text,
        "depth", trial.depth,
        "repetitions", trial.repetitions,
        "routing", feed->trace ? "trace" : "model",
        "tokens_per_s", mean,
        "stddev", sqrt(ratio(squares, count - 1)),
        "samples", samples,
        "floor_tokens_per_s", limit_rate(report, trial));
    // clang-format on
}

enum outcome trial_run(struct feed *feed, struct trial trial, json_t **report) {
    json_t *samples = json_array(), *total = NULL;
    enum outcome outcome = DONE;
    for (uint32_t i = 0; outcome == DONE && i < trial.repetitions; i++)
        outcome = repeat(feed, trial, &total, samples);
    if (outcome == DONE &&
        json_object_set_new(total, "bench", describe(feed, trial, total, samples)) != 0)
        outcome = out_of_memory();
    /* These cover the engine's whole life, and cannot be told apart by test. */
    json_object_del(query(total, "decode"), "latency_s");
    json_object_del(total, "map");
    *report = outcome == DONE ? json_incref(total) : NULL;
    json_decref(total);
    json_decref(samples);
    return outcome;
}
