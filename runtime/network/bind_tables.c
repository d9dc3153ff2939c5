#include "runtime/network/bind_tables.h"

#include "kernels/formats/planar.h"
#include "runtime/file/tensor_floats.h"
#include "runtime/network/bind_settings.h"

#include <inttypes.h>

#define JOINT_TABLE "per_layer_token_embd"
#define OWN_TABLE "engram_embd.weight"
#define MULTIPLIERS "ple.layer_multipliers"
#define SIZES "ple.head_vocab_sizes"

enum { MOST_HEADS_PER_ORDER = 64 };

static void read_layers(struct ngram_tables *tables, struct binder *binder) {
    size_t count = gguf_length(bind_find(binder, "ple.layers"));
    if (count > MOST_TABLES)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it has %zu n-gram tables, and we support at most %d." UNSUPPORTED_WAY_OUT, count,
                  MOST_TABLES);
    const uint64_t *layers = count > 0 ? bind_list(binder, "ple.layers", count, 0) : NULL;
    for (uint32_t i = 0; layers && i < count; i++) {
        if (layers[i] >= binder->network->layers || (i > 0 && layers[i] <= layers[i - 1]))
            bind_fail(binder, DS4P_BAD_FILE,
                      "its n-gram table is for layer %" PRIu64
                      " of %u, or out of order. Convert or download the model again.",
                      layers[i], binder->network->layers);
        tables->each[tables->count++].layer = (uint32_t)layers[i];
    }
}

/* Without its key, a count follows from the length of a list. */
static uint32_t count_or_share(struct binder *binder, const char *key, const char *list,
                               uint32_t parts) {
    if (bind_find(binder, key) || !bind_find(binder, list)) return bind_count(binder, key);
    return parts > 0 ? (uint32_t)(gguf_length(bind_find(binder, list)) / parts) : 0;
}

static void read_shape(struct ngram_tables *tables, struct binder *binder) {
    tables->order = count_or_share(binder, "ple.ngram_size", MULTIPLIERS, tables->count);
    tables->heads_per_order =
        count_or_share(binder, "ple.heads_per_ngram", SIZES, tables->count * (tables->order - 1));
    if (tables->order < 2 || tables->order > NGRAM_MOST_TOKENS || tables->heads_per_order == 0 ||
        tables->heads_per_order > MOST_HEADS_PER_ORDER)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "its n-gram table (n: %u; heads: %u) is not supported. It may have n-grams of 2 "
                  "to %d tokens with up to %d heads each.",
                  tables->order, tables->heads_per_order, NGRAM_MOST_TOKENS, MOST_HEADS_PER_ORDER);
    tables->heads = (tables->order - 1) * tables->heads_per_order;
}

/* The converter keeps a factor beside a table in FP8. */
static float read_scale(struct binder *binder) {
    float scale = 1;
    if (!bind_peek(binder, NO_LAYER, JOINT_TABLE ".scale")) return scale;
    const struct file_tensor *tensor = bind_tensor(binder, NO_LAYER, JOINT_TABLE ".scale", 1, 1, 1);
    if (tensor && !binder->file->files[tensor->file].missing_bytes)
        tensor_read_floats(binder->file, tensor, 0, 1, &scale, &binder->error);
    return scale;
}

static void bind_joint(struct ngram_tables *tables, struct binder *binder) {
    const struct file_tensor *tensor = bind_peek(binder, NO_LAYER, JOINT_TABLE ".weight");
    if (!tensor) {
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it lacks the n-gram table, " JOINT_TABLE ".weight, as do files that keep it in "
                  "a side file. Choose one that holds it, such as current llama.cpp converts.");
        return;
    }
    tables->row_values = bind_count(binder, "embedding_length_per_layer_input");
    tensor = bind_tensor(binder, NO_LAYER, JOINT_TABLE ".weight", tables->row_values,
                         (uint32_t)tensor->shape[1], 1);
    tables->scale = read_scale(binder);
    const uint64_t *offsets =
        bind_list(binder, "ple.head_offsets", tables->count * tables->heads, 0);
    for (size_t i = 0; offsets && i < tables->count; i++) {
        tables->each[i].tensor = tensor;
        tables->each[i].offsets = offsets + i * tables->heads;
    }
}

/* The heads follow each other. In I8, a row has a scale after its values for each group of them. */
static void bind_own(struct ngram_tables *tables, struct ngram_table *table,
                     struct binder *binder) {
    const struct file_tensor *tensor = bind_peek(binder, table->layer, OWN_TABLE);
    bool has_scales = tensor && tensor->type == TYPE_I8;
    if (tensor && tables->row_values == 0)
        tables->row_values =
            (uint32_t)(has_scales ? tensor->shape[0] / (MXFP8_VALUES + 1) * MXFP8_VALUES
                                  : tensor->shape[0]);
    uint32_t values = tables->row_values, rows = tensor ? (uint32_t)tensor->shape[1] : 1;
    table->tensor = has_scales ? bind_claim(binder, table->layer, OWN_TABLE,
                                            values + values / MXFP8_VALUES, rows, 1)
                               : bind_tensor(binder, table->layer, OWN_TABLE, values, rows, 1);
    if (table->tensor && !has_scales && bind_find(binder, "engram.encoding"))
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s has the type %s, but its encoding calls for I8. Convert the model again.",
                  table->tensor->name, type_info(table->tensor->type)->name);
    uint64_t *offsets = bind_alloc(binder, tables->heads, sizeof *offsets);
    for (uint32_t head = 1; offsets && head < tables->heads; head++)
        offsets[head] = offsets[head - 1] + table->sizes[head - 1];
    table->offsets = offsets;
    tables->scale = 1;
}

static void check_ends(const struct ngram_table *table, uint32_t heads, struct binder *binder) {
    for (uint32_t head = 0; head < heads && bind_ok(binder); head++)
        if (table->offsets[head] + table->sizes[head] > table->tensor->shape[1])
            bind_fail(binder, DS4P_BAD_FILE,
                      "head %u of its n-gram table ends at row %" PRIu64 ", but the table has "
                      "%" PRIu64 ". Convert or download the model again.",
                      head, table->offsets[head] + table->sizes[head], table->tensor->shape[1]);
}

void bind_ngram_tables(struct binder *binder) {
    struct ngram_tables *tables = &binder->network->tables;
    read_layers(tables, binder);
    if (tables->count == 0) return;
    read_shape(tables, binder);
    const uint64_t *multipliers = bind_list(binder, MULTIPLIERS, tables->count * tables->order, 0);
    const uint64_t *sizes = bind_list(binder, SIZES, tables->count * tables->heads, 1);
    bool is_joint = !bind_peek(binder, tables->each[0].layer, OWN_TABLE);
    if (is_joint) bind_joint(tables, binder);
    for (size_t i = 0; i < tables->count && bind_ok(binder); i++) {
        struct ngram_table *table = &tables->each[i];
        table->multipliers = multipliers + i * tables->order;
        table->sizes = sizes + i * tables->heads;
        if (!is_joint) bind_own(tables, table, binder);
        check_ends(table, tables->heads, binder);
    }
    if (ngram_floats(tables) > UINT32_MAX)
        bind_fail(binder, DS4P_BAD_FILE, "the rows of its n-gram table are too long.");
}
