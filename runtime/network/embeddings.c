#include "runtime/network/embeddings.h"

#include "runtime/file/tensor_floats.h"

void step_embed(struct step *step, const struct network *network, float *shared) {
    size_t width = network->width, count = step->tokens * width;
    for (uint32_t i = 1; i < step->tokens; i++)
        tensor_expect_floats(network->file, network->embedding, step->ids[i] * width, width);
    for (uint32_t i = 0; i < step->tokens && step_ok(step); i++)
        tensor_read_floats(network->file, network->embedding, step->ids[i] * width, width,
                           shared + i * width, &step->error);
    float scale = network->embedding_scale;
    for (size_t i = 0; scale != 1 && i < count; i++) shared[i] *= scale;
    timeline_charge(step->timeline, TIME_OTHER);
    step->host_embeddings = shared;
    step_move(step, shared, step->embeddings, count);
}
