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

static bool is_cancelled(const struct generation *generation) {
    return interrupt_signal() || (generation->watch && generation->watch->is_cancelled);
}

static ds4p_sequence *sequence_of(const struct generation *generation,
                                  const struct session *session) {
    return generation->sequence ? generation->sequence : ds4p_engine_sequence(session->engine);
}

/* ---- The prompt ---- */

static void relay_logits(void *user, size_t position, const float *logits) {
    const struct generation *generation = user;
    generation->on_logits(generation->user, position, logits);
}

static bool should_pause(void *user) {
    const struct pause *pause = &((const struct generation *)user)->pause;
    return pause->is_wanted && pause->is_wanted(pause->user);
}

static ds4p_status begin_prompt(struct generation *generation, struct session *session) {
    ds4p_prompt prompt = {.size = sizeof prompt,
                          .tokens = generation->prompt,
                          .count = generation->prompt_tokens,
                          .settled =
                              settled_tokens(generation, ds4p_model_tokenizer(session->model)),
                          .fresh = generation->fresh,
                          .on_logits = generation->on_logits ? relay_logits : NULL,
                          .user = generation,
                          .should_pause = should_pause,
                          .is_private = generation->is_private};
    generation->stage = GENERATION_READING;
    progress_begin(generation->watch ? &generation->watch->progress : &session->progress,
                   "Reading prompt", PROGRESS_TOKENS, 0);
    return ds4p_sequence_read_prompt(sequence_of(generation, session), &prompt,
                                     &generation->reused_tokens, &generation->error);
}

static void stop_showing_prompt(struct generation *generation, struct session *session) {
    progress_end(generation->watch ? &generation->watch->progress : &session->progress);
    session->activity.prompt_tokens = 0;
    if (generation->watch) generation->watch->prompt_tokens = 0;
}

/* If another program has taken the card meanwhile, a later request may find it free again. */
static bool wake(struct generation *generation, struct session *session) {
    if (!session->activity.is_asleep) return true;
    double started = clock_seconds();
    ds4p_status status = ds4p_engine_wake(session->engine, &generation->error);
    if (status == DS4P_NO_MEMORY) return end_with(generation, ENDING_ERROR);
    if (!check_engine(generation, status)) return false;
    session->activity.is_asleep = false;
    console_note("Awake again, after %s", format_duration(clock_seconds() - started).text);
    return true;
}

/* Leaves it at GENERATION_READING if it has paused. */
static bool read_prompt(struct generation *generation, struct session *session) {
    if (!wake(generation, session)) return false;
    ds4p_sequence *sequence = sequence_of(generation, session);
    double started = clock_seconds();
    session->watch = generation->watch;
    ds4p_status status = generation->stage == GENERATION_NEW
                             ? begin_prompt(generation, session)
                             : ds4p_sequence_read_on(sequence, &generation->error);
    session->watch = NULL;
    generation->prompt_seconds += clock_seconds() - started;
    if (status == DS4P_OK && !ds4p_sequence_logits(sequence)) return true;
    stop_showing_prompt(generation, session);
    generation->stage = GENERATION_DECODING;
    generation->replying_since = clock_seconds();
    return check_engine(generation, status) &&
           (generation->limit != 0 || end_with(generation, ENDING_LIMIT));
}

/* ---- The reply ---- */

static ds4p_status evaluate_alone(struct generation *generation, struct session *session,
                                  ds4p_error *error) {
    ds4p_batch batch = {.size = sizeof batch,
                        .tokens = &generation->token,
                        .count = 1,
                        .routing = generation->routing,
                        .routing_layers = generation->routing_layers};
    session->watch = generation->watch;
    ds4p_status status = ds4p_sequence_eval(sequence_of(generation, session), &batch, error);
    session->watch = NULL;
    return status;
}

static ds4p_status evaluate_together(struct generation *const *generations, size_t count,
                                     struct session *session, ds4p_error *error) {
    ds4p_sequence *sequences[MOST_GENERATIONS];
    ds4p_token tokens[MOST_GENERATIONS];
    for (size_t i = 0; i < count; i++) {
        sequences[i] = sequence_of(generations[i], session);
        tokens[i] = generations[i]->token;
    }
    return ds4p_engine_decode(session->engine, sequences, tokens, count, error);
}

