/* Reads DeepSeek V4's hyperparameters and binds its tensors. */
#include "kernels/deepseek4_math.h"
#include "runtime/models/deepseek4/model.h"
#include "runtime/models/rope.h"
#include "runtime/network/bind_experts.h"

#include <stdio.h>

enum {
    GATING_SQRT_SOFTPLUS = 4, /* GGUF's expert_gating_func */
    SMALL_COUNT = 1024,       /* these two bounds keep products of counts within 32 bits */
    LARGE_COUNT = 1 << 20,
    NAME_BYTES = 64,
};

#define WAY_OUT " Choose another model, or run this one with llama.cpp."

/* Yields `step` after a failure, so that the count can always be computed with. */
static uint32_t read_count(struct binder *binder, const char *key, uint32_t step, uint32_t most) {
    uint32_t count = bind_count(binder, key);
    if (count > most)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "deepseek4.%s is %u, and we support at most %u." WAY_OUT, key, count, most);
    if (count % step != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "deepseek4.%s is %u, and we support multiples of %u." WAY_OUT, key, count, step);
    return bind_ok(binder) ? count : step;
}

static void expect_count(struct binder *binder, const char *key, uint32_t expected) {
    uint32_t count = bind_count_or(binder, key, expected);
    if (count != expected)
        bind_fail(binder, DS4P_UNSUPPORTED, "deepseek4.%s is %u, and we support only %u." WAY_OUT,
                  key, count, expected);
}

/* From an array with an entry for each layer, and perhaps more, or from one number for all. */
static double read_for_layer(struct binder *binder, const char *key, uint32_t layer) {
    const struct gguf_value *value = bind_find(binder, key);
    double number = 0;
    if (!gguf_number(value, gguf_length(value) == 1 ? 0 : layer, &number))
        bind_fail(binder, DS4P_BAD_FILE,
                  "deepseek4.%s has no number for layer %u. Convert or download the model again.",
                  key, layer);
    return number;
}

static void read_attention_shape(struct binder *binder, struct v4_shape *shape) {
    shape->groups = read_count(binder, "attention.output_group_count", 1, SMALL_COUNT);
    shape->group_size = read_count(binder, "attention.output_lora_rank", 8, LARGE_COUNT);
    shape->heads = read_count(binder, "attention.head_count", shape->groups, SMALL_COUNT);
    shape->head_size = read_count(binder, "attention.key_length", 32, V4_MAX_HEAD_SIZE);
    shape->rotary = read_count(binder, "rope.dimension_count", 32, shape->head_size);
    shape->latent_size = read_count(binder, "attention.q_lora_rank", 8, LARGE_COUNT);
    shape->span = read_count(binder, "attention.sliding_window", 1, LARGE_COUNT);
    expect_count(binder, "attention.head_count_kv", 1);
    expect_count(binder, "attention.value_length", shape->head_size);
    if ((shape->head_size - shape->rotary) % V4_FP8_GROUP != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "deepseek4.attention.key_length is %u, and we support only those that exceed "
                  "rope.dimension_count, %u, by a multiple of %d." WAY_OUT,
                  shape->head_size, shape->rotary, V4_FP8_GROUP);
}

static void read_indexer_shape(struct binder *binder, struct v4_shape *shape) {
    shape->index_heads = read_count(binder, "attention.indexer.head_count", 1, V4_MAX_INDEX_HEADS);
    shape->index_size = read_count(binder, "attention.indexer.key_length", 32, V4_MAX_INDEX_SIZE);
    shape->index_top_k = read_count(binder, "attention.indexer.top_k", 1, LARGE_COUNT);
    if (shape->index_size < shape->rotary || (shape->index_size & (shape->index_size - 1)) != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "deepseek4.attention.indexer.key_length is %u, and we support only powers of two "
                  "that are at least rope.dimension_count, %u." WAY_OUT,
                  shape->index_size, shape->rotary);
}

static void read_shape(struct binder *binder, struct v4_shape *shape) {
    read_attention_shape(binder, shape);
    read_indexer_shape(binder, shape);
    shape->streams = read_count(binder, "hyper_connection.count", 1, V4_MAX_STREAMS);
    shape->sinkhorn_iterations =
        read_count(binder, "hyper_connection.sinkhorn_iterations", 1, SMALL_COUNT);
    shape->gate_epsilon = bind_number(binder, "hyper_connection.epsilon");
    shape->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    expect_count(binder, "expert_gating_func", GATING_SQRT_SOFTPLUS);
}

