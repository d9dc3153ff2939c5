/* The engine's state, for the files that open it, evaluate with it and report on it. */
#pragma once

#include "runtime/buffers.h"
#include "runtime/drafting/drafting.h"
#include "runtime/latency.h"
#include "runtime/model.h"
#include "runtime/network/progress.h"
#include "runtime/sequence/sequence.h"
#include "runtime/stagger.h"
#include "runtime/trained_drafter.h"

#include <jansson.h>
#include <pthread.h>

struct phase_counters {
    uint64_t tokens, cpu_experts, split_experts, launches;
    struct timeline timeline;
};

/* As of the end of the latest chunk. */
struct engine_counters {
    struct phase_counters phases[2]; /* by ds4p_phase */
    struct latencies latencies;      /* of decoded tokens */
    struct moe_counters moe;
    struct draft_counters draft;
    struct sequence_counters sequence; /* as of the latest prompt */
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
    void *weight_memory, *state_memory, *scratch_memory, *shared_memory;
    struct buffers buffers;
    struct moe moe;

    struct drafting drafting;
    struct draft_model draft_model;
    struct stagger stagger;
    struct sequence sequence; /* without the drafts that have not been kept */
    const float *logits;      /* NULL while the sequence is empty */

    double opened_at;
    pthread_mutex_t counters_lock; /* held to write them, and by other threads to read them */
    struct engine_counters counters;
};

/* Checks that these are tokens of the model, and fit in the context after `position` others. */
ds4p_status engine_check_tokens(const ds4p_engine *engine, const ds4p_token *tokens, size_t count,
                                uint32_t position, ds4p_error *error);

/* A step of one token at the sequence's end, as decoding would take it. `timeline` may be NULL if
 * it is never waited for. */
struct step engine_decoding_step(ds4p_engine *engine, struct timeline *timeline);

/* Takes back any drafts that have not been kept, so that the device has the sequence's state. After
 * a failure the sequence is empty. */
ds4p_status engine_reject_drafts(ds4p_engine *engine, ds4p_error *error);

/* The engine's part of the pager's report. Any thread may call it. */
json_t *engine_report(void *handle);
