/* The engine's state, for the files that open it, evaluate with it and report on it. */
#pragma once

#include "runtime/buffers.h"
#include "runtime/latency.h"
#include "runtime/model.h"
#include "runtime/progress.h"

#include <pthread.h>

struct phase_counters {
    uint64_t tokens, cpu_experts;
    struct timeline timeline;
};

/* As of the end of the latest chunk. */
struct engine_counters {
    struct phase_counters phases[2]; /* by ds4p_phase */
    struct latencies latencies;      /* of decoded tokens */
    struct guesses guesses;
    uint64_t tokens_prefetching;
    double cpu_bytes_per_second;
    double load_seconds, first_token_seconds;
};

struct ds4p_engine {
    const ds4p_model *model;
    const ds4p_device_info *device_info;
    struct device *device;
    ds4p_engine_options options; /* without its strings */
    struct progress progress;
    ds4p_plan plan;

    struct network *network;
    ds4p_pager *pager;
    struct stream *stream;
    struct device *helper; /* the CPU beside a card, or NULL */
    void *weight_memory, *state_memory, *scratch_memory, *shared_memory;
    struct buffers buffers;

    uint32_t position;
    const float *logits; /* NULL while the sequence is empty */

    double opened_at;
    pthread_mutex_t counters_lock; /* held to write them, and by other threads to read them */
    struct engine_counters counters;
};
