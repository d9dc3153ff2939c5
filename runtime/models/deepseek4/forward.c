/* Evaluates DeepSeek V4. */
#include "runtime/experts/moe.h"
#include "runtime/models/deepseek4/layer.h"
#include "runtime/models/models.h"

static void forward(const struct network *network, struct step *step, uint32_t index) {
    const struct v4_model *model = network->body;
    struct combine_op mixture = {0};
    if (index > 0) mixture = step_finish_experts(step, step->embeddings);
    if (index == network->layers) {
        v4_mix(network, step, &model->before_head, V4_MIX_LAST, &mixture);
        return;
    }
    const struct v4_layer *layer = &model->layers[index];
    v4_mix(network, step, &layer->before_attention, index == 0 ? V4_MIX_FIRST : V4_MIX_MIDDLE,
           &mixture);
    v4_start_layer(network, step, layer, index);
}

static void head(const struct network *network, struct step *step, uint32_t first, uint32_t count,
                 float *logits) {
    const struct v4_model *model = network->body;
    const float *x = step_at(model->buffers.x, (size_t)first * network->width);
    step_matmul(step, &model->to_logits, x, logits, count);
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
    .head = head,
    .replay = replay,
};
