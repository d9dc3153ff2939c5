/* Reads DeepSeek V4's hyperparameters and binds its tensors. */
#include "base/units.h"
#include "kernels/deepseek4_math.h"
#include "runtime/models/deepseek4/layer.h"
#include "runtime/models/deepseek4/model.h"
#include "runtime/models/rope.h"
#include "runtime/network/bind_experts.h"
#include "runtime/network/bind_settings.h"

enum { GATING_SQRT_SOFTPLUS = 4 }; /* GGUF's expert_gating_func */

static void read_attention_shape(struct binder *binder, struct v4_shape *shape) {
    shape->groups = bind_count_within(binder, "attention.output_group_count", 1, SMALL_COUNT);
    shape->group_size = bind_count_within(binder, "attention.output_lora_rank", 8, LARGE_COUNT);
    shape->heads = bind_count_within(binder, "attention.head_count", shape->groups, SMALL_COUNT);
    shape->head_size = bind_count_within(binder, "attention.key_length", 32, V4_MAX_HEAD_SIZE);
    shape->rotary = bind_count_within(binder, "rope.dimension_count", 32, shape->head_size);
    shape->latent_size = bind_count_within(binder, "attention.q_lora_rank", 8, LARGE_COUNT);
    shape->span = bind_count_within(binder, "attention.sliding_window", 1, LARGE_COUNT);
    bind_expect_count(binder, "attention.head_count_kv", 1);
    bind_expect_count(binder, "attention.value_length", shape->head_size);
    if ((shape->head_size - shape->rotary) % V4_FP8_GROUP != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.attention.key_length is %u, and we support only those that exceed "
                  "rope.dimension_count, %u, by a multiple of %d." UNSUPPORTED_WAY_OUT,
                  binder->key_prefix, shape->head_size, shape->rotary, V4_FP8_GROUP);
}

static void read_indexer_shape(struct binder *binder, struct v4_shape *shape) {
    shape->index_heads =
        bind_count_within(binder, "attention.indexer.head_count", 1, V4_MAX_INDEX_HEADS);
    shape->index_size =
        bind_count_within(binder, "attention.indexer.key_length", 32, V4_MAX_INDEX_SIZE);
    shape->index_top_k = bind_count_within(binder, "attention.indexer.top_k", 1, LARGE_COUNT);
    if (shape->index_size < shape->rotary || (shape->index_size & (shape->index_size - 1)) != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.attention.indexer.key_length is %u, and we support only powers of two "
                  "that are at least rope.dimension_count, %u." UNSUPPORTED_WAY_OUT,
                  binder->key_prefix, shape->index_size, shape->rotary);
}

static void read_shape(struct binder *binder, struct v4_shape *shape) {
    read_attention_shape(binder, shape);
    read_indexer_shape(binder, shape);
    shape->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    bind_expect_count(binder, "expert_gating_func", GATING_SQRT_SOFTPLUS);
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
    bind_matrix(binder, &compressor->values, index, make_label("%s_kv.weight", stem).text, width,
                inputs);
    bind_matrix(binder, &compressor->gates, index, make_label("%s_gate.weight", stem).text, width,
                inputs);
    bind_floats(binder, &op->bias, index, make_label("%s_ape.weight", stem).text, inputs,
                op->ratio);
    bind_floats(binder, &op->norm, index, make_label("%s_norm.weight", stem).text, size, 1);
}

static void bind_compression(struct binder *binder, const struct network *network, uint32_t index) {
    const struct v4_model *model = network->body;
    const struct v4_shape *shape = &model->shape;
    struct v4_layer *layer = &model->layers[index];
    double ratio = bind_number_for(binder, "attention.compress_ratios", index);
    if (ratio == 0) return;
    if (ratio != V4_INDEXED_RATIO && ratio != V4_DENSE_RATIO) {
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "deepseek4.attention.compress_ratios has %g for layer %u, and we support 0, %d "
                  "and %d." UNSUPPORTED_WAY_OUT,
                  ratio, index, V4_INDEXED_RATIO, V4_DENSE_RATIO);
        return;
    }
    layer->ratio = (uint32_t)ratio;
    add_compressor(binder, network, index, "attn_compressor", shape->head_size);
    if (layer->ratio != V4_INDEXED_RATIO) return;

    add_compressor(binder, network, index, "indexer_compressor", shape->index_size);
    v4_bind_index_queries(binder, layer, index);
}

void v4_bind_index_queries(struct binder *binder, struct v4_layer *layer, uint32_t index) {
    const struct v4_shape *shape = &((const struct v4_model *)binder->network->body)->shape;
    bind_matrix(binder, &layer->to_index_queries, index, "indexer.attn_q_b.weight",
                shape->latent_size, shape->index_heads * shape->index_size);
    bind_matrix(binder, &layer->to_index_weights, index, "indexer.proj.weight",
                binder->network->width, shape->index_heads);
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
    const struct v4_model *model = binder->network->body;
    hyper_bind_layer(binder, &model->streams, &layer->connections, index);
    bind_attention(binder, layer, index);
}

static void bind_experts(struct binder *binder, uint32_t layer) {
    bind_clamped_moe(binder, layer);
    binder->network->moe[layer].scoring = SCORING_SQRT_SOFTPLUS;
    if (layer < bind_count_or(binder, "hash_layer_count", 0))
        bind_token_experts(binder, layer, "ffn_gate_tid2eid.weight");
    else
        bind_choice_bias(binder, layer, "exp_probs_b.bias");
    /* Vision-Exp routes images by the second. It has the first even where a table routes text. */
    bind_ignore(binder, layer, "exp_probs_b.bias");
    bind_ignore(binder, layer, "exp_probs_b_vl.bias");
}

void v4_bind_trunk(struct binder *binder, struct v4_model *model) {
    struct network *network = binder->network;
    model->layers = bind_alloc(binder, network->layers, sizeof *model->layers);
    read_shape(binder, &model->shape);
    hyper_read_streams(binder, &model->streams);
    bind_rotations(binder, model);
    for (uint32_t index = 0; index < network->layers && bind_ok(binder); index++) {
        v4_bind_layer(binder, &model->layers[index], index);
        bind_experts(binder, index);
    }
    bind_floats(binder, &model->before_head.norm, NO_LAYER, "output_norm.weight", network->width,
                1);
    bind_matrix(binder, &model->to_logits, NO_LAYER, "output.weight", network->width,
                network->vocabulary);
}

void v4_describe(struct network *network, struct binder *binder) {
    bind_drop_draft_layers(binder);
    struct v4_model *model = network->body = bind_alloc(binder, 1, sizeof *model);
    if (!model) return;
    model->memory = &v4_compressed_memory;
    model->shape.window_format = V4_ROWS_FP8;
    v4_bind_trunk(binder, model);
    for (uint32_t index = 0; index < network->layers && bind_ok(binder); index++)
        bind_compression(binder, network, index);
    hyper_bind_last(binder, &model->streams, &model->before_head, NO_LAYER, "output_hc");
}
