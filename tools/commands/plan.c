/* ds4-pager plan: where the memory would go and the speed to expect, from a model's header, on
 * this machine or on one that options describe. */
#include "tools/command.h"
#include "tools/hub/hub.h"
#include "tools/machine.h"
#include "tools/report/estimate.h"
#include "tools/report/query.h"
#include "tools/report/store.h"
#include "tools/session.h"
#include "tools/units.h"

#include <math.h>
#include <string.h>

#define GIB (INT64_C(1) << 30)

/* What a described machine is already using, before a model is loaded. */
static const int64_t DRIVER_VRAM_BYTES = GIB / 2, SYSTEM_RAM_BYTES = 3 * GIB;

/* A desktop's. An AVX2 core multiplies by about this many quantised weights a second. */
static const double TYPICAL_CORES = 8, CORE_PARAMETERS_PER_SECOND = 10e9;
static const double TYPICAL_LAUNCH_SECONDS = 4e-6, TYPICAL_ROUND_TRIP_SECONDS = 15e-6;

struct settings {
    struct session_settings session;
    struct integer gpu_memory, system_memory;
    struct real vram_rate, copy_rate, ram_rate, cpu_rate, read_rate;
    bool json;
};

#define FIELD(name) .offset = offsetof(struct settings, name)
#define RATE(name) OPTION_REAL, FIELD(name), .max = 1000000

// clang-format off
static const struct option_spec options[] = {
    {{"--gpu-memory"}, "SIZE", OPTION_SIZE, FIELD(gpu_memory),
     .help = "plan for a card with this much, such as 24G"},
    {{"--system-memory"}, "SIZE", OPTION_SIZE, FIELD(system_memory),
     .help = "plan for a computer with this much, such as 64G"},
    {{"--vram-bandwidth"}, "GB/S", RATE(vram_rate), .help = "the card's memory, such as 960"},
    {{"--pcie-bandwidth"}, "GB/S", RATE(copy_rate),
     .help = "about 13 for PCIe 3 x16, 26 for PCIe 4 and 54 for PCIe 5"},
    {{"--ram-bandwidth"}, "GB/S", RATE(ram_rate),
     .help = "about 40 for two channels of DDR4, and 70 for DDR5"},
    {{"--cpu-bandwidth"}, "GB/S", RATE(cpu_rate),
     .help = "how fast the CPU computes experts; default: from -t and the RAM's"},
    {{"--disk-bandwidth"}, "GB/S", RATE(read_rate),
     .help = "about 3 for a PCIe 3 SSD, and 6 for PCIe 4"},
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
    const struct model_source *source = &session->settings->model;
    if (source->repository) return hub_open_header(source->repository, &session->model);
    ds4p_error error;
    return outcome_of(ds4p_model_open_header(source->path, &session->model, &error), &error);
}

static bool lacks_unit(const struct integer *memory) {
    return memory->given && memory->value < 1 << 20;
}

/* A budget that this machine cannot meet describes another, which just can. */
static enum outcome choose_machine(struct planning *planning) {
    const struct settings *settings = planning->settings;
    if (lacks_unit(&settings->gpu_memory) || lacks_unit(&settings->system_memory))
        return misused("a bare size is bytes. Give a machine's memory with a unit, as in 24G.");
    planning->other_card = settings->gpu_memory.given;
    planning->other_host = settings->system_memory.given ||
                           (uint64_t)settings->session.ram.value > ds4p_available_ram();
    if (planning->other_card && planning->other_host) return DONE;
    TRY(session_open_device(&planning->session));
    const ds4p_device_info *device = ds4p_device_describe(planning->session.device);
    const struct integer *budget = &settings->session.vram;
    planning->other_card |=
        (uint64_t)budget->value > device->free_bytes ||
        (budget->given && !device->is_gpu && (planning->other_host || settings->vram_rate.given));
    if (settings->system_memory.given && !planning->other_card && device->shares_host_memory)
        return misused("this machine has no discrete card, so describe one with --gpu-memory.");
    planning->other_host &= planning->other_card || !device->shares_host_memory;
    return DONE;
}

static uint64_t less(int64_t amount, int64_t taken) {
    return amount - (taken < amount / 2 ? taken : amount / 2);
}

static enum outcome plan_elsewhere(struct planning *planning) {
    const struct settings *settings = planning->settings;
    struct session *session = &planning->session;
    ds4p_machine machine = {.size = sizeof machine, .available_ram_bytes = ds4p_available_ram()};
    if (settings->gpu_memory.given) {
        machine.vram_bytes = settings->gpu_memory.value;
        machine.free_vram_bytes = less(settings->gpu_memory.value, DRIVER_VRAM_BYTES);
    } else if (planning->other_card) {
        machine.vram_bytes = machine.free_vram_bytes = settings->session.vram.value;
    } else {
        machine.vram_bytes = ds4p_device_describe(session->device)->total_bytes;
        machine.free_vram_bytes = ds4p_device_describe(session->device)->free_bytes;
    }
    if (settings->system_memory.given)
        machine.available_ram_bytes = less(settings->system_memory.value, SYSTEM_RAM_BYTES);
    else if (planning->other_host)
        machine.available_ram_bytes = settings->session.ram.value;

    json_int_t ram = settings->system_memory.given ? settings->system_memory.value
                                                   : (json_int_t)machine.available_ram_bytes;
    json_object_set_new(
        planning->report, "described",
        json_pack("{sI sI}", "vram_bytes", (json_int_t)machine.vram_bytes, "ram_bytes", ram));
    session_set_options(session, settings->session.context.value);
    ds4p_error error;
    return outcome_of(ds4p_engine_make_plan_for(session->model, &machine, &session->options,
                                                &session->plan, &error),
                      &error);
}

static enum outcome plan_memory(struct planning *planning) {
    struct session *session = &planning->session;
    if (planning->other_card || planning->other_host) {
        TRY(plan_elsewhere(planning));
    } else {
        TRY(session_plan(session, session->settings->context.value));
        const ds4p_device_info *device = ds4p_device_describe(session->device);
        if (device->fallback) console_complain("fallback: %s", device->fallback);
        json_object_set_new(planning->report, "device",
                            json_pack("{ss ss ss}", "id", device->id, "name", device->name,
                                      "architecture", device->architecture));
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
    settle(report, "copy_bytes_per_s", settings->copy_rate, card, 26e9);
    double ram = settle(report, "ram_bytes_per_s", settings->ram_rate, host, 60e9);
    settle(report, "cpu_expert_bytes_per_s", settings->cpu_rate, host || settings->ram_rate.given,
           fmin(cpu, ram));
    settle(report, "read_bytes_per_s", settings->read_rate, host, 3e9);
    settle(report, "launch_s", (struct real){0}, card, TYPICAL_LAUNCH_SECONDS);
    settle(report, "round_trip_s", (struct real){0}, card, TYPICAL_ROUND_TRIP_SECONDS);
}

/* ---- The command ---- */

static enum outcome check_settings(const struct settings *settings) {
    for (const struct option_spec *option = options; option->help; option++) {
        const struct real *rate = (const void *)((const char *)settings + option->offset);
        if (option->kind == OPTION_REAL && rate->given && rate->value < 0.001)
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
    .run = run_plan,
};
