/* The rows beyond V4.1's windows. A source layer makes row j from block j alone. With u the block's
 * pooled projection, after its norm:
 *
 *   row = R(ratio * j, u)        its index key = R(ratio * j, N(indexer.attn_k . u))
 *
 * A layer takes the rows of the latest source, and the lists of the latest layer with an indexer.
 * One such layer names candidates, and those after it choose only among them. */
#include "kernels/deepseek4_math.h"
#include "runtime/models/block_pool.h"
#include "runtime/models/deepseek41/model.h"
#include "runtime/network/bind_settings.h"

#define CANDIDATES "attention.indexer.candidate_"

enum { MOST_RATIO = 128 };

/* ---- Reading the file ---- */

static bool lists_layer(const struct binder *binder, const char *key, uint32_t index) {
    const struct gguf_value *layers = bind_find(binder, key);
    int64_t layer;
    for (size_t i = 0; gguf_integer(layers, i, &layer); i++)
        if (layer == index) return true;
    return false;
}

static struct v41_source *bind_source(struct binder *binder, struct v4_model *trunk,
                                      uint32_t index) {
    struct v41_source *source = bind_alloc(binder, 1, sizeof *source);
    if (!source) return NULL;
    const struct v4_shape *shape = &trunk->shape;
    struct v4_layer *layer = &trunk->layers[index];
    struct v4_layer_compressor *inputs = &layer->compressors[layer->compressor_count++];
    uint32_t width = binder->network->width, size = shape->head_size;
    source->pool = (struct block_pool_op){.size = size, .ratio = layer->ratio};
    bind_matrix(binder, &inputs->values, index, "attn_compressor_kv.weight", width, size);
    if (layer->ratio > 1)
        bind_matrix(binder, &inputs->gates, index, "attn_compressor_gate.weight", width, size);
    bind_floats(binder, &source->norm, index, "attn_compressor_norm.weight", size, 1);
    bind_matrix(binder, &source->to_index_key, index, "indexer.attn_k.weight", size,
                shape->index_size);
    bind_floats(binder, &source->index_norm, index, "indexer.k_norm.weight", shape->index_size, 1);
    return source;
}

static void bind_layers(struct binder *binder, struct v41_model *model) {
    struct v41_source *source = NULL;
    for (uint32_t index = 0; index < binder->network->layers && bind_ok(binder); index++) {
        struct v4_layer *layer = &model->trunk.layers[index];
        double ratio = bind_number_for(binder, "attention.compress_ratios", index);
        if (ratio == 0) continue;
        layer->ratio = ratio >= 1 && ratio <= MOST_RATIO ? (uint32_t)ratio : 1;
        bool makes = lists_layer(binder, "attention.kv_source_layers", index);
        bool chooses = lists_layer(binder, "attention.indexer.source_layers", index);
        if (makes) source = bind_source(binder, &model->trunk, index);
        if (chooses) v4_bind_index_queries(binder, layer, index);
        if (!source || source->pool.ratio != ratio || (makes && !chooses))
            bind_fail(
                binder, DS4P_UNSUPPORTED,
                "layer %u has a ratio of %g, and follows no layer that makes and chooses rows "
                "at that ratio, which may be up to %d." UNSUPPORTED_WAY_OUT,
                index, ratio, MOST_RATIO);
        model->layers[index].source = source;
        if (makes) binder->network->first_deep_layer = index;
    }
}

static void read_candidates(struct binder *binder, struct v41_model *model) {
    int64_t namer = -1;
    gguf_integer(bind_find(binder, CANDIDATES "source_layer"), 0, &namer);
    if (namer < 0 || !bind_ok(binder)) return;
    uint32_t count = bind_count_within(binder, CANDIDATES "top_k_blocks", 1, LARGE_COUNT);
    uint32_t size = bind_count_within(binder, CANDIDATES "block_size", 1, SMALL_COUNT);
    const struct v4_layer *layers = model->trunk.layers;
    uint32_t end = binder->network->layers;
    bool is_sound = namer < end && layers[namer].to_index_queries.rows > 0 &&
                    (count - 1) * size + 1 >= model->trunk.shape.index_top_k;
    for (int64_t index = namer; is_sound && index < end; index++) {
        is_sound = layers[index].ratio == 0 || layers[index].ratio == layers[namer].ratio;
        model->layers[index].candidates = (struct v4_candidates){NULL, count, size, index == namer};
    }
    model->most_candidates = count;
    if (!is_sound)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "its candidates must come from a layer with an indexer, serve layers of that "
                  "layer's ratio, and hold as many rows as are chosen." UNSUPPORTED_WAY_OUT);
}

void v41_bind_shared_rows(struct binder *binder, struct v41_model *model) {
    struct network *network = binder->network;
    model->layers = bind_alloc(binder, network->layers, sizeof *model->layers);
    bind_layers(binder, model);
    read_candidates(binder, model);
    /* After the last source, each layer carries a token only as far as its window reaches. */
    uint64_t deep = network->layers - 1 - network->first_deep_layer;
    uint64_t reach = deep * (model->trunk.shape.span - 1) + 1;
    if (network->first_deep_layer > 0 && deep > 0 && reach <= LARGE_COUNT)
        network->deep_reach = (uint32_t)reach;
}

/* ---- Laying out ---- */

