/* The engine's state, for the files that open it, evaluate with it and report on it. */
#pragma once

#include "runtime/buffers.h"
#include "runtime/drafting/drafting.h"
#include "runtime/latency.h"
#include "runtime/model.h"
#include "runtime/network/progress.h"
#include "runtime/network/table_reader.h"
#include "runtime/network/weights.h"
#include "runtime/sequence/prompt_cache.h"
#include "runtime/stagger.h"
#include "runtime/trained_drafter.h"

#include <jansson.h>
#include <pthread.h>

struct phase_counters {
    uint64_t tokens, cpu_experts, split_experts, launches;
    struct table_counters table;
    struct timeline timeline;
};

/* As of the end of the latest chunk. */
struct engine_counters {
    struct phase_counters phases[2]; /* by ds4p_phase */
    struct latencies latencies;      /* of decoded tokens */
    struct moe_counters moe;
    struct draft_counters draft;
    struct prompt_cache_counters cache; /* as of the latest prompt */
    uint64_t shared_passes, shared_tokens, staggered_passes, parkings, sleeps;
    bool is_asleep;
    double load_seconds, first_token_seconds;
};

struct ds4p_engine {
    const ds4p_model *model;
    const ds4p_device *handle;
    const ds4p_device_info *device_info;
    struct device *device;
    ds4p_engine_options options; /* without its strings and arrays */
    struct progress progress;
    ds4p_engine_plan plan;

    struct network *network;
    ds4p_pager *pager;
    struct stream *stream;
    struct device *host; /* the CPU beside a card, or NULL */
    struct helper_card helpers[DS4P_MAX_HELPERS];
    struct weight_memory weight_memory;
    void *state_memory, *scratch_memory, *shared_memory;
    struct buffers buffers;
    struct moe moe;
    struct table_reader *table_reader; /* or NULL */

    struct drafting drafting;
    struct draft_model draft_model;
    struct stagger stagger;
    struct context_pool pool;
    struct prompt_cache cache;
    ds4p_sequence *first;
    ds4p_sequence *current; /* the latest to take a turn, whose drafts those are */

    double opened_at;
    pthread_mutex_t counters_lock; /* held to write them, and by other threads to read them */
    struct engine_counters counters;
};

/* Checks that these are tokens of the model, and fit in the context after `position` others. */
ds4p_status engine_check_tokens(const ds4p_engine *engine, const ds4p_token *tokens, size_t count,
                                uint32_t position, ds4p_error *error);

/* A step of one token at the current sequence's end, as decoding would take it. `timeline` may be
 * NULL if it is never waited for. */
struct step engine_decoding_step(ds4p_engine *engine, struct timeline *timeline);

/* Takes back any drafts that have not been kept, so that the device has the current sequence's
 * state. After a failure that is empty. */
ds4p_status engine_reject_drafts(ds4p_engine *engine, ds4p_error *error);

/* Before any work on these sequences: wakes the engine, makes the first current, and leaves the
 * others nothing that a pass would overwrite. */
ds4p_status engine_take_turn(ds4p_engine *engine, ds4p_sequence *const *sequences, size_t count,
                             ds4p_error *error);

/* The same for one, which then has no drafts pending, and a place unless it is empty. */
ds4p_status engine_bring_back(ds4p_sequence *sequence, ds4p_error *error);

/* A batch that is only a piece of what decides its arithmetic, and may stop between two chunks. */
struct batch_piece {
    size_t whole_count;
    bool (*should_pause)(ds4p_sequence *sequence); /* or NULL */
};

/* As ds4p_sequence_eval(), for the current sequence and a batch that has been checked. */
ds4p_status engine_evaluate(ds4p_engine *engine, const ds4p_batch *batch, struct batch_piece piece,
                            ds4p_error *error);

/* One pass, for two or more sequences that have taken their turn and fit together. */
ds4p_status engine_decode_company(ds4p_engine *engine, ds4p_sequence *const *sequences,
                                  const ds4p_token *tokens, uint32_t count, ds4p_error *error);

/* Brings the report's `prompt_cache` up to date. */
void engine_count_cache(ds4p_engine *engine);

/* The engine's own memory on the main card. The first also points all into it, and the weights are
 * then to be loaded. */
ds4p_status engine_allocate_vram(ds4p_engine *engine, ds4p_error *error);
void engine_free_vram(ds4p_engine *engine);
ds4p_status engine_load_weights(ds4p_engine *engine, ds4p_error *error);

/* The engine's part of the pager's report. Any thread may call it. */
json_t *engine_report(void *handle);
