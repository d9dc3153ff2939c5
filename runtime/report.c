/* Adds what the engine knows to the pager's report. docs/stats.md describes the keys. */
#include "base/json.h"
#include "runtime/engine.h"
#include "runtime/hardware.h"

#include <string.h>

static json_int_t integer(uint64_t value) {
    return (json_int_t)value;
}

/* JSON holds only valid UTF-8, and a name from a file may be anything. */
static json_t *text(const char *string) {
    json_t *valid = json_string(string);
    return valid ? valid : json_string(gguf_printable(string).text);
}

static json_t *phase_report(const struct phase_counters *phase) {
    double seconds = timeline_total(&phase->timeline);
    return json_pack("{sI sf sf sI sI sI s{sI sI sf}}", "tokens", integer(phase->tokens), "seconds",
                     seconds, "tokens_per_s", seconds > 0 ? (double)phase->tokens / seconds : 0.0,
                     "cpu_experts", integer(phase->cpu_experts), "split_experts",
                     integer(phase->split_experts), "launches", integer(phase->launches), "table",
                     "rows", integer(phase->table.rows), "rows_ahead",
                     integer(phase->table.rows_ahead), "wait_s", phase->table.wait_seconds);
}

static json_t *decode_report(const struct engine_counters *counters) {
    const struct phase_counters *phase = &counters->phases[DS4P_PHASE_DECODE];
    const double *seconds = phase->timeline.seconds;
    const struct latencies *latencies = &counters->latencies;
    json_t *report = phase_report(phase);
    // clang-format off
    json_object_update_new(report, json_pack("{s{sf sf sf sf sf} s{sf sf sf sf}}",
        "time_s",
            "device", seconds[TIME_DEVICE],
            "copies", seconds[TIME_COPIES],
            "disk", seconds[TIME_DISK],
            "cpu_experts", seconds[TIME_CPU_EXPERTS],
            "other", seconds[TIME_OTHER],
        "latency_s",
            "p50", latencies_quantile(latencies, 0.5),
            "p90", latencies_quantile(latencies, 0.9),
            "p99", latencies_quantile(latencies, 0.99),
            "max", latencies->longest));
    // clang-format on
    return report;
}

static json_t *guesses_report(const struct moe_counters *counters) {
    return json_pack("{sI sI sI sI}", "right", integer(counters->right_guesses), "wrong",
                     integer(counters->wrong_guesses), "missed", integer(counters->missed_guesses),
                     "tokens_acted_on", integer(counters->tokens_prefetching));
}

static json_t *draft_report(const struct draft_counters *counters) {
    return json_pack("{sI sI sI sI sf sf}", "staggered", integer(counters->staggered), "proposed",
                     integer(counters->proposed), "kept", integer(counters->kept), "passes",
                     integer(counters->passes), "drafter_s", counters->drafter_seconds, "saved_s",
                     counters->saved_seconds);
}

void engine_count_cache(ds4p_engine *engine) {
    const struct prompt_cache *cache = &engine->cache;
    pthread_mutex_lock(&engine->counters_lock);
    engine->counters.cache = (struct prompt_cache_counters){
        cache->reused_tokens, cache->tokens_from_disk, cache->bytes, cache->held_count};
    pthread_mutex_unlock(&engine->counters_lock);
}

static json_t *cache_report(const ds4p_engine *engine,
                            const struct prompt_cache_counters *counters) {
    return json_pack("{sI si sI sI sI sI}", "reused_tokens", integer(counters->reused_tokens),
                     "conversations", counters->held, "bytes", integer(counters->bytes), "budget",
                     integer(engine->cache.budget), "tokens_from_disk",
                     integer(counters->tokens_from_disk), "saves",
                     integer(engine->cache.archive.writer.published));
}

static json_t *sequences_report(const struct engine_counters *counters) {
    return json_pack("{sI sI sI sI}", "shared_passes", integer(counters->shared_passes),
                     "staggered_passes", integer(counters->staggered_passes), "shared_tokens",
                     integer(counters->shared_tokens), "parked", integer(counters->parkings));
}

