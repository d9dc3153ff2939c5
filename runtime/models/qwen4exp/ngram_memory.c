#include "runtime/models/qwen4exp/ngram_memory.h"

#include "runtime/file/tensor_floats.h"
#include "runtime/network/table_reader.h"

#include <inttypes.h>

#define TABLE "per_layer_token_embd"

enum { MOST_HEADS_PER_ORDER = 64 };

/* ---- Reading the file ---- */

static const uint64_t *read_list(struct binder *binder, const char *key, uint32_t count,
                                 int64_t least) {
    const struct gguf_value *value = bind_find(binder, key);
    uint64_t *list = bind_alloc(binder, count, sizeof *list);
    for (uint32_t i = 0; list && i < count; i++) {
        int64_t item = 0;
        if (gguf_length(value) != count || !gguf_integer(value, i, &item) || item < least)
            bind_fail(binder, DS4P_BAD_FILE,
                      "%s.%s is not a list of %u whole numbers from %" PRId64
                      " on. Convert or download the model again.",
                      binder->key_prefix, key, count, least);
        list[i] = (uint64_t)item;
    }
    return list;
}

static void read_hash(struct ngram_table *table, struct binder *binder) {
    table->order = bind_count(binder, "ple.ngram_size");
    table->heads_per_order = bind_count(binder, "ple.heads_per_ngram");
    uint32_t taps = bind_count(binder, "ple.conv_kernel");
    if (table->order < 2 || table->order > NGRAM_MOST_TOKENS ||
        table->heads_per_order > MOST_HEADS_PER_ORDER || taps != NGRAM_TAPS)
        bind_fail(
            binder, DS4P_UNSUPPORTED,
            "its n-gram table (n: %u; heads: %u; taps: %u) is not supported. It may have n-grams "
            "of 2 to %d tokens with up to %d heads each, and must have %d taps.",
            table->order, table->heads_per_order, taps, NGRAM_MOST_TOKENS, MOST_HEADS_PER_ORDER,
            NGRAM_TAPS);
    table->heads = (table->order - 1) * table->heads_per_order;
    if (!bind_find(binder, "ple.eos_token_id")) bind_count(binder, "ple.eos_token_id");
    table->boundary = (int32_t)bind_count_or(binder, "ple.eos_token_id", 0);
    table->multipliers = read_list(binder, "ple.layer_multipliers", table->order, 0);
    table->offsets = read_list(binder, "ple.head_offsets", table->heads, 0);
    table->sizes = read_list(binder, "ple.head_vocab_sizes", table->heads, 1);
}

/* The converter keeps a factor beside a table in FP8. */
static float read_scale(struct binder *binder) {
    float scale = 1;
    if (!bind_peek(binder, NO_LAYER, TABLE ".scale")) return scale;
    const struct file_tensor *tensor = bind_tensor(binder, NO_LAYER, TABLE ".scale", 1, 1, 1);
    if (tensor && !binder->file->files[tensor->file].missing_bytes)
        tensor_read_floats(binder->file, tensor, 0, 1, &scale, &binder->error);
    return scale;
}

static void bind_table(struct ngram_table *table, struct binder *binder) {
    read_hash(table, binder);
    const struct file_tensor *tensor = bind_peek(binder, NO_LAYER, TABLE ".weight");
    if (!tensor)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it lacks the n-gram table, " TABLE ".weight, as do files for ds4, which keep it "
                  "in a side file. Choose a file that current llama.cpp converted.");
    if (!tensor || !bind_ok(binder)) return;
    uint32_t rows = (uint32_t)tensor->shape[1];
    table->tensor = bind_tensor(binder, NO_LAYER, TABLE ".weight",
                                bind_count(binder, "embedding_length_per_layer_input"), rows, 1);
    table->scale = read_scale(binder);
    for (uint32_t head = 0; head < table->heads; head++)
        if (table->offsets[head] + table->sizes[head] > rows)
            bind_fail(binder, DS4P_BAD_FILE,
                      "head %u of its n-gram table ends at row %" PRIu64 ", but the table has %u. "
                      "Convert or download the model again.",
                      head, table->offsets[head] + table->sizes[head], rows);
    if (ngram_floats(table) > UINT32_MAX)
        bind_fail(binder, DS4P_BAD_FILE, "the rows of its n-gram table are too long.");
}

