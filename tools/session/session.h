/* A model on a device, for the commands that evaluate one. The steps, in order:
 *
 *     session_open_model    reads the header
 *     session_plan          opens the device and plans; may be repeated with another context
 *     session_load          prints the plan and loads
 *     session_eval ...
 *     session_finish        after any of them, even one that failed */
#pragma once

#include "ds4pager/engine.h"
#include "tools/io/progress.h"
#include "tools/session/hot_list.h"
#include "tools/session/model_source.h"
#include "tools/session/saves.h"

#include <jansson.h>
#include <stdatomic.h>

struct session_settings {
    struct model_source model;
    const char *device, *policy, *stats_json, *hot_list, *trace_out;
    struct integer context, batch, micro_batch, threads, ram, ram_slots;
    struct integer vram[MOST_CARDS], vram_slots[MOST_CARDS];
    int cpu_experts, draft; /* each a ds4p_switch */
    int prefetch;           /* a ds4p_prefetch */
    int io;                 /* a ds4p_io */
    bool strict, no_rounding, wait_fill;
};

/* Values of the engine's `cache_bytes`, to which zero means its default. */
#define NO_CACHE ((uint64_t)1)
#define ENDLESS_CACHE ((uint64_t)INT64_MAX)

/* The model's own options are model_source_options. */
extern const struct option_spec session_options[];

/* What is going on now, for reports, which another thread makes. */
struct activity {
    _Atomic uint64_t prompt_tokens, prompt_tokens_read; /* beyond those reused */
    _Atomic uint64_t requests_waiting;
    _Atomic uint64_t loaded_bytes, bytes_to_load; /* of the weights, or else the experts */
    atomic_bool loads_experts, is_asleep;
};

/* How another thread follows one request, and stops it. */
struct watch {
    _Atomic uint64_t prompt_tokens, prompt_tokens_read; /* as in struct activity */
    atomic_bool is_cancelled;
    struct progress progress; /* the engine's thread has this */
};

/* Set `settings` and zero the rest. It must not move once planned. */
struct session {
    const struct session_settings *settings;
    ds4p_model *model;
    ds4p_device *device;
    ds4p_engine *engine;
    uint64_t cache_bytes;      /* set before planning, by a command that holds conversations */
    const struct saves *saves; /* likewise, or NULL */
    ds4p_engine_options options;
    uint64_t helper_vram_bytes[DS4P_MAX_HELPERS];
    uint32_t helper_vram_slots[DS4P_MAX_HELPERS];
    ds4p_engine_plan plan;
    struct hot_list hot_list;
    bool is_benchmark;        /* a hot list is then read only if it is named, and never changed */
    bool has_traced;          /* a second load would overwrite the trace */
    char *machine;            /* JSON text, which the engine's reporting thread reads */
    struct progress progress; /* the engine's work shows in it while a task is begun */
    struct activity activity;
    ds4p_stage stage;
    uint64_t tokens_before, tokens_in_task; /* if the task is more than one evaluation */
    struct watch *watch; /* of the request that the engine is working for, or NULL */
};

/* Checks that the files to be written can be, and are not one another, `input` or `output`. Either
 * of those may be NULL. */
enum outcome session_check_outputs(const struct session_settings *settings, const char *input,
                                   const char *output);

enum outcome session_open_model(struct session *session);
/* A `context` of zero leaves it to the engine. */
enum outcome session_plan(struct session *session, uint32_t context);
enum outcome session_load(struct session *session);
enum outcome session_eval(struct session *session, const ds4p_batch *batch);

/* Saves what a later start should know: the hot list, and the conversations. */
void session_save(struct session *session);

/* The counters so far, as a new reference. */
enum outcome session_report(struct session *session, json_t **report);
/* Closes the engine and the device, so that the session can be planned and loaded again. */
void session_unload(struct session *session);
/* After a fault: closes the model too, and opens it and the device anew, for planning. */
enum outcome session_reopen(struct session *session);

/* The first two parts of session_plan(). */
enum outcome session_open_device(struct session *session);
enum outcome session_set_options(struct session *session, uint32_t context, uint32_t cards);

/* What a report's `run.stop` calls an outcome. */
const char *session_stop_reason(enum outcome outcome);

/* Prints a summary and saves the counters, unless the command failed before the model had loaded;
 * then closes everything. `run` joins the report, and its reference is taken. Returns the command's
 * `outcome`, or a failure to save. */
enum outcome session_finish(struct session *session, enum outcome outcome, json_t *run);
