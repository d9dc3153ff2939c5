/* ds4-pager run: generates from a prompt. */
#include "base/units.h"
#include "tools/cli/command.h"
#include "tools/io/output.h"
#include "tools/session/chat_template.h"
#include "tools/session/generation.h"
#include "tools/session/prompt.h"
#include "tools/session/sampling.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct settings {
    struct session_settings session;
    struct prompt_settings prompt;
    struct sampling_settings sampling;
    const char *ids, *logits_out;
    struct integer limit;
    bool raw, ignore_eos;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec input_options[] = {
    {{"--raw"}, NULL, OPTION_FLAG, FIELD(raw),
     .help = "continue the text, without the chat format"},
    {{"--tokens"}, "1,2,3", OPTION_TEXT, FIELD(ids), .help = "token ids as the prompt, or @FILE of them"},
    OPTIONS_END,
};

static const struct option_spec reply_options[] = {
    {{"-n", "--predict", "--n-predict"}, "N", OPTION_INTEGER, FIELD(limit),
     .min = -1, .max = INT32_MAX, .counts_tokens = true, .as_default = "-2",
     .help = "at most N tokens; 0 only evaluates the prompt; default, or -1: until the reply "
             "ends or the context is full"},
    {{"--ignore-eos"}, NULL, OPTION_FLAG, FIELD(ignore_eos),
     .help = "go on past the end of the reply"},
    {{"--logits-out"}, "FILE", OPTION_TEXT, FIELD(logits_out),
     .help = "save little-endian float32 logits, a row per prompt position and per evaluated "
             "token"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model", model_source_options, FIELD(session.model)},
    {"Prompt", prompt_options, FIELD(prompt)},
    {NULL, input_options, 0},
    {"Reply", reply_options, 0},
    {"Sampling (by default, what the model suggests)", sampling_options, FIELD(sampling)},
    {"Memory and speed", session_options, FIELD(session)},
    {0},
};

struct run {
    const struct settings *settings;
    struct session session;
    struct prompt prompt;
    ds4p_sampler_options sampling;
    struct generation generation;
    struct reply reply;
    enum outcome showing;
    int logits_fd, logits_errno;
};

/* ---- Before loading ---- */

/* The kernel limits one argument to 128 KiB, so a long list of ids comes in a file. */
static const char *input_file(const struct settings *settings) {
    return settings->ids && settings->ids[0] == '@' ? settings->ids + 1 : settings->prompt.file;
}

static enum outcome check_settings(const struct settings *settings) {
    const struct prompt_settings *prompt = &settings->prompt;
    TRY(model_source_check(&settings->session.model));
    if (!!prompt->text + !!prompt->file + !!settings->ids != 1)
        return misused("give one prompt: -p TEXT, -f FILE or --tokens 1,2,3.");
    if ((settings->raw || settings->ids) && prompt_has_chat_settings(prompt))
        return misused("--system and --think belong to the chat format, which %s skips.",
                       settings->ids ? "--tokens" : "--raw");
    TRY(file_check_output("--logits-out", settings->logits_out, input_file(settings)));
    return session_check_outputs(&settings->session, input_file(settings), settings->logits_out);
}

static enum outcome tokenize_prompt(struct run *run) {
    const struct settings *settings = run->settings;
    const ds4p_tokenizer *tokenizer = ds4p_model_tokenizer(run->session.model);
    if (settings->ids)
        return prompt_parse_ids(&run->prompt, run->prompt.text,
                                ds4p_model_describe(run->session.model)->vocabulary);
    if (settings->raw)
        return prompt_tokenize(&run->prompt, tokenizer,
                               DS4P_TOKENIZE_ADD_BOS | DS4P_TOKENIZE_PARSE_SPECIAL);
    if (!ds4p_chat_format(tokenizer))
        return failed("this model has no chat format that ds4-pager knows. Add --raw to have it "
                      "continue the prompt as written.");
    return prompt_tokenize_chat(&run->prompt, tokenizer, &settings->prompt);
}

/* The default context, grown to hold the prompt and the reply. A reply of unknown length is given
 * half the default. The reply alone never takes the model past what it was trained on. */
static uint32_t context_to_fit(const struct run *run) {
    uint64_t standard = run->session.plan.context, prompt = run->prompt.count;
    uint64_t trained = ds4p_model_describe(run->session.model)->trained_context;
    int64_t limit = run->generation.limit;
    uint64_t wanted = prompt + (limit >= 0 ? (uint64_t)limit : standard / 2);
    if (wanted > trained && prompt <= trained) wanted = trained;
    return wanted < standard ? standard : wanted < INT32_MAX ? wanted : INT32_MAX;
}

static enum outcome plan(struct run *run) {
    struct session *session = &run->session;
    const struct integer *asked = &run->settings->session.context;
    size_t count = run->prompt.count;
    if (count == 0) return misused("the prompt is empty, so there is nothing to continue.");
    if (asked->given && count > (size_t)asked->value)
        return failed("the prompt has %zu tokens and -c is %lld. Raise -c, or leave it out.", count,
                      (long long)asked->value);
    TRY(session_plan(session, asked->value));
    if (!asked->given && context_to_fit(run) > session->plan.context)
        TRY(session_plan(session, context_to_fit(run)));

    uint32_t trained = ds4p_model_describe(session->model)->trained_context;
    if (trained > 0 && count > trained)
        console_complain("warning: the prompt has %zu tokens, and the model was trained on %u.",
                         count, trained);
    return DONE;
}

static enum outcome prepare(struct run *run) {
    const struct settings *settings = run->settings;
    struct prompt_settings source = {.text = settings->ids ? settings->ids : settings->prompt.text,
                                     .file = input_file(settings),
                                     .binary = settings->prompt.binary};
    TRY(prompt_read(&run->prompt, &source));
    TRY(session_open_model(&run->session));
    TRY(tokenize_prompt(run));
    run->sampling = sampling_choose(&settings->sampling, run->session.model);
    struct generation *generation = &run->generation;
    generation->prompt = run->prompt.tokens;
    generation->prompt_tokens = run->prompt.count;
    TRY(outcome_of(generation_open_sampler(generation, run->session.model, run->sampling),
                   &generation->error));
    TRY(plan(run));
    TRY(session_load(&run->session));
    if (!settings->raw && !settings->ids)
        chat_template_review(ds4p_model_tokenizer(run->session.model));
    return DONE;
}

/* ---- Generating ---- */

static void write_logits(void *user, size_t index, const float *logits) {
    (void)index;
    struct run *run = user;
    size_t bytes = ds4p_model_describe(run->session.model)->vocabulary * sizeof *logits;
    if (!run->logits_errno) run->logits_errno = file_write_all(run->logits_fd, logits, bytes);
    if (run->logits_errno) run->generation.is_stopped = true;
}

static enum outcome check_logits_file(const struct run *run) {
    if (run->logits_errno == 0) return DONE;
    if (run->logits_errno == EINTR) return INTERRUPTED;
    return failed("cannot write %s: %s.", run->settings->logits_out, strerror(run->logits_errno));
}

static void show_token(void *user, ds4p_token token, const float *logits) {
    (void)logits;
    struct run *run = user;
    const ds4p_tokenizer *tokenizer = ds4p_model_tokenizer(run->session.model);
    size_t length;
    const char *text = ds4p_token_text(tokenizer, token, &length);
    if (!text || ds4p_token_is_control(tokenizer, token) ||
        (!run->settings->ignore_eos && ds4p_token_ends_reply(tokenizer, token)))
        return;
    run->showing = reply_add(&run->reply, text, length);
    if (run->showing != DONE) run->generation.is_stopped = true;
}

static enum outcome generate(struct run *run) {
    if (run->settings->logits_out) {
        run->logits_fd =
            open(run->settings->logits_out, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
        if (run->logits_fd < 0) run->logits_errno = errno;
        TRY(check_logits_file(run));
    }
    generation_run(&run->generation, &run->session);
    enum outcome ending = reply_end(&run->reply);
    TRY(generation_outcome(&run->generation));
    TRY(check_logits_file(run));
    TRY(run->showing);
    TRY(ending);
    if (run->generation.ending == ENDING_CONTEXT)
        console_complain("the reply was cut short: the context of %u token%s is full. Raise -c.",
                         ds4p_engine_position(run->session.engine),
                         plural(ds4p_engine_position(run->session.engine)));
    return DONE;
}

/* ---- Afterwards ---- */

/* NULL if there are none. */
static json_t *describe_penalties(const ds4p_sampler_options *sampling) {
    size_t window = sampling->penalty_window;
    if (window == 0) return NULL;
    return json_pack("{sf sf sf sI}", "repeat",
                     sampling->repeat_penalty != 0 ? as_typed(sampling->repeat_penalty) : 1,
                     "presence", as_typed(sampling->presence_penalty), "frequency",
                     as_typed(sampling->frequency_penalty), "last_n",
                     window == SIZE_MAX ? -1 : (json_int_t)window);
}

static json_t *describe_run(const struct run *run, enum outcome outcome) {
    static const char *const stops[ENDING_FAULT + 1] = {
        [ENDING_REPLY] = "end", [ENDING_LIMIT] = "limit", [ENDING_CONTEXT] = "context"};
    const struct generation *generation = &run->generation;
    const ds4p_sampler_options *sampling = &run->sampling;
    return json_pack("{ss ss sI sI s{sf sI sf sf sI so*}}", "command", "run", "stop",
                     outcome == DONE ? stops[generation->ending] : session_stop_reason(outcome),
                     "prompt_tokens", (json_int_t)run->prompt.count, "generated_tokens",
                     (json_int_t)generation->generated_tokens, "sampling", "temperature",
                     as_typed(sampling->temperature), "top_k", (json_int_t)sampling->top_k, "top_p",
                     as_typed(sampling->top_p), "min_p", as_typed(sampling->min_p), "seed",
                     (json_int_t)sampling->seed, "penalties", describe_penalties(sampling));
}

static enum outcome run_prompt(const void *parsed) {
    const struct settings *settings = parsed;
    TRY(check_settings(settings));
    struct run run = {.settings = settings,
                      .session.settings = &settings->session,
                      .reply = reply_begin(),
                      .logits_fd = -1,
                      .generation = {.fresh = true,
                                     .ignore_eos = settings->ignore_eos,
                                     .limit = settings->limit.given ? settings->limit.value : -1,
                                     .on_logits = settings->logits_out ? write_logits : NULL,
                                     .on_token = show_token,
                                     .user = &run}};
    enum outcome outcome = prepare(&run);
    if (outcome == DONE) outcome = generate(&run);
    outcome = session_finish(&run.session, outcome, describe_run(&run, outcome));
    if (run.logits_fd >= 0) close(run.logits_fd);
    ds4p_sampler_close(run.generation.sampler);
    prompt_discard(&run.prompt);
    return outcome;
}

const struct command run_command = {
    .name = "run",
    .summary = "Generate from a prompt",
    .usage = "-m MODEL -p TEXT [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .takes_llama_options = true,
    .run = run_prompt,
};
