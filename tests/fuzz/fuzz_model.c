/* Takes the input as the header of a model whose weights are zero. Whatever passes the checks and
 * fits a small budget must also run. */
#include "ds4pager/engine.h"
#include "tests/fuzz/input.h"

#include <stdlib.h>

enum { FILE_BYTES = 8 << 20, BUDGET_BYTES = 8 << 20, PROMPT_TOKENS = 9 };

static ds4p_device *the_cpu(void) {
    static ds4p_device *device;
    ds4p_device_options options = {.size = sizeof options, .name = "cpu", .threads = 1};
    if (!device && ds4p_device_open(&options, &device, NULL) != DS4P_OK) abort();
    return device;
}

static void run(const ds4p_model *model) {
    ds4p_engine_options options = {.size = sizeof options,
                                   .vram_bytes = BUDGET_BYTES,
                                   .ram_bytes = BUDGET_BYTES,
                                   .context = 16};
    ds4p_engine *engine;
    if (ds4p_engine_open(model, the_cpu(), &options, &engine, NULL) != DS4P_OK) return;
    ds4p_token tokens[PROMPT_TOKENS] = {(ds4p_token)ds4p_model_describe(model)->vocabulary - 1};
    ds4p_batch batch = {.size = sizeof batch, .tokens = tokens, .count = PROMPT_TOKENS};
    ds4p_engine_eval(engine, &batch, NULL);
    batch.count = 1;
    ds4p_engine_eval(engine, &batch, NULL);
    ds4p_engine_close(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ds4p_model *model;
    if (ds4p_model_open(input_as_file(data, size, FILE_BYTES), &model, NULL) != DS4P_OK) return 0;
    run(model);
    ds4p_model_close(model);
    return 0;
}
