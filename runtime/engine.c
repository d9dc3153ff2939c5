/* Opens and closes an engine. */
#include "runtime/engine.h"

#include "base/clock.h"
#include "base/units.h"
#include "machine/devices.h"
#include "offload/engine_side.h"
#include "runtime/doctor/kernel_check.h"
#include "runtime/network/weights.h"
#include "runtime/plans.h"

#include <stdlib.h>

static const double FILL_POLL_SECONDS = 0.05;

static ds4p_status check_allocated(const ds4p_engine *engine, device_fault fault, size_t bytes,
                                   const char *purpose, ds4p_error *error) {
    if (!fault) return DS4P_OK;
    return fail(error, DS4P_NO_MEMORY,
                "could not allocate %s on %s for %s (%s). Close other programs that use the "
                "device, or lower --vram.",
                format_size(bytes).text, engine->device_info->id, purpose, fault);
}

static ds4p_status allocate(ds4p_engine *engine, size_t bytes, const char *purpose, void **memory,
                            ds4p_error *error) {
    device_fault fault = engine->device->backend->alloc(engine->device, bytes, memory);
    return check_allocated(engine, fault, bytes, purpose, error);
}

ds4p_status engine_allocate_vram(ds4p_engine *engine, ds4p_error *error) {
    const ds4p_engine_plan *plan = &engine->plan;
    device_fault fault = weights_allocate(engine->network, engine->device, &engine->weight_memory);
    TRY(check_allocated(engine, fault, plan->weight_bytes, "weights", error));
    TRY(allocate(engine, plan->state_bytes, "the context", &engine->state_memory, error));
    TRY(allocate(engine, plan->scratch_bytes, "scratch", &engine->scratch_memory, error));
    buffers_place(&engine->buffers, engine->network, &engine->moe, engine->state_memory,
                  engine->scratch_memory, engine->shared_memory);
    engine->pool.bounce = engine->buffers.logits;
    if (engine->stagger.twin) stagger_place(engine);
    return DS4P_OK;
}

void engine_free_vram(ds4p_engine *engine) {
    weights_free(engine->device, &engine->weight_memory);
    void **all[] = {&engine->state_memory, &engine->scratch_memory};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        if (*all[i]) engine->device->backend->free(engine->device, *all[i]);
        *all[i] = NULL;
    }
}

/* The context and the scratch cannot be cut, as the weights are. The pager tells of the spill. */
static void explain_large_piece(const ds4p_engine *engine) {
    const ds4p_engine_plan *plan = &engine->plan;
    struct device *device = engine->device;
    uint64_t largest = device->info.largest_allocation;
    bool is_context = plan->state_bytes > largest;
    uint64_t bytes = is_context ? plan->state_bytes : plan->scratch_bytes;
    struct device_usage usage;
    if (!largest || bytes <= largest || !engine->options.on_fallback ||
        device->backend->usage(device, &usage) || usage.spilled_bytes < bytes)
        return;
    ds4p_error notice;
    error_set(&notice, DS4P_FALLBACK,
              "the %s takes %s in one piece, and this driver keeps none above %s in VRAM. Update "
              "the driver, or lower %s.",
              is_context ? "context" : "scratch", format_size(bytes).text,
              format_size(largest).text, is_context ? "--ctx" : "--batch");
    engine->options.on_fallback(engine->options.user, notice.message);
}

static ds4p_status allocate_buffers(ds4p_engine *engine, ds4p_error *error) {
    const ds4p_engine_plan *plan = &engine->plan;
    struct buffers *buffers = &engine->buffers;
    struct device *device = engine->device;
    buffers_measure(buffers, engine->network, plan_workspace(plan, &engine->options, plan->batch));
    if (plan->borrowed_bytes) buffers_resize(buffers, engine->network, OWN_BATCH);
    TRY(check_device(
        device->backend->alloc_shared(device, buffers->shared.used, &engine->shared_memory),
        error));
    struct state_layout *state = &buffers->workspace.state;
    state->regions = calloc(state->region_count, sizeof *state->regions);
    if (!state->regions) return fail_out_of_memory(error);
    TRY(engine_allocate_vram(engine, error));
    explain_large_piece(engine);
    return check_device(device->backend->stream_create(device, &engine->stream), error);
}