/* Only layers with a compressor are scaled, and with no factor on the magnitude. */
static void bind_rotations(struct binder *binder, struct v4_model *model) {
    uint32_t size = model->shape.rotary;
    struct rope plain = {.size = size, .base = bind_number(binder, "rope.freq_base"), .factor = 1};
    struct rope scaled =
        rope_read(binder, size, bind_number(binder, "attention.compress_rope_freq_base"));
    rope_bind(binder, &plain, &model->frequencies);
    rope_bind(binder, &scaled, &model->compressed_frequencies);
}

struct name {
    char text[NAME_BYTES];
};

static struct name weight_name(const char *stem, const char *part) {
    struct name name;
    snprintf(name.text, sizeof name.text, "%s_%s.weight", stem, part);
    return name;
}

static void bind_gates(struct binder *binder, struct v4_connection *connection, uint32_t layer,
                       const char *stem, bool is_last) {
    const struct v4_model *model = binder->network->body;
    uint32_t streams = model->shape.streams, cols = streams * binder->network->width;
    uint32_t rows = is_last ? streams : (2 + streams) * streams;
    struct name fn = weight_name(stem, "fn");
    const struct file_tensor *tensor = bind_peek(binder, layer, fn.text);
    if (tensor && (type_info(tensor->type)->unpack || type_info(tensor->type)->planar)) {
        connection->fn = (struct matrix){.type = TYPE_F32, .rows = rows, .cols = cols};
        bind_floats(binder, &connection->expanded_fn, layer, fn.text, cols, rows);
    } else {
        bind_matrix(binder, &connection->fn, layer, fn.text, cols, rows);
    }
    bind_floats(binder, &connection->base, layer, weight_name(stem, "base").text, rows, 1);
    bind_floats(binder, &connection->scale, layer, weight_name(stem, "scale").text, is_last ? 1 : 3,
                1);
}

static void bind_connection(struct binder *binder, struct v4_connection *connection, uint32_t layer,
                            const char *stem, const char *norm) {
    bind_gates(binder, connection, layer, stem, false);
    bind_floats(binder, &connection->norm, layer, norm, binder->network->width, 1);
}

void v4_bind_last_connection(struct binder *binder, struct v4_connection *connection,
                             uint32_t index, const char *stem) {
    bind_gates(binder, connection, index, stem, true);
}

static void add_compressor(struct binder *binder, const struct network *network, uint32_t index,
                           const char *stem, uint32_t size) {
    const struct v4_model *model = network->body;
    struct v4_layer *layer = &model->layers[index];
    struct v4_layer_compressor *compressor = &layer->compressors[layer->compressor_count++];
    struct v4_compressor *op = &compressor->op;
    op->ratio = layer->ratio;
    op->overlap = layer->ratio == V4_INDEXED_RATIO;
    op->rows = (struct v4_rows){.size = size, .rotary = model->shape.rotary};

    uint32_t width = network->width, inputs = op->overlap ? 2 * size : size;
    bind_matrix(binder, &compressor->values, index, weight_name(stem, "kv").text, width, inputs);
    bind_matrix(binder, &compressor->gates, index, weight_name(stem, "gate").text, width, inputs);
    bind_floats(binder, &op->bias, index, weight_name(stem, "ape").text, inputs, op->ratio);
    bind_floats(binder, &op->norm, index, weight_name(stem, "norm").text, size, 1);
}

static void bind_compression(struct binder *binder, const struct network *network, uint32_t index) {
    const struct v4_model *model = network->body;
    const struct v4_shape *shape = &model->shape;
    struct v4_layer *layer = &model->layers[index];
    double ratio = read_for_layer(binder, "attention.compress_ratios", index);
    if (ratio == 0) return;
    if (ratio != V4_INDEXED_RATIO && ratio != V4_DENSE_RATIO) {
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "deepseek4.attention.compress_ratios has %g for layer %u, and we support 0, %d "
                  "and %d." WAY_OUT,
                  ratio, index, V4_INDEXED_RATIO, V4_DENSE_RATIO);
        return;
    }
    layer->ratio = (uint32_t)ratio;
    add_compressor(binder, network, index, "attn_compressor", shape->head_size);
    if (layer->ratio != V4_INDEXED_RATIO) return;

    add_compressor(binder, network, index, "indexer_compressor", shape->index_size);
    bind_matrix(binder, &layer->to_index_queries, index, "indexer.attn_q_b.weight",
                shape->latent_size, shape->index_heads * shape->index_size);
    bind_matrix(binder, &layer->to_index_weights, index, "indexer.proj.weight", network->width,
                shape->index_heads);
}

