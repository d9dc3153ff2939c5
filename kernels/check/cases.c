/* Shapes are awkward on purpose, and head sizes are those of real models. */
#include "kernels/check/cases.h"

#include "kernels/deepseek4_math.h"
#include "kernels/delta_net_math.h"

#define EPSILON 1e-6f

static float *inputs(struct specimen *s, size_t count) {
    return specimen_floats(s, count, -1, 1);
}

static float *gains(struct specimen *s, size_t count) {
    return specimen_floats(s, count, 0.5f, 1.5f);
}

static float *frequencies(struct specimen *s, size_t rotary) {
    return specimen_floats(s, rotary / 2, 0, 1);
}

static float *changed_in_place(struct specimen *s, size_t count) {
    return specimen_expect(s, inputs(s, count), OUTPUT_FLOATS, count);
}

/* ---- Products ---- */

static void matmul(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    const size_t rows = 19, cols = tokens == 1 ? 2304 : 512;
    op->matmul = (struct matmul_op){.tokens = tokens, .groups = 1, .scale = 1, .count = 1};
    op->matmul.x = inputs(s, tokens * cols);
    op->matmul.products[0].weights = specimen_matrix(s, type, rows, cols);
    op->matmul.biases[0] = inputs(s, rows);
    op->matmul.products[0].out = specimen_output(s, tokens * rows);
}

/* FP8 in blocks, NVFP4, transposed floats and MXFP8. */
static void planar_matmul(struct specimen *s, struct op *op, uint32_t tokens,
                          enum tensor_type type) {
    enum { ROWS = 19, COLS = 320, BYTES = ROWS * COLS };
    const uint8_t *codes = (const uint8_t *)specimen_ids(s, BYTES / 4 + 1, 1, 0x9e3779b9);
    for (size_t i = 0; i < BYTES + 4; i++) s->image[codes - s->base + i] &= 0xef; /* no NaN */
    const float *floats = inputs(s, BYTES);
    const struct planar forms[] = {{NUMBER_E4M3, NUMBER_F32, 3, 7, 3, COLS, 1},
                                   {NUMBER_E2M1, NUMBER_E4M3, 0, 4, COLS / 16, COLS, 1},
                                   {NUMBER_F32, NUMBER_NONE, 0, 0, 0, 1, ROWS},
                                   {NUMBER_MXFP8, NUMBER_NONE, 0, 0, 0, COLS, 1}};
    const uint8_t *blocks = (const uint8_t *)specimen_ids(s, BYTES / 2, 1, 0x9e3779b9);
    for (size_t i = 0; i < type_bytes(TYPE_MXFP8, BYTES); i++) {
        uint8_t *byte = &s->image[blocks - s->base + i];
        *byte = i % (1 + MXFP8_VALUES) ? *byte & 0xef : 118 + *byte % 3;
    }
    const void *values[] = {codes + 1, codes + 1, floats, blocks};
    op->matmul = (struct matmul_op){.tokens = tokens, .groups = 1, .scale = 1, .count = 4};
    op->matmul.x = inputs(s, (size_t)tokens * COLS);
    for (int i = 0; i < 4; i++) {
        struct scaling scaling = {i == 0 ? (const void *)floats : codes, 0.3f};
        op->matmul.products[i].weights =
            (struct matrix){values[i], type, ROWS, COLS, forms[i], scaling};
        op->matmul.products[i].out = specimen_output(s, (size_t)tokens * ROWS);
    }
}

