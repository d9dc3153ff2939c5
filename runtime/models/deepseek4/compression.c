/* What a layer of DeepSeek V4 keeps: its window, and the rows of its own compressors. */
#include "runtime/models/deepseek4/layer.h"

static void store_rows(const struct v4_tile *tile, struct token_span span, struct v4_rows window) {
    const struct v4_layer *layer = tile->layer;
    struct op op = {.kind = OP_V4_STORE,
                    .v4_store = {.kv = v4_row_of(tile->stored->kv, span, layer->window.size),
                                 .kv_norm = layer->kv_norm,
                                 .frequencies = tile->frequencies,
                                 .window = window,
                                 .compressor_count = layer->compressor_count,
                                 .tokens = span.tokens,
                                 .position = span.position,
                                 .epsilon = tile->model->shape.epsilon}};
    for (uint32_t i = 0; i < layer->compressor_count; i++) {
        const struct v4_layer_compressor *ours = &layer->compressors[i];
        struct v4_compressor *compressor = &op.v4_store.compressors[i];
        *compressor = ours->op;
        compressor->pools = state_at(span.place, compressor->pools);
        compressor->rows = rows_at(compressor->rows, span.place);
        compressor->values = v4_row_of(tile->stored->pool_values[i], span, ours->values.rows);
        compressor->gates = v4_row_of(tile->stored->pool_gates[i], span, ours->gates.rows);
    }
    (tile->step->company ? step_launch : step_hold)(tile->step, &op);
}

/* Spans take their turns with `chosen`. */
static struct v4_view view_rows(const struct v4_tile *tile, struct token_span span) {
    const struct v4_layer_compressor *compressors = tile->layer->compressors;
    struct v4_view view = {compressors[V4_FOR_ATTENTION].op.rows, NULL};
    if (tile->layer->ratio != V4_INDEXED_RATIO || !v4_has_choice(tile, span)) return view;
    struct v4_index_op choice =
        v4_choice(tile, span, compressors[V4_FOR_INDEXER].op.rows, tile->model->buffers.chosen);
    step_launch(tile->step, &(struct op){.kind = OP_V4_INDEX, .v4_index = choice});
    view.chosen = choice.chosen;
    return view;
}

const struct v4_memory v4_compressed_memory = {store_rows, view_rows};
