/* Takes the input as the hot list of a small model. */
#include "tests/fuzz/input.h"
#include "tools/session/hot_list.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const ds4p_model_info model = {.name = "m", .architecture = "a", .layers = 2, .experts = 3};
    struct hot_list list;
    hot_list_open(&list, input_as_file(data, size, 0), &model);
    for (uint32_t i = 0; list.popularity && i < model.layers * model.experts; i++)
        if (!(list.popularity[i] >= 0 && list.popularity[i] <= 1)) abort();
    hot_list_close(&list, NULL);
    return 0;
}