static void bind_attention(struct binder *binder, struct v4_layer *layer, uint32_t index) {
    const struct v4_model *model = binder->network->body;
    const struct v4_shape *shape = &model->shape;
    uint32_t width = binder->network->width, latent = shape->latent_size;
    uint32_t queries = shape->heads * shape->head_size, grouped = shape->groups * shape->group_size;
    bind_matrix(binder, &layer->to_latent, index, "attn_q_a.weight", width, latent);
    bind_floats(binder, &layer->latent_norm, index, "attn_q_a_norm.weight", latent, 1);
    bind_matrix(binder, &layer->to_queries, index, "attn_q_b.weight", latent, queries);
    bind_matrix(binder, &layer->to_kv, index, "attn_kv.weight", width, shape->head_size);
    bind_floats(binder, &layer->kv_norm, index, "attn_kv_a_norm.weight", shape->head_size, 1);
    bind_floats(binder, &layer->sinks, index, "attn_sinks.weight", shape->heads, 1);
    bind_matrix(binder, &layer->to_groups, index, "attn_output_a.weight", queries / shape->groups,
                grouped);
    bind_matrix(binder, &layer->to_output, index, "attn_output_b.weight", grouped, width);
}

void v4_bind_layer(struct binder *binder, struct v4_layer *layer, uint32_t index) {
    bind_connection(binder, &layer->before_attention, index, "hc_attn", "attn_norm.weight");
    bind_attention(binder, layer, index);
    bind_connection(binder, &layer->before_experts, index, "hc_ffn", "ffn_norm.weight");
}

/* A clamp of zero means none. */
static float read_limit(struct binder *binder, const char *key, uint32_t layer) {
    float limit = (float)read_for_layer(binder, key, layer);
    return limit > 0 ? limit : INFINITY;
}

static void bind_experts(struct binder *binder, const struct network *network, uint32_t layer) {
    struct moe_layer *moe = &network->moe[layer];
    uint32_t hidden = read_count(binder, "expert_feed_forward_length", 8, LARGE_COUNT);
    bind_moe(binder, layer, hidden);
    moe->scoring = SCORING_SQRT_SOFTPLUS;
    moe->normalise = bind_count_or(binder, "expert_weights_norm", 1) != 0;
    moe->weight_scale = bind_number(binder, "expert_weights_scale");
    moe->limit = read_limit(binder, "swiglu_clamp_exp", layer);
    if (layer < bind_count_or(binder, "hash_layer_count", 0))
        bind_token_experts(binder, layer, "ffn_gate_tid2eid.weight");
    else
        bind_choice_bias(binder, layer, "exp_probs_b.bias");
    /* Vision-Exp routes images by the second. It has the first even where a table routes text. */
    bind_ignore(binder, layer, "exp_probs_b.bias");
    bind_ignore(binder, layer, "exp_probs_b_vl.bias");

    uint32_t shared = hidden * read_count(binder, "expert_shared_count", 1, SMALL_COUNT);
    bind_shared_expert(binder, layer, shared);
    moe->shared_limit = bind_find(binder, "swiglu_clamp_shexp")
                            ? read_limit(binder, "swiglu_clamp_shexp", layer)
                            : moe->limit;
}

void v4_describe(struct network *network, struct binder *binder) {
    bind_drop_draft_layers(binder);
    struct v4_model *model = network->body = bind_alloc(binder, 1, sizeof *model);
    if (!model) return;
    model->layers = bind_alloc(binder, network->layers, sizeof *model->layers);
    read_shape(binder, &model->shape);
    bind_rotations(binder, model);

    for (uint32_t index = 0; index < network->layers && bind_ok(binder); index++) {
        v4_bind_layer(binder, &model->layers[index], index);
        bind_compression(binder, network, index);
        bind_experts(binder, network, index);
    }
    v4_bind_last_connection(binder, &model->before_head, NO_LAYER, "output_hc");
    bind_floats(binder, &model->before_head.norm, NO_LAYER, "output_norm.weight", network->width,
                1);
    bind_matrix(binder, &model->to_logits, NO_LAYER, "output.weight", network->width,
                network->vocabulary);
}
