#include "runtime/network/binder.h"

#include "base/error.h"
#include "base/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 160, COUNT_LIMIT = 1 << 24 };

static const char FUSED_EXPERTS[] = "ffn_gate_up_exps.weight";

void bind_fail(struct binder *binder, ds4p_status status, const char *format, ...) {
    if (!bind_ok(binder)) return;
    char cause[sizeof binder->error.message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(&binder->error, status, "%s: %s", model_file_path(binder->file), cause);
}

void *bind_alloc(struct binder *binder, size_t count, size_t size) {
    if (!bind_ok(binder)) return NULL;
    struct allocation *block = calloc(1, sizeof *block + count * size);
    if (!block) {
        (void)fail_out_of_memory(&binder->error);
        return NULL;
    }
    block->next = binder->network->allocations;
    binder->network->allocations = block;
    return block->memory;
}

/* ---- Hyperparameters ---- */

const struct gguf_value *bind_find(const struct binder *binder, const char *key) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", binder->network->architecture->name, key);
    return model_file_value(binder->file, name);
}

static void reject_key(struct binder *binder, const char *key, const char *wanted) {
    bind_fail(binder, DS4P_BAD_FILE, "%s.%s is %s%s. Convert or download the model again.",
              binder->network->architecture->name, key, bind_find(binder, key) ? "not " : "missing",
              bind_find(binder, key) ? wanted : "");
}

/* Some writers give a count once for each layer. */
static bool read_count(const struct gguf_value *value, int64_t least, int64_t *count) {
    if (!gguf_integer(value, 0, count) || *count < least || *count > COUNT_LIMIT) return false;
    for (size_t i = 1; i < gguf_length(value); i++) {
        int64_t other;
        if (!gguf_integer(value, i, &other) || other != *count) return false;
    }
    return true;
}

uint32_t bind_count(struct binder *binder, const char *key) {
    int64_t count;
    if (read_count(bind_find(binder, key), 1, &count)) return (uint32_t)count;
    reject_key(binder, key, "one whole number from 1 to 16777216");
    return 1;
}

uint32_t bind_count_or(struct binder *binder, const char *key, uint32_t absent) {
    const struct gguf_value *value = bind_find(binder, key);
    int64_t count;
    if (read_count(value, 0, &count)) return (uint32_t)count;
    if (value) reject_key(binder, key, "one whole number from 0 to 16777216");
    return absent;
}

float bind_number(struct binder *binder, const char *key) {
    double number;
    if (gguf_number(bind_find(binder, key), 0, &number) && isfinite((float)number))
        return (float)number;
    reject_key(binder, key, "a finite number");
    return 1;
}

float bind_number_or(struct binder *binder, const char *key, float absent) {
    return bind_find(binder, key) ? bind_number(binder, key) : absent;
}

/* ---- Tensors ---- */

struct tensor_name {
    char text[NAME_BYTES];
};

static struct tensor_name full_name(uint32_t layer, const char *name) {
    struct tensor_name full;
    if (layer == NO_LAYER)
        snprintf(full.text, sizeof full.text, "%s", name);
    else
        snprintf(full.text, sizeof full.text, "blk.%u.%s", layer, name);
    return full;
}

const struct file_tensor *bind_peek(const struct binder *binder, uint32_t layer, const char *name) {
    return model_file_tensor(binder->file, full_name(layer, name).text);
}

static const struct file_tensor *claim(struct binder *binder, uint32_t layer, const char *name,
                                       uint32_t cols, uint32_t rows, uint32_t planes) {
    if (!bind_ok(binder)) return NULL;
    const struct file_tensor *tensor = bind_peek(binder, layer, name);
    if (!tensor) {
        bind_fail(binder, DS4P_BAD_FILE, "the tensor %s is missing. %s",
                  full_name(layer, name).text,
                  binder->file->folder ? "That is its name in GGUF. Download the whole checkpoint."
                                       : "The file may come from an old or forked converter; use "
                                         "one made for current llama.cpp.");
        return NULL;
    }
    const uint64_t *shape = tensor->shape;
    if (shape[0] != cols || shape[1] != rows || shape[2] != planes || shape[3] != 1 ||
        tensor->bytes == 0) {
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s has the shape [%" PRIu64 ", %" PRIu64 ", %" PRIu64 "], but the model's "
                  "settings call for [%u, %u, %u]. Convert or download the model again.",
                  tensor->name, shape[0], shape[1], shape[2] * shape[3], cols, rows, planes);
        return NULL;
    }
    binder->claimed[tensor - binder->file->tensors] = true;
    return tensor;
}

