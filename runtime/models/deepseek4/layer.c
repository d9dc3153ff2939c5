#include "runtime/models/deepseek4/layer.h"

#include "base/bounds.h"
#include "kernels/deepseek4_math.h"
#include "runtime/experts/moe.h"

static struct v4_rows window_of(const struct v4_tile *tile, struct token_span span) {
    return tile->long_window ? *tile->long_window : rows_at(tile->layer->window, span.place);
}

static bool needs_indexer(const struct v4_tile *tile) {
    for (uint32_t i = 0; tile->layer->to_index_queries.rows > 0 && i < step_spans(tile->step); i++)
        if (v4_has_choice(tile, tile_span(tile->step, tile->part, i))) return true;
    return false;
}

static void project_input(const struct v4_tile *tile, const float *x) {
    const struct v4_layer *layer = tile->layer;
    const struct v4_buffers *buffers = &tile->model->buffers;
    struct op op = products_of(x, tile->part.tokens);
    add_product(&op, &layer->to_latent, buffers->latent);
    add_product(&op, &layer->to_kv, tile->stored->kv);
    for (uint32_t i = 0; i < layer->compressor_count; i++) {
        add_product(&op, &layer->compressors[i].values, tile->stored->pool_values[i]);
        if (layer->compressors[i].gates.rows > 0)
            add_product(&op, &layer->compressors[i].gates, tile->stored->pool_gates[i]);
    }
    if (needs_indexer(tile)) add_product(&op, &layer->to_index_weights, buffers->index_weights);
    step_launch(tile->step, &op);
}

static void store_rows(const struct v4_tile *tile, uint32_t index) {
    struct token_span span = tile_span(tile->step, tile->part, index);
    tile->model->memory->store(tile, span, window_of(tile, span));
}

static void project_queries(const struct v4_tile *tile) {
    const struct v4_buffers *buffers = &tile->model->buffers;
    step_hold(tile->step, &(struct op){.kind = OP_RMS_NORM,
                                       .rms_norm = {.x = buffers->latent,
                                                    .weight = tile->layer->latent_norm,
                                                    .out = buffers->normed_latent,
                                                    .rows = tile->part.tokens,
                                                    .cols = tile->model->shape.latent_size,
                                                    .epsilon = tile->model->shape.epsilon}});
    struct op op = products_of(buffers->normed_latent, tile->part.tokens);
    add_product(&op, &tile->layer->to_queries, buffers->queries);
    if (needs_indexer(tile))
        add_product(&op, &tile->layer->to_index_queries, buffers->index_queries);
    step_launch(tile->step, &op);
}

struct v4_index_op v4_choice(const struct v4_tile *tile, struct token_span span,
                             struct v4_rows rows, uint32_t *chosen) {
    const struct v4_model *model = tile->model;
    return (struct v4_index_op){
        .q = v4_row_of(model->buffers.index_queries, span, tile->layer->to_index_queries.rows),
        .weights = v4_row_of(model->buffers.index_weights, span, model->shape.index_heads),
        .frequencies = tile->frequencies,
        .chosen = chosen,
        .rows = rows_at(rows, span.place),
        .tokens = span.tokens,
        .position = span.position,
        .heads = model->shape.index_heads,
        .ratio = tile->layer->ratio,
        .top_k = model->shape.index_top_k};
}

static void attend(const struct v4_tile *tile, struct token_span span) {
    const struct v4_layer *layer = tile->layer;
    bool is_block = layer->attends_as_block;
    struct v4_view view =
        layer->ratio ? tile->model->memory->view(tile, span) : (struct v4_view){0};
    struct op op = {
        .kind = OP_V4_ATTENTION,
        .v4_attention = {.q = v4_row_of(tile->model->buffers.queries, span, layer->to_queries.rows),
                         .sinks = layer->sinks,
                         .frequencies = tile->frequencies,
                         .chosen = view.chosen,
                         .window = window_of(tile, span),
                         .compressed = rows_at(view.rows, span.place),
                         .tokens = span.tokens,
                         .position = span.position,
                         .heads = tile->model->shape.heads,
                         .span = tile->model->shape.span + (is_block ? span.tokens : 0),
                         .ratio = layer->ratio,
                         .top_k = tile->model->shape.index_top_k,
                         .epsilon = tile->model->shape.epsilon,
                         .is_block = is_block,
                         .keeps_lengths = tile->model->shape.keeps_lengths}};
    step_launch(tile->step, &op);
}

static void project_output(const struct v4_tile *tile, float *y) {
    struct op op = products_of(tile->model->buffers.queries, tile->part.tokens);
    op.matmul.groups = tile->model->shape.groups;
    add_product(&op, &tile->layer->to_groups, tile->model->buffers.groups);
    step_launch(tile->step, &op);
    op = products_of(tile->model->buffers.groups, tile->part.tokens);
    add_product(&op, &tile->layer->to_output, y);
    (tile->step->tokens == 1 ? step_hold : step_launch)(tile->step, &op);
}

