#include "runtime/trained_drafter.h"

#include "base/bounds.h"
#include "runtime/drafting/proposal.h"
#include "runtime/engine.h"
#include "runtime/rollback.h"

#include <math.h>
#include <string.h>

/* ---- A head ---- */

static ds4p_status propose_by_head(void *user, const ds4p_token *text, uint32_t length,
                                   struct draft *draft, ds4p_error *error) {
    ds4p_engine *engine = user;
    const struct network *network = engine->network;
    const struct buffers *buffers = &engine->buffers;
    if (length == 1) return DS4P_OK;
    struct timeline timeline = {.mark = clock_seconds()};
    struct step step = engine_decoding_step(engine, &timeline);
    struct proposal proposal = {.network = network,
                                .step = &step,
                                .newest = text[length - 1],
                                .draft = draft,
                                .logits = buffers->logits,
                                .shared = buffers->host_logits,
                                .host_embeddings = buffers->host_embeddings,
                                .peak = buffers->host_logits +
                                        (size_t)MOST_DRAFTS * network->vocabulary};
    network->draft_head->propose(&proposal);
    moe_finish(&step);
    moe_end(&step);
    moe_take_counters(&engine->moe); /* they are of the model's own experts */
    return step_ok(&step) ? DS4P_OK : fail_as(error, &step.error);
}

/* ---- A smaller model ---- */

static bool tell_owner(void *user, ds4p_stage stage, uint64_t done, uint64_t total) {
    const ds4p_engine *owner = user;
    if (stage == DS4P_STAGE_PROMPT && total <= DECODE_MAX_TOKENS) return true;
    return progress_tell(&owner->progress, stage == DS4P_STAGE_PROMPT ? DS4P_STAGE_DRAFTER : stage,
                         done, total, NULL) == DS4P_OK;
}

struct progress draft_model_progress(ds4p_engine *owner) {
    return (struct progress){.callback = tell_owner, .user = owner};
}

static struct likeliest likeliest_of(const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (logits[i] > logits[best]) best = i;
    float total = 0, negligible = logits[best] - 12;
    for (size_t i = 0; i < count; i++)
        if (logits[i] > negligible) total += expf(logits[i] - logits[best]);
    return (struct likeliest){(ds4p_token)best, 1 / total};
}

static ds4p_status copy_state(ds4p_engine *engine,
                              void (*copy)(const struct buffers *, struct step *),
                              ds4p_error *error) {
    struct step step = engine_decoding_step(engine, NULL);
    copy(&engine->buffers, &step);
    return step_ok(&step) ? DS4P_OK : fail_as(error, &step.error);
}

/* Keeps those of its drafts that have come true, if its state can be cut anywhere. */
static ds4p_status take_drafts_back(struct draft_model *model, const ds4p_token *text,
                                    uint32_t length, ds4p_error *error) {
    struct history *live = &model->engine->first->live;
    uint32_t kept = model->certain;
    if (live->length <= kept) return DS4P_OK;
    if (model->engine->buffers.workspace.state.undo_bytes > 0)
        TRY(copy_state(model->engine, rollback_restore, error));
    else
        while (kept < live->length && kept + 1 < length && live->tokens[kept] == text[kept]) kept++;
    history_truncate(live, kept);
    return DS4P_OK;
}

ds4p_status draft_model_settle(struct draft_model *model, ds4p_error *error) {
    return take_drafts_back(model, NULL, 0, error);
}

static ds4p_status evaluate(ds4p_engine *engine, const ds4p_token *tokens, size_t count,
                            ds4p_error *error) {
    return ds4p_engine_eval(
        engine, &(ds4p_batch){.size = sizeof(ds4p_batch), .tokens = tokens, .count = count}, error);
}

/* The tokens of the text that it has yet to evaluate; or UINT32_MAX if it must go back first. */
static uint32_t lag_of(const struct draft_model *model, const ds4p_token *text, uint32_t length) {
    const ds4p_sequence *sequence = model->engine->first;
    const struct history *live = &sequence->live;
    bool leads_to_text = sequence->reading.prompt.count == 0 && live->length <= length &&
                         memcmp(live->tokens, text, live->length * sizeof *text) == 0;
    return leads_to_text ? length - live->length : UINT32_MAX;
}

static bool pause_always(void *user) {
    (void)user;
    return true;
}

/* A long stretch is read a batch for each pass, so that no conversation waits long for it. */
static ds4p_status catch_up(ds4p_engine *owner, const ds4p_token *text, uint32_t length,
                            uint32_t lag, ds4p_error *error) {
    struct draft_model *model = &owner->draft_model;
    if (lag > 0 && lag <= DECODE_MAX_TOKENS)
        return evaluate(model->engine, text + length - lag, lag, error);
    double start = clock_seconds();
    ds4p_prompt prompt = {.size = sizeof prompt,
                          .tokens = text,
                          .count = length,
                          .settled = owner->current->live.settled,
                          .should_pause = pause_always};
    TRY(ds4p_engine_read_prompt(model->engine, &prompt, NULL, error));
    model->catch_up_seconds = clock_seconds() - start;
    return DS4P_OK;
}

static ds4p_status propose_by_model(void *user, const ds4p_token *text, uint32_t length,
                                    struct draft *draft, ds4p_error *error) {
    ds4p_engine *engine = user;
    struct draft_model *model = &engine->draft_model;
    uint32_t vocabulary = model->engine->network->vocabulary;
    for (uint32_t i = 0; vocabulary < engine->network->vocabulary && i < length; i++)
        if ((uint32_t)text[i] >= vocabulary) return DS4P_OK;
    TRY(take_drafts_back(model, text, length, error));
    model->certain = UINT32_MAX; /* it has no drafts to take back, even if this fails */
    uint32_t lag = lag_of(model, text, length);
    if (lag > DECODE_MAX_TOKENS && !draft->may_read) return DS4P_OK;
    TRY(catch_up(engine, text, length, lag, error));
    if (model->engine->first->live.length < length) return DS4P_OK;
    model->certain = length;
    TRY(copy_state(model->engine, rollback_prepare, error));
    for (;;) {
        struct likeliest next = likeliest_of(ds4p_engine_logits(model->engine),
                                             smaller(vocabulary, engine->network->vocabulary));
        if (!draft_add(draft, next.token, next.probability)) return DS4P_OK;
        TRY(evaluate(model->engine, &next.token, 1, error));
    }
}

struct drafter trained_drafter_of(ds4p_engine *engine) {
    ds4p_drafter kind = engine->plan.drafter;
    return (struct drafter){.propose = kind == DS4P_DRAFTER_HEAD    ? propose_by_head
                                       : kind == DS4P_DRAFTER_MODEL ? propose_by_model
                                                                    : NULL,
                            .user = engine};
}
