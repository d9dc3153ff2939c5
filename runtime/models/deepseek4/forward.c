/* Evaluates DeepSeek V4. */
#include "runtime/experts/moe.h"
#include "runtime/models/deepseek4/layer.h"
#include "runtime/models/models.h"

static void forward(const struct network *network, struct step *step, uint32_t index) {
    struct combine_op mixture = {0};
    if (index > 0) mixture = step_finish_experts(step, step->embeddings);
    v4_continue(network, step, index, &mixture);
}

static void replay(const struct network *network, struct step *step) {
    const struct v4_model *model = network->body;
    for (const struct v4_layer *layer = model->layers; layer < model->layers + network->layers;
         layer++)
        if (layer->compressor_count > 0) v4_store_rows(network, step, layer, &layer->journal);
}

const struct architecture deepseek4_architecture = {
    .name = "deepseek4",
    .describe = v4_describe,
    .lay_out = v4_lay_out,
    .forward = forward,
    .head = v4_head,
    .replay = replay,
};