static void run_tile(const struct v4_tile *tile, const float *x, float *y, bool only_stores) {
    project_input(tile, x);
    /* Only now, so as not to part the connection from the products that it is fused with. */
    if (tile->part.first == 0)
        hyper_read_tap(&tile->model->streams, tile->step,
                       &tile->layer->connections.before_mixer.tap);
    for (uint32_t i = 0; i < step_spans(tile->step); i++) store_rows(tile, i);
    if (only_stores) return;
    project_queries(tile);
    for (uint32_t i = 0; i < step_spans(tile->step); i++)
        attend(tile, tile_span(tile->step, tile->part, i));
    project_output(tile, y);
}

/* Copies the rows that the token at `position` sees behind it, from one window to another. */
static void carry_window(const struct v4_tile *tile, const struct v4_rows *from,
                         const struct v4_rows *to, uint32_t position) {
    uint32_t span = tile->model->shape.span, wrap = tile->layer->window.capacity;
    size_t row_floats = v4_row_bytes(from) / sizeof(float);
    for (uint32_t row = position < span ? 0 : position - span + 1, count; row < position;
         row += count) {
        count = wrap - row % wrap;
        if (count > position - row) count = position - row;
        struct op op = {.kind = OP_MOVE,
                        .move = {.from = step_at(from->data, row % from->capacity * row_floats),
                                 .to = step_at(to->data, row % to->capacity * row_floats),
                                 .count = count * row_floats}};
        step_launch(tile->step, &op);
    }
}

static struct v4_tile whole_step(const struct network *network, struct step *step,
                                 const struct v4_layer *layer) {
    const struct v4_model *model = network->body;
    return (struct v4_tile){
        .model = model,
        .step = step,
        .layer = layer,
        .stored =
            step->may_be_undone && layer->journal.kv ? &layer->journal : &model->buffers.stored,
        .frequencies = layer->ratio ? model->compressed_frequencies : model->frequencies,
    };
}

static void run_attention(const struct network *network, struct step *step,
                          const struct v4_layer *layer, bool only_stores) {
    const struct v4_model *model = network->body;
    bool overruns = model->shape.span + step->tokens - 1 > layer->window.capacity;
    struct v4_tile tile = whole_step(network, step, layer);
    struct v4_rows window = rows_at(layer->window, step->place);
    if (overruns) tile.long_window = &model->buffers.long_window;
    if (overruns) carry_window(&tile, &window, tile.long_window, step->position);
    while (step_next_tile(step, &tile.part)) {
        size_t offset = (size_t)tile.part.first * network->width;
        run_tile(&tile, step_at(model->streams.x, offset), step_at(step->embeddings, offset),
                 only_stores);
    }
    if (overruns) carry_window(&tile, tile.long_window, &window, step->position + step->tokens);
}

void v4_start_layer(const struct network *network, struct step *step, const struct v4_layer *layer,
                    uint32_t index) {
    const struct v4_model *model = network->body;
    bool only_stores = step->is_shallow && index == network->first_deep_layer;
    run_attention(network, step, layer, only_stores);
    if (only_stores) return;
    hyper_mix(&model->streams, step, &layer->connections.before_experts, V4_MIX_MIDDLE, NULL);
    step_start_experts(step, index, model->streams.x);
}

void v4_continue(const struct network *network, struct step *step, uint32_t index,
                 const struct combine_op *mixture) {
    const struct v4_model *model = network->body;
    if (index == network->layers) {
        hyper_mix(&model->streams, step, &model->before_head, V4_MIX_LAST, mixture);
        return;
    }
    const struct v4_layer *layer = &model->layers[index];
    hyper_mix(&model->streams, step, &layer->connections.before_mixer,
              index == 0 ? V4_MIX_FIRST : V4_MIX_MIDDLE, mixture);
    v4_start_layer(network, step, layer, index);
}

void v4_store_rows(const struct network *network, struct step *step, const struct v4_layer *layer,
                   const struct v4_store_inputs *inputs) {
    struct v4_tile tile = whole_step(network, step, layer);
    tile.stored = inputs;
    tile.part.tokens = step->tokens;
    store_rows(&tile, 0);
    step_release(step);
}

void v4_head(const struct network *network, struct step *step, uint32_t first, uint32_t count,
             float *logits) {
    const struct v4_model *model = network->body;
    const float *x = step_at(model->streams.x, (size_t)first * network->width);
    step_matmul(step, &model->to_logits, x, logits, count);
}
