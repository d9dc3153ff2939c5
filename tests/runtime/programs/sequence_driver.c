/* Lets the Python tests take several sequences of one engine through any calls.
 *
 *     sequence_driver MODEL DEVICE [DRAFTER] < script > lines
 *
 * The script has the engine's options and `steps`. A step has `do`, and perhaps `on`, a list of
 * sequences' numbers, and `tokens`. Its line has the status, the device's allocated
 * bytes, and each sequence's position and the hash of its logits. The last line is the report.
 * Warnings go to stderr. */
#include "runtime/engine.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

enum { SEQUENCES = 12 };

struct call {
    ds4p_engine *engine;
    const json_t *step;
    ds4p_sequence *on[SEQUENCES];
    size_t count;
    ds4p_token *tokens;
    size_t token_count;
    json_t *line;
    ds4p_error error;
};

static json_int_t number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static bool flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static void check(ds4p_status status, const ds4p_error *error) {
    if (status == DS4P_OK) return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

static void on_warning(void *user, const char *message) {
    (void)user;
    fprintf(stderr, "warning: %s\n", message);
}

static json_int_t refusals; /* before a prompt is asked to pause */

static bool asks_late(void *user) {
    (void)user;
    return refusals-- <= 0;
}

static ds4p_status read_prompt(struct call *call) {
    refusals = number(call->step, "refusals");
    ds4p_prompt prompt = {.size = sizeof prompt,
                          .tokens = call->tokens,
                          .count = call->token_count,
                          .settled = number(call->step, "settled"),
                          .fresh = flag(call->step, "fresh"),
                          .should_pause = flag(call->step, "pauses") ? asks_late : NULL,
                          .is_private = flag(call->step, "private")};
    size_t reused = 0;
    ds4p_status status = ds4p_sequence_read_prompt(call->on[0], &prompt, &reused, &call->error);
    json_object_set_new(call->line, "reused", json_integer((json_int_t)reused));
    return status;
}

/* What a draft head makes of its own state. */
static ds4p_status propose(struct call *call) {
    TRY(engine_bring_back(call->on[0], &call->error));
    struct history *live = &call->on[0]->live;
    live->tokens[live->length] = call->tokens[0];
    struct drafter *drafter = &call->engine->drafting.trained;
    struct calibration unproven = {0};
    struct draft draft = {.most = 3, .calibration = &unproven};
    TRY(drafter->propose(drafter->user, live->tokens, live->length + 1, &draft, &call->error));
    json_t *drafts = json_array();
    for (uint32_t i = 0; i < draft.count; i++)
        json_array_append_new(drafts, json_pack("[if]", draft.tokens[i], draft.confidences[i]));
    json_object_set_new(call->line, "drafts", drafts);
    return DS4P_OK;
}

static ds4p_status perform(struct call *call, const char *verb) {
    ds4p_error *error = &call->error;
    if (strcmp(verb, "read") == 0) return read_prompt(call);
    if (strcmp(verb, "read_on") == 0) return ds4p_sequence_read_on(call->on[0], error);
    if (strcmp(verb, "decode") == 0)
        return ds4p_engine_decode(call->engine, call->on, call->tokens, call->count, error);
    if (strcmp(verb, "propose") == 0) return propose(call);
    if (strcmp(verb, "put_away") == 0) return ds4p_sequence_put_away(call->on[0], error);
    if (strcmp(verb, "save") == 0) return ds4p_engine_save(call->engine, error);
    if (strcmp(verb, "sleep") == 0) return ds4p_engine_sleep(call->engine, error);
    if (strcmp(verb, "fill") == 0) return ds4p_engine_wait_fill(call->engine, error);
    if (strcmp(verb, "close") != 0) abort();
    ds4p_sequence_close(call->on[0]);
    return DS4P_OK;
}

static json_t *describe(const ds4p_engine *engine, const ds4p_sequence *sequence) {
    const float *logits = sequence ? ds4p_sequence_logits(sequence) : NULL;
    json_t *hash = logits ? json_integer((json_int_t)XXH3_64bits(
                                logits, engine->network->vocabulary * sizeof *logits))
                          : json_null();
    return json_pack("[io]", sequence ? ds4p_sequence_position(sequence) : 0, hash);
}

static void take_step(ds4p_engine *engine, ds4p_sequence **sequences, const json_t *step) {
    const json_t *on = json_object_get(step, "on"), *tokens = json_object_get(step, "tokens");
    struct call call = {.engine = engine,
                        .step = step,
                        .count = json_array_size(on),
                        .token_count = json_array_size(tokens),
                        .line = json_object()};
    for (size_t i = 0; i < call.count; i++) {
        ds4p_sequence **sequence = &sequences[json_integer_value(json_array_get(on, i))];
        if (!*sequence) check(ds4p_sequence_open(engine, sequence, &call.error), &call.error);
        call.on[i] = *sequence;
    }
    ds4p_token *ids = call.tokens = calloc(call.token_count + 1, sizeof *ids);
    if (!ids) abort();
    for (size_t i = 0; i < call.token_count; i++)
        call.tokens[i] = (ds4p_token)json_integer_value(json_array_get(tokens, i));
    const char *verb = json_string_value(json_object_get(step, "do"));
    ds4p_status status = perform(&call, verb);
    free(ids);
    for (size_t i = 1; strcmp(verb, "close") == 0 && i < SEQUENCES; i++)
        if (sequences[i] == call.on[0]) sequences[i] = NULL;

    json_t *states = json_array();
    for (size_t i = 0; i < SEQUENCES; i++)
        json_array_append_new(states, describe(engine, sequences[i]));
    struct device_usage usage;
    if (engine->device->backend->usage(engine->device, &usage)) abort();
    json_object_update_new(call.line, json_pack("{si so sI}", "status", status, "sequences", states,
                                                "allocated", (json_int_t)usage.allocated_bytes));
    json_dumpf(call.line, stdout, 0);
    putchar('\n');
    json_decref(call.line);
}

static void follow(ds4p_engine *engine, const json_t *script) {
    ds4p_error error;
    ds4p_archive_options archive = {.size = sizeof archive,
                                    .folder = json_string_value(json_object_get(script, "archive")),
                                    .bytes = number(script, "archive_bytes"),
                                    .on_warning = on_warning};
    if (archive.folder) check(ds4p_engine_open_archive(engine, &archive, &error), &error);
    ds4p_sequence *sequences[SEQUENCES] = {ds4p_engine_sequence(engine)};
    const json_t *steps = json_object_get(script, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++)
        take_step(engine, sequences, json_array_get(steps, i));
    char *report;
    check(ds4p_engine_report(engine, &report, &error), &error);
    json_t *parsed = json_loads(report, 0, NULL);
    json_dumpf(parsed, stdout, 0);
    json_decref(parsed);
    ds4p_free(report);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    json_t *script = json_loadf(stdin, 0, NULL);
    ds4p_model *model;
    ds4p_device *device;
    ds4p_engine *engine;
    ds4p_error error;
    check(ds4p_model_open(argv[1], &model, &error), &error);
    if (argc > 3) check(ds4p_model_add_drafter(model, argv[3], &error), &error);
    ds4p_device_options wanted = {.size = sizeof wanted, .name = argv[2], .threads = 1};
    check(ds4p_device_open(&wanted, &device, &error), &error);
    uint32_t helper_slots[DS4P_MAX_HELPERS] = {number(script, "vram_slots")};
    ds4p_engine_options options = {.size = sizeof options,
                                   .context = number(script, "context"),
                                   .batch = number(script, "batch"),
                                   .vram_slots = number(script, "vram_slots"),
                                   .ram_slots = number(script, "ram_slots"),
                                   .cache_bytes = number(script, "cache_bytes"),
                                   .no_rounding = flag(script, "no_rounding"),
                                   .helper_vram_slots = helper_slots,
                                   .draft = number(script, "draft")};
    check(ds4p_engine_open(model, device, &options, &engine, &error), &error);
    follow(engine, script);

    ds4p_engine_close(engine);
    ds4p_device_close(device);
    ds4p_model_close(model);
    json_decref(script);
    return 0;
}
