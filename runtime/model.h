/* A model's header, checked against its architecture. */
#pragma once

#include "ds4pager/engine.h"
#include "runtime/network/network.h"

struct ds4p_model {
    struct model_file *file;
    const struct architecture *architecture;
    ds4p_tokenizer *tokenizer;
    ds4p_model_info info;
    ds4p_layout layout; /* the experts, as the pager is told of them */
    const char **paths;
    ds4p_range *ranges;
    uint32_t *experts_of_layer;
};
