#include "runtime/model.h"

#include "base/error.h"
#include "runtime/models/models.h"
#include "runtime/network/expert_parts.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/workload.h"

#include <stdio.h>
#include <stdlib.h>

/* Experts reach the kernels aligned as they lie in the file. */
static ds4p_status check_alignment(const struct model_file *file, const struct file_tensor *tensor,
                                   ds4p_error *error) {
    uint32_t block = type_info(tensor->type)->block_bytes;
    uint32_t needed = block % 4 == 0 ? 4 : block % 2 == 0 ? 2 : 1;
    if (tensor->planar.values || tensor->offset % needed == 0) return DS4P_OK;
    return fail(error, DS4P_BAD_FILE,
                "%s is damaged: %.99s does not start at a multiple of %u bytes. Download it again.",
                file->files[tensor->file].path, tensor->name, needed);
}

static uint32_t most_parts(const struct network *network) {
    ds4p_range ranges[DS4P_MAX_PARTS];
    uint32_t most = expert_ranges(&network->moe[0], 0, ranges);
    for (uint32_t layer = 1; layer < network->paged_layers; layer++) {
        uint32_t count = expert_ranges(&network->moe[layer], 0, ranges);
        if (count > most) most = count;
    }
    return most;
}

/* The pager wants as many parts in every layer, so one without scales makes do with single bytes.
 * Returns the expert's size. */
static uint64_t locate_expert(const struct moe_layer *layer, uint32_t expert, uint32_t parts,
                              ds4p_range *ranges) {
    ds4p_range own[DS4P_MAX_PARTS];
    uint32_t count = expert_ranges(layer, expert, own);
    uint64_t bytes = 0;
    for (uint32_t part = 0; part < parts; part++) {
        ranges[part] = part < count ? own[part] : (ds4p_range){own[0].file, own[0].offset, 1};
        bytes += ranges[part].bytes;
    }
    return bytes;
}

static void forget_experts(ds4p_model *model) {
    free((void *)model->paths);
    free(model->ranges);
    free(model->experts_of_layer);
}

static void list_files(ds4p_model *model) {
    const struct model_file *file = model->file;
    uint32_t own = model->head_file ? model->head_file->first_file : file->file_count;
    model->info.is_whole = true;
    for (uint32_t i = 0; i < file->file_count; i++) {
        model->paths[i] = file->files[i].path;
        if (i < own) model->info.file_bytes += file->files[i].bytes + file->files[i].missing_bytes;
        model->info.is_whole &= file->files[i].missing_bytes == 0;
    }
}

static ds4p_status locate_experts(ds4p_model *model, const struct network *network,
                                  ds4p_error *error) {
    const struct model_file *file = model->file;
    ds4p_model_info *info = &model->info;
    size_t experts = (size_t)network->paged_layers * network->experts;
    uint32_t parts = most_parts(network);
    forget_experts(model);
    model->paths = calloc(file->file_count, sizeof *model->paths);
    model->ranges = calloc(experts * parts, sizeof *model->ranges);
    model->experts_of_layer = calloc(network->paged_layers, sizeof *model->experts_of_layer);
    if (!model->paths || !model->ranges || !model->experts_of_layer)
        return fail_out_of_memory(error);

    list_files(model);
    for (size_t layer = 0; layer < network->paged_layers; layer++) {
        const struct moe_layer *moe = &network->moe[layer];
        bool is_own = layer < network->layers;
        for (int part = 0; part < EXPERT_PARTS; part++)
            TRY(check_alignment(file, moe->experts[part], error));
        for (uint32_t id = 0; id < moe->count; id++)
            *(is_own ? &info->expert_bytes : &info->draft_expert_bytes) += locate_expert(
                moe, id, parts, &model->ranges[(layer * network->experts + id) * parts]);
        model->experts_of_layer[layer] = moe->count;
        *(is_own ? &info->total_experts : &info->draft_experts) += moe->count;
    }
    info->draft_layers = network->paged_layers - network->layers;
    info->experts_of_layer = model->experts_of_layer;
    info->expert_path = model->paths[model->ranges[0].file];
    model->layout = (ds4p_layout){.size = sizeof model->layout,
                                  .paths = model->paths,
                                  .file_count = file->file_count,
                                  .layers = network->paged_layers,
                                  .experts = network->experts,
                                  .top_k = network->top_k,
                                  .parts = parts,
                                  .ranges = model->ranges,
                                  .experts_of_layer = model->experts_of_layer,
                                  .draft_layers = info->draft_layers};
    return DS4P_OK;
}

static ds4p_status add_head(const ds4p_model *model, struct network *network, ds4p_error *error) {
    return network_add_head(network, model->draft_head,
                            model->head_file ? model->head_file : model->file, error);
}

ds4p_status model_open_network(const ds4p_model *model, ds4p_drafter drafter,
                               struct network **network, ds4p_error *error) {
    TRY(network_open(model->architecture, model->file, network, error));
    ds4p_status status = drafter == DS4P_DRAFTER_HEAD ? add_head(model, *network, error) : DS4P_OK;
    if (status == DS4P_OK) return status;
    network_close(*network);
    *network = NULL;
    return status;
}

