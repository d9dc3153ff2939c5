/* ds4-pager doctor: checks this machine and its kernels. */
#include "ds4pager/engine.h"
#include "tools/cli/command.h"
#include "tools/io/interrupt.h"
#include "tools/io/output.h"
#include "tools/machine/examination.h"
#include "tools/machine/kernarg.h"
#include "tools/machine/kernarg_trial.h"
#include "tools/machine/machine.h"
#include "tools/report/query.h"
#include "tools/report/store.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct settings {
    const char *device, *path;
    bool json, time_launch;
};

#define FIELD(name) .offset = offsetof(struct settings, name)

// clang-format off
static const struct option_spec options[] = {
    {{"--device"}, "NAME", OPTION_TEXT, FIELD(device),
     .help = "auto, cpu, hip:N or cuda:N: the one to try; or several, as in hip:0,cuda:0"},
    {{"-m", "--model"}, "PATH", OPTION_TEXT, FIELD(path),
     .help = "a model, or any large file on the disk that is to be tried"},
    {{"--json"}, NULL, OPTION_FLAG, FIELD(json), .help = "print the findings as JSON"},
    {{"--time-launch"}, NULL, OPTION_FLAG, FIELD(time_launch),
     .help = "only time a launch on a HIP card, and print that as JSON"},
    OPTIONS_END,
};
// clang-format on

static const struct option_group groups[] = {{"Options", options, 0}, {0}};

/* Adds a library's findings to the report, and frees them. */
static enum outcome merge(json_t *report, char *text) {
    json_t *findings = json_loads(text, 0, NULL);
    ds4p_free(text);
    bool merged = json_array_extend(query(report, "advice"), query(findings, "advice")) == 0 &&
                  json_object_update_missing(report, findings) == 0;
    json_decref(findings);
    return merged ? DONE : out_of_memory();
}

static enum outcome add_advice(json_t *report, const char *level, const char *message) {
    json_t *text = json_string(message);
    if (!text) return failed("%s", message);
    json_t *advice = json_pack("{ss so}", "level", level, "text", text);
    return json_array_append_new(query(report, "advice"), advice) == 0 ? DONE : out_of_memory();
}

static enum outcome add_problem(json_t *report, const ds4p_error *error) {
    return add_advice(report, "problem", error->message);
}

static enum outcome measure_ceilings(ds4p_device *device, const char *path, json_t *report) {
    ds4p_ceiling_options wanted = {.size = sizeof wanted, .path = path};
    struct stat file; /* a small model is measured in as little memory as it would use */
    if (path && stat(path, &file) == 0) wanted.memory_bytes = (uint64_t)file.st_size;
    ds4p_ceilings found = {.size = sizeof found};
    ds4p_error error;
    if (ds4p_device_measure_ceilings(device, &wanted, &found, &error) != DS4P_OK)
        return add_problem(report, &error);
    json_t *ceilings = describe_ceilings(&found);
    return json_object_set_new(report, "ceilings", ceilings) == 0 ? DONE : out_of_memory();
}

static enum outcome try_card(ds4p_device *card, const char *path, json_t *findings) {
    char *text;
    ds4p_error error;
    TRY(outcome_of(ds4p_device_examine(card, path, &text, &error), &error));
    TRY(merge(findings, text));
    return interrupt_signal() ? INTERRUPTED : measure_ceilings(card, path, findings);
}

/* Its findings have the keys of the first card's, and its advice joins the rest. */
static enum outcome try_helper(ds4p_device *helper, const char *path, json_t *report) {
    json_t *findings = json_pack("{sO}", "advice", query(report, "advice"));
    if (json_array_append_new(query(report, "helpers"), findings) != 0) return out_of_memory();
    TRY(try_card(helper, path, findings));
    json_object_del(findings, "advice");
    return DONE;
}