/* Each matrix starts a row further into the same weights. */
static void experts(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    const size_t width = 256, row = type_bytes(type, width);
    const uint8_t *weights = specimen_matrix(s, type, width + 2, width).data;
    op->experts = (struct experts_op){.tokens = tokens,
                                      .top_k = 1,
                                      .width = width,
                                      .hidden = width,
                                      .gate_type = type,
                                      .up_type = type,
                                      .down_type = type,
                                      .limit = 2,
                                      .job_count = 1};
    op->experts.x = specimen_floats(s, tokens * width, -0.25f, 0.25f);
    if (tokens > 1) {
        op->experts.activation = ACTIVATION_SHIFTED_GEGLU;
        op->experts.biases.gate = op->experts.biases.up = op->experts.biases.down =
            inputs(s, width);
    }
    op->experts.out = specimen_output(s, tokens * width);
    op->experts.jobs[0] = (struct expert_job){
        .gate = weights, .up = weights + row, .down = weights + 2 * row, .count = tokens};
}

/* ---- Rows ---- */

static void route(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t count = 200, top_k = 6, uses = tokens * top_k;
    op->route = (struct route_op){.tokens = tokens,
                                  .experts = count,
                                  .top_k = top_k,
                                  .scoring = tokens == 1 ? SCORING_SQRT_SOFTPLUS : SCORING_SOFTMAX,
                                  .normalise = true,
                                  .scale = 1.5f};
    op->route.logits = specimen_floats(s, tokens * count, -4, 4);
    op->route.ids = specimen_expect(s, specimen_ids(s, uses, 0, 0), OUTPUT_IDS, uses);
    op->route.weights = specimen_output(s, uses);
}

static void sigmoid_route(struct specimen *s, struct op *op, uint32_t tokens,
                          enum tensor_type type) {
    route(s, op, tokens, type);
    op->route.scoring = SCORING_SIGMOID;
    op->route.bias = inputs(s, op->route.experts);
}

static void combine(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t width = 264, top_k = 3;
    op->combine = (struct combine_op){
        .host_uses = 2, .tokens = tokens, .top_k = top_k, .width = width, .scale = 0.5f};
    op->combine.rows = inputs(s, tokens * top_k * width);
    op->combine.host_rows = inputs(s, tokens * top_k * width);
    op->combine.weights = gains(s, tokens * top_k);
    op->combine.shared = inputs(s, tokens * width);
    op->combine.out = specimen_output(s, tokens * width);
}

static void rms_norm(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t cols = 1032;
    op->rms_norm = (struct rms_norm_op){.rows = tokens, .cols = cols, .epsilon = EPSILON};
    op->rms_norm.x = inputs(s, tokens * cols);
    op->rms_norm.weight = gains(s, cols);
    op->rms_norm.out = specimen_output(s, tokens * cols);
}

static void move(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    op->move.count = (size_t)tokens * 1001;
    op->move.from = inputs(s, op->move.count);
    op->move.to = specimen_output(s, op->move.count);
}

static void peak(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    op->peak.count = 9001 + tokens;
    op->peak.logits = specimen_floats(s, op->peak.count, -9, 9);
    op->peak.id = specimen_expect(s, specimen_ids(s, 1, 0, 0), OUTPUT_IDS, 1);
    op->peak.probability = specimen_output(s, 1);
}

/* ---- Attention ---- */

enum { HEADS = 4, HEAD_SIZE = 128, POSITION = 45 };

static struct kv_cache filled_cache(struct specimen *s, const struct op *op, uint32_t tokens,
                                    uint32_t size) {
    enum tensor_type type = op->arithmetic == ARITHMETIC_FLOAT ? TYPE_F32 : TYPE_F16;
    struct kv_cache cache = {.type = type, .kv_heads = 1, .head_size = size};
    cache.keys = (void *)specimen_matrix(s, type, POSITION + tokens, size).data;
    cache.values = (void *)specimen_matrix(s, type, POSITION + tokens, size).data;
    return cache;
}

