/* plan_sweep MODEL CONTEXT...: prints for each context the VRAM planned on hip:0, or the refusal.
 * `ds4-pager plan` would spend a second on measuring the machine each time. */
#include "ds4pager/engine.h"

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    ds4p_device_options card = {.size = sizeof card, .name = "hip:0"};
    ds4p_model *model;
    ds4p_device *device;
    ds4p_error error;
    if (argc < 2) errx(2, "usage: plan_sweep MODEL CONTEXT...");
    if (ds4p_model_open(argv[1], &model, &error) || ds4p_device_open(&card, &device, &error))
        errx(1, "%s", error.message);
    for (int i = 2; i < argc; i++) {
        ds4p_engine_options options = {.size = sizeof options,
                                       .context = strtoul(argv[i], NULL, 10)};
        ds4p_engine_plan plan = {.size = sizeof plan};
        if (ds4p_engine_make_plan(model, device, &options, &plan, &error) == DS4P_OK)
            printf("%" PRIu64 "\n", plan.vram_bytes);
        else
            puts(error.message);
    }
    ds4p_device_close(device);
    ds4p_model_close(model);
    return 0;
}
