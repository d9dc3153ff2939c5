/* Appends tokens to an engine's sequences, a chunk at a time. The device is idle between chunks. */
#include "base/bounds.h"
#include "base/units.h"
#include "runtime/engine.h"

#include "offload/engine_side.h"
#include "runtime/network/embeddings.h"
#include "runtime/rollback.h"

#include <string.h>

struct evaluation {
    ds4p_engine *engine;
    ds4p_sequence *sequence; /* the engine's current one */
    ds4p_batch batch;
    struct batch_piece piece;
    enum arithmetic arithmetic, expert_arithmetic;
    ds4p_phase phase;
    uint32_t drafts; /* that follow the batch's one token */
    bool is_shallow; /* the chunk in hand, as in struct step */
    size_t sound_at; /* until `done` gets there, some layers' state is wrong and must not be kept */
    double drafter_seconds;
    struct table_counters table; /* of the latest pass */
    size_t done;                 /* tokens before this chunk */
    double mark;                 /* the time so far has been counted */
};

static enum arithmetic arithmetic_for(const ds4p_engine *engine, size_t tokens,
                                      size_t most_as_decoding) {
    if (engine->options.no_rounding) return ARITHMETIC_FLOAT;
    return tokens > most_as_decoding ? ARITHMETIC_MATRIX : ARITHMETIC_DECODE;
}

struct step engine_decoding_step(ds4p_engine *engine, struct timeline *timeline) {
    return (struct step){.tokens = 1,
                         .position = engine->current->live.length,
                         .place = &engine->current->place,
                         .embeddings = engine->buffers.embeddings,
                         .arithmetic = arithmetic_for(engine, 1, 1),
                         .expert_arithmetic = arithmetic_for(engine, 1, 1),
                         .phase = DS4P_PHASE_DECODE,
                         .device = engine->device,
                         .stream = engine->stream,
                         .moe = &engine->moe,
                         .timeline = timeline,
                         .scratch = engine->buffers.op_scratch};
}

static void tell_progress(struct step *step, uint32_t layer) {
    const struct evaluation *evaluation = step->user;
    const ds4p_engine *engine = evaluation->engine;
    uint64_t done = evaluation->done + (uint64_t)step->tokens * layer / engine->network->layers;
    progress_tell(&engine->progress, DS4P_STAGE_PROMPT, done, evaluation->batch.count,
                  &step->error);
}

/* The first token whose logits are wanted. The request's last always are. */
static size_t first_wanted(const ds4p_batch *batch) {
    return batch->on_logits ? smaller(batch->logits_from, batch->count - 1) : batch->count - 1;
}

static void deliver_logits(const struct evaluation *evaluation, struct step *step) {
    ds4p_sequence *sequence = evaluation->sequence;
    const struct network *network = evaluation->engine->network;
    const struct buffers *buffers = &evaluation->engine->buffers;
    const ds4p_batch *batch = &evaluation->batch;
    size_t from = larger(first_wanted(batch), evaluation->done);
    size_t end = evaluation->done + step->tokens;

    while (from < end && step_ok(step)) {
        size_t rows = end - from < buffers->logit_rows ? end - from : buffers->logit_rows;
        network->architecture->head(network, step, from - evaluation->done, rows, buffers->logits);
        step_move(step, buffers->logits, buffers->host_logits, rows * network->vocabulary);
        moe_finish(step);
        for (size_t row = 0; row < rows && step_ok(step); row++, from++) {
            if (from >= batch->count) continue; /* a draft's wait until it is kept */
            sequence->logits = buffers->host_logits + row * network->vocabulary;
            if (batch->on_logits && from >= batch->logits_from)
                batch->on_logits(batch->user, from, sequence->logits);
        }
        timeline_charge(step->timeline, TIME_OTHER);
    }
}