static void rope_store(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t values = (size_t)tokens * HEAD_SIZE,
                 cached = values + (size_t)POSITION * HEAD_SIZE;
    struct rope_store_op *store = &op->rope_store;
    *store = (struct rope_store_op){.tokens = tokens,
                                    .position = POSITION,
                                    .heads = HEADS,
                                    .rotary = HEAD_SIZE,
                                    .magnitude = 1,
                                    .pairing = ROPE_HALVES,
                                    .epsilon = EPSILON};
    store->q = changed_in_place(s, values * HEADS);
    store->k = inputs(s, values);
    store->v = inputs(s, values);
    store->q_norm = store->k_norm = gains(s, HEAD_SIZE);
    store->frequencies = frequencies(s, HEAD_SIZE);
    store->cache = filled_cache(s, op, tokens, HEAD_SIZE);
    enum output_form form = store->cache.type == TYPE_F16 ? OUTPUT_HALVES : OUTPUT_FLOATS;
    specimen_expect(s, store->cache.keys, form, cached);
    specimen_expect(s, store->cache.values, form, cached);
}

static void attend(struct specimen *s, struct op *op, uint32_t tokens, uint32_t size,
                   uint32_t window) {
    const size_t values = (size_t)tokens * HEADS * size;
    op->attention = (struct attention_op){
        .tokens = tokens, .position = POSITION, .heads = HEADS, .scale = 0.5f, .window = window};
    op->attention.q = inputs(s, values);
    op->attention.cache = filled_cache(s, op, tokens, size);
    op->attention.sinks = window ? inputs(s, HEADS) : NULL;
    op->attention.out = specimen_output(s, values);
}