static struct v4_rows place_rows(const struct v4_shape *shape, struct workspace *workspace,
                                 enum v4_row_format format, uint32_t size, uint32_t ratio) {
    struct v4_rows rows = {NULL, workspace_rows(workspace, format), size, shape->rotary,
                           workspace->context / ratio + 1};
    rows.data = state_growing(&workspace->state, rows.capacity, v4_row_bytes(&rows), ratio);
    return rows;
}

void v41_lay_out_shared_rows(const struct network *network, struct workspace *workspace) {
    struct v41_model *model = network->body;
    const struct v4_shape *shape = &model->trunk.shape;
    for (uint32_t index = 0; index < network->layers; index++) {
        if (model->trunk.layers[index].compressor_count == 0) continue;
        struct v41_source *source = model->layers[index].source;
        uint32_t ratio = source->pool.ratio;
        if (ratio > 1) block_pool_lay_out(&source->pool, workspace);
        source->rows = place_rows(shape, workspace, V4_ROWS_FP4_IN_HALF, shape->head_size, ratio);
        source->index_rows =
            place_rows(shape, workspace, V4_ROWS_PLAIN_FP4, shape->index_size, ratio);
    }
    struct arena *arena = &workspace->scratch;
    size_t tile = workspace_tile(workspace), list_bytes = workspace->batch * sizeof(uint32_t);
    model->chosen = arena_take(arena, list_bytes * shape->index_top_k);
    model->candidates = arena_take(arena, list_bytes * model->most_candidates);
    model->pooled = arena_floats(arena, tile, shape->head_size);
    model->normed = arena_floats(arena, tile, shape->head_size);
    model->index_keys = arena_floats(arena, tile, shape->index_size);
}

/* ---- Running ---- */

static const struct v41_model *model_of(const struct v4_tile *tile) {
    return (const struct v41_model *)tile->model;
}

/* Not for a draft head's. */
static const struct v41_layer *layer_of(const struct v4_tile *tile) {
    return &model_of(tile)->layers[tile->layer - tile->model->layers];
}

static void make_rows(const struct v4_tile *tile, struct token_span span) {
    const struct v41_model *model = model_of(tile);
    const struct v41_source *source = layer_of(tile)->source;
    struct step *step = tile->step;
    uint32_t ratio = source->pool.ratio, size = source->pool.size, first = span.position / ratio;
    uint32_t count = (span.position + span.tokens) / ratio - first;
    float *values = tile->stored->pool_values[0], epsilon = tile->model->shape.epsilon;
    if (ratio > 1)
        step_pool(step, source->pool, span, values, tile->stored->pool_gates[0], model->pooled);
    if (count == 0) return;
    struct rms_norm_op norm = {ratio > 1 ? model->pooled : v4_row_of(values, span, size),
                               source->norm,
                               model->normed,
                               count,
                               size,
                               epsilon,
                               0};
    step_hold(step, &(struct op){.kind = OP_RMS_NORM, .rms_norm = norm});
    step_matmul(step, &source->to_index_key, model->normed, model->index_keys, count);
    struct v4_key_op keys = {.x = model->normed,
                             .frequencies = tile->frequencies,
                             .rows = rows_at(source->rows, span.place),
                             .first = first,
                             .count = count,
                             .ratio = ratio,
                             .epsilon = epsilon};
    step_store_keys(step, keys);
    keys.x = model->index_keys;
    keys.norm = source->index_norm;
    keys.rows = rows_at(source->index_rows, span.place);
    step_store_keys(step, keys);
}

static void store_rows(const struct v4_tile *tile, struct token_span span, struct v4_rows window) {
    step_store_keys(tile->step,
                    (struct v4_key_op){.x = v4_row_of(tile->stored->kv, span, window.size),
                                       .norm = tile->layer->kv_norm,
                                       .frequencies = tile->frequencies,
                                       .rows = window,
                                       .first = span.position,
                                       .count = span.tokens,
                                       .ratio = 1,
                                       .epsilon = tile->model->shape.epsilon});
    if (tile->layer->compressor_count > 0) make_rows(tile, span);
}

static uint32_t *lists_of(const struct v4_tile *tile, struct token_span span, uint32_t *lists,
                          size_t length) {
    return lists ? lists + (tile->part.first + span.first) * length : NULL;
}

static struct v4_view view_rows(const struct v4_tile *tile, struct token_span span) {
    const struct v41_model *model = model_of(tile);
    const struct v41_layer *layer = layer_of(tile);
    if (!v4_has_choice(tile, span)) return (struct v4_view){layer->source->rows, NULL};
    uint32_t *chosen = lists_of(tile, span, model->chosen, tile->model->shape.index_top_k);
    if (tile->layer->to_index_queries.rows > 0) {
        struct v4_index_op choice = v4_choice(tile, span, layer->source->index_rows, chosen);
        struct v4_candidates candidates = layer->candidates;
        candidates.lists = lists_of(tile, span, model->candidates, candidates.count);
        if ((span.position + span.tokens) / choice.ratio > candidates.count * candidates.size)
            choice.candidates = candidates;
        step_launch(tile->step, &(struct op){.kind = OP_V4_INDEX, .v4_index = choice});
    }
    return (struct v4_view){layer->source->rows, chosen};
}

const struct v4_memory v41_shared_memory = {store_rows, view_rows};