static void count_chunk(const struct evaluation *evaluation, const struct step *step,
                        uint64_t launched_before) {
    ds4p_engine *engine = evaluation->engine;
    struct engine_counters *counters = &engine->counters;
    struct phase_counters *phase = &counters->phases[step->phase];
    pthread_mutex_lock(&engine->counters_lock);
    for (uint32_t i = 0; step->phase == DS4P_PHASE_DECODE && i < step_spans(step); i++)
        latencies_add(&counters->latencies,
                      timeline_total(step->timeline) - timeline_total(&phase->timeline));
    phase->timeline = *step->timeline;
    phase->tokens += step->tokens - evaluation->drafts;
    counters->shared_passes += step->company != NULL;
    counters->shared_tokens += step->company ? step->tokens : 0;
    counters->staggered_passes += step->company && engine->stagger.earlier_rows;
    counters->parkings = engine->pool.parkings;
    counters->draft = engine->drafting.counters;
    counters->moe = moe_take_counters(&engine->moe);
    phase->cpu_experts += counters->moe.cpu_experts;
    phase->split_experts += counters->moe.split_experts;
    phase->table.rows += evaluation->table.rows;
    phase->table.rows_ahead += evaluation->table.rows_ahead;
    phase->table.wait_seconds += evaluation->table.wait_seconds;
    phase->launches += device_launches(step->device) - launched_before;
    if (counters->first_token_seconds == 0 && evaluation->done == evaluation->batch.count)
        counters->first_token_seconds = step->timeline->mark - engine->opened_at;
    pthread_mutex_unlock(&engine->counters_lock);
}

/* The phase's time so far, to go on from. */
static struct timeline timeline_of(const struct evaluation *evaluation) {
    struct timeline timeline = evaluation->engine->counters.phases[evaluation->phase].timeline;
    timeline.mark = evaluation->mark;
    return timeline;
}

static void run_together(const struct evaluation *evaluation, struct step *step) {
    const struct network *network = evaluation->engine->network;
    const struct buffers *buffers = &evaluation->engine->buffers;
    const ds4p_batch *batch = &evaluation->batch;
    size_t replayed = evaluation->done * batch->routing_layers * network->top_k;
    moe_begin(step, batch->routing ? batch->routing + replayed : NULL, batch->routing_layers);
    step_embed(step, network, buffers->host_embeddings);
    if (step->may_be_undone) rollback_prepare(buffers, step);
    step_forward(step, network);
    deliver_logits(evaluation, step);
    step_absorb(step, network);
    moe_finish(step);
    moe_end(step);
}

/* For a batch of one token, whose logits are that row of the latest pass's. */
static void deliver_row(const struct evaluation *evaluation, size_t row) {
    const ds4p_engine *engine = evaluation->engine;
    ds4p_sequence *sequence = evaluation->sequence;
    const ds4p_batch *batch = &evaluation->batch;
    sequence->logits = engine->buffers.host_logits + row * engine->network->vocabulary;
    if (batch->on_logits && batch->logits_from == 0)
        batch->on_logits(batch->user, 0, sequence->logits);
}

static void run_staggered(const struct evaluation *evaluation, struct step *step) {
    stagger_run(evaluation->engine, step);
    if (step_ok(step)) deliver_row(evaluation, 0);
    timeline_charge(step->timeline, TIME_OTHER);
}

/* Puts a span's tokens where they will be appended, since their rows of the tables depend on those
 * before. Returns the whole text. */
static const ds4p_token *place_in_text(ds4p_sequence *sequence, const ds4p_token *ids,
                                       struct token_span span) {
    ds4p_token *text = sequence->live.tokens;
    memmove(text + span.position, ids + span.first, span.tokens * sizeof *text);
    return text;
}

static void send_for_table_rows(const struct evaluation *evaluation,
                                ds4p_sequence *const *sequences, struct step *step) {
    struct table_reader *reader = evaluation->engine->table_reader;
    for (uint32_t i = 0; i < step_spans(step); i++) {
        struct token_span span = step_span(step, i);
        table_reader_add(reader, place_in_text(sequences[i], step->ids, span), span);
    }
    table_reader_start(reader, step, evaluation->engine->buffers.host_table_rows);
    if (step->phase != DS4P_PHASE_PREFILL) return;
    size_t left = evaluation->batch.count - evaluation->done - step->tokens;
    struct token_span next = {.first = step->tokens,
                              .tokens = smaller(left, step->tokens),
                              .position = step->position + step->tokens};
    table_reader_expect(reader, place_in_text(evaluation->sequence, step->ids, next), next);
}

/* `sequences` has one for each of the step's spans. */
static void run_pass(struct evaluation *evaluation, ds4p_sequence *const *sequences,
                     struct step *step) {
    ds4p_engine *engine = evaluation->engine;
    if (engine->table_reader) send_for_table_rows(evaluation, sequences, step);
    struct timeline before = *step->timeline;
    engine->stagger.earlier_rows = 0;
    (stagger_suits(engine, step) ? run_staggered : run_together)(evaluation, step);
    if (step->phase == DS4P_PHASE_DECODE && !evaluation->drafts && !engine->stagger.earlier_rows)
        stagger_note_plain(&engine->stagger, &before, step->timeline);
    if (engine->table_reader) evaluation->table = table_reader_finish(engine->table_reader);
}

