#include "runtime/network/binder.h"

#include "base/error.h"
#include "base/units.h"
#include "runtime/file/tensor_floats.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 160, COUNT_LIMIT = 1 << 24 };

#define FOREIGN_ADVICE                                                                             \
    "The file may come from an old or forked converter; use one made for current llama.cpp."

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

/* The next alias of `usual`, or after NULL the first. NULL if there is none. */
static const struct alias *next_alias(const struct binder *binder, const char *usual,
                                      const struct alias *alias) {
    alias = alias ? alias + 1 : binder->network->architecture->aliases;
    while (alias && alias->usual && strcmp(alias->usual, usual) != 0) alias++;
    return alias && alias->usual ? alias : NULL;
}

static const struct gguf_value *find_as(const struct binder *binder, const char *key) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", binder->key_prefix, key);
    return model_file_value(binder->file, name);
}

const struct gguf_value *bind_find(const struct binder *binder, const char *key) {
    const struct gguf_value *value = find_as(binder, key);
    for (const struct alias *alias = NULL; !value && (alias = next_alias(binder, key, alias));)
        value = find_as(binder, alias->other);
    return value;
}

static void reject_key(struct binder *binder, const char *key, const char *wanted) {
    bool is_there = bind_find(binder, key);
    bind_fail(binder, DS4P_BAD_FILE, "%s.%s is %s%s. %s", binder->key_prefix, key,
              is_there ? "not " : "missing", is_there ? wanted : "",
              binder->file->folder ? "That is its name in GGUF. Check config.json."
                                   : FOREIGN_ADVICE);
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

static struct tensor_name full_name(const struct binder *binder, uint32_t layer, const char *name) {
    struct tensor_name full;
    if (layer == NO_LAYER)
        snprintf(full.text, sizeof full.text, "%s", name);
    else
        snprintf(full.text, sizeof full.text, "%s.%u.%s", binder->block_name,
                 layer - binder->first_block, name);
    return full;
}

const struct file_tensor *bind_peek(const struct binder *binder, uint32_t layer, const char *name) {
    const struct file_tensor *tensor =
        model_file_tensor(binder->file, full_name(binder, layer, name).text);
    for (const struct alias *alias = NULL; !tensor && (alias = next_alias(binder, name, alias));)
        tensor = model_file_tensor(binder->file, full_name(binder, layer, alias->other).text);
    return tensor;
}

/* Files differ in whether the rows of a matrix are split into planes, as by head. */
static const struct file_tensor *in_one_plane(struct binder *binder,
                                              const struct file_tensor *tensor, uint32_t rows) {
    if (tensor->shape[2] == 1 || tensor->shape[1] * tensor->shape[2] != rows || tensor->matrices)
        return tensor;
    struct file_tensor *flat = bind_alloc(binder, 1, sizeof *flat);
    if (!flat) return tensor;
    *flat = *tensor;
    flat->shape[1] = rows;
    flat->shape[2] = 1;
    return flat;
}

const struct file_tensor *bind_claim(struct binder *binder, uint32_t layer, const char *name,
                                     uint32_t cols, uint32_t rows, uint32_t planes) {
    if (!bind_ok(binder)) return NULL;
    const struct file_tensor *tensor = bind_peek(binder, layer, name);
    if (!tensor) {
        bind_fail(binder, DS4P_BAD_FILE, "the tensor %s is missing. %s",
                  full_name(binder, layer, name).text,
                  binder->file->folder ? "That is its name in GGUF. Download the whole checkpoint."
                                       : FOREIGN_ADVICE);
        return NULL;
    }
    binder->claimed[tensor - binder->file->tensors] = true;
    if (planes == 1) tensor = in_one_plane(binder, tensor, rows);
    const uint64_t *shape = tensor->shape;
    if (shape[0] != cols || shape[1] != rows || shape[2] != planes || shape[3] != 1 ||
        tensor->bytes == 0) {
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s has the shape [%" PRIu64 ", %" PRIu64 ", %" PRIu64 "], but the model's "
                  "settings call for [%u, %u, %u]. %s",
                  tensor->name, shape[0], shape[1], shape[2] * shape[3], cols, rows, planes,
                  binder->file->first_file ? "Choose the drafter that was made for this model."
                  : binder->file->folder   ? "Check config.json."
                                           : FOREIGN_ADVICE);
        return NULL;
    }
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
    const struct file_tensor *tensor = bind_claim(binder, layer, name, cols, rows, planes);
    if (tensor && !type_info(tensor->type)->dequantise) reject_type(binder, tensor);
    return bind_ok(binder) ? tensor : NULL;
}

/* ---- Matrices ---- */

