/* Shows what a trained drafter proposes: draft_driver MODEL DEVICE [DRAFTER] < SCRIPT.
 *
 * The script is {"tokens", "prompt", "batch", "no_rounding"}. The first "prompt" tokens are read at
 * once, and the rest decoded with drafts. Before each of those is evaluated, a line gives the
 * "tokens" and "confidences" that are drafted to follow it, and a head's "logits" for each.
 * Showing them rejects the last pass's drafts. So some are kept only before the position
 * "shown_from", and the lines then say how many were "kept".
 *
 * "earlier" may list prompts, as {"tokens", "settled"}, that are read before all that. The first
 * line then tells how much of the prompt was "reused". If one has a "reply", that is decoded after
 * it with drafts. What a smaller model's cache has given so far is "drafter_reused". */
#include "runtime/engine.h"

#include <stdio.h>
#include <stdlib.h>

static void check(ds4p_status status, const ds4p_error *error) {
    if (status == DS4P_OK) return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

static json_t *list_of(const float *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_real(values[i]));
    return list;
}

static json_t *head_logits(const ds4p_engine *engine, size_t rows) {
    struct device *device = engine->device;
    size_t count = engine->network->vocabulary;
    float *logits = engine->buffers.host_logits;
    if (device->backend->copy(device, engine->stream, COPY_TO_HOST, logits, engine->buffers.logits,
                              rows * count * sizeof *logits) ||
        device->backend->stream_sync(device, engine->stream))
        abort();
    json_t *lists = json_array();
    for (size_t row = 0; row < rows; row++)
        json_array_append_new(lists, list_of(logits + row * count, count));
    return lists;
}

static void show_draft(ds4p_engine *engine, const ds4p_token *text, uint32_t length) {
    struct drafter *drafter = &engine->drafting.trained;
    struct draft draft = {
        .most = MOST_DRAFTS, .calibration = &drafter->calibration, .may_read = true};
    ds4p_error error;
    check(engine_reject_drafts(engine, &error), &error);
    check(drafter->propose(drafter->user, text, length, &draft, &error), &error);
    json_t *tokens = json_array();
    for (uint32_t i = 0; i < draft.count; i++)
        json_array_append_new(tokens, json_integer(draft.tokens[i]));
    json_t *line = json_pack("{so so so*}", "tokens", tokens, "confidences",
                             list_of(draft.confidences, draft.count), "logits",
                             engine->network->draft_head ? head_logits(engine, draft.count) : NULL);
    if (engine->drafting.counters.kept)
        json_object_set_new(line, "kept", json_integer((json_int_t)engine->drafting.counters.kept));
    const ds4p_engine *smaller_model = engine->draft_model.engine;
    if (smaller_model)
        json_object_set_new(line, "drafter_reused",
                            json_integer((json_int_t)smaller_model->cache.reused_tokens));
    json_dumpf(line, stdout, JSON_COMPACT);
    putchar('\n');
    json_decref(line);
}

static void evaluate(ds4p_engine *engine, const ds4p_token *tokens, size_t count) {
    ds4p_batch batch = {.size = sizeof batch, .tokens = tokens, .count = count};
    ds4p_error error;
    check(ds4p_engine_eval(engine, &batch, &error), &error);
}

static ds4p_token *tokens_of(const json_t *object, uint32_t *count) {
    const json_t *listed = json_object_get(object, "tokens");
    *count = json_array_size(listed);
    ds4p_token *text = calloc(*count + 1, sizeof *text);
    if (!text) abort();
    for (uint32_t i = 0; i < *count; i++)
        text[i] = (ds4p_token)json_integer_value(json_array_get(listed, i));
    return text;
}

static size_t read_prompt(ds4p_engine *engine, const ds4p_token *text, size_t count,
                          size_t settled) {
    ds4p_prompt prompt = {
        .size = sizeof prompt, .tokens = text, .count = count, .settled = settled};
    ds4p_error error;
    size_t reused;
    check(ds4p_engine_read_prompt(engine, &prompt, &reused, &error), &error);
    return reused;
}

static void follow(ds4p_engine *engine, const json_t *script) {
    const json_t *earlier = json_object_get(script, "earlier");
    uint32_t count, prompt = json_integer_value(json_object_get(script, "prompt"));
    if (!engine->drafting.trained.propose) abort();
    for (size_t i = 0; i < json_array_size(earlier); i++) {
        const json_t *request = json_array_get(earlier, i);
        ds4p_token *text = tokens_of(request, &count);
        read_prompt(engine, text, count, json_integer_value(json_object_get(request, "settled")));
        free(text);
        size_t index;
        const json_t *token;
        json_array_foreach(json_object_get(request, "reply"), index, token)
            evaluate(engine, &(ds4p_token){(ds4p_token)json_integer_value(token)}, 1);
    }
    ds4p_token *text = tokens_of(script, &count);
    if (earlier)
        printf("{\"reused\":%zu}\n", read_prompt(engine, text, prompt, 0));
    else
        evaluate(engine, text, prompt);
    for (uint32_t at = prompt; at < count; at++) {
        if (at >= json_integer_value(json_object_get(script, "shown_from")))
            show_draft(engine, text, at + 1);
        evaluate(engine, text + at, 1);
    }
    free(text);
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
    ds4p_engine_options options = {
        .size = sizeof options,
        .context = json_array_size(json_object_get(script, "tokens")) + DECODE_MAX_TOKENS,
        .batch = json_integer_value(json_object_get(script, "batch")),
        .no_rounding = json_is_true(json_object_get(script, "no_rounding")),
        .draft = DS4P_SWITCH_ON};
    check(ds4p_engine_open(model, device, &options, &engine, &error), &error);
    follow(engine, script);

    ds4p_engine_close(engine);
    ds4p_device_close(device);
    ds4p_model_close(model);
    json_decref(script);
    return 0;
}