void ngram_memory_bind(struct ngram_memory *memory, const struct streams *streams,
                       struct binder *binder) {
    struct network *network = binder->network;
    const struct gguf_value *layers = bind_find(binder, "ple.layers");
    memory->layer = NO_LAYER;
    if (gguf_length(layers) == 0) return;
    uint32_t layer = memory->layer = bind_count_or(binder, "ple.layers", 0),
             all = streams->count * streams->width;
    if (layer >= network->layers)
        bind_fail(binder, DS4P_BAD_FILE,
                  "its n-gram table is for layer %u of %u. Convert or download the model again.",
                  layer, network->layers);
    bind_table(&network->table, binder);
    uint32_t cols = (uint32_t)ngram_floats(&network->table);
    bind_matrix(binder, &memory->key, layer, "ple_key.weight", cols, all);
    bind_matrix(binder, &memory->value, layer, "ple_value.weight", cols, streams->width);
    bind_floats(binder, &memory->key_norm, layer, "ple_norm_key.weight", all, 1);
    bind_floats(binder, &memory->query_norm, layer, "ple_norm_query.weight", all, 1);
    bind_floats(binder, &memory->convolution_norm, layer, "ple_norm_conv.weight", all, 1);
    bind_floats(binder, &memory->taps, layer, "ple_conv1d.weight", NGRAM_TAPS, all);
}

/* ---- Running ---- */

static uint32_t ring_rows(const struct ngram_table *table) {
    return (NGRAM_TAPS - 1) * table->order + MOST_DRAFTS;
}

void ngram_memory_lay_out(struct ngram_memory *memory, const struct network *network,
                          struct workspace *workspace) {
    if (memory->layer != NO_LAYER)
        memory->ring = state_ring(&workspace->state,
                                  sizeof(float) * ring_rows(&network->table) * memory->key.rows);
}

static void normalise_in_place(const struct streams *streams, struct step *step, float *rows,
                               const float *norm) {
    struct stream_merge_op merge = streams_merge(streams, step, PENDING_NOTHING, norm);
    merge.streams = merge.normed = rows;
    step_launch(step, &(struct op){.kind = OP_STREAM_MERGE, .stream_merge = merge});
}

static void convolve(const struct ngram_memory *memory, const struct ngram_table *table,
                     struct step *step, float *x, float *out) {
    size_t channels = memory->key.rows;
    for (uint32_t i = 0; i < step_spans(step); i++) {
        struct token_span span = step_span(step, i);
        struct ngram_convolve_op op = {.x = step_at(x, span.first * channels),
                                       .earlier = state_at(span.place, memory->ring),
                                       .taps = memory->taps,
                                       .out = step_at(out, span.first * channels),
                                       .tokens = span.tokens,
                                       .position = span.position,
                                       .channels = channels,
                                       .dilation = table->order,
                                       .ring = ring_rows(table)};
        step_launch(step, &(struct op){.kind = OP_NGRAM_CONVOLVE, .ngram_convolve = op});
        step_keep_in_ring(step, span, x, channels, memory->ring, op.ring);
    }
}

void ngram_memory_add(const struct ngram_memory *memory, const struct network *network,
                      const struct streams *streams, enum pending pending, struct step *step) {
    float *rows = streams->mixed, *keys = streams->gates, *values = streams->x;
    step_launch(step, &(struct op){.kind = OP_STREAM_MERGE,
                                   .stream_merge =
                                       streams_merge(streams, step, pending, memory->query_norm)});
    step_take_table_rows(step, network, rows);
    struct matmul_op products = {.x = rows,
                                 .tokens = step->tokens,
                                 .groups = 1,
                                 .scale = 1,
                                 .count = 2,
                                 .products = {{memory->key, keys}, {memory->value, values}}};
    step_launch(step, &(struct op){.kind = OP_MATMUL, .matmul = products});
    normalise_in_place(streams, step, keys, memory->key_norm);
    struct ngram_recall_op recall = {streams->values, keys,           streams->normed, values,
                                     step->tokens,    streams->count, streams->width};
    step_launch(step, &(struct op){.kind = OP_NGRAM_RECALL, .ngram_recall = recall});
    normalise_in_place(streams, step, keys, memory->convolution_norm);
    convolve(memory, &network->table, step, keys, streams->values);
}
