/* Lets the Python tests see the unrounded logits that follow each of several prompts, when one
 * engine reads them in turn and reuses what it can.
 *
 *     prompt_driver MODEL.gguf DEVICE < requests > replies
 *
 * The requests are a JSON array of {"tokens": [], "settled": 0}, as in ds4p_prompt. Each reply is
 * {"reused": 0, "logits": []}. */
#include "base/error.h"

#include "ds4pager/engine.h"

#include <jansson.h>

enum { CONTEXT = 256 };

static ds4p_status answer(ds4p_engine *engine, uint32_t vocabulary, const json_t *request,
                          json_t *replies, ds4p_error *error) {
    ds4p_token tokens[CONTEXT];
    const json_t *given = json_object_get(request, "tokens");
    ds4p_prompt prompt = {.size = sizeof prompt,
                          .tokens = tokens,
                          .settled = json_integer_value(json_object_get(request, "settled"))};
    for (; prompt.count < json_array_size(given) && prompt.count < CONTEXT; prompt.count++)
        tokens[prompt.count] = (ds4p_token)json_integer_value(json_array_get(given, prompt.count));
    size_t reused;
    TRY(ds4p_engine_read_prompt(engine, &prompt, &reused, error));
    json_t *logits = json_array();
    for (uint32_t i = 0; i < vocabulary; i++)
        json_array_append_new(logits, json_real(ds4p_engine_logits(engine)[i]));
    json_array_append_new(replies,
                          json_pack("{sI so}", "reused", (json_int_t)reused, "logits", logits));
    return DS4P_OK;
}

static ds4p_status answer_all(const ds4p_model *model, ds4p_device *device, ds4p_error *error) {
    ds4p_engine_options options = {.size = sizeof options, .context = CONTEXT, .no_rounding = true};
    ds4p_engine *engine;
    TRY(ds4p_engine_open(model, device, &options, &engine, error));
    json_t *requests = json_loadf(stdin, 0, NULL), *replies = json_array();
    ds4p_status status = DS4P_OK;
    for (size_t i = 0; i < json_array_size(requests) && status == DS4P_OK; i++)
        status = answer(engine, ds4p_model_describe(model)->vocabulary, json_array_get(requests, i),
                        replies, error);
    json_dumpf(replies, stdout, JSON_COMPACT);
    json_decref(requests);
    json_decref(replies);
    ds4p_engine_close(engine);
    return status;
}

int main(int argc, char **argv) {
    ds4p_error error = {.message = "usage: prompt_driver MODEL.gguf DEVICE < requests"};
    ds4p_model *model = NULL;
    ds4p_device *device = NULL;
    bool done = argc == 3 && ds4p_model_open(argv[1], &model, &error) == DS4P_OK &&
                ds4p_device_open(
                    &(ds4p_device_options){.size = sizeof(ds4p_device_options), .name = argv[2]},
                    &device, &error) == DS4P_OK &&
                answer_all(model, device, &error) == DS4P_OK;
    if (!done) fprintf(stderr, "%s\n", error.message);
    ds4p_device_close(device);
    ds4p_model_close(model);
    return !done;
}
