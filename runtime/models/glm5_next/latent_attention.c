/* Attention in which one row for each position is the key and the value of every head, with no
 * rotation. Each head has a matrix of its own before it and after it.
 *
 * Once there are too many positions, an indexer chooses blocks of them. A block's index key pools
 * its positions' keys, after a layer norm. The positions of an unfinished block are always seen. */
#include "kernels/deepseek4_math.h"
#include "runtime/models/block_pool.h"
#include "runtime/models/glm5_next/mixers.h"
#include "runtime/network/bind_settings.h"

struct indexer {
    uint32_t heads, top_k; /* the second in blocks */
    float epsilon;
    struct matrix to_queries, to_weights, to_key, to_gate;
    const float *norm, *norm_bias;
    struct block_pool_op pool;
    struct v4_rows rows;
    float *queries, *weights, *keys, *gates; /* for a tile */
    uint32_t *chosen;
};

struct latent_attention {
    struct mixer mixer;
    uint32_t heads;
    float epsilon;
    struct matrix to_latent, to_queries, to_row; /* attn_q_a, attn_q_b and attn_kv_a_mqa */
    struct matrix into_rows, out_of_rows;        /* attn_k_b and attn_v_b */
    const float *latent_norm, *row_norm;
    struct v4_rows rows;
    struct indexer indexer;
    float *latent, *normed_latent, *queries, *new_rows, *heads_in_rows; /* for a tile */
};

static void lay_out_indexer(struct indexer *indexer, struct workspace *workspace) {
    struct arena *scratch = &workspace->scratch;
    size_t tile = workspace_tile(workspace);
    uint32_t size = indexer->pool.size, blocks = workspace->context / indexer->pool.ratio + 1;
    block_pool_lay_out(&indexer->pool, workspace);
    indexer->rows = (struct v4_rows){
        state_growing(&workspace->state, blocks, size * sizeof(float), indexer->pool.ratio),
        V4_ROWS_FLOAT, size, 0, blocks};
    indexer->queries = arena_floats(scratch, tile, indexer->to_queries.rows);
    indexer->weights = arena_floats(scratch, tile, indexer->heads);
    indexer->keys = arena_floats(scratch, tile, size);
    indexer->gates = arena_floats(scratch, tile, size);
    indexer->chosen = arena_take(scratch, tile * indexer->top_k * sizeof *indexer->chosen);
}

static void lay_out(struct mixer *mixer, struct workspace *workspace) {
    struct latent_attention *layer = (struct latent_attention *)mixer;
    struct v4_rows *rows = &layer->rows;
    *rows = (struct v4_rows){NULL, workspace_rows(workspace, V4_ROWS_HALF), layer->to_row.rows, 0,
                             workspace->context};
    rows->data = state_growing(&workspace->state, rows->capacity, v4_row_bytes(rows), 1);
    struct arena *scratch = &workspace->scratch;
    size_t tile = workspace_tile(workspace);
    layer->latent = arena_floats(scratch, tile, layer->to_latent.rows);
    layer->normed_latent = arena_floats(scratch, tile, layer->to_latent.rows);
    layer->queries = arena_floats(scratch, tile, layer->to_queries.rows);
    layer->new_rows = arena_floats(scratch, tile, rows->size);
    layer->heads_in_rows = arena_floats(scratch, tile, layer->into_rows.rows);
    lay_out_indexer(&layer->indexer, workspace);
}

/* ---- Storing ---- */

static void store_span(const struct latent_attention *layer, struct step *step,
                       struct token_span span) {
    const struct indexer *indexer = &layer->indexer;
    step_store_keys(step, (struct v4_key_op){
                              .x = step_at(layer->new_rows, (size_t)span.first * layer->rows.size),
                              .norm = layer->row_norm,
                              .rows = rows_at(layer->rows, span.place),
                              .first = span.position,
                              .count = span.tokens,
                              .epsilon = layer->epsilon});
    size_t block = span.position / indexer->pool.ratio;
    step_pool(step, indexer->pool, span, indexer->keys, indexer->gates,
              step_at(state_at(span.place, indexer->rows.data), block * indexer->pool.size));
}