/* Its planes are no longer next to each other. */
static const struct file_tensor *slice(struct binder *binder, const struct file_tensor *whole,
                                       struct row_range rows) {
    if (rows.count == rows.of) return whole;
    struct file_tensor *part = bind_alloc(binder, 1, sizeof *part);
    if (!part) return NULL;
    uint64_t row_bytes = whole->bytes / whole->shape[2] / rows.of;
    *part = *whole;
    part->shape[1] = rows.count;
    part->offset += rows.first * row_bytes;
    part->bytes = whole->shape[2] * rows.count * row_bytes;
    return part;
}

/* The factor for each plane that the converter keeps beside FP8 weights, or NULL. */
static const struct file_tensor *claim_factors(struct binder *binder,
                                               const struct file_tensor *weights) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s.scale", (int)(strlen(weights->name) - strlen(".weight")),
             weights->name);
    if (weights == binder->network->embedding || !bind_peek(binder, NO_LAYER, name)) return NULL;
    const struct type_info *type = type_info(weights->type);
    if (!type->planar)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s is in %s with a separate scale, as in a file quantised from FP8, which is "
                  "not supported. Run the FP8 file, or convert with --fp8-as-q8 before quantising.",
                  weights->name, type->name);
    const struct file_tensor *factors =
        bind_tensor(binder, NO_LAYER, name, (uint32_t)weights->shape[2], 1, 1);
    if (factors && type_info(factors->type)->block_values > 1) reject_type(binder, factors);
    return factors;
}

static const struct file_tensor *as_planar(struct binder *binder, const struct file_tensor *stored,
                                           uint64_t stride, const struct file_tensor *factors) {
    uint32_t cols = (uint32_t)stored->shape[0], planes = (uint32_t)stored->shape[2];
    const struct type_info *type = type_info(stored->type);
    if (cols > PLANAR_MAX_COLS)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s has rows of %u values in %s; at most %d are supported. Choose another "
                  "quantisation.",
                  stored->name, cols, type->name, PLANAR_MAX_COLS);
    struct file_tensor *planar = bind_alloc(binder, 1, sizeof *planar);
    struct stored_matrix *matrices = bind_alloc(binder, planes, sizeof *matrices);
    if (!planar || !matrices) return NULL;
    *planar = *stored;
    planar->type = TYPE_F32;
    planar->planar = (struct planar){.values = type->planar, .row_step = cols, .col_step = 1};
    planar->matrices = matrices;
    /* A file that is cut short is only being looked at. */
    bool reads = factors && !binder->file->files[factors->file].missing_bytes;
    float *values = reads ? bind_alloc(binder, planes, sizeof *values) : NULL;
    if (values && bind_ok(binder))
        tensor_read_floats(binder->file, factors, 0, planes, values, &binder->error);
    for (uint32_t i = 0; i < planes; i++)
        matrices[i] = (struct stored_matrix){
            .values = {stored->file, stored->offset + i * stride, stored->bytes / planes},
            .factor = values ? values[i] : 1};
    return planar;
}

const struct file_tensor *bind_matrices(struct binder *binder, uint32_t layer, const char *name,
                                        uint32_t cols, struct row_range rows, uint32_t planes,
                                        uint64_t *stride) {
    if (cols % 8 != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s has rows of %u value%s; only multiples of 8 are supported.",
                  full_name(binder, layer, name).text, cols, plural(cols));
    const struct file_tensor *whole = bind_tensor(binder, layer, name, cols, rows.of, planes);
    if (!whole) return NULL;
    *stride = whole->bytes / planes;
    const struct file_tensor *factors = claim_factors(binder, whole);
    const struct file_tensor *part = slice(binder, whole, rows);
    if (part && type_info(part->type)->planar) part = as_planar(binder, part, *stride, factors);
    return bind_ok(binder) ? part : NULL;
}

void bind_add_weight(struct binder *binder, struct weight weight) {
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
    bind_add_weight(binder, (struct weight){.form = WEIGHT_BLOCKS,
                                            .tensor = scales,
                                            .bytes = range.bytes,
                                            .address = (void *)&scaling->scales});
}

void bind_matrix_rows(struct binder *binder, struct matrix *matrix, uint32_t layer,
                      const char *name, uint32_t cols, struct row_range rows) {
    uint64_t stride;
    const struct file_tensor *tensor = bind_matrices(binder, layer, name, cols, rows, 1, &stride);
    if (!tensor) return;
    *matrix = (struct matrix){
        .type = tensor->type, .rows = rows.count, .cols = cols, .planar = tensor->planar};
    if (tensor->planar.values) bind_scaling(binder, &matrix->scaling, tensor);
    bind_add_weight(binder, (struct weight){.form = WEIGHT_BLOCKS,
                                            .tensor = tensor,
                                            .bytes = tensor->bytes,
                                            .address = (void *)&matrix->data});
}

void bind_matrix(struct binder *binder, struct matrix *matrix, uint32_t layer, const char *name,
                 uint32_t cols, uint32_t rows) {
    bind_matrix_rows(binder, matrix, layer, name, cols, all_rows(rows));
}

