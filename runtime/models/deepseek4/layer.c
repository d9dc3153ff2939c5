#include "runtime/models/deepseek4/layer.h"

#include "base/bounds.h"
#include "kernels/deepseek4_math.h"
#include "runtime/experts/moe.h"

/* Some of a step's tokens, on their way through one layer's attention. */
struct tile {
    const struct network *network;
    struct step *step;
    const struct v4_shape *shape;
    const struct v4_buffers *buffers;
    const struct v4_layer *layer;
    const struct v4_store_inputs *stored;
    const float *frequencies;
    const struct v4_rows *long_window; /* if it stands in for the layer's */
    uint32_t tokens, position;         /* in a company, each span has a position of its own */
};

/* Counted from the tile's first token. */
static struct token_span span_of(const struct tile *tile, uint32_t index) {
    if (tile->step->company) return step_span(tile->step, index);
    return (struct token_span){0, tile->tokens, tile->position, tile->step->place};
}

static struct v4_rows rows_at(struct v4_rows rows, const struct state_place *place) {
    rows.data = state_at(place, rows.data);
    return rows;
}

static struct v4_rows window_of(const struct tile *tile, struct token_span span) {
    return tile->long_window ? *tile->long_window : rows_at(tile->layer->window, span.place);
}

static float *row_of(float *rows, struct token_span span, size_t row_floats) {
    return step_at(rows, span.first * row_floats);
}

static void read_tap(const struct network *network, struct step *step, const struct v4_tap *tap) {
    const struct v4_model *model = network->body;
    uint32_t tokens = smaller(step->tokens, tap->rows), count = model->shape.streams;
    if (tokens == 0) return;
    size_t skipped = (size_t)(step->tokens - tokens) * count * network->width;
    step_launch(step, &(struct op){.kind = OP_V4_MEAN,
                                   .v4_mean = {.streams = step_at(model->buffers.streams, skipped),
                                               .out = tap->out,
                                               .tokens = tokens,
                                               .width = network->width,
                                               .count = count,
                                               .out_stride = tap->stride}});
}

void v4_mix(const struct network *network, struct step *step,
            const struct v4_connection *connection, enum v4_mix_stage stage,
            const struct combine_op *mixture) {
    const struct v4_model *model = network->body;
    struct op op = {.kind = OP_V4_MIX,
                    .v4_mix = {.y = step->embeddings,
                               .streams = model->buffers.streams,
                               .gates = model->buffers.gates,
                               .x = model->buffers.x,
                               .fn = connection->fn,
                               .base = connection->base,
                               .scale = connection->scale,
                               .norm = connection->norm,
                               .tokens = step->tokens,
                               .width = network->width,
                               .count = model->shape.streams,
                               .sinkhorn_iterations = model->shape.sinkhorn_iterations,
                               .stage = stage,
                               .epsilon = model->shape.epsilon,
                               .gate_epsilon = model->shape.gate_epsilon}};
    if (mixture) op.v4_mix.mixture = *mixture;
    if (connection->expanded_fn) op.v4_mix.fn.data = connection->expanded_fn;
    (stage == V4_MIX_LAST ? step_launch : step_hold)(step, &op);
    if (stage == V4_MIX_LAST) read_tap(network, step, &connection->tap);
}

/* The indexer has no choice to make while it may keep every row. */
static bool is_indexed(const struct tile *tile, struct token_span span) {
    return tile->layer->ratio == V4_INDEXED_RATIO &&
           (span.position + span.tokens) / V4_INDEXED_RATIO > tile->shape->index_top_k;
}

static bool needs_indexer(const struct tile *tile) {
    for (uint32_t i = 0; i < step_spans(tile->step); i++)
        if (is_indexed(tile, span_of(tile, i))) return true;
    return false;
}

static struct op products_of(const struct tile *tile, const float *x) {
    return (struct op){.kind = OP_MATMUL,
                       .matmul = {.x = x, .tokens = tile->tokens, .groups = 1, .scale = 1.0f}};
}

static void add_product(struct op *op, const struct matrix *weights, float *out) {
    op->matmul.products[op->matmul.count++] = (struct product){*weights, out};
}