/* Launches `products`, which may have others of the same input. */
static void store_tile(const struct latent_attention *layer, struct step *step,
                       struct step_tile tile, struct op *products) {
    const struct indexer *indexer = &layer->indexer;
    add_product(products, &layer->to_row, layer->new_rows);
    add_product(products, &indexer->to_key, indexer->keys);
    add_product(products, &indexer->to_gate, indexer->gates);
    step_launch(step, products);
    step_store_keys(step, (struct v4_key_op){.x = indexer->keys,
                                             .norm = indexer->norm,
                                             .bias = indexer->norm_bias,
                                             .rows = {indexer->keys, V4_ROWS_FLOAT,
                                                      indexer->pool.size, 0, tile.tokens},
                                             .count = tile.tokens,
                                             .epsilon = indexer->epsilon});
    for (uint32_t i = 0; i < step_spans(step); i++)
        store_span(layer, step, tile_span(step, tile, i));
}

static struct op products_in(const struct mixer *mixer, const float *x, struct step_tile tile) {
    return products_of(step_at((float *)x, (size_t)tile.first * mixer->output.rows), tile.tokens);
}

static void store(const struct mixer *mixer, struct step *step, const float *x) {
    for (struct step_tile tile = {0}; step_next_tile(step, &tile);) {
        struct op products = products_in(mixer, x, tile);
        store_tile((const struct latent_attention *)mixer, step, tile, &products);
    }
}

/* ---- Attending ---- */

static bool has_choice(const struct indexer *indexer, struct token_span span) {
    return (span.position + span.tokens) / indexer->pool.ratio > indexer->top_k;
}

/* Spans take their turns with the lists. */
static const uint32_t *choose_blocks(const struct indexer *indexer, struct step *step,
                                     struct token_span span) {
    struct v4_index_op choice = {
        .q = step_at(indexer->queries, (size_t)span.first * indexer->to_queries.rows),
        .weights = step_at(indexer->weights, (size_t)span.first * indexer->heads),
        .chosen = indexer->chosen,
        .rows = rows_at(indexer->rows, span.place),
        .tokens = span.tokens,
        .position = span.position,
        .heads = indexer->heads,
        .ratio = indexer->pool.ratio,
        .top_k = indexer->top_k};
    step_launch(step, &(struct op){.kind = OP_V4_INDEX, .v4_index = choice});
    return indexer->chosen;
}

static void attend(const struct latent_attention *layer, struct step *step,
                   struct token_span span) {
    const struct indexer *indexer = &layer->indexer;
    struct v4_rows rows = rows_at(layer->rows, span.place);
    struct v4_attention_op op = {
        .q = step_at(layer->heads_in_rows, (size_t)span.first * layer->into_rows.rows),
        .chosen = has_choice(indexer, span) ? choose_blocks(indexer, step, span) : NULL,
        .window = rows,
        .compressed = rows,
        .tokens = span.tokens,
        .position = span.position,
        .heads = layer->heads,
        .ratio = 1,
        .top_k = indexer->top_k,
        .keeps_lengths = true,
        .scale = 1 / sqrtf((float)layer->into_rows.cols),
        .run = indexer->pool.ratio};
    step_launch(step, &(struct op){.kind = OP_V4_ATTENTION, .v4_attention = op});
}

static void multiply_by_head(const struct latent_attention *layer, struct step *step,
                             const struct matrix *weights, const float *x, float *out,
                             uint32_t tokens) {
    struct op op = products_of(x, tokens);
    op.matmul.groups = layer->heads;
    add_product(&op, weights, out);
    step_launch(step, &op);
}

static void mix_tile(const struct latent_attention *layer, struct step *step, struct step_tile tile,
                     const float *x, float *mixed) {
    const struct indexer *indexer = &layer->indexer;
    bool chooses = false;
    for (uint32_t i = 0; i < step_spans(step); i++)
        chooses |= has_choice(indexer, tile_span(step, tile, i));
    struct op op = products_in(&layer->mixer, x, tile);
    add_product(&op, &layer->to_latent, layer->latent);
    if (chooses) add_product(&op, &indexer->to_weights, indexer->weights);
    store_tile(layer, step, tile, &op);

    step_rms_norm(step, layer->latent, layer->latent_norm, layer->normed_latent, tile.tokens,
                  layer->to_latent.rows, layer->epsilon);
    op = products_of(layer->normed_latent, tile.tokens);
    add_product(&op, &layer->to_queries, layer->queries);
    if (chooses) add_product(&op, &indexer->to_queries, indexer->queries);
    step_launch(step, &op);
    multiply_by_head(layer, step, &layer->into_rows, layer->queries, layer->heads_in_rows,
                     tile.tokens);
    for (uint32_t i = 0; i < step_spans(step); i++) attend(layer, step, tile_span(step, tile, i));
    multiply_by_head(layer, step, &layer->out_of_rows, layer->heads_in_rows, mixed, tile.tokens);
}

