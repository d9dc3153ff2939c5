#include "runtime/models/attention.h"

#include "base/bounds.h"
#include "base/units.h"
#include "runtime/models/block_index.h"

#include <math.h>

/* A window's keys lie in a ring this many times its size. The spare room is how many tokens can be
 * stored at once without overwriting a key that the first of them needs. */
enum { RING_WINDOWS = 4 };

struct attention {
    struct mixer mixer;
    const struct attention_shape *shape;
    uint32_t window;
    struct block_index *index; /* or NULL */
    struct matrix q, k, v;
    const float *q_bias, *k_bias, *v_bias, *q_norm, *k_norm, *sinks;
    struct kv_cache cache;
    float *queries, *keys, *values;
    float *gated_queries; /* NULL unless gated */
};

static void *take_rows(const struct kv_cache *cache, struct workspace *workspace) {
    size_t row_bytes = type_bytes(cache->type, (size_t)cache->kv_heads * cache->head_size);
    if (cache->ring) return state_ring(&workspace->state, cache->ring * row_bytes);
    return state_growing(&workspace->state, workspace->context, row_bytes, 1);
}

static void lay_out(struct mixer *mixer, struct workspace *workspace) {
    struct attention *layer = (struct attention *)mixer;
    const struct attention_shape *shape = layer->shape;
    uint32_t ring = layer->window
                        ? larger((size_t)RING_WINDOWS * layer->window, layer->window + MOST_DRAFTS)
                        : 0;
    struct kv_cache *cache = &layer->cache;
    *cache = (struct kv_cache){.type = workspace->no_rounding ? TYPE_F32 : TYPE_F16,
                               .kv_heads = shape->kv_heads,
                               .head_size = shape->head_size,
                               .ring = ring < workspace->context ? ring : 0};
    cache->keys = take_rows(cache, workspace);
    cache->values = take_rows(cache, workspace);

    struct arena *scratch = &workspace->scratch;
    layer->queries = arena_floats(scratch, workspace->batch, mixer->output.cols);
    layer->keys = arena_floats(scratch, workspace->batch, layer->k.rows);
    layer->values = arena_floats(scratch, workspace->batch, layer->v.rows);
    if (shape->style.gated)
        layer->gated_queries = arena_floats(scratch, workspace->batch, layer->q.rows);
    if (layer->index) block_index_lay_out(layer->index, workspace);
}

static void project(const struct attention *layer, struct step *step, const float *x,
                    bool with_queries) {
    const struct attention_shape *shape = layer->shape;
    float *queries = shape->style.gated ? layer->gated_queries : layer->queries;
    struct matmul_op matmul = {
        .x = x,
        .tokens = step->tokens,
        .groups = 1,
        .scale = 1,
        .count = 3,
        .products = {{layer->q, queries}, {layer->k, layer->keys}, {layer->v, layer->values}},
        .biases = {layer->q_bias, layer->k_bias, layer->v_bias}};
    if (!with_queries) {
        matmul.products[0] = matmul.products[--matmul.count];
        matmul.biases[0] = matmul.biases[matmul.count];
    }
    const struct block_index *index = layer->index;
    if (index) {
        matmul.biases[matmul.count] = NULL;
        matmul.products[matmul.count++] = (struct product){index->k, index->keys};
        if (with_queries)
            matmul.products[matmul.count++] = (struct product){index->q, index->queries};
    }
    step_launch(step, &(struct op){.kind = OP_MATMUL, .matmul = matmul});
    if (shape->style.qk_norm != QK_NORM_ALL_HEADS) return;
    if (with_queries)
        step_rms_norm(step, queries, layer->q_norm, queries, step->tokens, layer->q.rows,
                      shape->epsilon);
    step_rms_norm(step, layer->keys, layer->k_norm, layer->keys, step->tokens, layer->k.rows,
                  shape->epsilon);
}