static json_t *drafter_report(const ds4p_model_info *model) {
    if (!model->drafter) return NULL;
    return json_pack("{so si si sI sI}", "name", text(model->drafter), "layers",
                     model->draft_layers, "total_experts", model->draft_experts, "expert_bytes",
                     integer(model->draft_expert_bytes), "dense_bytes",
                     integer(model->draft_dense_bytes));
}

static json_t *model_report(const ds4p_model_info *model) {
    return json_pack("{so ss si si si si si sI sI sI sI sI sI si so*}", "name", text(model->name),
                     "architecture", model->architecture, "layers", model->layers, "blocks",
                     model->blocks, "experts", model->experts, "total_experts",
                     model->total_experts, "top_k", model->top_k, "file_bytes",
                     integer(model->file_bytes), "expert_bytes", integer(model->expert_bytes),
                     "expert_parameters", integer(model->expert_parameters), "dense_bytes",
                     integer(model->dense_bytes), "dense_parameters",
                     integer(model->dense_parameters), "table_bytes", integer(model->table_bytes),
                     "operations", model->operations, "drafter", drafter_report(model));
}

/* The driver's figure is then of both. */
static bool is_its_own_helper(const ds4p_engine *engine) {
    for (uint32_t i = 0; i < engine->plan.helper_count; i++)
        if (strcmp(engine->helpers[i].device->info.id, engine->device_info->id) == 0) return true;
    return false;
}

static json_t *device_report(const ds4p_engine *engine, bool is_asleep) {
    const ds4p_device_info *info = engine->device_info;
    json_t *report = json_pack("{ss so ss}", "id", info->id, "name", text(info->name),
                               "architecture", info->architecture);
    struct device_usage usage;
    if (engine->device->backend->usage(engine->device, &usage) != NULL) return report;
    json_object_set_new(report, "peak_bytes", json_integer(integer(usage.peak_allocated_bytes)));
    if (info->is_gpu)
        json_object_set_new(report, "spilled_bytes", json_integer(integer(usage.spilled_bytes)));
    if (usage.budget_bytes)
        json_object_set_new(report, "budget_bytes", json_integer(integer(usage.budget_bytes)));
    /* While the system's budget holds, nothing is freed as long as an engine is awake, so the
     * driver's figure now is its peak. */
    if (info->is_gpu && !is_asleep && !is_its_own_helper(engine) &&
        usage.budget_bytes == info->budget_bytes && usage.free_bytes <= info->free_bytes)
        json_object_set_new(
            report, "peak_driver_bytes",
            json_integer(integer(card_context_bytes(info) + info->free_bytes - usage.free_bytes)));
    return report;
}

struct field {
    const char *key;
    uint64_t value;
};

static json_t *object_of(const struct field *fields, size_t count) {
    json_t *object = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, fields[i].key, json_integer(integer(fields[i].value)));
    return object;
}

static json_t *helper_plan_report(const ds4p_helper_plan *plan) {
    const struct field fields[] = {
        {"vram_budget", plan->vram_budget},   {"vram_bytes", plan->vram_bytes},
        {"weight_bytes", plan->weight_bytes}, {"scratch_bytes", plan->scratch_bytes},
        {"driver_bytes", plan->driver_bytes}, {"vram_slot_bytes", plan->vram_slot_bytes},
        {"vram_slots", plan->vram_slots}};
    return object_of(fields, sizeof fields / sizeof *fields);
}