static void project_input(const struct tile *tile, const float *x) {
    const struct v4_layer *layer = tile->layer;
    const struct v4_buffers *buffers = tile->buffers;
    struct op op = products_of(tile, x);
    add_product(&op, &layer->to_latent, buffers->latent);
    add_product(&op, &layer->to_kv, tile->stored->kv);
    for (uint32_t i = 0; i < layer->compressor_count; i++) {
        add_product(&op, &layer->compressors[i].values, tile->stored->pool_values[i]);
        add_product(&op, &layer->compressors[i].gates, tile->stored->pool_gates[i]);
    }
    if (needs_indexer(tile)) add_product(&op, &layer->to_index_weights, buffers->index_weights);
    step_launch(tile->step, &op);
}

static void store_rows(const struct tile *tile, struct token_span span) {
    const struct v4_layer *layer = tile->layer;
    struct op op = {.kind = OP_V4_STORE,
                    .v4_store = {.kv = row_of(tile->stored->kv, span, layer->window.size),
                                 .kv_norm = layer->kv_norm,
                                 .frequencies = tile->frequencies,
                                 .window = window_of(tile, span),
                                 .compressor_count = layer->compressor_count,
                                 .tokens = span.tokens,
                                 .position = span.position,
                                 .epsilon = tile->shape->epsilon}};
    for (uint32_t i = 0; i < layer->compressor_count; i++) {
        const struct v4_layer_compressor *ours = &layer->compressors[i];
        struct v4_compressor *compressor = &op.v4_store.compressors[i];
        *compressor = ours->op;
        compressor->pools = state_at(span.place, compressor->pools);
        compressor->rows = rows_at(compressor->rows, span.place);
        compressor->values = row_of(tile->stored->pool_values[i], span, ours->values.rows);
        compressor->gates = row_of(tile->stored->pool_gates[i], span, ours->gates.rows);
    }
    (tile->step->company ? step_launch : step_hold)(tile->step, &op);
}

static void project_queries(const struct tile *tile) {
    const struct v4_buffers *buffers = tile->buffers;
    step_hold(tile->step, &(struct op){.kind = OP_RMS_NORM,
                                       .rms_norm = {.x = buffers->latent,
                                                    .weight = tile->layer->latent_norm,
                                                    .out = buffers->normed_latent,
                                                    .rows = tile->tokens,
                                                    .cols = tile->shape->latent_size,
                                                    .epsilon = tile->shape->epsilon}});
    struct op op = products_of(tile, buffers->normed_latent);
    add_product(&op, &tile->layer->to_queries, buffers->queries);
    if (needs_indexer(tile))
        add_product(&op, &tile->layer->to_index_queries, buffers->index_queries);
    step_launch(tile->step, &op);
}

/* Spans take their turns with `chosen`. */
static void choose_rows(const struct tile *tile, struct token_span span) {
    const struct v4_layer *layer = tile->layer;
    struct op op = {
        .kind = OP_V4_INDEX,
        .v4_index = {.q = row_of(tile->buffers->index_queries, span, layer->to_index_queries.rows),
                     .weights =
                         row_of(tile->buffers->index_weights, span, tile->shape->index_heads),
                     .frequencies = tile->frequencies,
                     .chosen = tile->buffers->chosen,
                     .rows = rows_at(layer->compressors[V4_FOR_INDEXER].op.rows, span.place),
                     .tokens = span.tokens,
                     .position = span.position,
                     .heads = tile->shape->index_heads,
                     .ratio = layer->ratio,
                     .top_k = tile->shape->index_top_k}};
    step_launch(tile->step, &op);
}

