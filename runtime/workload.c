#include "runtime/workload.h"

#include "runtime/buffers.h"

static uint64_t values_in(const struct file_tensor *tensor) {
    uint64_t values = 1;
    for (int i = 0; i < TENSOR_MAX_DIMENSIONS; i++) values *= tensor->shape[i];
    return values;
}

static bool is_matrix(const struct weight *weight) {
    return weight->form == WEIGHT_BLOCKS || weight->form == WEIGHT_GATHERED;
}

static uint32_t count_operations(struct network *network) {
    struct buffers buffers = {0};
    buffers_measure(&buffers, network, (struct workspace){.context = 1, .batch = 1});
    return buffers.decode_operations;
}

uint64_t workload_dense_bytes(const struct network *network) {
    uint64_t bytes = 0;
    for (const struct weight *weight = network->weights; weight; weight = weight->next)
        if (is_matrix(weight)) bytes += weight->bytes;
    return bytes;
}

void workload_describe(struct network *network, ds4p_model_info *info) {
    info->dense_bytes = workload_dense_bytes(network);
    for (const struct weight *weight = network->weights; weight; weight = weight->next)
        if (is_matrix(weight))
            info->dense_parameters +=
                (uint64_t)((double)values_in(weight->tensor) *
                           ((double)weight->bytes / (double)weight->tensor->bytes));
    for (uint32_t layer = 0; layer < network->layers; layer++)
        for (int part = 0; part < EXPERT_PARTS; part++)
            info->expert_parameters += values_in(network->moe[layer].experts[part]);
    const struct ngram_table *tables = network->tables.each;
    for (uint32_t i = 0; i < network->tables.count; i++)
        if (i == 0 || tables[i].tensor != tables[i - 1].tensor)
            info->table_bytes += tables[i].tensor->bytes;
    info->operations = count_operations(network);
}
