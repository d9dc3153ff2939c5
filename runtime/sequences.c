/* The public functions of sequences: checks what they are given, and whose turn it is. */
#include "base/bounds.h"
#include "base/units.h"
#include "runtime/engine.h"

#include <string.h>

/* ---- Opening and closing ---- */

ds4p_sequence *ds4p_engine_sequence(ds4p_engine *engine) {
    return engine->first;
}

static void sequence_free(ds4p_sequence *sequence) {
    context_pool_remove(&sequence->engine->pool, sequence);
    free(sequence->kept_logits);
    free(sequence);
}

ds4p_status ds4p_sequence_open(ds4p_engine *engine, ds4p_sequence **sequence, ds4p_error *error) {
    ds4p_sequence *opened = *sequence = calloc(1, sizeof *opened);
    if (!opened) return fail_out_of_memory(error);
    opened->engine = engine;
    opened->kept_logits = calloc(engine->network->vocabulary, sizeof(float));
    if (context_pool_add(&engine->pool, opened) && opened->kept_logits) return DS4P_OK;
    *sequence = NULL;
    sequence_free(opened);
    return fail_out_of_memory(error);
}

void ds4p_sequence_close(ds4p_sequence *sequence) {
    if (!sequence) return;
    ds4p_engine *engine = sequence->engine;
    ds4p_sequence_reset(sequence);
    if (sequence == engine->first) return;
    if (sequence == engine->current) engine->current = engine->first;
    sequence_free(sequence);
}

/* ---- Turns ---- */

static bool is_among(ds4p_sequence *const *sequences, size_t count, const ds4p_sequence *sequence) {
    for (size_t i = 0; i < count; i++)
        if (sequences[i] == sequence) return true;
    return false;
}

ds4p_status engine_take_turn(ds4p_engine *engine, ds4p_sequence *const *sequences, size_t count,
                             ds4p_error *error) {
    TRY(ds4p_engine_wake(engine, error));
    TRY(pager_heed_budget(engine->pager, error));
    if (count > 1 || sequences[0] != engine->current) TRY(engine_reject_drafts(engine, error));
    engine->current = sequences[0];
    ds4p_sequence *other;
    TAILQ_FOREACH(other, &engine->pool.sequences, link) {
        if (!other->logits || other->logits == other->kept_logits ||
            is_among(sequences, count, other))
            continue;
        other->logits =
            memcpy(other->kept_logits, other->logits, engine->network->vocabulary * sizeof(float));
    }
    return DS4P_OK;
}

ds4p_status engine_bring_back(ds4p_sequence *sequence, ds4p_error *error) {
    ds4p_engine *engine = sequence->engine;
    TRY(engine_take_turn(engine, &sequence, 1, error));
    TRY(engine_reject_drafts(engine, error));
    return context_pool_bring_back(&engine->pool, sequence, error);
}

/* ---- Checks ---- */

static ds4p_status check_routing(const struct network *network, const ds4p_batch *batch,
                                 ds4p_error *error) {
    if (batch->routing_layers > network->layers || (batch->routing_layers && !batch->routing))
        return fail(error, DS4P_INVALID,
                    "routing for %u layer%s is missing, or the model has only %u.",
                    batch->routing_layers, plural(batch->routing_layers), network->layers);
    for (size_t i = 0; i < batch->count * batch->routing_layers * network->top_k; i++) {
        size_t layer =
            network->layers - batch->routing_layers + i / network->top_k % batch->routing_layers;
        if (batch->routing[i] >= network->moe[layer].count)
            return fail(error, DS4P_INVALID, "the routing names expert %u, but layer %zu has %u.",
                        batch->routing[i], layer, network->moe[layer].count);
    }
    return DS4P_OK;
}

ds4p_status engine_check_tokens(const ds4p_engine *engine, const ds4p_token *tokens, size_t count,
                                uint32_t position, ds4p_error *error) {
    uint32_t vocabulary = engine->network->vocabulary;
    if (count == 0 || !tokens)
        return fail(error, DS4P_INVALID, "there are no tokens to evaluate. Give at least one.");
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= vocabulary)
            return fail(error, DS4P_INVALID, "there is no token %d: this model's ids are 0 to %u.",
                        tokens[i], vocabulary - 1);
    if (count > engine->plan.context - position)
        return fail(error, DS4P_CONTEXT_FULL,
                    "%zu tokens do not fit in a context of %u. Raise --ctx, or shorten the text.",
                    position + count, engine->plan.context);
    return DS4P_OK;
}

static ds4p_status check_batch(const ds4p_sequence *sequence, const ds4p_batch *batch,
                               ds4p_error *error) {
    const ds4p_engine *engine = sequence->engine;
    TRY(engine_check_tokens(engine, batch->tokens, batch->count, sequence->live.length, error));
    if (batch->draft_count)
        TRY(engine_check_tokens(
            engine, batch->drafts,
            smaller(batch->draft_count, smaller(MOST_DRAFTS, engine->plan.context)), 0, error));
    return check_routing(engine->network, batch, error);
}