static ds4p_status evaluate_chunk(struct evaluation *evaluation, uint32_t tokens,
                                  ds4p_error *error) {
    ds4p_engine *engine = evaluation->engine;
    const ds4p_batch *batch = &evaluation->batch;
    struct timeline timeline = timeline_of(evaluation);
    struct step step = engine_decoding_step(engine, &timeline);
    step.tokens = tokens + evaluation->drafts;
    step.drafts = evaluation->drafts;
    step.may_be_undone = step.drafts > 0;
    step.is_shallow = evaluation->is_shallow;
    step.arithmetic = evaluation->arithmetic;
    step.expert_arithmetic = evaluation->expert_arithmetic;
    step.ids = batch->tokens + evaluation->done;
    step.phase = evaluation->phase;
    step.on_layer = evaluation->phase == DS4P_PHASE_PREFILL ? tell_progress : NULL;
    step.user = evaluation;
    /* A drafter's time is its pass's. */
    if (evaluation->drafter_seconds > 0) timeline_charge(&timeline, TIME_DEVICE);
    uint64_t launched_before = device_launches(engine->device);
    struct timeline before = timeline;
    run_pass(evaluation, &evaluation->sequence, &step);
    if (!step_ok(&step)) return fail_as(error, &step.error);
    evaluation->done += tokens;
    if (evaluation->done >= evaluation->sound_at)
        TRY(prompt_cache_append(&engine->cache, evaluation->sequence, step.ids, tokens, error));
    else
        history_append(&evaluation->sequence->live, step.ids, tokens);
    if (step.phase == DS4P_PHASE_DECODE)
        drafting_note_pass(&engine->drafting, evaluation->drafter_seconds,
                           timeline.mark - before.mark,
                           timeline.seconds[TIME_DISK] - before.seconds[TIME_DISK]);
    engine->drafting.counters.staggered += engine->stagger.earlier_rows > 0;
    evaluation->mark = timeline.mark;
    count_chunk(evaluation, &step, launched_before);
    return DS4P_OK;
}

/* In units of `deep_reach`. The state is then made whole, so that a cancelled prompt loses little.
 */
enum { LONGEST_SHALLOW_RUN = 16 };

/* A trace has every layer of every token. */
static bool may_be_shallow(const struct evaluation *evaluation, size_t end) {
    const ds4p_engine *engine = evaluation->engine;
    size_t reach = engine->network->deep_reach;
    return reach > 0 && end + reach <= first_wanted(&evaluation->batch) + 1 &&
           !engine->drafting.is_traced;
}

static bool wants_pause(const struct evaluation *evaluation) {
    return evaluation->piece.should_pause && evaluation->piece.should_pause(evaluation->sequence);
}

/* A pause waits until no layer's state is wrong, since anything may then be done with it. */
static ds4p_status evaluate_chunks(struct evaluation *evaluation, uint32_t chunk,
                                   ds4p_error *error) {
    size_t count = evaluation->batch.count, reach = evaluation->engine->network->deep_reach;
    size_t last_sound = 0;
    bool pauses = may_be_shallow(evaluation, chunk) && wants_pause(evaluation);
    do {
        size_t tokens = smaller(count - evaluation->done, chunk), end = evaluation->done + tokens;
        if (evaluation->done >= evaluation->sound_at) last_sound = evaluation->done;
        evaluation->is_shallow = !pauses && may_be_shallow(evaluation, end) &&
                                 evaluation->done - last_sound < LONGEST_SHALLOW_RUN * reach;
        if (evaluation->is_shallow) evaluation->sound_at = end + reach;
        TRY(evaluate_chunk(evaluation, tokens, error));
        pauses = end < count && wants_pause(evaluation);
    } while (evaluation->done < count && !(pauses && evaluation->done >= evaluation->sound_at));
    return DS4P_OK;
}

static ds4p_status borrow_scratch(ds4p_engine *engine, uint32_t chunk, ds4p_error *error) {
    void *scratch;
    TRY(pager_take_loan(engine->pager, buffers_resize(&engine->buffers, engine->network, chunk),
                        &scratch, error));
    buffers_place(&engine->buffers, engine->network, &engine->moe, engine->state_memory, scratch,
                  engine->shared_memory);
    return DS4P_OK;
}

