#include "runtime/network/expert_parts.h"

uint32_t expert_ranges(const struct moe_layer *layer, uint32_t expert,
                       ds4p_range ranges[DS4P_MAX_PARTS]) {
    uint32_t count = 0;
    for (int part = 0; part < EXPERT_PARTS; part++) {
        const struct file_tensor *tensor = layer->experts[part];
        if (!tensor->matrices) {
            ranges[count++] = (ds4p_range){.file = tensor->file,
                                           .offset = tensor->offset + expert * layer->strides[part],
                                           .bytes = expert_part_bytes(tensor)};
        } else if (tensor->values_skip == 0) {
            ranges[count++] = tensor->matrices[expert].values;
            if (tensor->planar.scales) ranges[count++] = tensor->matrices[expert].scales;
        }
    }
    return count;
}

struct expert_job expert_job_of(const struct moe_layer *layer, uint32_t expert,
                                const void *const *parts) {
    struct expert_job job = {.expert = expert};
    const void **matrices[] = {&job.gate, &job.up, &job.down};
    struct scaling *scalings[] = {&job.gate_scaling, &job.up_scaling, &job.down_scaling};
    const void *const *own = parts;
    for (int part = 0; part < EXPERT_PARTS; part++) {
        const struct file_tensor *tensor = layer->experts[part];
        if (tensor->values_skip == 0) {
            own = parts;
            parts += tensor->planar.scales ? 2 : 1;
        }
        *matrices[part] = (const char *)own[0] + tensor->values_skip;
        if (tensor->matrices) scalings[part]->factor = tensor->matrices[expert].factor;
        if (tensor->planar.scales)
            scalings[part]->scales = (const char *)own[1] + tensor->scales_skip;
    }
    return job;
}

void expert_set_types(const struct moe_layer *layer, struct experts_op *op) {
    op->gate_type = layer->experts[PART_GATE]->type;
    op->up_type = layer->experts[PART_UP]->type;
    op->down_type = layer->experts[PART_DOWN]->type;
    op->gate_planar = layer->experts[PART_GATE]->planar;
    op->up_planar = layer->experts[PART_UP]->planar;
    op->down_planar = layer->experts[PART_DOWN]->planar;
}
