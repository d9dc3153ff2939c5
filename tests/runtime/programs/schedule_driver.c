/* Evaluates a script on one engine, for test_prompts.py: schedule_driver MODEL DEVICE < SCRIPT.
 *
 * The script is {"vram_slots", "ram_slots", "batch", "policy", "cpu_experts", "draft",
 * "drafter", "steps"}. A step appends "tokens", with any "routing" for all layers: one at a time if
 * "decode", each with its list of any "drafts", or "each" at a time; to an empty sequence if
 * "reset". It is cancelled at the "cancel_at"-th call for progress, and the device's "fail_at"-th
 * launch or "fail_move_at"-th copy within VRAM fails. The filled engine's report is printed, and
 * then each step's, with its "status", its last "logits", and the "leased" experts at each call for
 * progress.
 */
#include "ds4pager/engine.h"
#include "machine/devices.h"

#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct driver {
    ds4p_engine *engine;
    const ds4p_model_info *model;
    json_t *leased; /* NULL between steps */
    uint32_t cancel_at;
};

static const struct backend *real;
static atomic_llong launches_left, moves_left;

static device_fault launch(struct device *device, struct stream *stream, const struct op *op) {
    if (op->kind != OP_DELAY && atomic_fetch_sub(&launches_left, 1) == 1) return "a planted fault";
    return real->launch(device, stream, op);
}

static device_fault copy(struct device *device, struct stream *stream,
                         enum copy_direction direction, void *to, const void *from, size_t bytes) {
    if (direction == COPY_WITHIN_DEVICE && atomic_fetch_sub(&moves_left, 1) == 1)
        return "a planted fault";
    return real->copy(device, stream, direction, to, from, bytes);
}

static void check(ds4p_status status, const ds4p_error *error) {
    if (status == DS4P_OK) return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

static uint32_t number(const json_t *object, const char *key) {
    return (uint32_t)json_integer_value(json_object_get(object, key));
}

/* For the caller to free. */
static uint32_t *numbers(const json_t *array) {
    uint32_t *values = calloc(json_array_size(array) + 1, sizeof *values);
    if (!values) abort();
    for (size_t i = 0; i < json_array_size(array); i++)
        values[i] = (uint32_t)json_integer_value(json_array_get(array, i));
    return values;
}

static json_t *report_of(ds4p_engine *engine) {
    char *text;
    ds4p_error error;
    check(ds4p_engine_report(engine, &text, &error), &error);
    json_t *report = json_loads(text, 0, NULL);
    ds4p_free(text);
    return report;
}

static void print(json_t *report) {
    json_dumpf(report, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(report);
}

static bool on_progress(void *user, ds4p_stage stage, uint64_t done, uint64_t total) {
    (void)stage, (void)done, (void)total;
    struct driver *driver = user;
    if (!driver->leased) return true;
    json_t *report = report_of(driver->engine);
    json_array_append(driver->leased, json_object_get(json_object_get(report, "prefill"), "uses"));
    json_decref(report);
    return json_array_size(driver->leased) != driver->cancel_at;
}

static ds4p_status evaluate(const struct driver *driver, const json_t *step) {
    size_t count = json_array_size(json_object_get(step, "tokens"));
    size_t each = json_is_true(json_object_get(step, "decode")) ? 1 : number(step, "each");
    if (each == 0) each = count;
    uint32_t *tokens = numbers(json_object_get(step, "tokens"));
    uint32_t *routing = numbers(json_object_get(step, "routing"));
    uint32_t layers = json_object_get(step, "routing") ? driver->model->layers : 0;
    ds4p_status status = DS4P_OK;
    for (size_t done = 0; done < count && status == DS4P_OK; done += each) {
        const json_t *listed = json_array_get(json_object_get(step, "drafts"), done);
        uint32_t *drafts = numbers(listed);
        ds4p_batch batch = {.size = sizeof batch,
                            .tokens = (const ds4p_token *)tokens + done,
                            .count = each,
                            .routing = routing + done * layers * driver->model->top_k,
                            .routing_layers = layers,
                            .drafts = (const ds4p_token *)drafts,
                            .draft_count = json_array_size(listed)};
        status = ds4p_engine_eval(driver->engine, &batch, NULL);
        free(drafts);
    }
    free(tokens);
    free(routing);
    return status;
}

static void take_step(struct driver *driver, const json_t *step) {
    if (json_is_true(json_object_get(step, "reset"))) ds4p_engine_reset(driver->engine);
    driver->leased = json_array();
    driver->cancel_at = number(step, "cancel_at");
    launches_left = number(step, "fail_at");
    moves_left = number(step, "fail_move_at");
    ds4p_status status = evaluate(driver, step);

    json_t *report = report_of(driver->engine), *row = json_array();
    const float *logits = ds4p_engine_logits(driver->engine);
    for (uint32_t i = 0; logits && i < driver->model->vocabulary; i++)
        json_array_append_new(row, json_real(logits[i]));
    json_object_update_new(
        report, json_pack("{si so so}", "status", status, "logits", row, "leased", driver->leased));
    driver->leased = NULL;
    print(report);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    json_t *script = json_loadf(stdin, 0, NULL);
    ds4p_model *model;
    ds4p_device *device;
    ds4p_error error;
    check(ds4p_model_open(argv[1], &model, &error), &error);
    const char *drafter = json_string_value(json_object_get(script, "drafter"));
    if (drafter) check(ds4p_model_add_drafter(model, drafter, &error), &error);
    ds4p_device_options wanted = {.size = sizeof wanted, .name = argv[2], .threads = 1};
    check(ds4p_device_open(&wanted, &device, &error), &error);
    real = device_of(device)->backend;
    static struct backend faulty;
    faulty = *real;
    faulty.launch = launch;
    faulty.copy = copy;
    device_of(device)->backend = &faulty;

    struct driver driver = {.model = ds4p_model_describe(model)};
    ds4p_engine_options options = {
        .size = sizeof options,
        .vram_slots = number(script, "vram_slots"),
        .ram_slots = number(script, "ram_slots"),
        .batch = number(script, "batch"),
        .policy = json_string_value(json_object_get(script, "policy")),
        .prefetch = DS4P_PREFETCH_EXACT,
        .cpu_experts = number(script, "cpu_experts") ? DS4P_SWITCH_ON : DS4P_SWITCH_OFF,
        .draft = number(script, "draft") ? DS4P_SWITCH_ON : DS4P_SWITCH_OFF,
        .on_progress = on_progress,
        .user = &driver};
    check(ds4p_engine_open(model, device, &options, &driver.engine, &error), &error);
    check(ds4p_engine_wait_fill(driver.engine, &error), &error);
    print(report_of(driver.engine));
    const json_t *steps = json_object_get(script, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++)
        take_step(&driver, json_array_get(steps, i));

    ds4p_engine_close(driver.engine);
    ds4p_device_close(device);
    ds4p_model_close(model);
    json_decref(script);
    return 0;
}
