#include "runtime/network/network.h"

#include "base/bounds.h"
#include "base/error.h"
#include "base/units.h"
#include "runtime/network/binder.h"

#include <stdlib.h>
#include <string.h>

/* A pruned model may list a count for each layer. Its tensors say the same. */
static uint32_t most_experts(struct binder *binder) {
    const struct gguf_value *counts = bind_find(binder, "expert_count");
    int64_t most = 0, count;
    for (size_t i = 0; gguf_integer(counts, i, &count); i++) most = count > most ? count : most;
    return most > 0 && most <= ROUTE_MAX_EXPERTS ? (uint32_t)most
                                                 : bind_count_or(binder, "expert_count", 0);
}

static void read_expert_counts(struct network *network, struct binder *binder) {
    network->experts = most_experts(binder);
    network->is_dense = network->experts == 0 && network->architecture->may_be_dense;
    if (network->is_dense) {
        network->experts = network->top_k = 1;
        return;
    }
    if (network->experts == 0) bind_count(binder, "expert_count");
    network->top_k = bind_count(binder, "expert_used_count");
    if (network->experts > ROUTE_MAX_EXPERTS || network->top_k > ROUTE_MAX_TOP_K ||
        network->top_k > network->experts)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "the model uses %u of %u expert%s a token; at most %d of %d are supported.",
                  network->top_k, network->experts, plural(network->experts), ROUTE_MAX_TOP_K,
                  ROUTE_MAX_EXPERTS);
}

static void read_shape(struct network *network, struct binder *binder) {
    read_expert_counts(network, binder);
    network->layers = bind_count(binder, "block_count");
    network->width = bind_count(binder, "embedding_length");
    network->trained_context = bind_count(binder, "context_length");
    if (network->layers > binder->file->tensor_count)
        bind_fail(binder, DS4P_BAD_FILE,
                  "it has %zu tensor%s, too few for %u layer%s. Download the whole model.",
                  binder->file->tensor_count, plural(binder->file->tensor_count), network->layers,
                  plural(network->layers));

    const struct file_tensor *table = bind_peek(binder, NO_LAYER, "token_embd.weight");
    network->vocabulary = table && table->shape[1] <= INT32_MAX ? (uint32_t)table->shape[1] : 1;
    network->embedding =
        bind_tensor(binder, NO_LAYER, "token_embd.weight", network->width, network->vocabulary, 1);
    network->embedding_scale = 1;
    network->moe = bind_alloc(binder, network->layers + MOST_HEAD_LAYERS, sizeof *network->moe);
}

/* These serve engines that round activations, keys or values to FP8. */
static bool is_calibration(const char *name) {
    const char *suffix = strrchr(name, '.');
    return suffix && (strcmp(suffix, ".input_scale") == 0 || strcmp(suffix, ".k_scale") == 0 ||
                      strcmp(suffix, ".v_scale") == 0);
}

static void reject_unclaimed(struct binder *binder) {
    for (size_t i = 0; i < binder->file->tensor_count && bind_ok(binder); i++)
        if (!binder->claimed[i] && !is_calibration(binder->file->tensors[i].name))
            bind_fail(binder, DS4P_UNSUPPORTED,
                      "it has a tensor %s, so it is a variant of %s that is not supported. "
                      "Choose another model, or run this one with llama.cpp.",
                      gguf_printable(binder->file->tensors[i].name).text,
                      binder->network->architecture->name);
}

const char *architecture_name_in(const struct architecture *architecture,
                                 const struct model_file *file) {
    const char *name = gguf_string(model_file_value(file, "general.architecture"), 0, NULL);
    const char *early = architecture->early_name;
    return name && (strcmp(name, architecture->name) == 0 || (early && strcmp(name, early) == 0))
               ? name
               : NULL;
}

static struct binder binder_for(struct network *network, const struct model_file *file) {
    const char *name = architecture_name_in(network->architecture, file);
    struct binder binder = {.file = file,
                            .network = network,
                            .key_prefix = name ? name : network->architecture->name,
                            .block_name = "blk"};
    binder.claimed = bind_alloc(&binder, file->tensor_count, sizeof *binder.claimed);
    return binder;
}

static void describe(struct network *network, struct binder *binder) {
    read_shape(network, binder);
    if (bind_ok(binder)) network->architecture->describe(network, binder);
    reject_unclaimed(binder);
    network->paged_layers = network->layers;
    network->experts = 0;
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++)
        network->experts = larger(network->experts, network->moe[layer].count);
}

ds4p_status network_open(const struct architecture *architecture, const struct model_file *file,
                         struct network **network, ds4p_error *error) {
    struct network *opened = calloc(1, sizeof *opened);
    if (!opened) return fail_out_of_memory(error);
    *opened = (struct network){.architecture = architecture, .file = file};
    struct binder binder = binder_for(opened, file);
    describe(binder.network, &binder);
    if (!bind_ok(&binder)) {
        network_close(binder.network);
        return fail_as(error, &binder.error);
    }
    *network = binder.network;
    return DS4P_OK;
}

ds4p_status network_add_head(struct network *network, const struct draft_head *head,
                             const struct model_file *file, ds4p_error *error) {
    struct binder binder = binder_for(network, file);
    network->draft_head = head;
    if (bind_ok(&binder)) head->describe(network, &binder);
    if (file != network->file) reject_unclaimed(&binder);
    return bind_ok(&binder) ? DS4P_OK : fail_as(error, &binder.error);
}

void network_close(struct network *network) {
    if (!network) return;
    while (network->allocations) {
        struct allocation *block = network->allocations;
        network->allocations = block->next;
        free(block);
    }
    free(network);
}

size_t network_expert_scratch_bytes(const struct network *network, uint32_t tokens) {
    struct op largest = {
        .kind = OP_EXPERTS,
        .experts = {.tokens = tokens, .top_k = network->top_k, .width = network->width}};
    for (uint32_t layer = 0; layer < network->paged_layers; layer++)
        if (network->moe[layer].hidden > largest.experts.hidden)
            largest.experts.hidden = network->moe[layer].hidden;
    return op_scratch_bytes(&largest);
}