static void attend(const struct tile *tile, struct token_span span) {
    const struct v4_layer *layer = tile->layer;
    bool is_block = layer->attends_as_block;
    if (is_indexed(tile, span)) choose_rows(tile, span);
    struct op op = {
        .kind = OP_V4_ATTENTION,
        .v4_attention = {.q = row_of(tile->buffers->queries, span, layer->to_queries.rows),
                         .sinks = layer->sinks,
                         .frequencies = tile->frequencies,
                         .chosen = is_indexed(tile, span) ? tile->buffers->chosen : NULL,
                         .window = window_of(tile, span),
                         .compressed =
                             rows_at(layer->compressors[V4_FOR_ATTENTION].op.rows, span.place),
                         .tokens = span.tokens,
                         .position = span.position,
                         .heads = tile->shape->heads,
                         .span = tile->shape->span + (is_block ? span.tokens : 0),
                         .ratio = layer->ratio,
                         .top_k = tile->shape->index_top_k,
                         .epsilon = tile->shape->epsilon,
                         .is_block = is_block}};
    step_launch(tile->step, &op);
}

static void project_output(const struct tile *tile, float *y) {
    struct op op = products_of(tile, tile->buffers->queries);
    op.matmul.groups = tile->shape->groups;
    add_product(&op, &tile->layer->to_groups, tile->buffers->groups);
    step_launch(tile->step, &op);
    op = products_of(tile, tile->buffers->groups);
    add_product(&op, &tile->layer->to_output, y);
    (tile->step->tokens == 1 ? step_hold : step_launch)(tile->step, &op);
}

static void run_tile(const struct tile *tile, const float *x, float *y) {
    project_input(tile, x);
    /* Only now, so as not to part the connection from the products that it is fused with. */
    if (tile->position == tile->step->position)
        read_tap(tile->network, tile->step, &tile->layer->before_attention.tap);
    for (uint32_t i = 0; i < step_spans(tile->step); i++) store_rows(tile, span_of(tile, i));
    project_queries(tile);
    for (uint32_t i = 0; i < step_spans(tile->step); i++) attend(tile, span_of(tile, i));
    project_output(tile, y);
}

/* Copies the rows that the token at `position` sees behind it, from one window to another. */
static void carry_window(const struct tile *tile, const struct v4_rows *from,
                         const struct v4_rows *to, uint32_t position) {
    uint32_t span = tile->shape->span, wrap = tile->layer->window.capacity;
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

static struct tile whole_step(const struct network *network, struct step *step,
                              const struct v4_layer *layer) {
    const struct v4_model *model = network->body;
    return (struct tile){
        .network = network,
        .step = step,
        .shape = &model->shape,
        .buffers = &model->buffers,
        .layer = layer,
        .stored = step->may_be_undone && layer->compressor_count ? &layer->journal
                                                                 : &model->buffers.stored,
        .frequencies = layer->ratio ? model->compressed_frequencies : model->frequencies,
        .tokens = step->tokens,
        .position = step->position,
    };
}

static void run_attention(const struct network *network, struct step *step,
                          const struct v4_layer *layer) {
    const struct v4_model *model = network->body;
    bool overruns = model->shape.span + step->tokens - 1 > layer->window.capacity;
    struct tile tile = whole_step(network, step, layer);
    struct v4_rows window = rows_at(layer->window, step->place);
    if (overruns) tile.long_window = &model->buffers.long_window;
    if (overruns) carry_window(&tile, &window, tile.long_window, step->position);
    /* The short tile goes first, so that the plan's dry step ends with the costliest there is. */
    for (uint32_t first = 0; first < step->tokens; first += tile.tokens) {
        size_t offset = (size_t)first * network->width;
        tile.tokens = (step->tokens - first - 1) % V4_TILE_TOKENS + 1;
        tile.position = step->position + first;
        run_tile(&tile, step_at(model->buffers.x, offset), step_at(step->embeddings, offset));
    }
    if (overruns) carry_window(&tile, tile.long_window, &window, step->position + step->tokens);
}

void v4_start_layer(const struct network *network, struct step *step, const struct v4_layer *layer,
                    uint32_t index) {
    const struct v4_model *model = network->body;
    run_attention(network, step, layer);
    v4_mix(network, step, &layer->before_experts, V4_MIX_MIDDLE, NULL);
    step_start_experts(step, index, model->buffers.x);
}

void v4_store_rows(const struct network *network, struct step *step, const struct v4_layer *layer,
                   const struct v4_store_inputs *inputs) {
    struct tile tile = whole_step(network, step, layer);
    tile.stored = inputs;
    store_rows(&tile, span_of(&tile, 0));
    step_release(step);
}
