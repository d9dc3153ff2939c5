/* The engine's state, for the files that open it, evaluate with it and report on it. */
#pragma once

#include "runtime/buffers.h"
#include "runtime/model.h"
#include "runtime/progress.h"

struct phase_counters {
    uint64_t tokens;
    double seconds;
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
    void *weight_memory, *state_memory, *scratch_memory, *shared_memory;
    struct buffers buffers;

    uint32_t position;
    const float *logits; /* NULL while the sequence is empty */

    struct phase_counters phases[2]; /* by ds4p_phase */
    double opened_at, load_seconds, first_token_seconds;
};