static enum outcome try_cards(ds4p_device *device, const char *path, json_t *report) {
    const ds4p_device_info *info = ds4p_device_describe(device);
    TRY(try_card(device, path, report));
    if (json_object_set_new(report, "helpers", json_array()) != 0) return out_of_memory();
    for (uint32_t i = 0; i < info->helper_count; i++)
        TRY(try_helper(ds4p_device_helper(device, i), path, report));
    return info->unused ? add_advice(report, "note", info->unused) : DONE;
}

static enum outcome try_device(const struct settings *settings, json_t *report) {
    ds4p_device_options wanted = {.size = sizeof wanted, .name = settings->device};
    ds4p_device *device;
    ds4p_error error;
    ds4p_status status = ds4p_device_open(&wanted, &device, &error);
    if (status == DS4P_INVALID) return outcome_of(status, &error);
    if (status != DS4P_OK) return add_problem(report, &error);
    enum outcome outcome = try_cards(device, settings->path, report);
    ds4p_device_close(device);
    return outcome;
}

static bool has_problem(const json_t *report) {
    size_t i;
    const json_t *advice;
    json_array_foreach(query(report, "advice"), i, advice) {
        if (strcmp(query_text(advice, "level"), "problem") == 0) return true;
    }
    return false;
}

static enum outcome add_kernarg(json_t *report, json_t *kernarg) {
    /* The report's variables are the user's own. */
    if (!kernarg_is_users()) json_object_del(query(report, "environment"), KERNARG_VARIABLE);
    if (!kernarg) return DONE;
    if (json_object_set(report, "kernarg", kernarg) != 0) return out_of_memory();
    const char *better = query_text(kernarg, "better");
    bool off_fails = *query_text(kernarg, "off.failure"),
         on_fails = *query_text(kernarg, "on.failure");
    if (off_fails && on_fails)
        return add_advice(report, "problem",
                          "The timed launches fail under either value of " KERNARG_VARIABLE
                          ". Please report this.");
    if (!*better || !kernarg_is_users() ||
        strcmp(better, query_text(report, "environment." KERNARG_VARIABLE)) == 0)
        return DONE;
    if (off_fails || on_fails)
        return add_advice(report, "problem",
                          "The timed launches fail under your value of " KERNARG_VARIABLE
                          ". Unset it, and the other is used.");
    return add_advice(report, "note",
                      "You have set " KERNARG_VARIABLE ", and not to the better value. Unset it, "
                      "and that is used.");
}

static enum outcome fill_and_print(const struct settings *settings, json_t *kernarg,
                                   json_t *report) {
    char *text;
    ds4p_error error;
    TRY(outcome_of(ds4p_system_examine(&text, &error), &error));
    TRY(merge(report, text));
    TRY(add_kernarg(report, kernarg));
    /* This much is out before a driver has the chance to end the process. */
    if (!settings->json) render_machine(report, stdout);
    TRY(output_flush());
    TRY(try_device(settings, report));
    if (settings->json)
        TRY(report_show_json(report));
    else
        render_findings(report, stdout);
    TRY(output_flush());
    return has_problem(report) ? FAILED : DONE;
}

static enum outcome examine(const void *parsed) {
    const struct settings *settings = parsed;
    if (settings->path && access(settings->path, R_OK) != 0)
        return failed("cannot read %s: %s.", settings->path, strerror(errno));
    if (settings->time_launch) return kernarg_print_timing(settings->device);
    /* First, so that the kernels are checked under the value that runs will have. */
    json_t *kernarg;
    TRY(kernarg_choose(settings->device, &kernarg));
    json_t *report = json_pack("{s[]}", "advice");
    enum outcome outcome = report ? fill_and_print(settings, kernarg, report) : out_of_memory();
    json_decref(kernarg);
    json_decref(report);
    return outcome;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Check this machine, its GPU and the kernels on it",
    .usage = "[-m FILE] [--device NAME] [--json]",
    .groups = groups,
    .settings_size = sizeof(struct settings),
    .run = examine,
};
