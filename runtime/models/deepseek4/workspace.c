/* Places DeepSeek V4's sequence state and activations. Windows and pools roll; compressed rows
 * grow. */
#include "kernels/deepseek4_math.h"
#include "runtime/models/deepseek4/model.h"

static size_t all_rows_bytes(const struct v4_rows *rows) {
    return (size_t)rows->capacity * v4_row_bytes(rows);
}

void v4_place_window(const struct v4_shape *shape, struct v4_layer *layer,
                     struct workspace *workspace) {
    layer->window = (struct v4_rows){.format = workspace_rows(workspace, shape->window_format),
                                     .size = shape->head_size,
                                     .rotary = shape->rotary,
                                     .capacity = shape->span + MOST_DRAFTS};
    layer->window.data = state_ring(&workspace->state, all_rows_bytes(&layer->window));
}

static void place_pools(struct v4_layer *layer, struct workspace *workspace) {
    if (layer->compressor_count > 0)
        layer->journal.kv = workspace_journal(workspace, layer->window.size);
    for (uint32_t i = 0; i < layer->compressor_count; i++) {
        struct v4_compressor *op = &layer->compressors[i].op;
        op->pools = state_rolling(&workspace->state, 2 * sizeof *op->pools * op->rows.size);
        layer->journal.pool_values[i] =
            workspace_journal(workspace, layer->compressors[i].values.rows);
        layer->journal.pool_gates[i] =
            workspace_journal(workspace, layer->compressors[i].gates.rows);
    }
}

static void place_growing_state(struct v4_layer *layer, struct workspace *workspace) {
    for (uint32_t i = 0; i < layer->compressor_count; i++) {
        struct v4_rows *rows = &layer->compressors[i].op.rows;
        rows->format = workspace_rows(workspace, i == V4_FOR_INDEXER ? V4_ROWS_FP4 : V4_ROWS_FP8);
        rows->capacity = workspace->context / layer->ratio + 1;
        rows->data =
            state_growing(&workspace->state, rows->capacity, v4_row_bytes(rows), layer->ratio);
    }
}

static void place_tile_buffers(struct v4_model *model, struct arena *arena, size_t tokens) {
    const struct v4_shape *shape = &model->shape;
    struct v4_buffers *buffers = &model->buffers;
    buffers->latent = arena_floats(arena, tokens, shape->latent_size);
    buffers->normed_latent = arena_floats(arena, tokens, shape->latent_size);
    buffers->stored.kv = arena_floats(arena, tokens, shape->head_size);
    buffers->queries = arena_floats(arena, tokens * shape->heads, shape->head_size);
    for (uint32_t i = 0; i < V4_COMPRESSORS; i++) {
        size_t size = i == V4_FOR_INDEXER ? shape->index_size : shape->head_size;
        buffers->stored.pool_values[i] = arena_floats(arena, tokens, 2 * size);
        buffers->stored.pool_gates[i] = arena_floats(arena, tokens, 2 * size);
    }
    buffers->index_weights = arena_floats(arena, tokens, shape->index_heads);
    buffers->chosen = arena_take(arena, tokens * shape->index_top_k * sizeof *buffers->chosen);

    /* The indexer is done before attention yields anything. */
    uint32_t indexed = shape->index_heads * shape->index_size;
    uint32_t grouped = shape->groups * shape->group_size;
    buffers->groups = arena_floats(arena, tokens, indexed > grouped ? indexed : grouped);
    buffers->index_queries = buffers->groups;

    buffers->long_window = model->layers[0].window;
    uint32_t capacity = buffers->long_window.capacity, needed = shape->span + tokens - 1;
    buffers->long_window.capacity = (needed + capacity - 1) / capacity * capacity;
    buffers->long_window.data = arena_take(arena, all_rows_bytes(&buffers->long_window));
}

void v4_lay_out_trunk(struct network *network, struct workspace *workspace) {
    struct v4_model *model = network->body;
    for (uint32_t i = 0; i < network->layers; i++)
        v4_place_window(&model->shape, &model->layers[i], workspace);
    hyper_lay_out(&model->streams, workspace);
    model->streams.x = arena_floats(&workspace->scratch, workspace->batch, network->width);
    place_tile_buffers(model, &workspace->scratch, workspace_tile(workspace));
}

void v4_lay_out(struct network *network, struct workspace *workspace) {
    struct v4_model *model = network->body;
    v4_lay_out_trunk(network, workspace);
    for (uint32_t i = 0; i < network->layers; i++) place_pools(&model->layers[i], workspace);
    for (uint32_t i = 0; i < network->layers; i++)
        place_growing_state(&model->layers[i], workspace);
}
