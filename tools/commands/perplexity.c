/* ds4-pager perplexity: how well the model predicts a text, measured as llama-perplexity does. The
 * text is cut into chunks of one context, each read afresh, and the second half of each is scored.
 */
#include "base/units.h"
#include "tools/cli/command.h"
#include "tools/io/output.h"
#include "tools/session/prompt.h"
#include "tools/session/session.h"

#include <math.h>
#include <stdio.h>

enum { DEFAULT_CHUNK = 512, SHORTEST_CHUNK = 4 };

struct settings {
    struct session_settings session;
    struct prompt_settings text;
    struct integer chunks;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec options[] = {
    {{"-f", "--file"}, "FILE", OPTION_TEXT, FIELD(text.file),
     .help = "the text, which is cut into chunks of -c tokens (default 512); - is stdin"},
    {{"--binary"}, NULL, OPTION_FLAG, FIELD(text.binary),
     .help = "take the file byte for byte, whatever its encoding and line ends"},
    {{"--chunks"}, "N", OPTION_INTEGER, FIELD(chunks), .min = 1, .max = INT32_MAX,
     .help = "score only the first N chunks"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model", model_source_options, FIELD(session.model)},
    {"Text", options, 0},
    {"Memory and speed", session_options, FIELD(session)},
    {0},
};

struct measurement {
    struct session session;
    struct prompt text;
    struct prompt opening; /* what the model puts before any text: BOS, or nothing */
    size_t chunk_length, chunks;
    const ds4p_token *chunk;
    uint64_t scored;
    double sum, sum_of_squares; /* of the negative log-likelihoods */
};

static void score(void *user, size_t index, const float *logits) {
    struct measurement *measurement = user;
    if (index + 1 == measurement->chunk_length) return;
    uint32_t vocabulary = ds4p_model_describe(measurement->session.model)->vocabulary;
    float largest = logits[0];
    for (uint32_t i = 1; i < vocabulary; i++)
        if (logits[i] > largest) largest = logits[i];
    double total = 0;
    for (uint32_t i = 0; i < vocabulary; i++) total += expf(logits[i] - largest);
    double surprise = log(total) - (logits[measurement->chunk[index + 1]] - largest);
    measurement->sum += surprise;
    measurement->sum_of_squares += surprise * surprise;
    measurement->scored++;
}

static double estimate(const struct measurement *measurement) {
    return exp(ratio(measurement->sum, measurement->scored));
}

static double standard_error(const struct measurement *measurement) {
    double count = measurement->scored, mean = ratio(measurement->sum, count);
    double variance = fmax(ratio(measurement->sum_of_squares, count) - mean * mean, 0);
    return estimate(measurement) * sqrt(ratio(variance, count - 1));
}

static enum outcome tokenize_text(struct measurement *measurement) {
    const ds4p_tokenizer *tokenizer = ds4p_model_tokenizer(measurement->session.model);
    struct prompt *text = &measurement->text;
    /* llama.cpp drops a file's last newline. */
    if (text->length > 0 && text->text[text->length - 1] == '\n') text->length--;
    TRY(prompt_tokenize(text, tokenizer, DS4P_TOKENIZE_ADD_BOS));
    TRY(prompt_read(&measurement->opening, &(struct prompt_settings){.text = ""}));
    return prompt_tokenize(&measurement->opening, tokenizer, DS4P_TOKENIZE_ADD_BOS);
}

static enum outcome prepare(struct measurement *measurement, const struct settings *settings) {
    TRY(prompt_read(&measurement->text, &settings->text));
    TRY(session_open_model(&measurement->session));
    TRY(tokenize_text(measurement));
    measurement->chunks = measurement->text.count / measurement->chunk_length;
    if (measurement->chunks == 0)
        return failed(
            "%s has %zu token%s, and one chunk takes %zu. Use a longer text, or lower -c.",
            settings->text.file, measurement->text.count, plural(measurement->text.count),
            measurement->chunk_length);
    if (settings->chunks.given && (size_t)settings->chunks.value < measurement->chunks)
        measurement->chunks = settings->chunks.value;
    TRY(session_plan(&measurement->session, measurement->chunk_length));
    return session_load(&measurement->session);
}

static enum outcome score_chunk(struct measurement *measurement, size_t index) {
    struct session *session = &measurement->session;
    session->tokens_before = index * measurement->chunk_length;
    ds4p_token *chunk = measurement->text.tokens + session->tokens_before;
    if (measurement->opening.count > 0) chunk[0] = measurement->opening.tokens[0];
    measurement->chunk = chunk;
    ds4p_engine_reset(session->engine);
    TRY(session_eval(session, &(ds4p_batch){.size = sizeof(ds4p_batch),
                                            .tokens = chunk,
                                            .count = measurement->chunk_length,
                                            .on_logits = score,
                                            .logits_from = measurement->chunk_length / 2,
                                            .user = measurement}));
    if (!isfinite(measurement->sum))
        return failed("chunk %zu gave logits that are not numbers. The weights may be damaged; "
                      "download the model again.",
                      index + 1);
    console_status(NULL);
    printf("[%zu] %.4f\n", index + 1, estimate(measurement));
    return output_flush();
}

static enum outcome score_chunks(struct measurement *measurement) {
    struct session *session = &measurement->session;
    session->tokens_in_task = measurement->chunks * measurement->chunk_length;
    console_note("Scoring %zu chunk%s of %zu tokens", measurement->chunks,
                 plural(measurement->chunks), measurement->chunk_length);
    progress_begin(&session->progress, "Scoring", PROGRESS_TOKENS, 0);
    enum outcome outcome = DONE;
    for (size_t i = 0; outcome == DONE && i < measurement->chunks; i++)
        outcome = score_chunk(measurement, i);
    progress_end(&session->progress);
    TRY(outcome);
    printf("Final estimate: PPL = %.4f +/- %.5f\n", estimate(measurement),
           standard_error(measurement));
    return output_flush();
}

static json_t *describe_run(const struct measurement *measurement, enum outcome outcome) {
    json_t *run =
        json_pack("{ss ss}", "command", "perplexity", "stop", session_stop_reason(outcome));
    if (outcome == DONE)
        json_object_set_new(run, "perplexity",
                            json_pack("{sf sf sI}", "estimate", estimate(measurement), "error",
                                      standard_error(measurement), "scored_tokens",
                                      (json_int_t)measurement->scored));
    return run;
}

static enum outcome measure(const void *parsed) {
    const struct settings *settings = parsed;
    const struct integer *context = &settings->session.context;
    TRY(model_source_check(&settings->session.model));
    if (!settings->text.file) return misused("name the text with -f FILE.");
    if (context->given && context->value < SHORTEST_CHUNK)
        return misused("-c must be at least %d, to leave a token to score.", SHORTEST_CHUNK);
    TRY(session_check_outputs(&settings->session, settings->text.file, NULL));

    struct session_settings without_drafts = settings->session; /* it decodes nothing */
    without_drafts.draft = DS4P_SWITCH_OFF;
    struct measurement measurement = {
        .session.settings = &without_drafts,
        .chunk_length = context->given ? context->value : DEFAULT_CHUNK,
    };
    enum outcome outcome = prepare(&measurement, settings);
    if (outcome == DONE) outcome = score_chunks(&measurement);
    outcome = session_finish(&measurement.session, outcome, describe_run(&measurement, outcome));
    prompt_discard(&measurement.text);
    prompt_discard(&measurement.opening);
    return outcome;
}

const struct command perplexity_command = {
    .name = "perplexity",
    .summary = "Measure how well a model predicts a text, as llama-perplexity does",
    .usage = "-m MODEL -f FILE [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .takes_llama_options = true,
    .run = measure,
};