static ds4p_status open_first_sequence(ds4p_engine *engine, ds4p_error *error) {
    struct context_pool *pool = &engine->pool;
    pool->device = engine->device;
    pool->stream = engine->stream;
    pool->layout = &engine->buffers.workspace.state;
    pool->context = engine->plan.context;
    pool->bounce_bytes = sizeof(float) * engine->buffers.logit_rows * engine->network->vocabulary;
    prompt_cache_init(&engine->cache, pool, engine->options.cache_bytes);
    TRY(ds4p_sequence_open(engine, &engine->first, error));
    engine->current = engine->first;
    return DS4P_OK;
}

static ds4p_status tune(ds4p_engine *engine, ds4p_prefetch prefetch, ds4p_switch cpu_experts,
                        ds4p_error *error) {
    const ds4p_model_info *info = &engine->model->info;
    bool can_miss = engine->plan.vram_slots <
                    info->total_experts + (engine->network->draft_head ? info->draft_experts : 0);
    bool wants_cpu = cpu_experts == DS4P_SWITCH_ON || (cpu_experts == DS4P_SWITCH_AUTO && can_miss);
    if (wants_cpu && engine->device_info->is_gpu && !engine->host)
        TRY(device_open_host(engine->handle, &engine->host, error));
    struct device *cpu = engine->host ? engine->host : engine->device;
    moe_tune(&engine->moe, prefetch, cpu_experts, wants_cpu ? cpu : NULL);
    return DS4P_OK;
}

static ds4p_status check_tuning(ds4p_prefetch prefetch, ds4p_switch cpu_experts,
                                ds4p_error *error) {
    if ((unsigned)prefetch > DS4P_PREFETCH_OFF)
        return fail(error, DS4P_INVALID, "%d is not a ds4p_prefetch.", (int)prefetch);
    if ((unsigned)cpu_experts > DS4P_SWITCH_OFF)
        return fail(error, DS4P_INVALID, "%d is not a ds4p_switch.", (int)cpu_experts);
    return DS4P_OK;
}

ds4p_status ds4p_engine_tune(ds4p_engine *engine, const ds4p_tuning *tuning, ds4p_error *error) {
    ds4p_tuning ours;
    TRY(struct_import(&ours, sizeof ours, tuning, error));
    TRY(check_tuning(ours.prefetch, ours.cpu_experts, error));
    TRY(tune(engine, ours.prefetch, ours.cpu_experts, error));
    pthread_mutex_lock(&engine->counters_lock);
    engine->options.prefetch = ours.prefetch;
    engine->options.cpu_experts = ours.cpu_experts;
    pthread_mutex_unlock(&engine->counters_lock);
    return DS4P_OK;
}

static ds4p_status vouch_for_kernels(const ds4p_engine *engine, ds4p_device *card,
                                     ds4p_error *error) {
    const ds4p_model *model = engine->model;
    if (engine->network->draft_head && model->head_file)
        TRY(kernels_vouch_for(card, model->head_file, error));
    return kernels_vouch_for(card, model->file, error);
}

static ds4p_status open_helpers(ds4p_engine *engine, ds4p_error *error) {
    for (uint32_t i = 0; i < engine->plan.helper_count; i++) {
        ds4p_device *card = ds4p_device_helper(engine->handle, i);
        TRY(vouch_for_kernels(engine, card, error));
        TRY(helper_card_open(&engine->helpers[i], device_of(card), engine->network,
                             &engine->plan.helpers[i], error));
    }
    return DS4P_OK;
}

ds4p_status engine_load_weights(ds4p_engine *engine, ds4p_error *error) {
    TRY(weights_load(engine->network, engine->model->file, engine->device, &engine->weight_memory,
                     &engine->progress, error));
    for (uint32_t i = 0; i < engine->plan.helper_count; i++) {
        if (pager_has_dropped(engine->pager, i + 1)) continue;
        engine->helpers[i].stream = pager_helper_stream(engine->pager, i + 1);
        TRY(helper_card_load(&engine->helpers[i], engine->network, error));
    }
    return DS4P_OK;
}

