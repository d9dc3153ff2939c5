/* ds4-pager plan: where the memory would go and the speed to expect, from a model's header, on
 * this machine or on one that options describe. */
#include "base/units.h"
#include "tools/cli/command.h"
#include "tools/machine/machine.h"
#include "tools/report/estimate.h"
#include "tools/report/query.h"
#include "tools/report/store.h"
#include "tools/session/context.h"
#include "tools/session/conversation_settings.h"
#include "tools/session/session.h"

#include <math.h>
#include <string.h>

#define GIB (INT64_C(1) << 30)

/* What a described machine is already using, before a model is loaded. */
static const int64_t DRIVER_VRAM_BYTES = GIB / 2, SYSTEM_RAM_BYTES = 3 * GIB;

/* A desktop's. An AVX2 core multiplies by about this many quantised weights a second. */
static const double TYPICAL_CORES = 8, CORE_PARAMETERS_PER_SECOND = 10e9;
static const double TYPICAL_COPY_RATE = 26e9;
static const double TYPICAL_LAUNCH_SECONDS = 4e-6, TYPICAL_ROUND_TRIP_SECONDS = 15e-6;

struct settings {
    struct session_settings session;
    struct conversation_settings conversation; /* only its cache takes memory */
    struct integer gpu_memory[MOST_CARDS], system_memory;
    struct real vram_rate, copy_rate[MOST_CARDS], ram_rate, cpu_rate, read_rate;
    bool json;
};

#define FIELD(name) .offset = offsetof(struct settings, name)
#define RATE(name) OPTION_REAL, FIELD(name), .max = 1000000

// clang-format off
static const struct option_spec options[] = {
    {{"--gpu-memory"}, "SIZE", OPTION_SIZE, FIELD(gpu_memory), .per_card = true, .needs_unit = true,
     .help = "plan for a card with this much, such as 24G; or for several: 24G,16G"},
    {{"--system-memory"}, "SIZE", OPTION_SIZE, FIELD(system_memory), .needs_unit = true,
     .help = "plan for a computer with this much, such as 64G"},
    {{"--vram-bandwidth"}, "GB/S", RATE(vram_rate), .help = "the card's memory, such as 960"},
    {{"--pcie-bandwidth"}, "GB/S", RATE(copy_rate), .per_card = true,
     .help = "of each card: about 13 for PCIe 3 x16, 26 for PCIe 4 and 54 for PCIe 5"},
    {{"--ram-bandwidth"}, "GB/S", RATE(ram_rate),
     .help = "about 40 for two channels of DDR4, and 70 for DDR5"},
    {{"--cpu-bandwidth"}, "GB/S", RATE(cpu_rate),
     .help = "how fast the CPU computes experts; default: from -t and the RAM's"},
    {{"--disk-bandwidth"}, "GB/S", RATE(read_rate),
     .help = "about 3 for a PCIe 3 SSD, and 6 for PCIe 4"},
    OPTIONS_END,
};

static const struct option_spec cache_options[] = {
    {{"--cache-ram"}, "SIZE", OPTION_SIZE, FIELD(conversation.cache_ram), .min = -1,
     .help = "leave room for a prompt cache of this size, as `chat` and `serve` do"},
    OPTIONS_END,
};

