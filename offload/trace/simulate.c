/* Sets up the tiers that a trace is to be replayed through, and reports the outcome. */
#include "base/error.h"
#include "offload/counters/uses.h"
#include "offload/policy/belady.h"
#include "offload/trace/replay.h"

#include <stdlib.h>
#include <string.h>

struct simulation {
    const ds4p_trace *trace;
    ds4p_simulation_options options;
    const struct note *bytes; /* NULL if the trace does not give the experts' sizes */
    struct catalog catalog;
    struct budget budget;
    struct residency residency;
    struct replay_settings settings;
    struct replay_counts counts;
};

/* ---- Setting up ---- */

static ds4p_status make_catalog(struct simulation *simulation, ds4p_error *error) {
    const ds4p_trace_info *info = &simulation->trace->info;
    size_t keys = (size_t)info->layers * info->experts;
    ds4p_range *ranges = calloc(keys, sizeof *ranges);
    if (!ranges) return fail_out_of_memory(error);
    simulation->bytes = trace_find_note(simulation->trace, NOTE_BYTES);
    for (size_t key = 0; key < keys; key++)
        ranges[key].bytes = simulation->bytes ? simulation->bytes->numbers[key / info->experts] : 1;
    ds4p_layout layout = {.file_count = 1,
                          .layers = info->layers,
                          .experts = info->experts,
                          .top_k = info->top_k,
                          .parts = 1,
                          .ranges = ranges,
                          .experts_of_layer = info->experts_of_layer};
    ds4p_status status = catalog_init(&simulation->catalog, &layout, error);
    free(ranges);
    return status;
}

/* The recorded run's slots for each size class, or NULL. */
static const uint64_t *recorded_shares(const struct simulation *simulation, uint32_t store,
                                       uint32_t *total) {
    const struct note *note = trace_find_slots(simulation->trace, store);
    const struct catalog *catalog = &simulation->catalog;
    if (!note || note->count != catalog->class_count) return NULL;
    uint32_t sum = 0;
    for (size_t pool = 0; pool < note->count; sum += note->numbers[pool++])
        if (note->numbers[pool] > catalog->classes[pool].members) return NULL;
    *total = sum;
    return note->numbers;
}

/* `recorded` has the slots of each store; none after the last. */
static ds4p_status add_helpers(struct simulation *simulation, const uint32_t *recorded,
                               ds4p_error *error) {
    const uint32_t *slots = simulation->options.helper_vram_slots;
    uint32_t count = simulation->options.helper_count;
    if (count && !slots) return fail(error, DS4P_INVALID, "`helper_vram_slots` is NULL.");
    if (!count && !simulation->options.vram_slots) {
        slots = recorded + store_of_card(1);
        while (count < DS4P_MAX_HELPERS && slots[count]) count++;
    }
    for (uint32_t i = 0; i < count; i++)
        TRY(budget_add_helper(&simulation->budget, &simulation->catalog, 0, slots[i], error));
    return DS4P_OK;
}

/* `as_recorded` tells whether all the stores are as large as the recorded run's. */
static ds4p_status make_budget(struct simulation *simulation, bool *as_recorded,
                               ds4p_error *error) {
    const ds4p_simulation_options *asked = &simulation->options;
    uint32_t totals[MAX_STORES] = {[STORE_RAM] = UINT32_MAX};
    const uint64_t *shares[MAX_STORES];
    for (uint32_t store = 0; store < MAX_STORES; store++)
        shares[store] = recorded_shares(simulation, store, &totals[store]);
    ds4p_pager_options options = {
        .vram_slots = asked->vram_slots ? asked->vram_slots : totals[DS4P_TIER_VRAM],
        .ram_slots = asked->ram_slots ? asked->ram_slots : totals[DS4P_TIER_RAM]};
    if (!options.vram_slots)
        return fail(
            error, DS4P_INVALID,
            "the trace does not say how many experts the device held. Give --vram-slots N.");
    TRY(budget_init(&simulation->budget, &simulation->catalog, &options, error));
    TRY(add_helpers(simulation, totals, error));
    uint32_t stores = budget_stores(&simulation->budget);
    *as_recorded = stores == MAX_STORES || !shares[stores];
    for (uint32_t store = 0; store < stores; store++) {
        /* A budget in bytes is shared out a little differently from one in slots. */
        bool same = shares[store] && totals[store] == budget_of(&simulation->budget, store)->slots;
        for (uint32_t pool = 0; same && pool < simulation->catalog.class_count; pool++)
            simulation->budget.slots[store][pool] = shares[store][pool];
        *as_recorded &= same;
    }
    return DS4P_OK;
}

