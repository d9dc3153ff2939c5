#include "tools/machine/kernarg_trial.h"

#include "base/clock.h"
#include "base/units.h"
#include "ds4pager/engine.h"
#include "platform/process.h"
#include "tools/io/interrupt.h"
#include "tools/machine/kernarg.h"
#include "tools/report/query.h"
#include "tools/report/store.h"

#include <stdlib.h>
#include <string.h>

enum {
    SCHEMA = 1,
    ROUNDS = 2, /* so that a card which was still waking in the first favours neither value */
    PATIENCE_SECONDS = 60,
    POLL_MILLISECONDS = 20,
};

/* Without a large BAR the variable does nothing, and noise should not choose. */
static const double LEAST_GAIN = 1.03;

/* ---- In the process that times ---- */

static json_t *time_card(ds4p_device *card) {
    json_t *timing =
        json_pack("{si so?}", "schema", SCHEMA, "card", card ? kernarg_describe_card(card) : NULL);
    double seconds;
    ds4p_error error;
    if (!card) return timing;
    if (ds4p_device_time_launch(card, &seconds, &error) == DS4P_OK)
        json_object_set_new(timing, "launch_s", json_real(seconds));
    else
        json_object_set_new(timing, "failure", json_string(error.message));
    return timing;
}

enum outcome kernarg_print_timing(const char *device_name) {
    ds4p_device_options wanted = {.size = sizeof wanted, .name = device_name};
    ds4p_device *device;
    /* The rest of `doctor` says why a device cannot be opened. */
    if (ds4p_device_open(&wanted, &device, NULL) != DS4P_OK) device = NULL;
    json_t *timing = time_card(kernarg_card(device));
    ds4p_device_close(device);
    enum outcome outcome = report_show_json(timing);
    json_decref(timing);
    return outcome;
}

/* ---- Running that process ---- */

static json_t *failure(const char *what, const char *detail) {
    return json_pack("{ss++}", "failure", what, detail, ".");
}

/* False if it had to be killed. It is then not waited for, since a hung driver may never let go. */
static bool await_exit(struct child *child) {
    double deadline = clock_seconds() + PATIENCE_SECONDS;
    do {
        if (child_has_ended(child)) return true;
    } while (interrupt_sleep(POLL_MILLISECONDS * 1e-3) && clock_seconds() < deadline);
    child_kill(child);
    return false;
}

/* The runtime logs to stderr, so the timing is all that there is to read. */
static json_t *collect(struct child *child) {
    if (!await_exit(child))
        return failure("there was no answer in ", format_duration(PATIENCE_SECONDS).text);
    if (child->death) return failure("the process died: ", child->death);
    json_t *timing = json_loadfd(child->output, JSON_DISABLE_EOF_CHECK, NULL);
    return timing ? timing
                  : failure("the process printed no timing, and ended with status ",
                            format_count(child->status).text);
}

static json_t *time_in_child(const char *device_name, const char *value) {
    const char *device = device_name ? device_name : "auto";
    const char *words[] = {"ds4-pager", "doctor", "--time-launch", "--device", device, NULL};
    kernarg_set(value);
    struct child child;
    int cause = child_start(&child, words);
    if (cause) return failure("no process could be started: ", strerror(cause));
    json_t *timing = collect(&child);
    child_close(&child);
    return timing;
}

/* ---- Choosing ---- */

static const struct side {
    const char *key, *value;
} sides[] = {{"off", "0"}, {"on", "1"}};

/* Keeps a side's best time, or its failure. */
static void add_timing(json_t *findings, const struct side *side, json_t *timing) {
    json_t *card = query(timing, "card"), *seconds = query(timing, "launch_s");
    if (json_is_object(card)) json_object_set(findings, "card", card);
    double best = query_number(query(findings, side->key), "launch_s");
    if (seconds && best > 0 && best < json_number_value(seconds)) return;
    const char *why =
        json_is_null(card) ? "the card was not found." : query_text(timing, "failure");
    json_object_set_new(
        findings, side->key,
        json_pack("{sO? ss?}", "launch_s", seconds, "failure", seconds ? NULL : why));
}

/* False if there is no HIP card to time. */
static bool time_sides(const char *device_name, json_t *findings) {
    for (int turn = 0; turn < 2 * ROUNDS && !interrupt_signal(); turn++) {
        const struct side *side = &sides[turn % 2];
        if (json_is_string(query(query(findings, side->key), "failure"))) continue;
        json_t *timing = time_in_child(device_name, side->value);
        bool has_no_card = turn == 0 && json_is_null(query(timing, "card"));
        add_timing(findings, side, timing);
        json_decref(timing);
        if (has_no_card) return false;
    }
    return true;
}

static const char *better_value(const json_t *findings) {
    double off = query_number(findings, "off.launch_s"), on = query_number(findings, "on.launch_s");
    if (on > 0 && (off == 0 || off > LEAST_GAIN * on)) return "1";
    if (off > 0 && (on == 0 || on > LEAST_GAIN * off)) return "0";
    return NULL;
}

enum outcome kernarg_choose(const char *device_name, json_t **findings) {
    const char *given = getenv(KERNARG_VARIABLE);
    char *before = given ? strdup(given) : NULL;
    *findings = json_pack("{sn}", "card");
    bool has_memory = *findings && (before || !given);
    bool timed = has_memory && time_sides(device_name, *findings) && !interrupt_signal();
    const char *better = better_value(*findings);
    if (has_memory) kernarg_set(timed && !kernarg_is_users() ? better : before);
    free(before);
    if (!timed) {
        json_decref(*findings);
        *findings = NULL;
        return !has_memory ? out_of_memory() : interrupt_signal() ? INTERRUPTED : DONE;
    }
    kernarg_store(query(*findings, "card"), better);
    json_object_set_new(*findings, "better", better ? json_string(better) : json_null());
    json_object_set_new(*findings, "set_by_user", json_boolean(kernarg_is_users()));
    return DONE;
}