static void return_scratch(ds4p_engine *engine) {
    /* After a failure, kernels may still be running. */
    engine->device->backend->stream_sync(engine->device, engine->stream);
    pager_return_loan(engine->pager);
    buffers_resize(&engine->buffers, engine->network, OWN_BATCH);
    buffers_place(&engine->buffers, engine->network, &engine->moe, engine->state_memory,
                  engine->scratch_memory, engine->shared_memory);
}

/* Each chunk costs a pass over the experts, so they are as few as the plan allows. Being equal,
 * they need the least scratch. */
static ds4p_status evaluate_in_sweep(struct evaluation *evaluation, ds4p_error *error) {
    ds4p_engine *engine = evaluation->engine;
    size_t count = evaluation->batch.count, chunks = (count - 1) / engine->plan.batch + 1;
    uint32_t chunk = (count - 1) / chunks + 1;
    bool borrows = chunk > engine->buffers.workspace.batch;
    moe_begin_sweep(&engine->moe, count);
    ds4p_status status = borrows ? borrow_scratch(engine, chunk, error) : DS4P_OK;
    if (status == DS4P_OK) status = evaluate_chunks(evaluation, chunk, error);
    if (borrows) return_scratch(engine);
    moe_end_sweep(&engine->moe, engine->stream);
    return status;
}

/* ---- Drafts ---- */

ds4p_status engine_reject_drafts(ds4p_engine *engine, ds4p_error *error) {
    uint32_t tokens = 1 + engine->drafting.kept;
    if (!drafting_reject_rest(&engine->drafting)) return DS4P_OK;
    struct step step = engine_decoding_step(engine, NULL);
    step.tokens = tokens;
    step.position -= tokens;
    if (engine->stagger.earlier_rows)
        stagger_roll_back(engine, &step);
    else
        rollback(&engine->buffers, engine->network, &step);
    if (step_ok(&step)) return DS4P_OK;
    ds4p_sequence_reset(engine->current);
    return fail_as(error, &step.error);
}

/* The token is the latest pass's next draft, so its logits are there already. */
static ds4p_status keep_draft(struct evaluation *evaluation, ds4p_error *error) {
    ds4p_engine *engine = evaluation->engine;
    const ds4p_batch *batch = &evaluation->batch;
    struct timeline timeline = timeline_of(evaluation);
    size_t row = engine->drafting.kept;
    pager_keep_draft(engine->pager, row - 1);
    TRY(prompt_cache_append(&engine->cache, evaluation->sequence, batch->tokens, 1, error));
    deliver_row(evaluation, row);
    timeline_charge(&timeline, TIME_OTHER);
    struct step step = engine_decoding_step(engine, &timeline);
    count_chunk(evaluation, &step, device_launches(engine->device));
    return DS4P_OK;
}

/* Puts the token and its drafts in `rows`, and has the evaluation take them from there. */
static ds4p_status choose_drafts(struct evaluation *evaluation, ds4p_token rows[DECODE_MAX_TOKENS],
                                 ds4p_error *error) {
    ds4p_engine *engine = evaluation->engine;
    struct drafting *drafting = &engine->drafting;
    ds4p_batch *batch = &evaluation->batch;
    struct history *text = &evaluation->sequence->live;
    uint32_t room = smaller(smaller(engine->plan.batch, engine->plan.context - text->length),
                            DECODE_MAX_TOKENS) -
                    1;
    rows[0] = text->tokens[text->length] = batch->tokens[0]; /* where it will be appended */
    engine->draft_model.catch_up_seconds = 0;
    if (batch->draft_count)
        drafting_adopt(drafting, batch->drafts, batch->draft_count, room);
    else
        TRY(drafting_propose(drafting, text->tokens, text->length + 1, room, error));
    if (drafting->trained.propose)
        evaluation->drafter_seconds =
            clock_seconds() - evaluation->mark - engine->draft_model.catch_up_seconds;
    drafting_note_reading(drafting, engine->draft_model.catch_up_seconds);
    evaluation->drafts = drafting->tried;
    memcpy(rows + 1, drafting->draft.tokens, evaluation->drafts * sizeof *rows);
    batch->tokens = rows;
    return DS4P_OK;
}

/* ---- A request ---- */