static ds4p_status run(struct simulation *simulation, ds4p_error *error) {
    const ds4p_simulation_options *options = &simulation->options;
    const struct policy *policy = &belady_policy;
    if ((!options->policy || strcmp(options->policy, policy->name) != 0) &&
        policy_find(options->policy, &policy, NULL) != DS4P_OK)
        return fail(error, DS4P_INVALID, "unknown policy \"%s\". Use " POLICY_NAMES "; or belady.",
                    options->policy);
    bool as_recorded;
    TRY(make_catalog(simulation, error));
    TRY(make_budget(simulation, &as_recorded, error));
    simulation->settings = (struct replay_settings){
        .follows_notes = as_recorded && simulation->trace->files == 1 && !options->cold,
        .on_host = options->cpu_experts};
    struct replay_counts *counts = &simulation->counts;
    counts->found = calloc(simulation->catalog.layers, sizeof *counts->found);
    if (!counts->found ||
        !residency_init(&simulation->residency, &simulation->catalog, &simulation->budget, policy))
        return fail_out_of_memory(error);
    return replay_trace(simulation->trace, &simulation->residency, simulation->settings, counts,
                        error);
}

/* ---- Reporting ---- */

static json_t *decode_report(const struct simulation *simulation) {
    const struct replay_counts *counts = &simulation->counts;
    uint64_t sum[DS4P_TIER_DISK + 1] = {0};
    for (uint32_t layer = 0; layer < simulation->catalog.layers; layer++)
        for (int tier = 0; tier <= DS4P_TIER_DISK; tier++) sum[tier] += counts->found[layer][tier];
    json_t *report =
        json_pack("{sI sf sI sI}", "tokens", (json_int_t)counts->tokens[DS4P_PHASE_DECODE],
                  "tokens_per_s", 0.0, "copies", (json_int_t)counts->moves[MOVE_UPLOAD],
                  "write_backs", (json_int_t)counts->moves[MOVE_WRITE_BACK]);
    if (json_object_update_new(report, report_uses(sum)) == 0) return report;
    json_decref(report);
    return NULL;
}

static json_t *layers_report(const struct simulation *simulation) {
    json_t *layers = json_array();
    for (uint32_t layer = 0; layer < simulation->catalog.layers; layer++)
        layers = report_append(layers, report_uses(simulation->counts.found[layer]));
    return layers;
}

static json_t *cards_report(const struct simulation *simulation) {
    json_t *cards = json_array();
    for (uint32_t card = 0; card < simulation->budget.cards; card++) {
        int slots = (int)budget_of(&simulation->budget, store_of_card(card))->slots;
        json_t *decode = report_card_tally(&simulation->counts.cards[card]);
        cards = report_append(cards, json_pack("{si so}", "slots", slots, "decode", decode));
    }
    return cards;
}

static json_int_t bytes_moved(const struct simulation *simulation, enum move_kind kind) {
    return simulation->bytes ? (json_int_t)simulation->counts.bytes_moved[kind] : 0;
}

static json_t *make_report(const struct simulation *simulation) {
    const struct catalog *catalog = &simulation->catalog;
    // clang-format off
    return json_pack("{si so s{sI sf} sf sI sI sI so so s{ss ss ss si si si si si si} s[]}",
        "schema", REPORT_SCHEMA,
        "decode", decode_report(simulation),
        "prefill",
            "tokens", (json_int_t)simulation->counts.tokens[DS4P_PHASE_PREFILL],
            "tokens_per_s", 0.0,
        "first_token_s", 0.0,
        "bytes_copied", bytes_moved(simulation, MOVE_UPLOAD),
        "bytes_read", bytes_moved(simulation, MOVE_READ),
        "bytes_written_back", bytes_moved(simulation, MOVE_WRITE_BACK),
        "cards", cards_report(simulation),
        "layers", layers_report(simulation),
        "settings",
            "policy", simulation->residency.policy->name,
            "start", simulation->settings.follows_notes ? "recorded" : "cold",
            "cpu_experts", simulation->settings.on_host ? "on" : "off",
            "vram_slots", (int)simulation->budget.plan.vram.slots,
            "ram_slots", (int)simulation->budget.plan.ram.slots,
            "layers", (int)catalog->layers,
            "experts", (int)catalog->experts,
            "total_experts", (int)catalog->total_experts,
            "top_k", (int)catalog->top_k,
        "fallbacks");
    // clang-format on
}

ds4p_status ds4p_simulate(const ds4p_trace *trace, const ds4p_simulation_options *options,
                          char **json, ds4p_error *error) {
    *json = NULL;
    struct simulation simulation = {.trace = trace};
    TRY(struct_import(&simulation.options, sizeof simulation.options, options, error));
    ds4p_status status = run(&simulation, error);
    if (status == DS4P_OK) status = report_print(make_report(&simulation), json, error);
    free(simulation.counts.found);
    residency_free(&simulation.residency);
    budget_free(&simulation.budget);
    catalog_free(&simulation.catalog);
    return status;
}