static struct rope_store_op storing(const struct attention *layer, struct token_span span) {
    const struct attention_shape *shape = layer->shape;
    size_t first = span.first, q_at = first * layer->mixer.output.cols,
           kv_at = first * layer->k.rows;
    struct kv_cache cache = layer->cache;
    cache.keys = state_at(span.place, cache.keys);
    cache.values = state_at(span.place, cache.values);
    bool each = shape->style.qk_norm == QK_NORM_EACH_HEAD;
    return (struct rope_store_op){.q = step_at(layer->queries, q_at),
                                  .gated_q = step_at(layer->gated_queries, 2 * q_at),
                                  .k = step_at(layer->keys, kv_at),
                                  .v = step_at(layer->values, kv_at),
                                  .q_norm = each ? layer->q_norm : NULL,
                                  .k_norm = each ? layer->k_norm : NULL,
                                  .frequencies = shape->frequencies,
                                  .cache = cache,
                                  .tokens = span.tokens,
                                  .position = span.position,
                                  .heads = shape->heads,
                                  .rotary = shape->rotary,
                                  .pairing = shape->style.pairing,
                                  .magnitude = shape->magnitude,
                                  .epsilon = shape->epsilon};
}

/* It must have no window. */
static void store_only(const struct mixer *mixer, struct step *step, const float *x) {
    const struct attention *layer = (const struct attention *)mixer;
    project(layer, step, x, false);
    struct op op = {.kind = OP_ROPE_STORE, .rope_store = storing(layer, step_span(step, 0))};
    op.rope_store.heads = 0;
    step_launch(step, &op);
    if (layer->index) block_index_store(layer->index, step, step_span(step, 0));
}

/* How many of a span's first tokens can attend in one operation. */
static uint32_t tokens_at_once(const struct attention *layer, struct token_span span) {
    uint32_t most = span.tokens;
    if (layer->cache.ring) most = layer->cache.ring - layer->window + 1;
    if (layer->index && span.position < block_index_start(layer->index))
        most = block_index_start(layer->index) - span.position;
    return smaller(span.tokens, most);
}

static void attend(const struct attention *layer, struct step *step, struct token_span span,
                   float *mixed) {
    const struct attention_shape *shape = layer->shape;
    struct rope_store_op store = storing(layer, span);
    float *out = step_at(mixed, (size_t)span.first * layer->mixer.output.cols);
    step_launch(step, &(struct op){.kind = OP_ROPE_STORE, .rope_store = store});
    struct chosen_blocks blocks = {0};
    if (layer->index) block_index_store(layer->index, step, span);
    if (layer->index && span.position >= block_index_start(layer->index))
        blocks = block_index_choose(layer->index, step, span);
    step_launch(step, &(struct op){.kind = OP_ATTENTION,
                                   .attention = {.q = store.q,
                                                 .out = out,
                                                 .cache = store.cache,
                                                 .tokens = span.tokens,
                                                 .position = store.position,
                                                 .heads = shape->heads,
                                                 .scale = shape->scale,
                                                 .window = layer->window,
                                                 .sinks = layer->sinks,
                                                 .blocks = blocks}});
}

static void mix(const struct mixer *mixer, struct step *step, const float *x, float *mixed) {
    const struct attention *layer = (const struct attention *)mixer;
    const struct attention_shape *shape = layer->shape;
    project(layer, step, x, true);
    for (uint32_t i = 0; i < step_spans(step); i++) {
        for (struct token_span rest = step_span(step, i); rest.tokens > 0;) {
            struct token_span piece = rest;
            piece.tokens = tokens_at_once(layer, rest);
            attend(layer, step, piece, mixed);
            rest = span_after(rest, piece.tokens);
        }
    }
    if (!shape->style.gated) return;
    struct gate_op gate = {.x = mixed,
                           .gates = step_at(layer->gated_queries, shape->head_size),
                           .heads = step->tokens * shape->heads,
                           .head_size = shape->head_size,
                           .gate_stride = 2 * shape->head_size,
                           .curve = GATE_SIGMOID};
    step_launch(step, &(struct op){.kind = OP_GATE, .gate = gate});
}

/* ---- Reading the file ---- */

static void read_heads(struct attention_shape *shape, struct binder *binder) {
    uint32_t heads = shape->heads = bind_count(binder, "attention.head_count");
    shape->kv_heads = bind_count_or(binder, "attention.head_count_kv", heads);
    uint32_t size = bind_count_or(binder, "attention.key_length", binder->network->width / heads);
    shape->head_size = size;
    shape->rotary = bind_count_or(binder, "rope.dimension_count", size);
    if (shape->kv_heads == 0 || heads % shape->kv_heads != 0 || heads > UINT16_MAX || size == 0 ||
        size % 8 != 0 || size > ATTENTION_MAX_HEAD_SIZE ||
        bind_count_or(binder, "attention.value_length", size) != size || shape->rotary == 0 ||
        shape->rotary % 2 != 0 || shape->rotary > size)
        bind_fail(
            binder, DS4P_UNSUPPORTED,
            "its attention (%u head%s over %u KV head%s, of %u value%s, %u of them rotated) is "
            "not supported. Heads must divide evenly, hold a multiple of 8 values up to %d, "
            "and have an even number of those rotated.",
            heads, plural(heads), shape->kv_heads, plural(shape->kv_heads), size, plural(size),
            shape->rotary, ATTENTION_MAX_HEAD_SIZE);
}

