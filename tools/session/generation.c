#include "tools/session/generation.h"

#include "base/clock.h"
#include "base/units.h"
#include "tools/io/interrupt.h"
#include "tools/session/chat_template.h"
#include "tools/session/context.h"

enum {
    LONGEST_OPENING = 16, /* tokens with which a chat format asks for a reply */
};

enum outcome generation_check_thinking(const struct session *session, ds4p_switch think) {
    ds4p_message message = {.size = sizeof message};
    ds4p_chat chat = {
        .size = sizeof chat, .messages = &message, .message_count = 1, .think = think};
    ds4p_error error;
    char *text;
    ds4p_status status =
        ds4p_chat_render(ds4p_model_tokenizer(session->model), &chat, &text, &error);
    ds4p_free(text);
    return outcome_of(status, &error);
}

enum outcome generation_load(struct session *session,
                             const struct conversation_settings *settings) {
    const struct integer *asked = &session->settings->context;
    session->cache_bytes = conversation_cache_bytes(settings);
    TRY(session_plan(session, asked->value));
    if (!asked->given)
        TRY(session_plan(session, affordable_plan(session, NULL, session->cache_bytes).context));
    if (settings->cache_ram.given) review_cache_room(session, NULL);
    TRY(session_load(session));
    chat_template_review(ds4p_model_tokenizer(session->model));
    return DONE;
}

/* What follows a chat prompt's last control token, such as <think>, may be written otherwise once
 * the reply is history. */
static size_t settled_tokens(const struct generation *generation, const ds4p_tokenizer *tokenizer) {
    size_t count = generation->prompt_tokens;
    for (size_t i = count; generation->is_chat && i > 0 && count - i < LONGEST_OPENING; i--)
        if (ds4p_token_is_control(tokenizer, generation->prompt[i - 1])) return i;
    return 0;
}

/* These return whether to go on. */
static bool end_with(struct generation *generation, enum ending ending) {
    generation->ending = ending;
    return false;
}

static bool check_engine(struct generation *generation, ds4p_status status) {
    if (status == DS4P_OK) return true;
    if (status == DS4P_CANCELLED) return end_with(generation, ENDING_CANCELLED);
    bool is_harmless = status == DS4P_INVALID || status == DS4P_CONTEXT_FULL || status == DS4P_IO;
    return end_with(generation, is_harmless ? ENDING_ERROR : ENDING_FAULT);
}

ds4p_status generation_open_sampler(struct generation *generation, const ds4p_model *model,
                                    ds4p_sampler_options options) {
    if (options.penalty_window > 0) {
        options.earlier = generation->prompt;
        options.earlier_count = generation->prompt_tokens;
    }
    return ds4p_sampler_open(ds4p_model_describe(model)->vocabulary, &options, &generation->sampler,
                             &generation->error);
}

static bool is_cancelled(const struct session *session) {
    return interrupt_signal() || session->is_cancelled;
}

static bool read_prompt(struct generation *generation, struct session *session) {
    if (is_cancelled(session)) return end_with(generation, ENDING_CANCELLED);
    ds4p_prompt prompt = {.size = sizeof prompt,
                          .tokens = generation->prompt,
                          .count = generation->prompt_tokens,
                          .settled =
                              settled_tokens(generation, ds4p_model_tokenizer(session->model)),
                          .fresh = generation->fresh,
                          .on_logits = generation->on_logits,
                          .user = generation->user};
    progress_begin(&session->progress, "Reading prompt", PROGRESS_TOKENS, 0);
    ds4p_status status = ds4p_engine_read_prompt(session->engine, &prompt,
                                                 &generation->reused_tokens, &generation->error);
    progress_end(&session->progress);
    session->activity.prompt_tokens = 0;
    return check_engine(generation, status) &&
           (generation->limit != 0 || end_with(generation, ENDING_LIMIT));
}