static void reject_type(struct binder *binder, const struct file_tensor *tensor) {
    char known[512] = "";
    for (uint32_t id = 0; id < TYPE_ID_LIMIT; id++) {
        const struct type_info *type = type_info(id);
        size_t used = strlen(known);
        if (type && type->dequantise)
            snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", type->name);
    }
    bind_fail(binder, DS4P_UNSUPPORTED,
              "%s has the type %s, which is not supported. Choose a file that uses only %s.",
              tensor->name, type_info(tensor->type)->name, known);
}

const struct file_tensor *bind_tensor(struct binder *binder, uint32_t layer, const char *name,
                                      uint32_t cols, uint32_t rows, uint32_t planes) {
    const struct file_tensor *tensor = claim(binder, layer, name, cols, rows, planes);
    if (tensor && !type_info(tensor->type)->dequantise) reject_type(binder, tensor);
    return bind_ok(binder) ? tensor : NULL;
}

static const struct file_tensor *bind_rows(struct binder *binder, uint32_t layer, const char *name,
                                           uint32_t cols, uint32_t rows, uint32_t planes) {
    if (cols % 8 != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s has rows of %u value%s; only multiples of 8 are supported.",
                  full_name(layer, name).text, cols, plural(cols));
    return bind_tensor(binder, layer, name, cols, rows, planes);
}

static void add_weight(struct binder *binder, struct weight weight) {
    struct weight *entry = bind_alloc(binder, 1, sizeof *entry);
    if (!entry) return;
    *entry = weight;
    entry->next = binder->network->weights;
    binder->network->weights = entry;
}

static void bind_scaling(struct binder *binder, struct scaling *scaling,
                         const struct file_tensor *tensor) {
    ds4p_range range = tensor->matrices->scales;
    scaling->factor = tensor->matrices->factor;
    struct file_tensor *scales = range.bytes ? bind_alloc(binder, 1, sizeof *scales) : NULL;
    if (!scales) return;
    *scales = (struct file_tensor){
        .name = tensor->name, .file = range.file, .offset = range.offset, .bytes = range.bytes};
    add_weight(binder, (struct weight){.form = WEIGHT_BLOCKS,
                                       .tensor = scales,
                                       .bytes = range.bytes,
                                       .address = (void *)&scaling->scales});
}

void bind_matrix(struct binder *binder, struct matrix *matrix, uint32_t layer, const char *name,
                 uint32_t cols, uint32_t rows) {
    const struct file_tensor *tensor = bind_rows(binder, layer, name, cols, rows, 1);
    if (!tensor) return;
    *matrix =
        (struct matrix){.type = tensor->type, .rows = rows, .cols = cols, .planar = tensor->planar};
    if (tensor->planar.values) bind_scaling(binder, &matrix->scaling, tensor);
    add_weight(binder, (struct weight){.form = WEIGHT_BLOCKS,
                                       .tensor = tensor,
                                       .bytes = tensor->bytes,
                                       .address = (void *)&matrix->data});
}

void bind_floats(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                 uint32_t cols, uint32_t rows) {
    add_weight(binder, (struct weight){.form = WEIGHT_FLOATS,
                                       .tensor = bind_tensor(binder, layer, name, cols, rows, 1),
                                       .bytes = (size_t)cols * rows * sizeof(float),
                                       .address = (void *)floats});
}

float *bind_constants(struct binder *binder, const float **floats, uint32_t count) {
    float *values = bind_alloc(binder, count, sizeof *values);
    add_weight(binder, (struct weight){.form = WEIGHT_CONSTANTS,
                                       .host = values,
                                       .bytes = count * sizeof *values,
                                       .address = (void *)floats});
    return bind_ok(binder) ? values : NULL;
}

/* Makes two tensors of one in which each expert's gate is followed by its `up`. */
static void bind_fused_experts(struct binder *binder, struct moe_layer *moe, uint32_t layer) {
    const struct file_tensor *fused =
        bind_rows(binder, layer, FUSED_EXPERTS, binder->network->width, 2 * moe->hidden,
                  binder->network->experts);
    struct file_tensor *halves = bind_alloc(binder, 2, sizeof *halves);
    if (!fused || !halves) return;
    for (int part = PART_GATE; part <= PART_UP; part++) {
        halves[part] = *fused;
        halves[part].shape[1] /= 2;
        halves[part].bytes /= 2;
        halves[part].offset += part * expert_part_bytes(&halves[part]);
        moe->experts[part] = &halves[part];
        moe->strides[part] = expert_part_bytes(fused);
    }
}

