/* Makes a prompt a sequence, evaluating only what the engine has not kept. */
#include "base/bounds.h"
#include "runtime/engine.h"

#include <string.h>

/* A stop costs a pass over the experts, so it is made only where it may save this many tokens. */
enum { WORTH_A_STOP = 256 };

static void add_stop(struct reading *reading, size_t position, bool takes_snapshot) {
    reading->stops[reading->stop_count++] = (struct reading_stop){position, takes_snapshot};
}

/* Stops where a repeat of this prompt would resume, so that both end in the same arithmetic. */
static void plan_stops(struct reading *reading, const struct prompt_cache *cache, uint32_t shared) {
    const ds4p_prompt *prompt = &reading->prompt;
    size_t start = reading->reused;
    if (!prompt->fresh && cache->rolling_bytes == 0) {
        /* The tail has decoding's arithmetic, whose bits are the same in any pieces. */
        size_t tail = smaller(prompt->count - prompt->settled, DECODE_MAX_TOKENS);
        if (prompt->count - start > DECODE_MAX_TOKENS)
            add_stop(reading, prompt->count - tail, false);
    } else if (!prompt->fresh && cache->rolling_bytes <= cache->budget) {
        add_stop(reading, start, true);
        /* Two prompts have parted here, as after a system prompt, so a third may. */
        if (shared >= start + WORTH_A_STOP && shared < prompt->settled)
            add_stop(reading, shared, true);
        add_stop(reading, prompt->settled, true);
    }
    add_stop(reading, prompt->count, false);
}

struct relay {
    const ds4p_prompt *prompt;
    size_t start;
};

static void pass_logits(void *user, size_t index, const float *logits) {
    const struct relay *relay = user;
    relay->prompt->on_logits(relay->prompt->user, relay->start + index, logits);
}

/* A rest that is short, or a small part of a batch, is not worth the wait. */
static bool should_pause(ds4p_sequence *sequence) {
    const ds4p_prompt *prompt = &sequence->reading.prompt;
    return prompt->should_pause &&
           prompt->count - sequence->live.length >
               larger(SHORT_PROMPT_TOKENS, sequence->engine->plan.batch / 4) &&
           prompt->should_pause(prompt->user);
}

/* Evaluates the prompt as far as `end`, unless it pauses. */
static ds4p_status advance(ds4p_sequence *sequence, size_t end, ds4p_error *error) {
    ds4p_engine *engine = sequence->engine;
    const struct reading *reading = &sequence->reading;
    struct relay relay = {&reading->prompt, sequence->live.length};
    if (end <= relay.start) return DS4P_OK;
    ds4p_batch batch = {.tokens = sequence->live.tokens + relay.start,
                        .count = end - relay.start,
                        .is_prompt = true,
                        .on_logits = reading->prompt.on_logits ? pass_logits : NULL,
                        .user = &relay};
    engine->progress.before = relay.start - reading->reused;
    engine->progress.after = reading->prompt.count - end;
    ds4p_status status = engine_evaluate(
        engine, &batch, (struct batch_piece){end - reading->last_position, should_pause}, error);
    engine->progress.before = engine->progress.after = 0;
    return status;
}

static ds4p_status pass_stops(ds4p_sequence *sequence, ds4p_error *error) {
    struct reading *reading = &sequence->reading;
    for (uint32_t began_at = sequence->live.length; reading->next_stop < reading->stop_count;
         reading->next_stop++) {
        struct reading_stop stop = reading->stops[reading->next_stop];
        if (sequence->live.length > began_at && should_pause(sequence)) break;
        TRY(advance(sequence, stop.position, error));
        if (sequence->live.length < stop.position) break;
        reading->last_position = sequence->live.length;
        if (stop.takes_snapshot)
            TRY(prompt_cache_snapshot(&sequence->engine->cache, sequence, error));
    }
    return DS4P_OK;
}

static ds4p_status read_on(ds4p_sequence *sequence, ds4p_error *error) {
    struct history *live = &sequence->live;
    ds4p_prompt *prompt = &sequence->reading.prompt;
    live->settled = prompt->settled; /* for what a failed read holds */
    ds4p_status status = pass_stops(sequence, error);
    live->settled =
        prompt->settled && prompt->settled < live->length ? prompt->settled : live->length;
    if (live->length < prompt->count) sequence->logits = NULL;
    if (status != DS4P_OK || live->length == prompt->count) prompt->count = 0;
    engine_count_cache(sequence->engine);
    return status;
}

ds4p_status ds4p_sequence_read_prompt(ds4p_sequence *sequence, const ds4p_prompt *prompt,
                                      size_t *reused, ds4p_error *error) {
    ds4p_engine *engine = sequence->engine;
    struct history *live = &sequence->live;
    ds4p_prompt ours;
    TRY(struct_import(&ours, sizeof ours, prompt, error));
    TRY(engine_check_tokens(engine, ours.tokens, ours.count, 0, error));
    uint32_t last = ours.count - 1, shared;
    if (ours.settled == 0 || ours.settled > last) ours.settled = last;

    TRY(engine_bring_back(sequence, error));
    sequence->logits = NULL;
    TRY(prompt_cache_resume(&engine->cache, sequence, &ours, &shared, error));
    if (reused) *reused = live->length;
    memcpy(live->tokens, ours.tokens, ours.count * sizeof *ours.tokens);
    sequence->reading =
        (struct reading){.prompt = ours, .reused = live->length, .last_position = live->length};
    plan_stops(&sequence->reading, &engine->cache, shared);
    return read_on(sequence, error);
}

ds4p_status ds4p_sequence_read_on(ds4p_sequence *sequence, ds4p_error *error) {
    if (sequence->reading.prompt.count == 0)
        return fail(error, DS4P_INVALID, "this sequence has no prompt that has paused.");
    TRY(engine_bring_back(sequence, error));
    return read_on(sequence, error);
}

ds4p_status ds4p_engine_read_prompt(ds4p_engine *engine, const ds4p_prompt *prompt, size_t *reused,
                                    ds4p_error *error) {
    return ds4p_sequence_read_prompt(engine->first, prompt, reused, error);
}