struct attention_shape *attention_read(struct binder *binder, struct attention_style style) {
    struct attention_shape *shape = bind_alloc(binder, 1, sizeof *shape);
    if (!shape) return NULL;
    shape->style = style;
    read_heads(shape, binder);
    shape->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    shape->scale = 1 / sqrtf((float)shape->head_size);
    shape->rope = rope_read(binder, shape->rotary, bind_number_or(binder, "rope.freq_base", 10000));
    shape->rope.exact_yarn = style.exact_yarn;
    rope_bind(binder, &shape->rope, &shape->frequencies);
    shape->magnitude = rope_magnitude(&shape->rope);
    return bind_ok(binder) ? shape : NULL;
}

/* The converter's --fuse-qkv stacks the three matrices, and their biases. */
static void bind_projections(struct binder *binder, struct attention *layer, uint32_t index) {
    const struct attention_shape *shape = layer->shape;
    uint32_t q_rows = shape->heads * shape->head_size * (shape->style.gated ? 2 : 1);
    uint32_t kv_rows = shape->kv_heads * shape->head_size, all = q_rows + 2 * kv_rows;
    const struct {
        struct matrix *matrix;
        const float **bias;
        const char *name, *bias_name;
        struct row_range fused;
    } parts[] = {
        {&layer->q, &layer->q_bias, "attn_q.weight", "attn_q.bias", {0, q_rows, all}},
        {&layer->k, &layer->k_bias, "attn_k.weight", "attn_k.bias", {q_rows, kv_rows, all}},
        {&layer->v, &layer->v_bias, "attn_v.weight", "attn_v.bias", {all - kv_rows, kv_rows, all}},
    };
    bool fused = bind_peek(binder, index, "attn_qkv.weight");
    bool fused_bias = bind_peek(binder, index, "attn_qkv.bias");
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        struct row_range own = all_rows(parts[i].fused.count);
        bind_matrix_rows(binder, parts[i].matrix, index, fused ? "attn_qkv.weight" : parts[i].name,
                         binder->network->width, fused ? parts[i].fused : own);
        if (shape->style.biased_inputs)
            bind_bias_rows(binder, parts[i].bias, index,
                           fused_bias ? "attn_qkv.bias" : parts[i].bias_name,
                           fused_bias ? parts[i].fused : own);
    }
}

struct mixer *attention_bind(struct binder *binder, const struct attention_shape *shape,
                             uint32_t index, uint32_t window) {
    struct attention *layer = bind_alloc(binder, 1, sizeof *layer);
    if (!layer) return NULL;
    *layer = (struct attention){.mixer = {.lay_out = lay_out, .mix = mix, .store = store_only},
                                .shape = shape,
                                .window = window};
    struct attention_style style = shape->style;
    uint32_t width = binder->network->width, size = shape->head_size;
    uint32_t q_width = shape->heads * size, kv_width = shape->kv_heads * size;
    bind_projections(binder, layer, index);
    bind_matrix(binder, &layer->mixer.output, index, "attn_output.weight", q_width, width);
    if (style.qk_norm != QK_NORM_NONE) {
        bool each = style.qk_norm == QK_NORM_EACH_HEAD;
        bind_floats(binder, &layer->q_norm, index, "attn_q_norm.weight", each ? size : q_width, 1);
        bind_floats(binder, &layer->k_norm, index, "attn_k_norm.weight", each ? size : kv_width, 1);
    }
    if (style.biased_output)
        bind_floats(binder, &layer->mixer.output_bias, index, "attn_output.bias", width, 1);
    if (style.sinks)
        bind_floats(binder, &layer->sinks, index, "attn_sinks.weight", shape->heads, 1);
    layer->index = block_index_bind(binder, shape, index);
    return &layer->mixer;
}