static const struct option_spec output_options[] = {
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "print it as JSON"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {
    {"Model (its header is enough, and all that -hf fetches)", model_source_options,
     FIELD(session.model)},
    {"Another machine", options, 0},
    {"Memory and speed, as for `run`", session_options, FIELD(session)},
    {"Conversations", cache_options, 0},
    {"Output", output_options, 0},
    {0},
};

struct planning {
    const struct settings *settings;
    struct session session;
    bool other_card, other_host;
    json_t *report;
};

/* ---- Memory ---- */

static enum outcome open_header(struct session *session) {
    const struct session_settings *settings = session->settings;
    return model_source_open_header(&settings->model, settings->draft != DS4P_SWITCH_OFF,
                                    &session->model);
}

/* Card 0 is the device itself. NULL past its last helper. */
static const ds4p_device_info *card_of(const ds4p_device *device, uint32_t card) {
    const ds4p_device *own = card ? ds4p_device_helper(device, card - 1) : device;
    return own ? ds4p_device_describe(own) : NULL;
}

static bool exceeds_cards(const struct integer *budgets, const ds4p_device *device) {
    for (uint32_t card = 0; card < option_cards(budgets); card++) {
        const ds4p_device_info *own = card_of(device, card);
        if (!own || (uint64_t)budgets[card].value > own->free_bytes) return true;
    }
    return false;
}

/* A budget that this machine cannot meet describes another, which just can. */
static enum outcome choose_machine(struct planning *planning) {
    const struct settings *settings = planning->settings;
    planning->other_card = settings->gpu_memory[0].given;
    planning->other_host = settings->system_memory.given ||
                           (uint64_t)settings->session.ram.value > ds4p_available_ram();
    if (planning->other_card && planning->other_host) return DONE;
    TRY(session_open_device(&planning->session));
    const ds4p_device_info *device = ds4p_device_describe(planning->session.device);
    const struct integer *budget = settings->session.vram;
    planning->other_card |=
        exceeds_cards(budget, planning->session.device) ||
        (budget->given && !device->is_gpu && (planning->other_host || settings->vram_rate.given));
    if (settings->system_memory.given && !planning->other_card && device->shares_host_memory)
        return misused("this machine has no discrete card, so describe one with --gpu-memory.");
    planning->other_host &= planning->other_card || !device->shares_host_memory;
    return DONE;
}

static uint64_t less(int64_t amount, int64_t taken) {
    return amount - (taken < amount / 2 ? taken : amount / 2);
}

static uint32_t cards_named(const char *devices) {
    uint32_t count = 1;
    for (; devices && *devices; devices++) count += *devices == ',' || *devices == '/';
    return count;
}

/* What `chat` and `serve` would take. */
static void add_conversation(const struct planning *planning, const ds4p_machine *machine) {
    uint64_t cache = conversation_cache_bytes(&planning->settings->conversation);
    ds4p_engine_plan plan = affordable_plan(&planning->session, machine, cache);
    if (planning->settings->conversation.cache_ram.given)
        review_cache_room(&planning->session, machine);
    // clang-format off
    json_object_update_new(planning->report, json_pack("{s{sI sI sI sI sI sI} s{sI}}",
        "conversation",
            "context", (json_int_t)plan.context,
            "state_bytes", (json_int_t)plan.state_bytes,
            "vram_slots", (json_int_t)plan.vram_slots,
            "ram_budget", (json_int_t)plan.ram_budget,
            "ram_slot_bytes", (json_int_t)plan.ram_slot_bytes,
            "ram_slots", (json_int_t)plan.ram_slots,
        "prompt_cache",
            "budget", (json_int_t)cache));
    // clang-format on
}

/* A card is as --gpu-memory says; else as its budget implies; else as this machine has it. */
static enum outcome describe_cards(const struct planning *planning, uint64_t *total_bytes,
                                   uint64_t *free_bytes, uint32_t *count) {
    const struct session_settings *session = &planning->settings->session;
    const struct integer *memories = planning->settings->gpu_memory;
    const ds4p_device *device = planning->session.device;
    *count = fmax(cards_named(session->device), option_cards(session->vram));
    if (memories[0].given &&
        option_cards(memories) < fmax(*count, option_cards(session->vram_slots)))
        return misused("--gpu-memory describes fewer cards than other options name. Give it a size "
                       "for each, as in 24G,16G.");
    if (memories[0].given) *count = option_cards(memories);
    for (uint32_t card = 0; card < *count; card++) {
        if (memories[0].given) {
            total_bytes[card] = memories[card].value;
            free_bytes[card] = less(memories[card].value, DRIVER_VRAM_BYTES);
        } else if (planning->other_card && session->vram[card].given) {
            total_bytes[card] = free_bytes[card] = session->vram[card].value;
        } else {
            const ds4p_device_info *own = card_of(device, card);
            total_bytes[card] = own->total_bytes;
            free_bytes[card] = own->free_bytes;
        }
    }
    return DONE;
}

static enum outcome plan_elsewhere(struct planning *planning) {
    const struct settings *settings = planning->settings;
    struct session *session = &planning->session;
    uint64_t total_bytes[MOST_CARDS] = {0}, free_bytes[MOST_CARDS] = {0};
    uint32_t cards;
    TRY(describe_cards(planning, total_bytes, free_bytes, &cards));
    ds4p_machine machine = {.size = sizeof machine,
                            .vram_bytes = total_bytes[0],
                            .free_vram_bytes = free_bytes[0],
                            .available_ram_bytes = ds4p_available_ram(),
                            .helper_count = cards - 1,
                            .helper_vram_bytes = total_bytes + 1,
                            .helper_free_vram_bytes = free_bytes + 1};
    if (settings->system_memory.given)
        machine.available_ram_bytes = less(settings->system_memory.value, SYSTEM_RAM_BYTES);
    else if (planning->other_host)
        machine.available_ram_bytes = settings->session.ram.value;

    json_int_t ram = settings->system_memory.given ? settings->system_memory.value
                                                   : (json_int_t)machine.available_ram_bytes;
    json_t *helpers = cards > 1 ? json_array() : NULL;
    for (uint32_t card = 1; card < cards; card++)
        json_array_append_new(helpers, json_integer((json_int_t)total_bytes[card]));
    json_object_set_new(planning->report, "described",
                        json_pack("{sI so* sI}", "vram_bytes", (json_int_t)machine.vram_bytes,
                                  "helper_vram_bytes", helpers, "ram_bytes", ram));
    TRY(session_set_options(session, settings->session.context.value, cards));
    ds4p_error error;
    TRY(outcome_of(ds4p_engine_make_plan_for(session->model, &machine, &session->options,
                                             &session->plan, &error),
                   &error));
    add_conversation(planning, &machine);
    return DONE;
}

static void name_cards(const ds4p_device *device, json_t *report) {
    json_t *cards = json_array();
    const ds4p_device_info *info;
    for (uint32_t card = 0; (info = card_of(device, card)); card++)
        json_array_append_new(cards, json_pack("{ss ss ss}", "id", info->id, "name", info->name,
                                               "architecture", info->architecture));
    json_object_set(report, "device", json_array_get(cards, 0));
    json_object_set_new(report, "cards", cards);
}

static enum outcome plan_memory(struct planning *planning) {
    struct session *session = &planning->session;
    if (planning->other_card || planning->other_host) {
        TRY(plan_elsewhere(planning));
    } else {
        TRY(session_plan(session, session->settings->context.value));
        const ds4p_device_info *device = ds4p_device_describe(session->device);
        if (device->fallback) console_complain("fallback: %s", device->fallback);
        if (device->unused) console_note("%s", device->unused);
        name_cards(session->device, planning->report);
        add_conversation(planning, NULL);
    }
    char *text;
    ds4p_error error;
    TRY(outcome_of(ds4p_engine_plan_report(session->model, &session->plan, &text, &error), &error));
    int missing = json_object_update_new(planning->report, json_loads(text, 0, NULL));
    ds4p_free(text);
    return missing ? out_of_memory() : DONE;
}

/* ---- Speed ---- */

/* As given; else as measured, if it is of this machine; else as is typical. */
static double settle(json_t *report, const char *key, struct real given, bool is_elsewhere,
                     double typical) {
    json_t *ceilings = query(report, "ceilings");
    double measured = is_elsewhere ? 0 : query_number(ceilings, key);
    double value = given.given ? given.value * 1e9 : measured > 0 ? measured : typical;
    json_object_set_new(ceilings, key, json_real(value));
    json_object_set_new(query(report, "ceiling_sources"), key,
                        json_string(given.given    ? "given"
                                    : measured > 0 ? "measured"
                                                   : "assumed"));
    return value;
}

/* Of a helper's ceilings, only its link's enters the estimate. */
static void settle_helpers(const struct planning *planning) {
    const json_t *measured = query(planning->report, "helper_ceilings");
    json_t *all = json_array(), *all_sources = json_array();
    for (uint32_t i = 0; i < planning->session.plan.helper_count; i++) {
        json_t *known = planning->other_card ? NULL : json_array_get(measured, i);
        json_t *card = json_pack("{so s{}}", "ceilings", known ? json_copy(known) : json_object(),
                                 "ceiling_sources");
        settle(card, "copy_bytes_per_s", planning->settings->copy_rate[i + 1], !known,
               TYPICAL_COPY_RATE);
        json_array_append(all, query(card, "ceilings"));
        json_array_append(all_sources, query(card, "ceiling_sources"));
        json_decref(card);
    }
    json_object_set_new(planning->report, "helper_ceilings", all);
    json_object_set_new(planning->report, "helper_ceiling_sources", all_sources);
}

static void settle_ceilings(const struct planning *planning) {
    const struct settings *settings = planning->settings;
    const struct session *session = &planning->session;
    json_t *report = planning->report;
    bool card = planning->other_card, host = planning->other_host;
    if (!card || !host)
        json_object_update_new(report, machine_measure(session->model, session->device, NULL));
    if (host) json_object_del(report, "host");

    const ds4p_model_info *model = ds4p_model_describe(session->model);
    const struct integer *threads = &settings->session.threads;
    double cpu = (threads->given ? (double)threads->value : TYPICAL_CORES) *
                 CORE_PARAMETERS_PER_SECOND *
                 ratio((double)model->expert_bytes, (double)model->expert_parameters);
    settle(report, "vram_bytes_per_s", settings->vram_rate, card, 800e9);
    settle(report, "copy_bytes_per_s", settings->copy_rate[0], card, TYPICAL_COPY_RATE);
    double ram = settle(report, "ram_bytes_per_s", settings->ram_rate, host, 60e9);
    settle(report, "cpu_expert_bytes_per_s", settings->cpu_rate, host || settings->ram_rate.given,
           fmin(cpu, ram));
    settle(report, "read_bytes_per_s", settings->read_rate, host, 3e9);
    settle(report, "launch_s", (struct real){0}, card, TYPICAL_LAUNCH_SECONDS);
    settle(report, "round_trip_s", (struct real){0}, card, TYPICAL_ROUND_TRIP_SECONDS);
    settle_helpers(planning);
}

/* ---- The command ---- */

static enum outcome check_settings(const struct settings *settings) {
    for (const struct option_spec *option = options; option->help; option++) {
        const struct real *rates = (const void *)((const char *)settings + option->offset);
        for (int i = 0; option->kind == OPTION_REAL && i < (option->per_card ? MOST_CARDS : 1); i++)
            if (rates[i].given && rates[i].value < 0.001)
                return misused("%s takes a speed above zero, in GB/s.", option->names[0]);
    }
    if (settings->session.stats_json || settings->session.trace_out)
        return misused("plan runs nothing, so it has no counters or trace to save. Use --json.");
    return model_source_check(&settings->session.model);
}

static enum outcome make_plan(struct planning *planning) {
    static const char *const switches[] = {"auto", "on", "off"};
    planning->report =
        json_pack("{si s{} s{} s{ss}}", "schema", 1, "ceilings", "ceiling_sources", "settings",
                  "cpu_experts", switches[planning->settings->session.cpu_experts]);
    if (!planning->report) return out_of_memory();
    TRY(open_header(&planning->session));
    TRY(choose_machine(planning));
    TRY(plan_memory(planning));
    uint32_t cards = 1 + planning->session.plan.helper_count;
    if (cards < MOST_CARDS && planning->settings->copy_rate[cards].given)
        return misused("--pcie-bandwidth has more values than there are cards. Describe each with "
                       "--gpu-memory, as in 24G,16G.");
    settle_ceilings(planning);
    estimate_add(planning->report);
    if (planning->settings->json) return report_show_json(planning->report);
    render_plan(planning->report, stdout);
    return DONE;
}

static enum outcome run_plan(const void *parsed) {
    const struct settings *settings = parsed;
    TRY(check_settings(settings));
    struct planning planning = {.settings = settings, .session.settings = &settings->session};
    if (settings->conversation.cache_ram.given)
        planning.session.cache_bytes = conversation_cache_bytes(&settings->conversation);
    enum outcome outcome = make_plan(&planning);
    json_decref(planning.report);
    session_unload(&planning.session);
    ds4p_model_close(planning.session.model);
    return outcome;
}

const struct command plan_command = {
    .name = "plan",
    .summary = "Show where memory would go and the speed to expect, on any machine",
    .usage = "-m MODEL [options]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .takes_llama_options = true,
    .run = run_plan,
};
