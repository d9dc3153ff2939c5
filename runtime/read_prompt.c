/* Makes a prompt the sequence, evaluating only what the engine has not kept. */
#include "runtime/engine.h"

/* A pause costs a pass over the experts, so it is made only where it may save this many tokens. */
enum { WORTH_A_PAUSE = 256 };

/* Evaluates the prompt as far as `end`. */
static ds4p_status advance(ds4p_engine *engine, const ds4p_prompt *prompt, size_t end,
                           ds4p_error *error) {
    size_t position = ds4p_engine_position(engine);
    if (end <= position) return DS4P_OK;
    ds4p_batch batch = {.size = sizeof batch,
                        .tokens = prompt->tokens + position,
                        .count = end - position,
                        .is_prompt = true};
    return ds4p_engine_eval(engine, &batch, error);
}

static ds4p_status snapshot_at(ds4p_engine *engine, const ds4p_prompt *prompt, size_t position,
                               ds4p_error *error) {
    TRY(advance(engine, prompt, position, error));
    return sequence_snapshot(&engine->sequence, error);
}

static ds4p_status read_rest(ds4p_engine *engine, const ds4p_prompt *prompt, uint32_t shared,
                             ds4p_error *error) {
    const struct sequence *sequence = &engine->sequence;
    if (!prompt->fresh && sequence->rolling_bytes > 0 &&
        sequence->rolling_bytes <= sequence->budget) {
        uint32_t start = ds4p_engine_position(engine);
        TRY(snapshot_at(engine, prompt, start, error));
        /* Two prompts have parted here, as after a system prompt, so a third may. */
        if (shared >= start + WORTH_A_PAUSE && shared < prompt->settled)
            TRY(snapshot_at(engine, prompt, shared, error));
        TRY(snapshot_at(engine, prompt, prompt->settled, error));
    }
    return advance(engine, prompt, prompt->count, error);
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
    TRY(sequence_resume(sequence, ours.tokens, ours.count, ours.fresh ? 0 : last, &shared, error));
    if (reused) *reused = ds4p_engine_position(engine);
    sequence->snapshots_chunks = true;
    ds4p_status status = read_rest(engine, &ours, shared, error);
    sequence->snapshots_chunks = false;
    uint32_t length = ds4p_engine_position(engine);
    sequence->live.settled = ours.settled && ours.settled < length ? ours.settled : length;

    pthread_mutex_lock(&engine->counters_lock);
    engine->counters.sequence =
        (struct sequence_counters){sequence->reused_tokens, sequence->bytes, sequence->held_count};
    pthread_mutex_unlock(&engine->counters_lock);
    return status;
}