static ds4p_status open_pager(ds4p_engine *engine, ds4p_device *device, bool drafts_for_another,
                              ds4p_error *error) {
    ds4p_engine_options *options = &engine->options;
    ds4p_pager_options paging = plan_pager_options(&engine->plan, options);
    struct helper_budget helpers[DS4P_MAX_HELPERS];
    plan_helper_budgets(&engine->plan, options, helpers);
    paging.popularity = options->popularity;
    options->popularity = NULL;
    options->policy = NULL;
    options->helper_vram_bytes = NULL;
    options->helper_vram_slots = NULL;
    ds4p_layout layout = model_layout(engine->model, engine->plan.drafter);
    return pager_open_for_engine(device, &layout, &paging, drafts_for_another ? NULL : helpers,
                                 !drafts_for_another, &engine->pager, error);
}

/* Its model, options, progress and plan are set. */
static ds4p_status load(ds4p_engine *engine, ds4p_device *device, bool drafts_for_another,
                        ds4p_error *error) {
    const ds4p_model *model = engine->model;
    ds4p_engine_options *options = &engine->options;
    engine->drafting.mode =
        engine->plan.drafter == DS4P_DRAFTER_NONE ? DS4P_SWITCH_OFF : options->draft;
    engine->drafting.trained = trained_drafter_of(engine);
    TRY(moe_open(&engine->moe, engine->device, error));
    TRY(model_open_network(model, engine->plan.drafter, &engine->network, error));
    TRY(vouch_for_kernels(engine, device, error));
    TRY(allocate_buffers(engine, error));
    TRY(open_first_sequence(engine, error));
    TRY(open_helpers(engine, error));
    TRY(open_pager(engine, device, drafts_for_another, error));
    if (engine->network->tables.count > 0)
        TRY(table_reader_open(engine->network, engine->plan.batch,
                              pager_reads_by_uring(engine->pager), &engine->table_reader, error));
    TRY(model_file_check_paths(model->file, error));
    moe_connect(&engine->moe, engine->pager, engine->helpers, engine->plan.helper_count);
    TRY(tune(engine, options->prefetch, options->cpu_experts, error));
    /* What the plan has beyond the buffers' scratch is for staggering. */
    if (engine->plan.scratch_bytes > engine->buffers.workspace.scratch.used)
        TRY(stagger_open(engine, error));
    pager_add_engine_report(engine->pager, engine_report, engine);

    /* No token can come before these weights, so they have the disk to themselves. */
    TRY(engine_load_weights(engine, error));
    ds4p_pager_start_fill(engine->pager);
    pthread_mutex_lock(&engine->counters_lock);
    engine->counters.load_seconds = clock_seconds() - engine->opened_at;
    pthread_mutex_unlock(&engine->counters_lock);
    return DS4P_OK;
}

static ds4p_status create(const ds4p_model *model, ds4p_device *device, ds4p_engine **engine,
                          ds4p_error *error) {
    *engine = calloc(1, sizeof **engine);
    if (!*engine) return fail_out_of_memory(error);
    pthread_mutex_init(&(*engine)->counters_lock, NULL);
    TAILQ_INIT(&(*engine)->pool.sequences);
    (*engine)->model = model;
    (*engine)->handle = device;
    (*engine)->device = device_of(device);
    (*engine)->device_info = ds4p_device_describe(device);
    (*engine)->opened_at = clock_seconds();
    return DS4P_OK;
}

static void tell_of_forgone_drafter(const ds4p_engine *engine, const ds4p_error *cause) {
    if (cause->status == DS4P_OK || !engine->options.on_fallback) return;
    ds4p_error notice;
    error_set(&notice, cause->status, "%s: %s",
              engine->plan.drafter == DS4P_DRAFTER_NONE ? "no tokens are drafted"
                                                        : "the model's draft head is left out",
              cause->status == DS4P_NO_MEMORY
                  ? "memory is too short. Raise --vram, or give --draft off."
                  : cause->message);
    engine->options.on_fallback(engine->options.user, notice.message);
}