static ds4p_status evaluate(struct evaluation *evaluation, ds4p_token rows[DECODE_MAX_TOKENS],
                            ds4p_error *error) {
    ds4p_engine *engine = evaluation->engine;
    size_t count = evaluation->batch.count;
    evaluation->mark = clock_seconds();
    bool may_draft = evaluation->phase == DS4P_PHASE_DECODE && !evaluation->batch.routing_layers &&
                     engine->drafting.mode != DS4P_SWITCH_OFF;
    if (may_draft && drafting_keeps(&engine->drafting, evaluation->batch.tokens[0]))
        return keep_draft(evaluation, error);
    TRY(engine_reject_drafts(engine, error));
    uint32_t length = evaluation->sequence->live.length + count;
    TRY(context_pool_make_room(&engine->pool, &evaluation->sequence, &length, 1, error));
    if (may_draft) TRY(choose_drafts(evaluation, rows, error));
    TRY(evaluation->piece.whole_count > DECODE_MAX_TOKENS
            ? evaluate_in_sweep(evaluation, error)
            : evaluate_chunks(evaluation, engine->plan.batch, error));
    if (evaluation->phase == DS4P_PHASE_DECODE) return DS4P_OK;
    return progress_tell(&engine->progress, DS4P_STAGE_PROMPT, evaluation->done, count, error);
}

/* Some layers have seen the chunk and some have not. */
static void clear_up(ds4p_engine *engine, ds4p_sequence *sequence, ds4p_status status) {
    bool is_sound = status == DS4P_IO || status == DS4P_CANCELLED;
    sequence->logits = NULL;
    if (is_sound) prompt_cache_recover(&engine->cache, sequence);
    if (status == DS4P_IO) prompt_cache_hold(&engine->cache, sequence, NULL);
    if (status != DS4P_CANCELLED) ds4p_sequence_reset(sequence);
}

ds4p_status engine_evaluate(ds4p_engine *engine, const ds4p_batch *batch, struct batch_piece piece,
                            ds4p_error *error) {
    struct evaluation evaluation = {
        .engine = engine,
        .sequence = engine->current,
        .batch = *batch,
        .piece = piece,
        .phase = batch->count > 1 || batch->is_prompt ? DS4P_PHASE_PREFILL : DS4P_PHASE_DECODE,
        .arithmetic = arithmetic_for(engine, piece.whole_count, DECODE_MAX_TOKENS),
        .expert_arithmetic = arithmetic_for(engine, piece.whole_count, SHORT_PROMPT_TOKENS)};
    ds4p_token rows[DECODE_MAX_TOKENS];
    ds4p_status status = evaluate(&evaluation, rows, error);
    if (status != DS4P_OK) clear_up(engine, evaluation.sequence, status);
    return status;
}

/* ---- Several sequences ---- */

static ds4p_status run_company(struct evaluation *evaluation, ds4p_sequence *const *sequences,
                               const ds4p_token *tokens, uint32_t count, ds4p_error *error) {
    ds4p_engine *engine = evaluation->engine;
    uint32_t lengths[DECODE_MAX_TOKENS];
    struct token_span company[DECODE_MAX_TOKENS];
    for (uint32_t i = 0; i < count; i++) {
        lengths[i] = sequences[i]->live.length + 1;
        company[i] = (struct token_span){i, 1, lengths[i] - 1, &sequences[i]->place};
    }
    TRY(context_pool_make_room(&engine->pool, sequences, lengths, count, error));
    struct timeline timeline = timeline_of(evaluation);
    struct step step = engine_decoding_step(engine, &timeline);
    step.company = company;
    step.ids = tokens;
    step.tokens = count;
    step.drafts = count - 1;
    uint64_t launched_before = device_launches(engine->device);
    run_pass(evaluation, sequences, &step);
    if (!step_ok(&step)) return fail_as(error, &step.error);
    for (uint32_t i = 0; i < count; i++) {
        if (i > 0) pager_keep_draft(engine->pager, i - 1);
        TRY(prompt_cache_append(&engine->cache, sequences[i], &tokens[i], 1, error));
        sequences[i]->logits =
            engine->buffers.host_logits + (size_t)i * engine->network->vocabulary;
    }
    timeline_charge(&timeline, TIME_OTHER);
    count_chunk(evaluation, &step, launched_before);
    return DS4P_OK;
}

ds4p_status engine_decode_company(ds4p_engine *engine, ds4p_sequence *const *sequences,
                                  const ds4p_token *tokens, uint32_t count, ds4p_error *error) {
    /* As for a token with drafts, every row's logits are left in shared memory. */
    struct evaluation evaluation = {.engine = engine,
                                    .sequence = sequences[0],
                                    .batch.count = 1,
                                    .phase = DS4P_PHASE_DECODE,
                                    .mark = clock_seconds()};
    ds4p_status status = run_company(&evaluation, sequences, tokens, count, error);
    for (uint32_t i = 0; status != DS4P_OK && i < count; i++)
        clear_up(engine, sequences[i], status);
    return status;
}