static bool evaluate_pending(struct generation *generation, struct session *session) {
    if (is_cancelled(session)) return end_with(generation, ENDING_CANCELLED);
    ds4p_engine *engine = session->engine;
    ds4p_batch batch = {.size = sizeof batch,
                        .tokens = &generation->token,
                        .count = 1,
                        .routing = generation->routing,
                        .routing_layers = generation->routing_layers};
    double started = clock_seconds();
    ds4p_status status = ds4p_engine_eval(engine, &batch, &generation->error);
    generation->decode_seconds += clock_seconds() - started;
    generation->decoded_tokens++;
    if (status == DS4P_OK && generation->on_logits)
        generation->on_logits(generation->user, ds4p_engine_position(engine) - 1,
                              ds4p_engine_logits(engine));
    return check_engine(generation, status);
}

static bool draw(struct generation *generation, const float *logits) {
    ds4p_reply *reply = generation->reply;
    ds4p_token *token = &generation->token;
    ds4p_error *error = &generation->error;
    if ((reply ? ds4p_reply_sample(reply, generation->sampler, logits, token, error)
               : ds4p_sample(generation->sampler, logits, token, error)) != DS4P_OK)
        return end_with(generation, ENDING_ERROR);
    generation->generated_tokens++;
    generation->token_is_pending = true;
    if (generation->on_token) generation->on_token(generation->user, *token, logits);
    return !reply || ds4p_reply_add(reply, *token, error) == DS4P_OK ||
           end_with(generation, ENDING_ERROR);
}

bool generation_step(struct generation *generation, struct session *session) {
    const ds4p_engine *engine = session->engine;
    if (generation->token_is_pending && !evaluate_pending(generation, session)) return false;
    if (generation->is_stopped) return end_with(generation, ENDING_STOPPED);
    if (!draw(generation, ds4p_engine_logits(engine))) return false;
    if (!generation->ignore_eos &&
        ds4p_token_ends_reply(ds4p_model_tokenizer(session->model), generation->token))
        return end_with(generation, ENDING_REPLY);
    if (generation->is_stopped) return end_with(generation, ENDING_STOPPED);
    if ((int64_t)generation->generated_tokens == generation->limit)
        return end_with(generation, ENDING_LIMIT);
    return ds4p_engine_position(engine) < ds4p_engine_describe(engine)->context ||
           end_with(generation, ENDING_CONTEXT);
}

void generation_run(struct generation *generation, struct session *session) {
    double started = clock_seconds();
    bool goes_on = read_prompt(generation, session);
    generation->prompt_seconds = clock_seconds() - started;
    while (goes_on) goes_on = generation_step(generation, session);
    if (generation->reply && generation->ending < ENDING_ERROR &&
        ds4p_reply_end(generation->reply, &generation->error) != DS4P_OK)
        generation->ending = ENDING_ERROR;
    /* A stop sequence may have been in what the reply still held. */
    if (generation->ending < ENDING_STOPPED && generation->is_stopped)
        generation->ending = ENDING_STOPPED;
    generation->reply_seconds = clock_seconds() - started - generation->prompt_seconds;
}

enum outcome generation_outcome(const struct generation *generation) {
    if (generation->ending >= ENDING_ERROR) return failed("%s", generation->error.message);
    return generation->ending == ENDING_CANCELLED ? INTERRUPTED : DONE;
}

void generation_print(const struct generation *generation, const char *before, const char *after) {
    size_t read = generation->prompt_tokens - generation->reused_tokens;
    if (generation->generated_tokens == 0 && generation->ending >= ENDING_CANCELLED) {
        console_note("%sstopped while reading %s token%s%s", before, format_count(read).text,
                     plural(read), after);
        return;
    }
    console_note("%s%s token%s read at %s tokens/s, %s reused; %s written at %s tokens/s%s", before,
                 format_count(read).text, plural(read),
                 format_rate(ratio(read, generation->prompt_seconds)).text,
                 format_count(generation->reused_tokens).text,
                 format_count(generation->generated_tokens).text,
                 format_rate(ratio(generation->decoded_tokens, generation->reply_seconds)).text,
                 after);
}
