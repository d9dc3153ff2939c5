/* Makes a prompt the sequence, evaluating only what the engine has not kept. */
#include "base/bounds.h"
#include "runtime/engine.h"

/* A pause costs a pass over the experts, so it is made only where it may save this many tokens. */
enum { WORTH_A_PAUSE = 256 };

struct reading {
    ds4p_engine *engine;
    const ds4p_prompt *prompt;
    size_t reused, piece_start;
};

static void pass_logits(void *user, size_t index, const float *logits) {
    const struct reading *reading = user;
    reading->prompt->on_logits(reading->prompt->user, reading->piece_start + index, logits);
}

/* Evaluates the prompt as far as `end`. */
static ds4p_status advance(struct reading *reading, size_t end, ds4p_error *error) {
    ds4p_engine *engine = reading->engine;
    const ds4p_prompt *prompt = reading->prompt;
    size_t start = reading->piece_start = ds4p_engine_position(engine);
    if (end <= start) return DS4P_OK;
    ds4p_batch batch = {.size = sizeof batch,
                        .tokens = prompt->tokens + start,
                        .count = end - start,
                        .is_prompt = true,
                        .on_logits = prompt->on_logits ? pass_logits : NULL,
                        .user = reading};
    engine->progress.before = start - reading->reused;
    engine->progress.after = prompt->count - end;
    ds4p_status status = ds4p_engine_eval(engine, &batch, error);
    engine->progress.before = engine->progress.after = 0;
    return status;
}

static ds4p_status snapshot_at(struct reading *reading, size_t position, ds4p_error *error) {
    TRY(advance(reading, position, error));
    return sequence_snapshot(&reading->engine->sequence, error);
}

/* Pauses where a repeat of this prompt would resume, so that both end in the same arithmetic. */
static ds4p_status read_rest(struct reading *reading, uint32_t shared, ds4p_error *error) {
    const struct sequence *sequence = &reading->engine->sequence;
    const ds4p_prompt *prompt = reading->prompt;
    size_t start = reading->reused;
    if (prompt->fresh) return advance(reading, prompt->count, error);
    if (sequence->rolling_bytes == 0) {
        /* The tail has decoding's arithmetic, whose bits are the same in any pieces. */
        size_t tail = smaller(prompt->count - prompt->settled, DECODE_MAX_TOKENS);
        if (prompt->count - start > DECODE_MAX_TOKENS)
            TRY(advance(reading, prompt->count - tail, error));
    } else if (sequence->rolling_bytes <= sequence->budget) {
        TRY(snapshot_at(reading, start, error));
        /* Two prompts have parted here, as after a system prompt, so a third may. */
        if (shared >= start + WORTH_A_PAUSE && shared < prompt->settled)
            TRY(snapshot_at(reading, shared, error));
        TRY(snapshot_at(reading, prompt->settled, error));
    }
    return advance(reading, prompt->count, error);
}

ds4p_status ds4p_engine_read_prompt(ds4p_engine *engine, const ds4p_prompt *prompt, size_t *reused,
                                    ds4p_error *error) {
    struct sequence *sequence = &engine->sequence;
    ds4p_prompt ours;
    TRY(struct_import(&ours, sizeof ours, prompt, error));
    TRY(engine_check_tokens(engine, ours.tokens, ours.count, 0, error));
    /* The last token is always evaluated, for its logits. */
    uint32_t last = ours.count - 1, shared;
    if (ours.settled == 0 || ours.settled > last) ours.settled = last;

    engine->logits = NULL;
    TRY(engine_reject_drafts(engine, error));
    TRY(sequence_resume(sequence, ours.tokens, ours.count, ours.fresh ? 0 : last, &shared, error));
    struct reading reading = {
        .engine = engine, .prompt = &ours, .reused = ds4p_engine_position(engine)};
    if (reused) *reused = reading.reused;
    sequence->live.settled = ours.settled; /* for a salvage */
    sequence->snapshots_chunks = true;
    ds4p_status status = read_rest(&reading, shared, error);
    sequence->snapshots_chunks = false;
    uint32_t length = ds4p_engine_position(engine);
    sequence->live.settled = ours.settled && ours.settled < length ? ours.settled : length;

    pthread_mutex_lock(&engine->counters_lock);
    engine->counters.sequence =
        (struct sequence_counters){sequence->reused_tokens, sequence->bytes, sequence->held_count};
    pthread_mutex_unlock(&engine->counters_lock);
    return status;
}