static void bind_expert_part(struct binder *binder, uint32_t layer, enum expert_part part,
                             const char *name, uint32_t cols, uint32_t rows) {
    struct moe_layer *moe = &binder->network->moe[layer];
    moe->experts[part] = bind_rows(binder, layer, name, cols, rows, binder->network->experts);
    if (moe->experts[part]) moe->strides[part] = expert_part_bytes(moe->experts[part]);
}

void bind_moe(struct binder *binder, uint32_t layer, uint32_t hidden) {
    if (!bind_ok(binder)) return;
    uint32_t width = binder->network->width, experts = binder->network->experts;
    struct moe_layer *moe = &binder->network->moe[layer];
    moe->hidden = hidden;
    moe->limit = moe->shared_limit = INFINITY;
    moe->scoring = SCORING_SOFTMAX;
    moe->weight_scale = 1;
    bind_matrix(binder, &moe->router, layer, "ffn_gate_inp.weight", width, experts);
    if (bind_peek(binder, layer, FUSED_EXPERTS)) {
        bind_fused_experts(binder, moe, layer);
    } else {
        bind_expert_part(binder, layer, PART_GATE, "ffn_gate_exps.weight", width, hidden);
        bind_expert_part(binder, layer, PART_UP, "ffn_up_exps.weight", width, hidden);
    }
    bind_expert_part(binder, layer, PART_DOWN, "ffn_down_exps.weight", hidden, width);
}

/* A row for each expert. Returns the host's copy. */
static const float *bind_expert_rows(struct binder *binder, const float **floats, uint32_t layer,
                                     const char *name, uint32_t cols) {
    bind_floats(binder, floats, layer, name, cols, binder->network->experts);
    if (!bind_ok(binder)) return NULL;
    struct weight *weight = binder->network->weights;
    return weight->host = bind_alloc(binder, weight->bytes, 1);
}

void bind_moe_biases(struct binder *binder, uint32_t layer) {
    const struct network *network = binder->network;
    struct moe_layer *moe = &network->moe[layer];
    struct expert_biases *biases = &moe->biases, *host = &moe->host_biases;
    bind_floats(binder, &moe->router_bias, layer, "ffn_gate_inp.bias", network->experts, 1);
    host->gate = bind_expert_rows(binder, &biases->gate, layer, "ffn_gate_exps.bias", moe->hidden);
    host->up = bind_expert_rows(binder, &biases->up, layer, "ffn_up_exps.bias", moe->hidden);
    host->down =
        bind_expert_rows(binder, &biases->down, layer, "ffn_down_exps.bias", network->width);
}

void bind_shared_expert(struct binder *binder, uint32_t layer, uint32_t hidden) {
    struct matrix *parts = binder->network->moe[layer].shared;
    uint32_t width = binder->network->width;
    bind_matrix(binder, &parts[PART_GATE], layer, "ffn_gate_shexp.weight", width, hidden);
    bind_matrix(binder, &parts[PART_UP], layer, "ffn_up_shexp.weight", width, hidden);
    bind_matrix(binder, &parts[PART_DOWN], layer, "ffn_down_shexp.weight", hidden, width);
}

void bind_token_experts(struct binder *binder, uint32_t layer, const char *name) {
    struct network *network = binder->network;
    const struct file_tensor *tensor =
        claim(binder, layer, name, network->top_k, network->vocabulary, 1);
    if (!tensor) return;
    if (tensor->type != TYPE_I32)
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s has the type %s, but expert ids must be I32. Convert the model again.",
                  tensor->name, type_info(tensor->type)->name);
    void *table = bind_alloc(binder, tensor->bytes, 1);
    network->moe[layer].token_experts = table;
    add_weight(binder,
               (struct weight){.form = WEIGHT_TOKEN_EXPERTS, .tensor = tensor, .host = table});
}

static void ignore_tensors(struct binder *binder, const char *prefix) {
    for (size_t i = 0; i < binder->file->tensor_count; i++)
        if (strncmp(binder->file->tensors[i].name, prefix, strlen(prefix)) == 0)
            binder->claimed[i] = true;
}

/* Some files count such layers in block_count. Others announce them and hold none, so only the
 * tensors can tell. */
void bind_drop_draft_layers(struct binder *binder) {
    struct network *network = binder->network;
    uint32_t drafts = bind_count_or(binder, "nextn_predict_layers", 0);
    if (drafts >= network->layers) return;
    uint32_t kept = network->layers - drafts;
    if (!bind_peek(binder, kept, "nextn.eh_proj.weight")) return;
    for (uint32_t layer = kept; layer < network->layers; layer++)
        ignore_tensors(binder, full_name(layer, "").text);
    network->layers = kept;
}