static void mix(const struct mixer *mixer, struct step *step, const float *x, float *mixed) {
    for (struct step_tile tile = {0}; step_next_tile(step, &tile);)
        mix_tile((const struct latent_attention *)mixer, step, tile, x,
                 step_at(mixed, (size_t)tile.first * mixer->output.cols));
}

/* ---- Reading the file ---- */

static void refuse_other_choices(struct binder *binder, uint32_t block) {
    int64_t has_own = 1;
    gguf_integer(bind_find(binder, "attention.indexer.types"), block, &has_own);
    if (!has_own)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "layer %u takes an earlier layer's choice of blocks, which is not "
                  "supported." UNSUPPORTED_WAY_OUT,
                  block);
    bind_expect_count(binder, "attention.indexer.kpool_select_tail", 1);
}

static void bind_indexer(struct binder *binder, struct indexer *indexer, uint32_t index,
                         uint32_t latent) {
    refuse_other_choices(binder, index - binder->first_block);
    uint32_t ratio = bind_count_within(binder, "attention.indexer.kpool", 1, SMALL_COUNT);
    uint32_t size =
        bind_count_within(binder, "attention.indexer.key_length", 32, V4_MAX_INDEX_SIZE);
    uint32_t width = binder->network->width;
    indexer->pool = (struct block_pool_op){.size = size, .ratio = ratio};
    indexer->heads =
        bind_count_within(binder, "attention.indexer.head_count", 1, V4_MAX_INDEX_HEADS);
    indexer->top_k =
        bind_count_within(binder, "attention.indexer.top_k", ratio, LARGE_COUNT) / ratio;
    indexer->epsilon = bind_number_or(binder, "attention.layer_norm_epsilon", 1e-6f);
    bind_matrix(binder, &indexer->to_queries, index, "indexer.attn_q_b.weight", latent,
                indexer->heads * size);
    bind_matrix(binder, &indexer->to_weights, index, "indexer.proj.weight", width, indexer->heads);
    bind_matrix(binder, &indexer->to_key, index, "indexer.attn_k.weight", width, size);
    bind_matrix(binder, &indexer->to_gate, index, "indexer_compressor_gate.weight", width, size);
    bind_floats(binder, &indexer->norm, index, "indexer.k_norm.weight", size, 1);
    bind_floats(binder, &indexer->norm_bias, index, "indexer.k_norm.bias", size, 1);
    bind_floats(binder, &indexer->pool.bias, index, "indexer_compressor_ape.weight", size, ratio);
}

struct mixer *latent_attention_bind(struct binder *binder, uint32_t index) {
    struct latent_attention *layer = bind_alloc(binder, 1, sizeof *layer);
    if (!layer) return NULL;
    layer->mixer = (struct mixer){.lay_out = lay_out, .mix = mix, .store = store};
    layer->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    uint32_t heads = layer->heads =
        bind_count_within(binder, "attention.head_count", 1, SMALL_COUNT);
    uint32_t latent = bind_count_within(binder, "attention.q_lora_rank", 8, LARGE_COUNT);
    uint32_t size = bind_count_within(binder, "attention.kv_lora_rank", 32, V4_MAX_HEAD_SIZE);
    uint32_t key = bind_count_within(binder, "attention.key_length_mla", 8, SMALL_COUNT);
    uint32_t value = bind_count_within(binder, "attention.value_length_mla", 8, SMALL_COUNT);
    uint32_t width = binder->network->width;
    bind_expect_count(binder, "rope.dimension_count", 0);
    bind_matrix(binder, &layer->to_latent, index, "attn_q_a.weight", width, latent);
    bind_floats(binder, &layer->latent_norm, index, "attn_q_a_norm.weight", latent, 1);
    bind_matrix(binder, &layer->to_queries, index, "attn_q_b.weight", latent, heads * key);
    bind_matrix(binder, &layer->to_row, index, "attn_kv_a_mqa.weight", width, size);
    bind_floats(binder, &layer->row_norm, index, "attn_kv_a_norm.weight", size, 1);
    bind_matrix(binder, &layer->into_rows, index, "attn_k_b.weight", key, heads * size);
    bind_matrix(binder, &layer->out_of_rows, index, "attn_v_b.weight", size, heads * value);
    bind_matrix(binder, &layer->mixer.output, index, "attn_output.weight", heads * value, width);
    bind_indexer(binder, &layer->indexer, index, latent);
    return &layer->mixer;
}
