/* plan_report MODEL [--strict]: prints the plan for hip:0 as JSON, without measuring the machine.
 */
#include "ds4pager/engine.h"

#include <err.h>
#include <stdio.h>

int main(int argc, char **argv) {
    ds4p_device_options card = {.size = sizeof card, .name = "hip:0"};
    ds4p_engine_options options = {.size = sizeof options, .strict = argc > 2};
    ds4p_engine_plan plan = {.size = sizeof plan};
    ds4p_model *model;
    ds4p_device *device;
    ds4p_error error;
    char *json;
    if (argc < 2) errx(2, "usage: plan_report MODEL [--strict]");
    if (ds4p_model_open(argv[1], &model, &error) || ds4p_device_open(&card, &device, &error) ||
        ds4p_engine_make_plan(model, device, &options, &plan, &error) ||
        ds4p_engine_plan_report(model, &plan, &json, &error))
        errx(1, "%s", error.message);
    puts(json);
    ds4p_free(json);
    ds4p_device_close(device);
    ds4p_model_close(model);
    return 0;
}
