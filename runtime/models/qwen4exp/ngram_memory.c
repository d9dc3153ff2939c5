#include "runtime/models/qwen4exp/ngram_memory.h"

#include "runtime/network/bind_settings.h"
#include "runtime/network/bind_tables.h"
#include "runtime/network/table_reader.h"

/* ---- Reading the file ---- */

void ngram_memory_bind(struct ngram_memory *memory, const struct streams *streams,
                       struct binder *binder) {
    struct ngram_tables *tables = &binder->network->tables;
    memory->layer = NO_LAYER;
    if (gguf_length(bind_find(binder, "ple.layers")) == 0) return;
    uint32_t layer = memory->layer = bind_count_or(binder, "ple.layers", 0); /* only one */
    bind_ngram_tables(binder);
    uint32_t cols = (uint32_t)ngram_floats(tables), all = streams->count * streams->width;
    bind_expect_count(binder, "ple.conv_kernel", NGRAM_TAPS);
    if (!bind_find(binder, "ple.eos_token_id")) bind_count(binder, "ple.eos_token_id");
    tables->padding = (int32_t)bind_count_or(binder, "ple.eos_token_id", 0);
    tables->stops_at_padding = true;
    bind_matrix(binder, &memory->key, layer, "ple_key.weight", cols, all);
    bind_matrix(binder, &memory->value, layer, "ple_value.weight", cols, streams->width);
    bind_floats(binder, &memory->key_norm, layer, "ple_norm_key.weight", all, 1);
    bind_floats(binder, &memory->query_norm, layer, "ple_norm_query.weight", all, 1);
    bind_floats(binder, &memory->convolution_norm, layer, "ple_norm_conv.weight", all, 1);
    bind_floats(binder, &memory->taps, layer, "ple_conv1d.weight", NGRAM_TAPS, all);
}

/* ---- Running ---- */

static uint32_t ring_rows(const struct ngram_tables *table) {
    return (NGRAM_TAPS - 1) * table->order + MOST_DRAFTS;
}

void ngram_memory_lay_out(struct ngram_memory *memory, const struct network *network,
                          struct workspace *workspace) {
    if (memory->layer != NO_LAYER)
        memory->ring = state_ring(&workspace->state,
                                  sizeof(float) * ring_rows(&network->tables) * memory->key.rows);
}

static void normalise_in_place(const struct streams *streams, struct step *step, float *rows,
                               const float *norm) {
    struct stream_merge_op merge = streams_merge(streams, step, PENDING_NOTHING, norm);
    merge.streams = merge.normed = rows;
    step_launch(step, &(struct op){.kind = OP_STREAM_MERGE, .stream_merge = merge});
}

static void convolve(const struct ngram_memory *memory, const struct ngram_tables *table,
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
    step_take_table_rows(step, network, 0, (struct step_tile){0, step->tokens}, rows);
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
    convolve(memory, &network->tables, step, keys, streams->values);
}