void bind_matrix_pair(struct binder *binder, uint32_t layer, const char *merged, uint32_t cols,
                      struct named_matrix first, struct named_matrix second) {
    uint32_t all = first.rows + second.rows;
    if (bind_peek(binder, layer, merged)) {
        bind_matrix_rows(binder, first.matrix, layer, merged, cols,
                         (struct row_range){0, first.rows, all});
        bind_matrix_rows(binder, second.matrix, layer, merged, cols,
                         (struct row_range){first.rows, second.rows, all});
    } else {
        bind_matrix(binder, first.matrix, layer, first.name, cols, first.rows);
        bind_matrix(binder, second.matrix, layer, second.name, cols, second.rows);
    }
}

void bind_matrix_runs(struct binder *binder, struct matrix *matrix, uint32_t layer,
                      const char *name, uint32_t cols, const struct row_range *runs,
                      uint32_t run_count) {
    bind_matrix(binder, matrix, layer, name, cols, runs->of);
    if (!bind_ok(binder)) return;
    struct weight *weight = binder->network->weights;
    if (matrix->planar.values && weight->tensor->matrices->scales.bytes)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s is quantised, and its rows are interleaved, which is not supported in a "
                  "checkpoint. Choose a GGUF file, or a checkpoint in BF16.",
                  weight->tensor->name);
    matrix->rows = 0;
    for (uint32_t i = 0; i < run_count; i++) matrix->rows += runs[i].count;
    weight->form = WEIGHT_GATHERED;
    weight->runs = runs;
    weight->bytes = weight->bytes / runs->of * matrix->rows;
}

/* ---- Floats ---- */

void bind_bias_rows(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                    struct row_range rows) {
    const struct file_tensor *tensor = bind_tensor(binder, layer, name, rows.of, 1, 1);
    if (tensor && rows.count < rows.of && type_info(tensor->type)->block_values > 1)
        reject_type(binder, tensor);
    bind_add_weight(binder, (struct weight){.form = WEIGHT_FLOATS,
                                            .tensor = tensor,
                                            .first = rows.first,
                                            .bytes = rows.count * sizeof(float),
                                            .address = (void *)floats});
}

void bind_floats(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                 uint32_t cols, uint32_t rows) {
    bind_add_weight(binder,
                    (struct weight){.form = WEIGHT_FLOATS,
                                    .tensor = bind_tensor(binder, layer, name, cols, rows, 1),
                                    .bytes = (size_t)cols * rows * sizeof(float),
                                    .address = (void *)floats});
}

void bind_adjusted(struct binder *binder, const float **floats, uint32_t layer, const char *name,
                   uint32_t count, enum adjustment adjustment) {
    bind_floats(binder, floats, layer, name, count, 1);
    struct file_tensor *adjusted = bind_alloc(binder, 1, sizeof *adjusted);
    struct weight *weight = binder->network->weights;
    if (!adjusted || !weight || !weight->tensor) return;
    *adjusted = *weight->tensor;
    adjusted->adjustment = adjustment;
    weight->tensor = adjusted;
}

float *bind_constants(struct binder *binder, const float **floats, uint32_t count) {
    float *values = bind_alloc(binder, count, sizeof *values);
    bind_add_weight(binder, (struct weight){.form = WEIGHT_CONSTANTS,
                                            .host = values,
                                            .bytes = count * sizeof *values,
                                            .address = (void *)floats});
    return bind_ok(binder) ? values : NULL;
}

/* ---- What is left out ---- */

void bind_ignore(struct binder *binder, uint32_t layer, const char *name) {
    const struct file_tensor *tensor = bind_peek(binder, layer, name);
    if (tensor && bind_ok(binder)) binder->claimed[tensor - binder->file->tensors] = true;
}

static void ignore_tensors(struct binder *binder, const char *prefix) {
    for (size_t i = 0; i < binder->file->tensor_count; i++)
        if (strncmp(binder->file->tensors[i].name, prefix, strlen(prefix)) == 0)
            binder->claimed[i] = true;
}

/* Some files count such layers in block_count, whether or not they hold them. Others announce them
 * and count none, so only the tensors can tell. */
void bind_drop_draft_layers(struct binder *binder) {
    struct network *network = binder->network;
    uint32_t drafts = bind_count_or(binder, "nextn_predict_layers", 0);
    if (drafts >= network->layers) return;
    uint32_t kept = network->layers - drafts;
    if (!bind_peek(binder, kept, "nextn.eh_proj.weight") &&
        model_file_has_block(binder->file, kept))
        return;
    for (uint32_t layer = kept; layer < network->layers; layer++)
        ignore_tensors(binder, full_name(binder, layer, "").text);
    network->layers = kept;
}