static ds4p_status plan_and_load(ds4p_engine *engine, ds4p_device *device,
                                 const ds4p_engine_options *given, ds4p_error *error) {
    ds4p_engine_options *options = &engine->options;
    TRY(struct_import(options, sizeof *options, given, error));
    TRY(check_tuning(options->prefetch, options->cpu_experts, error));
    engine->progress = (struct progress){.callback = options->on_progress, .user = options->user};
    struct hardware hardware = hardware_of(device);
    struct plans plans;
    TRY(plans_make(engine->model, &hardware, options, &plans, error));
    engine->plan = plans.own;
    tell_of_forgone_drafter(engine, &plans.forgone);
    if (engine->plan.drafter == DS4P_DRAFTER_MODEL) {
        ds4p_engine **drafter = &engine->draft_model.engine;
        TRY(create(engine->model->draft_model, device, drafter, error));
        (*drafter)->options = plans.drafter_options;
        (*drafter)->plan = plans.of_drafter;
        (*drafter)->progress = draft_model_progress(engine);
        TRY(load(*drafter, device, true, error));
    }
    return load(engine, device, false, error);
}

ds4p_status ds4p_engine_open(const ds4p_model *model, ds4p_device *device,
                             const ds4p_engine_options *options, ds4p_engine **engine,
                             ds4p_error *error) {
    TRY(create(model, device, engine, error));
    ds4p_status status = plan_and_load(*engine, device, options, error);
    if (status != DS4P_OK) {
        ds4p_engine_close(*engine);
        *engine = NULL;
    }
    return status;
}

const ds4p_engine_plan *ds4p_engine_describe(const ds4p_engine *engine) {
    return &engine->plan;
}

ds4p_status ds4p_engine_wait_fill(ds4p_engine *engine, ds4p_error *error) {
    TRY(ds4p_engine_wake(engine, error));
    if (engine->draft_model.engine) TRY(ds4p_engine_wait_fill(engine->draft_model.engine, error));
    uint64_t done, total;
    do {
        TRY(ds4p_pager_wait_fill(engine->pager, FILL_POLL_SECONDS, &done, &total, error));
        TRY(progress_tell(&engine->progress, DS4P_STAGE_EXPERTS, done, total, error));
    } while (done < total);
    return DS4P_OK;
}

void ds4p_engine_count_uses(ds4p_engine *engine, uint64_t *uses) {
    ds4p_pager_count_uses(engine->pager, uses);
}

ds4p_status ds4p_engine_start_trace(ds4p_engine *engine, const char *path, ds4p_error *error) {
    TRY(pager_start_trace(engine->pager, path, ds4p_model_describe(engine->model)->name, error));
    engine->drafting.is_traced = true;
    return DS4P_OK;
}

ds4p_status ds4p_engine_end_trace(ds4p_engine *engine, ds4p_error *error) {
    engine->drafting.is_traced = false;
    return pager_end_trace(engine->pager, error);
}

void ds4p_engine_close(ds4p_engine *engine) {
    if (!engine) return;
    struct device *device = engine->device;
    const struct backend *backend = device->backend;
    ds4p_pager_close(engine->pager);
    table_reader_close(engine->table_reader);
    ds4p_engine_close(engine->draft_model.engine);
    if (engine->stream) backend->stream_destroy(device, engine->stream);
    moe_close(&engine->moe, device);
    stagger_close(&engine->stagger, device);
    engine_free_vram(engine);
    if (engine->shared_memory) backend->free_shared(device, engine->shared_memory);
    if (engine->host) engine->host->backend->close(engine->host);
    for (int i = 0; i < DS4P_MAX_HELPERS; i++) helper_card_close(&engine->helpers[i]);
    engine->first = NULL;
    while (!TAILQ_EMPTY(&engine->pool.sequences))
        ds4p_sequence_close(TAILQ_FIRST(&engine->pool.sequences));
    prompt_cache_free(&engine->cache);
    free(engine->buffers.workspace.state.regions);
    network_close(engine->network);
    pthread_mutex_destroy(&engine->counters_lock);
    free(engine);
}