#define ATTENTION(name, size, window)                                                              \
    static void name(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {  \
        (void)type;                                                                                \
        attend(s, op, tokens, size, window);                                                       \
    }
ATTENTION(attention, HEAD_SIZE, 0)
ATTENTION(wide_attention, ATTENTION_MAX_HEAD_SIZE, 0)
ATTENTION(window_attention, HEAD_SIZE / 2, 20)
ATTENTION(wide_window_attention, ATTENTION_MAX_HEAD_SIZE, 20)

static void block_attention(struct specimen *s, struct op *op, uint32_t tokens,
                            enum tensor_type type) {
    (void)type;
    const size_t count = 5, size = 4;
    attend(s, op, tokens, ATTENTION_MAX_HEAD_SIZE, 0);
    const uint32_t *lists = specimen_ids(s, tokens * count, 0, 0);
    uint32_t *written = (uint32_t *)(s->image + ((const uint8_t *)lists - s->base));
    for (size_t i = 0; i < tokens * count; i++) written[i] = i % count * 2 + i / count % 3;
    op->attention.blocks = (struct chosen_blocks){lists, count, size};
}

static void gate(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t heads = (size_t)tokens * HEADS;
    op->gate = (struct gate_op){.heads = heads,
                                .head_size = HEAD_SIZE,
                                .gate_stride = HEAD_SIZE,
                                .curve = GATE_SILU,
                                .epsilon = EPSILON};
    op->gate.x = changed_in_place(s, heads * HEAD_SIZE);
    op->gate.gates = inputs(s, heads * HEAD_SIZE);
    op->gate.norm = gains(s, HEAD_SIZE);
}

/* From the start, since each backend keeps the state in an order of its own. */
static void delta_net(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t heads = 2, channels = (2 + heads) * HEAD_SIZE;
    struct delta_net_op *net = &op->delta_net;
    *net = (struct delta_net_op){
        .tokens = tokens, .key_heads = 1, .value_heads = heads, .size = HEAD_SIZE};
    net->mixed = inputs(s, tokens * channels);
    net->alpha = inputs(s, tokens * heads);
    net->beta = inputs(s, tokens * heads);
    net->taps = inputs(s, channels * DELTA_TAPS);
    net->decay_rates = specimen_floats(s, heads, -0.5f, 0);
    net->alpha_bias = inputs(s, heads);
    net->history = specimen_blank(s, (DELTA_TAPS - 1) * channels * sizeof(float));
    net->state = specimen_blank(s, heads * HEAD_SIZE * HEAD_SIZE * sizeof(float));
    net->out = specimen_output(s, tokens * heads * HEAD_SIZE);
}

static void delta_by_channel(struct specimen *s, struct op *op, uint32_t tokens,
                             enum tensor_type type) {
    (void)type;
    const size_t heads = 2, inner = heads * HEAD_SIZE;
    struct delta_net_op *net = &op->delta_net;
    *net = (struct delta_net_op){.tokens = tokens,
                                 .key_heads = heads,
                                 .value_heads = heads,
                                 .size = HEAD_SIZE,
                                 .decay_floor = -5};
    const float **parts[] = {&net->mixed, &net->keys, &net->values, &net->alpha};
    const float **taps[] = {&net->taps, &net->key_taps, &net->value_taps};
    for (size_t i = 0; i < 4; i++) *parts[i] = inputs(s, tokens * inner);
    for (size_t i = 0; i < 3; i++) *taps[i] = inputs(s, inner * DELTA_TAPS);
    net->beta = inputs(s, tokens * heads);
    net->decay_rates = specimen_floats(s, heads, -2, -1);
    net->alpha_bias = specimen_floats(s, inner, -3, 0);
    net->history = specimen_blank(s, (DELTA_TAPS - 1) * delta_channels(net) * sizeof(float));
    net->state = specimen_blank(s, inner * HEAD_SIZE * sizeof(float));
    net->out = specimen_output(s, tokens * inner);
}

/* ---- Gated streams ---- */

enum { STREAMS = 3, STREAM_WIDTH = 1064, CHANNELS = STREAMS * STREAM_WIDTH };

static void stream_merge(struct specimen *s, struct op *op, uint32_t tokens,
                         enum tensor_type type) {
    (void)type;
    struct stream_merge_op *merge = &op->stream_merge;
    *merge = (struct stream_merge_op){
        .tokens = tokens, .count = STREAMS, .width = STREAM_WIDTH, .epsilon = EPSILON};
    merge->streams = changed_in_place(s, (size_t)tokens * CHANNELS);
    merge->y = inputs(s, (size_t)tokens * STREAM_WIDTH);
    merge->gates = inputs(s, (size_t)tokens * STREAMS);
    merge->norm = gains(s, CHANNELS);
    merge->normed = specimen_output(s, (size_t)tokens * CHANNELS);
}

static void stream_blend(struct specimen *s, struct op *op, uint32_t tokens,
                         enum tensor_type type) {
    (void)type;
    struct stream_blend_op *blend = &op->stream_blend;
    *blend = (struct stream_blend_op){.tokens = tokens, .count = STREAMS, .width = STREAM_WIDTH};
    blend->streams = inputs(s, (size_t)tokens * CHANNELS);
    blend->gates = inputs(s, (size_t)tokens * CHANNELS);
    blend->out = specimen_output(s, (size_t)tokens * STREAM_WIDTH);
}

static void ngram_recall(struct specimen *s, struct op *op, uint32_t tokens,
                         enum tensor_type type) {
    (void)type;
    struct ngram_recall_op *recall = &op->ngram_recall;
    *recall = (struct ngram_recall_op){.tokens = tokens, .count = STREAMS, .width = STREAM_WIDTH};
    recall->streams = changed_in_place(s, (size_t)tokens * CHANNELS);
    recall->keys = changed_in_place(s, (size_t)tokens * CHANNELS);
    recall->queries = inputs(s, (size_t)tokens * CHANNELS);
    recall->values = inputs(s, (size_t)tokens * STREAM_WIDTH);
}

static void ngram_convolve(struct specimen *s, struct op *op, uint32_t tokens,
                           enum tensor_type type) {
    (void)type;
    const size_t channels = STREAM_WIDTH, ring = 16;
    struct ngram_convolve_op *convolve = &op->ngram_convolve;
    *convolve = (struct ngram_convolve_op){
        .tokens = tokens, .position = 7, .channels = channels, .dilation = 3, .ring = ring};
    convolve->x = inputs(s, tokens * channels);
    convolve->earlier = inputs(s, ring * channels);
    convolve->taps = inputs(s, channels * NGRAM_TAPS);
    convolve->out = changed_in_place(s, tokens * channels);
}

/* ---- DeepSeek V4 ---- */

enum { V4_WIDTH = 256 };
enum { V4_SIZE = 512, V4_INDEX_SIZE = 128, V4_ROTARY = 64, V4_RATIO = 4, V4_POSITION = 47 };

static struct v4_rows key_rows(const struct op *op, uint32_t capacity) {
    enum v4_row_format format = op->arithmetic == ARITHMETIC_FLOAT ? V4_ROWS_FLOAT : V4_ROWS_FP8;
    return (struct v4_rows){NULL, format, V4_SIZE, V4_ROTARY, capacity};
}

static struct v4_rows index_rows(const struct op *op, uint32_t capacity) {
    enum v4_row_format format = op->arithmetic == ARITHMETIC_FLOAT ? V4_ROWS_FLOAT : V4_ROWS_FP4;
    return (struct v4_rows){NULL, format, V4_INDEX_SIZE, V4_ROTARY, capacity};
}

static void v4_mix(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    const size_t width = V4_WIDTH, n = V4_MAX_STREAMS, rows = (2 + n) * n,
                 gates = tokens * (n + n * n);
    struct v4_mix_op *mix = &op->v4_mix;
    *mix = (struct v4_mix_op){.tokens = tokens,
                              .width = width,
                              .count = n,
                              .sinkhorn_iterations = 20,
                              .stage = V4_MIX_MIDDLE,
                              .epsilon = EPSILON,
                              .gate_epsilon = EPSILON};
    mix->y = inputs(s, tokens * width);
    mix->streams = changed_in_place(s, tokens * n * width);
    mix->gates = changed_in_place(s, gates);
    mix->x = specimen_output(s, tokens * width);
    mix->fn = specimen_matrix(s, type, rows, n * width);
    mix->base = inputs(s, rows);
    mix->scale = specimen_floats(s, 3, 0.02f, 0.05f);
    mix->norm = gains(s, width);
}

static void v4_mean(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t values = (size_t)tokens * V4_WIDTH;
    op->v4_mean = (struct v4_mean_op){
        .tokens = tokens, .width = V4_WIDTH, .count = V4_MAX_STREAMS, .out_stride = V4_WIDTH};
    op->v4_mean.streams = inputs(s, values * V4_MAX_STREAMS);
    op->v4_mean.out = specimen_output(s, values);
}

static struct v4_compressor compressor(struct specimen *s, struct v4_rows like, uint32_t tokens) {
    const size_t channels = (size_t)2 * like.size;
    struct v4_compressor made = {.ratio = V4_RATIO, .overlap = true};
    made.values = inputs(s, tokens * channels);
    made.gates = inputs(s, tokens * channels);
    made.bias = inputs(s, V4_RATIO * channels);
    made.norm = gains(s, like.size);
    made.pools = (struct v4_pool *)gains(s, channels * sizeof *made.pools / sizeof(float));
    made.rows = specimen_output_rows(s, like);
    return made;
}

/* Its first token finishes a row. */
static void v4_store(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t position = V4_RATIO - 1, rows = (position + tokens) / V4_RATIO;
    struct v4_store_op *store = &op->v4_store;
    *store = (struct v4_store_op){
        .compressor_count = 2, .tokens = tokens, .position = position, .epsilon = EPSILON};
    store->kv = inputs(s, (size_t)tokens * V4_SIZE);
    store->kv_norm = gains(s, V4_SIZE);
    store->frequencies = frequencies(s, V4_ROTARY);
    store->window = specimen_output_rows(s, key_rows(op, position + tokens));
    store->compressors[0] = compressor(s, key_rows(op, rows), tokens);
    store->compressors[1] = compressor(s, index_rows(op, rows), tokens);
}

static void v4_index(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t top_k = 5, listed = tokens * top_k, heads = (size_t)tokens * HEADS;
    struct v4_index_op *index = &op->v4_index;
    *index = (struct v4_index_op){.tokens = tokens,
                                  .position = V4_POSITION,
                                  .heads = HEADS,
                                  .ratio = V4_RATIO,
                                  .top_k = top_k};
    index->q = inputs(s, heads * V4_INDEX_SIZE);
    index->weights = gains(s, heads);
    index->frequencies = frequencies(s, V4_ROTARY);
    index->chosen = specimen_expect(s, specimen_ids(s, listed, 0, 0), OUTPUT_IDS, listed);
    index->rows = specimen_rows(s, index_rows(op, (V4_POSITION + tokens) / V4_RATIO));
}

static void block_index(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    v4_index(s, op, tokens, type);
    struct v4_rows *rows = &op->v4_index.rows;
    *rows =
        specimen_rows(s, (struct v4_rows){NULL, V4_ROWS_FLOAT, V4_INDEX_SIZE, 0, rows->capacity});
    op->v4_index.weights = op->v4_index.frequencies = NULL;
}

static void v4_attention(struct specimen *s, struct op *op, uint32_t tokens,
                         enum tensor_type type) {
    (void)type;
    const uint32_t span = 24;
    struct v4_attention_op *step = &op->v4_attention;
    *step = (struct v4_attention_op){.tokens = tokens,
                                     .position = V4_POSITION,
                                     .heads = HEADS,
                                     .span = span,
                                     .ratio = V4_RATIO,
                                     .epsilon = EPSILON};
    step->q = changed_in_place(s, (size_t)tokens * HEADS * V4_SIZE);
    step->sinks = inputs(s, HEADS);
    step->frequencies = frequencies(s, V4_ROTARY);
    step->window = specimen_rows(s, key_rows(op, span + tokens - 1));
    step->compressed = specimen_rows(s, key_rows(op, (V4_POSITION + tokens) / V4_RATIO));
}

/* ---- DeepSeek V4.1 and GLM-5.3 ---- */

static struct v4_rows rows_of(const struct op *op, enum v4_row_format rounded, uint32_t size,
                              uint32_t capacity) {
    enum v4_row_format format = op->arithmetic == ARITHMETIC_FLOAT ? V4_ROWS_FLOAT : rounded;
    return (struct v4_rows){NULL, format, size, V4_ROTARY, capacity};
}

static void lagging_mix(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    v4_mix(s, op, tokens, TYPE_F16);
    op->v4_mix.earlier_pre = gains(s, (size_t)tokens * V4_MAX_STREAMS);
    op->v4_mix.later_pre = specimen_output(s, (size_t)tokens * V4_MAX_STREAMS);
}

static void v4_key(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    struct v4_key_op *key = &op->v4_key;
    *key = (struct v4_key_op){.first = tokens, .count = tokens, .ratio = 2, .epsilon = EPSILON};
    key->x = inputs(s, (size_t)tokens * V4_SIZE);
    key->norm = gains(s, V4_SIZE);
    key->bias = inputs(s, V4_SIZE);
    key->frequencies = frequencies(s, V4_ROTARY);
    key->rows = specimen_output_rows(s, rows_of(op, V4_ROWS_FP8_IN_HALF, V4_SIZE, tokens));
}

/* Its first token finishes a block. */
static void block_pool(struct specimen *s, struct op *op, uint32_t tokens, enum tensor_type type) {
    (void)type;
    const size_t size = V4_INDEX_SIZE, ring = 5;
    struct block_pool_op *pool = &op->block_pool;
    *pool = (struct block_pool_op){.tokens = tokens,
                                   .position = V4_POSITION,
                                   .size = size,
                                   .ratio = V4_RATIO,
                                   .ring_rows = ring};
    pool->values = inputs(s, tokens * size);
    pool->gates = inputs(s, tokens * size);
    pool->bias = inputs(s, V4_RATIO * size);
    pool->ring = changed_in_place(s, ring * 2 * size);
    pool->out = specimen_output(s, block_pool_count(pool) * size);
}

static void candidate_index(struct specimen *s, struct op *op, uint32_t tokens,
                            enum tensor_type type) {
    const size_t count = 3, listed = tokens * count;
    v4_index(s, op, tokens, type);
    struct v4_index_op *index = &op->v4_index;
    index->rows =
        specimen_rows(s, rows_of(op, V4_ROWS_PLAIN_FP4, V4_INDEX_SIZE, index->rows.capacity));
    index->candidates = (struct v4_candidates){
        specimen_expect(s, specimen_ids(s, listed, 0, 0), OUTPUT_IDS, listed), count, 2, true};
}

static void latent_attention(struct specimen *s, struct op *op, uint32_t tokens,
                             enum tensor_type type) {
    (void)type;
    struct v4_attention_op *step = &op->v4_attention;
    *step = (struct v4_attention_op){.tokens = tokens,
                                     .position = V4_POSITION,
                                     .heads = HEADS,
                                     .ratio = 1,
                                     .top_k = 1,
                                     .keeps_lengths = true,
                                     .scale = 0.06f,
                                     .run = 2};
    step->q = changed_in_place(s, (size_t)tokens * HEADS * V4_SIZE);
    step->chosen = specimen_ids(s, tokens, 3, 1);
    struct v4_rows rows = rows_of(op, V4_ROWS_HALF, V4_SIZE, V4_POSITION + tokens);
    rows.rotary = 0;
    step->window = step->compressed = specimen_rows(s, rows);
}

/* ---- Chains ---- */

static void chained_matmul(struct specimen *s, struct op *op, const float *x, enum tensor_type type,
                           uint32_t rows, uint32_t cols) {
    op->kind = OP_MATMUL;
    op->matmul = (struct matmul_op){.x = x, .tokens = 1, .groups = 1, .scale = 1, .count = 1};
    op->matmul.products[0].weights = specimen_matrix(s, type, rows, cols);
    op->matmul.products[0].out = specimen_output(s, rows);
}

static void fused_queries(struct specimen *s, struct op *ops, uint32_t tokens,
                          enum tensor_type type) {
    v4_store(s, &ops[0], tokens, type);
    ops[1].kind = OP_RMS_NORM;
    rms_norm(s, &ops[1], tokens, type);
    chained_matmul(s, &ops[2], ops[1].rms_norm.out, TYPE_F16, 19, ops[1].rms_norm.cols);
}

static void fused_stream_gate(struct specimen *s, struct op *ops, uint32_t tokens,
                              enum tensor_type type) {
    const uint32_t rank = 32, count = 4, width = 24;
    (void)type;
    float *low = specimen_floats(s, rank, -1, 1);
    ops[0].gate = (struct gate_op){
        .x = low, .gates = low, .heads = 1, .head_size = rank, .gate_stride = rank};
    ops[0].gate.out = specimen_output(s, rank);
    chained_matmul(s, &ops[1], ops[0].gate.out, TYPE_F16, count * width, rank);
    ops[2].kind = OP_STREAM_BLEND;
    ops[2].stream_blend = (struct stream_blend_op){
        .gates = ops[1].matmul.products[0].out, .tokens = tokens, .count = count, .width = width};
    ops[2].stream_blend.streams = inputs(s, (size_t)count * width);
    ops[2].stream_blend.out = specimen_output(s, width);
}

static void fused_router(struct specimen *s, struct op *ops, uint32_t tokens,
                         enum tensor_type type) {
    const size_t count = 40, top_k = 3;
    chained_matmul(s, &ops[0], specimen_floats(s, 64, -0.25f, 0.25f), TYPE_Q8_0, V4_WIDTH, 64);
    ops[1].kind = OP_V4_MIX;
    v4_mix(s, &ops[1], tokens, type);
    ops[1].v4_mix.y = ops[0].matmul.products[0].out;
    chained_matmul(s, &ops[2], ops[1].v4_mix.x, TYPE_F16, count, V4_WIDTH);
    ops[3].kind = OP_ROUTE;
    ops[3].route = (struct route_op){.logits = ops[2].matmul.products[0].out,
                                     .tokens = tokens,
                                     .experts = count,
                                     .top_k = top_k,
                                     .scoring = SCORING_SQRT_SOFTPLUS,
                                     .scale = 1};
    ops[3].route.ids = specimen_expect(s, specimen_ids(s, top_k, 0, 0), OUTPUT_IDS, top_k);
    ops[3].route.weights = specimen_output(s, top_k);
}

#define CASE(function, op_kind) .name = #function, .kind = (op_kind), .build = (function)

const struct check_case CHECK_CASES[] = {
    {CASE(matmul, OP_MATMUL), .is_product = true, .uses_tiles = true},
    {CASE(experts, OP_EXPERTS), .is_product = true, .uses_tiles = true},
    {CASE(planar_matmul, OP_MATMUL), .is_product = true, .is_planar = true, .uses_tiles = true},
    {CASE(route, OP_ROUTE)},
    {CASE(sigmoid_route, OP_ROUTE)},
    {CASE(combine, OP_COMBINE)},
    {CASE(rms_norm, OP_RMS_NORM)},
    {CASE(move, OP_MOVE)},
    {CASE(peak, OP_PEAK)},
    {CASE(rope_store, OP_ROPE_STORE)},
    {CASE(attention, OP_ATTENTION), .uses_tiles = true},
    {CASE(wide_attention, OP_ATTENTION), .uses_tiles = true},
    {CASE(window_attention, OP_ATTENTION), .uses_tiles = true},
    {CASE(wide_window_attention, OP_ATTENTION), .uses_tiles = true},
    {CASE(block_attention, OP_ATTENTION), .uses_tiles = true},
    {CASE(gate, OP_GATE)},
    {CASE(delta_net, OP_DELTA_NET)},
    {CASE(delta_by_channel, OP_DELTA_NET)},
    {CASE(stream_merge, OP_STREAM_MERGE)},
    {CASE(stream_blend, OP_STREAM_BLEND)},
    {CASE(ngram_recall, OP_NGRAM_RECALL)},
    {CASE(ngram_convolve, OP_NGRAM_CONVOLVE)},
    {CASE(v4_mix, OP_V4_MIX), .has_float_weights = true},
    {CASE(v4_mean, OP_V4_MEAN)},
    {CASE(v4_store, OP_V4_STORE), .rounds_rows = true},
    {CASE(v4_index, OP_V4_INDEX), .uses_tiles = true},
    {CASE(block_index, OP_V4_INDEX)},
    {CASE(v4_attention, OP_V4_ATTENTION), .uses_tiles = true},
    {CASE(lagging_mix, OP_V4_MIX)},
    {CASE(v4_key, OP_V4_KEY), .rounds_rows = true},
    {CASE(block_pool, OP_BLOCK_POOL)},
    {CASE(candidate_index, OP_V4_INDEX), .uses_tiles = true},
    {CASE(latent_attention, OP_V4_ATTENTION), .uses_tiles = true},
    {CASE(fused_queries, OP_V4_STORE), .chain = 3, .rounds_rows = true},
    {CASE(fused_router, OP_MATMUL), .chain = 4},
    {CASE(fused_stream_gate, OP_GATE), .chain = 3},
};

const size_t CHECK_CASE_COUNT = sizeof CHECK_CASES / sizeof *CHECK_CASES;
