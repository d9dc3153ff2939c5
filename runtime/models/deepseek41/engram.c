/* Engram (arXiv 2601.07372): a token's rows of a table give a key for each stream, and one value,
 * which each stream takes as far as it agrees with its key. See ngram_recall_op. */
#include "runtime/models/deepseek41/model.h"
#include "runtime/network/bind_settings.h"
#include "runtime/network/bind_tables.h"
#include "runtime/network/table_reader.h"

/* Tokens that differ only in case, accents or surrounding space count as one. */
static void read_token_map(struct binder *binder, struct ngram_tables *tables) {
    uint32_t vocabulary = binder->network->vocabulary;
    bool is_mapped = bind_find(binder, "engram.pad_id");
    const char *key = is_mapped ? "engram.pad_id" : "engram.pad_token_id";
    const uint64_t *padding = bind_list(binder, key, 1, 0);
    tables->token_map = bind_list(binder, "engram.token_map", vocabulary, 0);
    if (!padding || !tables->token_map) return;
    if (*padding >= vocabulary)
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s.%s is not one of its %u tokens. Convert or download the model again.",
                  binder->key_prefix, key, vocabulary);
    else
        tables->padding = (int32_t)(is_mapped ? *padding : tables->token_map[*padding]);
}

/* llama.cpp's converter multiplies the keys' weights into the queries'. */
static void bind_engram(struct binder *binder, const struct hyper_streams *streams,
                        struct v41_engram *engram, uint32_t layer) {
    uint32_t cols = (uint32_t)ngram_floats(&binder->network->tables), width = streams->width;
    uint32_t keys = streams->count * width, all = keys + width;
    bind_matrix_rows(binder, &engram->to_keys, layer, "engram_kv.weight", cols,
                     (struct row_range){0, keys, all});
    bind_matrix_rows(binder, &engram->to_value, layer, "engram_kv.weight", cols,
                     (struct row_range){keys, width, all});
    bind_floats(binder, &engram->query_norm, layer, "engram_gate.weight", width, streams->count);
    if (bind_peek(binder, layer, "engram_q_norm.weight")) {
        bind_floats(binder, &engram->key_norm, layer, "engram_k_norm.weight", width,
                    streams->count);
        return;
    }
    float *ones = bind_constants(binder, &engram->key_norm, keys);
    for (uint32_t i = 0; ones && i < keys; i++) ones[i] = 1;
}

void v41_bind_engrams(struct binder *binder, struct v41_model *model) {
    struct ngram_tables *tables = &binder->network->tables;
    const struct hyper_streams *streams = &model->trunk.streams;
    bind_ngram_tables(binder);
    if (tables->count == 0) return;
    if (tables->each[0].layer == 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it has an n-gram table for its first layer." UNSUPPORTED_WAY_OUT);
    read_token_map(binder, tables);
    for (uint32_t i = 0; i < tables->count; i++)
        bind_engram(binder, streams, &model->engrams[i], tables->each[i].layer);
    hyper_bind_even(binder, streams, &model->before_engram);
    hyper_bind_plain_gates(binder, streams, &model->plain_gates, STEP_TILE_TOKENS, 0);
}

void v41_lay_out_engrams(const struct network *network, struct workspace *workspace) {
    struct v41_model *model = network->body;
    if (network->tables.count == 0) return;
    size_t tile = workspace_tile(workspace), all = model->engrams[0].to_keys.rows;
    model->table_rows = arena_floats(&workspace->scratch, tile, ngram_floats(&network->tables));
    model->engram_keys = arena_floats(&workspace->scratch, tile, all);
    model->engram_queries = arena_floats(&workspace->scratch, tile, all);
}

static void normalise(const struct hyper_streams *streams, struct step *step, uint32_t tokens,
                      float *rows, const float *norm, float *normed) {
    step_launch(step, &(struct op){.kind = OP_STREAM_MERGE,
                                   .stream_merge = {.streams = rows,
                                                    .norm = norm,
                                                    .normed = normed,
                                                    .tokens = tokens,
                                                    .count = streams->count,
                                                    .width = streams->width,
                                                    .epsilon = streams->epsilon}});
}

/* The values stay in the step's embeddings, which the next connection multiplies by zero. */
void v41_recall(const struct network *network, struct step *step, uint32_t table,
                const struct combine_op *mixture) {
    const struct v41_model *model = network->body;
    const struct v41_engram *engram = &model->engrams[table];
    const struct hyper_streams *streams = &model->trunk.streams;
    float *keys = model->engram_keys, *queries = model->engram_queries;
    size_t gates = hyper_gate_count(streams);
    hyper_mix(streams, step, &model->before_engram, V4_MIX_LAST, mixture);
    for (struct step_tile tile = {0}; step_next_tile(step, &tile);) {
        float *own = step_at(streams->values, (size_t)tile.first * engram->to_keys.rows);
        float *values = step_at(step->embeddings, (size_t)tile.first * streams->width);
        normalise(streams, step, tile.tokens, own, engram->query_norm, queries);
        step_take_table_rows(step, network, table, tile, model->table_rows);
        struct op op = products_of(model->table_rows, tile.tokens);
        add_product(&op, &engram->to_keys, keys);
        add_product(&op, &engram->to_value, values);
        step_launch(step, &op);
        normalise(streams, step, tile.tokens, keys, engram->key_norm, keys);
        struct ngram_recall_op recall = {own,         keys,           queries,       values,
                                         tile.tokens, streams->count, streams->width};
        step_launch(step, &(struct op){.kind = OP_NGRAM_RECALL, .ngram_recall = recall});
        step_move(step, model->plain_gates, step_at(streams->gates, tile.first * gates),
                  tile.tokens * gates);
    }
}