/* ---- One sequence ---- */

ds4p_status ds4p_sequence_eval(ds4p_sequence *sequence, const ds4p_batch *batch,
                               ds4p_error *error) {
    ds4p_engine *engine = sequence->engine;
    ds4p_batch ours;
    TRY(struct_import(&ours, sizeof ours, batch, error));
    TRY(check_batch(sequence, &ours, error));
    TRY(engine_take_turn(engine, &sequence, 1, error));
    sequence->reading.prompt.count = 0;
    return engine_evaluate(engine, &ours, (struct batch_piece){.whole_count = ours.count}, error);
}

const float *ds4p_sequence_logits(const ds4p_sequence *sequence) {
    return sequence->logits;
}

uint32_t ds4p_sequence_position(const ds4p_sequence *sequence) {
    return sequence->live.length;
}

void ds4p_sequence_reset(ds4p_sequence *sequence) {
    if (sequence == sequence->engine->current) drafting_reject_rest(&sequence->engine->drafting);
    sequence_empty(sequence);
}

size_t ds4p_sequence_common_prefix(const ds4p_sequence *sequence, const ds4p_token *tokens,
                                   size_t count) {
    return history_common_prefix(&sequence->live, tokens, count);
}

ds4p_status ds4p_sequence_put_away(ds4p_sequence *sequence, ds4p_error *error) {
    if (sequence->live.length == 0) return DS4P_OK;
    ds4p_engine *engine = sequence->engine;
    ds4p_status status = engine_bring_back(sequence, error);
    if (status == DS4P_OK) status = prompt_cache_hold(&engine->cache, sequence, error);
    ds4p_sequence_reset(sequence);
    engine_count_cache(engine);
    return status;
}

ds4p_status ds4p_engine_eval(ds4p_engine *engine, const ds4p_batch *batch, ds4p_error *error) {
    return ds4p_sequence_eval(engine->first, batch, error);
}

const float *ds4p_engine_logits(const ds4p_engine *engine) {
    return ds4p_sequence_logits(engine->first);
}

uint32_t ds4p_engine_position(const ds4p_engine *engine) {
    return ds4p_sequence_position(engine->first);
}

void ds4p_engine_reset(ds4p_engine *engine) {
    ds4p_sequence_reset(engine->first);
}

/* ---- Several ---- */

bool ds4p_engine_fits(const ds4p_engine *engine, const uint32_t *lengths, size_t count) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += context_pool_bytes_for(&engine->pool, lengths[i] + (size_t)1);
    return bytes <= engine->plan.state_bytes;
}

static ds4p_status check_company(const ds4p_engine *engine, ds4p_sequence *const *sequences,
                                 const ds4p_token *tokens, size_t count, ds4p_error *error) {
    if (count == 0 || !sequences || !tokens)
        return fail(error, DS4P_INVALID, "there are no sequences to decode. Give at least one.");
    for (size_t i = 0; i < count; i++) {
        if (!sequences[i] || sequences[i]->engine != engine || is_among(sequences, i, sequences[i]))
            return fail(error, DS4P_INVALID,
                        "sequence %zu is not this engine's, or is named twice.", i);
        TRY(engine_check_tokens(engine, &tokens[i], 1, sequences[i]->live.length, error));
    }
    return DS4P_OK;
}

/* How many of the first can share a pass. */
static uint32_t company_size(const ds4p_engine *engine, ds4p_sequence *const *sequences,
                             size_t count) {
    uint32_t lengths[DECODE_MAX_TOKENS], size = 0;
    for (; size < smaller(smaller(count, engine->plan.batch), DECODE_MAX_TOKENS); size++) {
        lengths[size] = sequences[size]->live.length;
        if (size > 0 && !ds4p_engine_fits(engine, lengths, size + 1)) break;
    }
    return size;
}

ds4p_status ds4p_engine_decode(ds4p_engine *engine, ds4p_sequence *const *sequences,
                               const ds4p_token *tokens, size_t count, ds4p_error *error) {
    TRY(check_company(engine, sequences, tokens, count, error));
    for (size_t done = 0, size; done < count; done += size) {
        size = company_size(engine, sequences + done, count - done);
        TRY(engine_take_turn(engine, sequences + done, size, error));
        for (size_t i = done; i < done + size; i++) sequences[i]->reading.prompt.count = 0;
        ds4p_batch alone = {.tokens = tokens + done, .count = 1};
        TRY(size == 1
                ? engine_evaluate(engine, &alone, (struct batch_piece){.whole_count = 1}, error)
                : engine_decode_company(engine, sequences + done, tokens + done, size, error));
    }
    return DS4P_OK;
}