static json_t *plan_report(const ds4p_engine_plan *plan) {
    const struct field fields[] = {{"context", plan->context},
                                   {"batch", plan->batch},
                                   {"vram_budget", plan->vram_budget},
                                   {"vram_bytes", plan->vram_bytes},
                                   {"weight_bytes", plan->weight_bytes},
                                   {"state_bytes", plan->state_bytes},
                                   {"scratch_bytes", plan->scratch_bytes},
                                   {"driver_bytes", plan->driver_bytes},
                                   {"vram_slot_bytes", plan->vram_slot_bytes},
                                   {"borrowed_bytes", plan->borrowed_bytes},
                                   {"vram_slots", plan->vram_slots},
                                   {"ram_budget", plan->ram_budget},
                                   {"ram_slot_bytes", plan->ram_slot_bytes},
                                   {"ram_slots", plan->ram_slots},
                                   {"draft_model_vram_bytes", plan->draft_model_vram_bytes},
                                   {"draft_model_ram_bytes", plan->draft_model_ram_bytes},
                                   {"draft_model_cache_bytes", plan->draft_model_cache_bytes},
                                   {"host_vram_bytes", plan->host_vram_bytes},
                                   {"unpinned_bytes", plan->unpinned_bytes},
                                   {"withheld_bytes", plan->withheld_bytes}};
    static const char *const drafters[] = {"none", "lookup", "head", "model"};
    json_t *report = object_of(fields, sizeof fields / sizeof *fields), *helpers = json_array();
    for (uint32_t i = 0; i < plan->helper_count && i < DS4P_MAX_HELPERS; i++)
        helpers = report_append(helpers, helper_plan_report(&plan->helpers[i]));
    json_object_set_new(report, "helpers", helpers);
    if ((unsigned)plan->drafter <= DS4P_DRAFTER_MODEL)
        json_object_set_new(report, "drafter", json_string(drafters[plan->drafter]));
    return report;
}

static json_t *settings_report(const ds4p_engine *engine, const ds4p_engine_options *options) {
    static const char *const prefetch_names[] = {"auto", "exact", "off"};
    static const char *const switch_names[] = {"auto", "on", "off"};
    json_t *report =
        json_pack("{ss ss ss sb sb si}", "draft", switch_names[options->draft], "prefetch",
                  prefetch_names[options->prefetch], "cpu_experts",
                  switch_names[options->cpu_experts], "strict", options->strict, "no_rounding",
                  options->no_rounding, "threads", engine->device_info->threads);
    const struct degradation *degradation = moe_degradation(&engine->moe);
    if (degradation)
        json_object_set_new(
            report, "degraded_guesses",
            json_pack("{sf sf}", "recall", degradation->recall, "waste", degradation->waste));
    return report;
}

json_t *engine_report(void *handle) {
    ds4p_engine *engine = handle;
    pthread_mutex_lock(&engine->counters_lock);
    struct engine_counters counters = engine->counters;
    ds4p_engine_options options = engine->options;
    pthread_mutex_unlock(&engine->counters_lock);
    // clang-format off
    return json_pack("{so so sf sf so so s{sf} so so s{sb sI} so so so so}",
        "decode", decode_report(&counters),
        "prefill", phase_report(&counters.phases[DS4P_PHASE_PREFILL]),
        "load_s", counters.load_seconds,
        "first_token_s", counters.first_token_seconds,
        "guesses", guesses_report(&counters.moe),
        "draft", draft_report(&counters.draft),
        "cpu", "bytes_per_s", counters.moe.cpu_bytes_per_second,
        "prompt_cache", cache_report(engine, &counters.cache),
        "sequences", sequences_report(&counters),
        "sleep", "is_asleep", counters.is_asleep, "count", integer(counters.sleeps),
        "model", model_report(&engine->model->info),
        "device", device_report(engine, counters.is_asleep),
        "plan", plan_report(&engine->plan),
        "settings", settings_report(engine, &options));
    // clang-format on
}

ds4p_status ds4p_engine_report(ds4p_engine *engine, char **json, ds4p_error *error) {
    return ds4p_pager_report(engine->pager, json, error);
}

void ds4p_engine_extend_report(ds4p_engine *engine, ds4p_report_extension *extension, void *user) {
    ds4p_pager_extend_report(engine->pager, extension, user);
}

ds4p_status ds4p_engine_plan_report(const ds4p_model *model, const ds4p_engine_plan *plan,
                                    char **json, ds4p_error *error) {
    ds4p_engine_plan ours;
    TRY(struct_import(&ours, sizeof ours, plan, error));
    return report_print(
        json_pack("{so so}", "model", model_report(&model->info), "plan", plan_report(&ours)), json,
        error);
}