ds4p_layout model_layout(const ds4p_model *model, ds4p_drafter drafter) {
    ds4p_layout layout = model->layout;
    if (drafter == DS4P_DRAFTER_HEAD) return layout;
    layout.layers -= layout.draft_layers;
    layout.draft_layers = 0;
    return layout;
}

static ds4p_status name_head(ds4p_model *model, ds4p_error *error) {
    const struct model_file *file = model->head_file;
    const char *own = file ? gguf_string(model_file_value(file, "general.name"), 0, NULL) : NULL;
    model->info.drafter = model->draft_head->name;
    if (!own) return DS4P_OK;
    char *name;
    if (asprintf(&name, "%s (%s)", model->draft_head->name, own) < 0)
        return fail_out_of_memory(error);
    free(model->head_name);
    model->info.drafter = model->head_name = name;
    return DS4P_OK;
}

static ds4p_status survey(ds4p_model *model, struct network *network, ds4p_error *error) {
    const char *name = gguf_string(model_file_value(model->file, "general.name"), 0, NULL);
    model->info =
        (ds4p_model_info){.name = name ? name : network->architecture->name,
                          .architecture = network->architecture->name,
                          .layers = network->layers,
                          .blocks = network_blocks(network),
                          .takes_draft_head = architecture_takes_head(network->architecture),
                          .experts = network->experts,
                          .top_k = network->top_k,
                          .vocabulary = network->vocabulary,
                          .trained_context = network->trained_context};
    workload_describe(network, &model->info);
    if (model->draft_head) {
        TRY(add_head(model, network, error));
        TRY(name_head(model, error));
        model->info.draft_dense_bytes = workload_dense_bytes(network) - model->info.dense_bytes;
    }
    return locate_experts(model, network, error);
}

ds4p_status model_survey(ds4p_model *model, ds4p_error *error) {
    struct network *network;
    TRY(network_open(model->architecture, model->file, &network, error));
    ds4p_status status = survey(model, network, error);
    network_close(network);
    return status;
}

static ds4p_status read_header(ds4p_model *model, const char *path, bool may_be_cut,
                               ds4p_error *error) {
    TRY((may_be_cut ? model_file_open_header : model_file_open)(path, &model->file, error));
    TRY(architecture_find(model->file, &model->architecture, error));
    /* A model runs without the head that came with it, if it must. */
    model->draft_head = draft_head_find(model->file);
    if (!model->draft_head || model->draft_head->architecture != model->architecture ||
        model_survey(model, &model->head_flaw) != DS4P_OK) {
        model->draft_head = NULL;
        TRY(model_survey(model, error));
    }

    TRY(tokenizer_from_file(model->file, &model->tokenizer, error));
    if (ds4p_vocabulary_size(model->tokenizer) > model->info.vocabulary)
        return fail(error, DS4P_BAD_FILE,
                    "%s: the tokenizer has %u tokens, but the embedding table only %u. Convert or "
                    "download the model again.",
                    path, ds4p_vocabulary_size(model->tokenizer), model->info.vocabulary);
    return DS4P_OK;
}

static ds4p_status open_model(const char *path, bool may_be_cut, ds4p_model **model,
                              ds4p_error *error) {
    *model = calloc(1, sizeof **model);
    if (!*model) return fail_out_of_memory(error);
    ds4p_status status = read_header(*model, path, may_be_cut, error);
    if (status != DS4P_OK) {
        ds4p_model_close(*model);
        *model = NULL;
    }
    return status;
}

ds4p_status ds4p_model_open(const char *path, ds4p_model **model, ds4p_error *error) {
    return open_model(path, false, model, error);
}

ds4p_status ds4p_model_open_header(const char *path, ds4p_model **model, ds4p_error *error) {
    return open_model(path, true, model, error);
}

const ds4p_model_info *ds4p_model_describe(const ds4p_model *model) {
    return &model->info;
}

ds4p_status ds4p_model_choose_format(ds4p_model *model, const char *name, const char *jinja,
                                     ds4p_error *error) {
    return ds4p_tokenizer_choose_format(model->tokenizer, name, jinja, error);
}

const ds4p_tokenizer *ds4p_model_tokenizer(const ds4p_model *model) {
    return model->tokenizer;
}

static double suggested(const ds4p_model *model, const char *key, double most, double absent) {
    double value;
    bool usable =
        gguf_number(model_file_value(model->file, key), 0, &value) && value >= 0 && value <= most;
    return usable ? value : absent;
}

void ds4p_model_suggest_sampling(const ds4p_model *model, ds4p_sampler_options *options) {
    /* A file that suggests a temperature means the filters that it leaves out to be off. */
    bool silent = !model_file_value(model->file, "general.sampling.temp");
    options->temperature = suggested(model, "general.sampling.temp", 100, 0.8);
    options->top_k = suggested(model, "general.sampling.top_k", UINT32_MAX, silent ? 40 : 0);
    options->top_p = suggested(model, "general.sampling.top_p", 1, silent ? 0.95 : 1);
    options->min_p = suggested(model, "general.sampling.min_p", 1, silent ? 0.05 : 0);
}

void ds4p_model_close(ds4p_model *model) {
    if (!model) return;
    ds4p_tokenizer_close(model->tokenizer);
    ds4p_model_close(model->draft_model);
    model_file_close(model->head_file);
    free(model->head_name);
    model_file_close(model->file);
    forget_experts(model);
    free(model);
}