/* If this fails, all have their `ending`. */
static bool evaluate_pending(struct generation *const *generations, size_t count,
                             struct session *session) {
    ds4p_error error;
    double started = clock_seconds();
    ds4p_status status = count == 1 ? evaluate_alone(generations[0], session, &error)
                                    : evaluate_together(generations, count, session, &error);
    double seconds = clock_seconds() - started;
    for (size_t i = 0; i < count; i++) {
        struct generation *generation = generations[i];
        const ds4p_sequence *sequence = sequence_of(generation, session);
        generation->decode_seconds += seconds;
        generation->decoded_tokens++;
        if (!check_engine(generation, status))
            generation->error = error;
        else if (generation->on_logits)
            generation->on_logits(generation->user, ds4p_sequence_position(sequence) - 1,
                                  ds4p_sequence_logits(sequence));
    }
    return status == DS4P_OK;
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

static bool draw_next(struct generation *generation, const struct session *session) {
    const ds4p_sequence *sequence = sequence_of(generation, session);
    if (generation->is_stopped) return end_with(generation, ENDING_STOPPED);
    if (!draw(generation, ds4p_sequence_logits(sequence))) return false;
    if (!generation->ignore_eos &&
        ds4p_token_ends_reply(ds4p_model_tokenizer(session->model), generation->token))
        return end_with(generation, ENDING_REPLY);
    if (generation->is_stopped) return end_with(generation, ENDING_STOPPED);
    if ((int64_t)generation->generated_tokens == generation->limit)
        return end_with(generation, ENDING_LIMIT);
    return ds4p_sequence_position(sequence) < ds4p_engine_describe(session->engine)->context ||
           end_with(generation, ENDING_CONTEXT);
}

bool generation_step(struct generation *generation, struct session *session) {
    if (generation->token_is_pending && is_cancelled(generation))
        return end_with(generation, ENDING_CANCELLED);
    if (generation->token_is_pending && !evaluate_pending(&generation, 1, session)) return false;
    return draw_next(generation, session);
}

/* ---- Stages ---- */

static void finish(struct generation *generation) {
    if (generation->reply && generation->ending < ENDING_ERROR &&
        ds4p_reply_end(generation->reply, &generation->error) != DS4P_OK)
        generation->ending = ENDING_ERROR;
    /* A stop sequence may have been in what the reply still held. */
    if (generation->ending < ENDING_STOPPED && generation->is_stopped)
        generation->ending = ENDING_STOPPED;
    if (generation->stage == GENERATION_DECODING)
        generation->reply_seconds = clock_seconds() - generation->replying_since;
    generation->stage = GENERATION_ENDED;
}

void generation_read(struct generation *generation, struct session *session, struct pause pause) {
    generation->pause = pause;
    generation_heed_cancel(generation, session);
    if (generation->stage == GENERATION_ENDED) return;
    if (!read_prompt(generation, session) ||
        (generation->stage == GENERATION_DECODING && !draw_next(generation, session)))
        finish(generation);
}

void generation_decode(struct generation *const *generations, size_t count,
                       struct session *session) {
    bool goes_on = evaluate_pending(generations, count, session);
    for (size_t i = 0; i < count; i++)
        if (!goes_on || !draw_next(generations[i], session)) finish(generations[i]);
}

static void cut_short(struct generation *generation, struct session *session, enum ending ending) {
    if (generation->stage == GENERATION_READING) stop_showing_prompt(generation, session);
    generation->ending = ending;
    finish(generation);
}

void generation_heed_cancel(struct generation *generation, struct session *session) {
    if (generation->stage != GENERATION_ENDED && is_cancelled(generation))
        cut_short(generation, session, ENDING_CANCELLED);
}

void generation_fail(struct generation *generation, struct session *session,
                     const ds4p_error *fault) {
    generation->error = *fault;
    cut_short(generation, session, ENDING_FAULT);
}

void generation_run(struct generation *generation, struct session *session) {
    generation_read(generation, session, (struct pause){0});
    while (generation->stage != GENERATION_ENDED)
        if (!generation_step(generation, session)) finish(generation);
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
