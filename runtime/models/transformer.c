/* The pre-norm transformer with grouped-query attention and a mixture of experts in every layer.
 * Qwen3-MoE, OLMoE, Granite MoE and Mixtral are dialects of it. */
#include "runtime/binder.h"
#include "runtime/models/models.h"
#include "runtime/models/rope.h"
#include "runtime/step.h"

#include <math.h>

enum qk_norm { QK_NORM_NONE, QK_NORM_EACH_HEAD, QK_NORM_ALL_HEADS };

struct dialect {
    enum qk_norm qk_norm;
    /* The converter reorders the rows of Q and K for the families that pair adjacent values. */
    enum rope_pairing pairing;
    bool normalise_weights;
};

struct layer {
    const float *attention_norm, *q_norm, *k_norm, *moe_norm;
    struct matrix q, k, v, output;
    struct kv_cache cache;
};

struct transformer {
    struct dialect dialect;
    uint32_t heads, kv_heads, head_size;
    float epsilon, attention_scale, residual_scale, logit_scale;
    const float *frequencies, *output_norm;
    struct matrix output;
    struct layer *layers;
    float *normed, *q, *k, *v, *attended;
};

/* ---- Reading the file ---- */

/* Granite's multipliers. Other families leave them out, or write zero. */
static float multiplier(struct binder *binder, const char *key, float absent) {
    float value = bind_number_or(binder, key, 0);
    return value != 0 ? value : absent;
}

static void read_attention(struct transformer *model, struct binder *binder, uint32_t width) {
    model->heads = bind_count(binder, "attention.head_count");
    model->kv_heads = bind_count_or(binder, "attention.head_count_kv", model->heads);
    uint32_t size = bind_count_or(binder, "attention.key_length", width / model->heads);
    model->head_size = size;
    if (model->kv_heads == 0 || model->heads % model->kv_heads != 0 || size == 0 || size % 8 != 0 ||
        size > ATTENTION_MAX_HEAD_SIZE ||
        bind_count_or(binder, "attention.value_length", size) != size ||
        bind_count_or(binder, "rope.dimension_count", size) != size)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "its attention (%u heads over %u KV heads, of %u values) is not supported. Heads "
                  "must divide evenly, be fully rotated, and hold a multiple of 8 values up to %d.",
                  model->heads, model->kv_heads, size, ATTENTION_MAX_HEAD_SIZE);

    struct rope rope = rope_read(binder, size, bind_number_or(binder, "rope.freq_base", 10000));
    rope_bind(binder, &rope, &model->frequencies);
    /* Lengthening both q and k by YaRN's factor is the same as scaling their product. */
    model->attention_scale = multiplier(binder, "attention.scale", 1 / sqrtf((float)size)) *
                             rope_magnitude(&rope) * rope_magnitude(&rope);
}

static void bind_layer(struct transformer *model, struct binder *binder, uint32_t index,
                       uint32_t width) {
    struct layer *layer = &model->layers[index];
    uint32_t q_width = model->heads * model->head_size;
    uint32_t kv_width = model->kv_heads * model->head_size;
    bind_floats(binder, &layer->attention_norm, index, "attn_norm.weight", width, 1);
    bind_matrix(binder, &layer->q, index, "attn_q.weight", width, q_width);
    bind_matrix(binder, &layer->k, index, "attn_k.weight", width, kv_width);
    bind_matrix(binder, &layer->v, index, "attn_v.weight", width, kv_width);
    bind_matrix(binder, &layer->output, index, "attn_output.weight", q_width, width);
    bind_floats(binder, &layer->moe_norm, index, "ffn_norm.weight", width, 1);
    if (model->dialect.qk_norm == QK_NORM_NONE) return;
    bool each = model->dialect.qk_norm == QK_NORM_EACH_HEAD;
    bind_floats(binder, &layer->q_norm, index, "attn_q_norm.weight",
                each ? model->head_size : q_width, 1);
    bind_floats(binder, &layer->k_norm, index, "attn_k_norm.weight",
                each ? model->head_size : kv_width, 1);
}

static void describe(struct network *network, struct binder *binder, struct dialect dialect) {
    struct transformer *model = network->body = bind_alloc(binder, 1, sizeof *model);
    if (!model) return;
    model->dialect = dialect;
    model->layers = bind_alloc(binder, network->layers, sizeof *model->layers);
    model->epsilon = bind_number(binder, "attention.layer_norm_rms_epsilon");
    model->residual_scale = multiplier(binder, "residual_scale", 1);
    model->logit_scale = 1 / multiplier(binder, "logit_scale", 1);
    network->embedding_scale = multiplier(binder, "embedding_scale", 1);
    read_attention(model, binder, network->width);

    uint32_t hidden = bind_count_or(binder, "expert_feed_forward_length", 0);
    if (hidden == 0) hidden = bind_count(binder, "feed_forward_length");
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++) {
        bind_layer(model, binder, layer, network->width);
        bind_moe(binder, layer, hidden);
        network->moe[layer].normalise = dialect.normalise_weights;
    }
    bool tied = !bind_peek(binder, NO_LAYER, "output.weight");
    bind_floats(binder, &model->output_norm, NO_LAYER, "output_norm.weight", network->width, 1);
    bind_matrix(binder, &model->output, NO_LAYER, tied ? "token_embd.weight" : "output.weight",
                network->width, network->vocabulary);
}

static void lay_out(struct network *network, struct workspace *workspace) {
    struct transformer *model = network->body;
    size_t q_width = (size_t)model->heads * model->head_size;
    size_t kv_width = (size_t)model->kv_heads * model->head_size;
    enum tensor_type type = workspace->no_rounding ? TYPE_F32 : TYPE_F16;
    size_t row_bytes = type_bytes(type, kv_width);
    for (uint32_t i = 0; i < network->layers; i++) {
        struct kv_cache *cache = &model->layers[i].cache;
        *cache = (struct kv_cache){
            .type = type, .kv_heads = model->kv_heads, .head_size = model->head_size};
        cache->keys = state_growing(&workspace->state, workspace->context, row_bytes, 1);
        cache->values = state_growing(&workspace->state, workspace->context, row_bytes, 1);
    }
    model->normed = arena_floats(&workspace->scratch, workspace->batch, network->width);
    model->q = arena_floats(&workspace->scratch, workspace->batch, q_width);
    model->k = arena_floats(&workspace->scratch, workspace->batch, kv_width);
    model->v = arena_floats(&workspace->scratch, workspace->batch, kv_width);
    model->attended = arena_floats(&workspace->scratch, workspace->batch, q_width);
}

/* ---- Evaluating ---- */

static void normalise(const struct transformer *model, struct step *step, const float *x,
                      const float *weight, float *out, uint32_t rows, uint32_t cols) {
    step_launch(step, &(struct op){.kind = OP_RMS_NORM,
                                   .rms_norm = {.x = x,
                                                .weight = weight,
                                                .out = out,
                                                .rows = rows,
                                                .cols = cols,
                                                .epsilon = model->epsilon}});
}

static void project_qkv(const struct transformer *model, const struct layer *layer,
                        struct step *step) {
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = model->normed,
                                              .tokens = step->tokens,
                                              .groups = 1,
                                              .scale = 1,
                                              .count = 3,
                                              .products = {{layer->q, model->q},
                                                           {layer->k, model->k},
                                                           {layer->v, model->v}}}});
    if (model->dialect.qk_norm == QK_NORM_ALL_HEADS) {
        normalise(model, step, model->q, layer->q_norm, model->q, step->tokens, layer->q.rows);
        normalise(model, step, model->k, layer->k_norm, model->k, step->tokens, layer->k.rows);
    }
    bool each = model->dialect.qk_norm == QK_NORM_EACH_HEAD;
    step_launch(step, &(struct op){.kind = OP_ROPE_STORE,
                                   .rope_store = {.q = model->q,
                                                  .k = model->k,
                                                  .v = model->v,
                                                  .q_norm = each ? layer->q_norm : NULL,
                                                  .k_norm = each ? layer->k_norm : NULL,
                                                  .frequencies = model->frequencies,
                                                  .cache = layer->cache,
                                                  .tokens = step->tokens,
                                                  .position = step->position,
                                                  .heads = model->heads,
                                                  .pairing = model->dialect.pairing,
                                                  .epsilon = model->epsilon}});
}

static void attend(const struct transformer *model, const struct layer *layer, struct step *step,
                   float *residual) {
    step_launch(step, &(struct op){.kind = OP_ATTENTION,
                                   .attention = {.q = model->q,
                                                 .out = model->attended,
                                                 .cache = layer->cache,
                                                 .tokens = step->tokens,
                                                 .position = step->position,
                                                 .heads = model->heads,
                                                 .scale = model->attention_scale}});
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = model->attended,
                                              .tokens = step->tokens,
                                              .groups = 1,
                                              .scale = model->residual_scale,
                                              .accumulate = true,
                                              .count = 1,
                                              .products = {{layer->output, residual}}}});
}

static void forward(const struct network *network, struct step *step) {
    const struct transformer *model = network->body;
    float *residual = step->embeddings;
    for (uint32_t i = 0; i < network->layers; i++) {
        const struct layer *layer = &model->layers[i];
        normalise(model, step, residual, layer->attention_norm, model->normed, step->tokens,
                  network->width);
        project_qkv(model, layer, step);
        attend(model, layer, step, residual);
        normalise(model, step, residual, layer->moe_norm, model->normed, step->tokens,
                  network->width);
        step_moe(step, i, model->normed, residual, model->residual_scale, true);
    }
}

static void head(const struct network *network, struct step *step, uint32_t first, uint32_t count,
                 float *logits) {
    const struct transformer *model = network->body;
    normalise(model, step, step_at(step->embeddings, (size_t)first * network->width),
              model->output_norm, model->normed, count, network->width);
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = model->normed,
                                              .tokens = count,
                                              .groups = 1,
                                              .scale = model->logit_scale,
                                              .count = 1,
                                              .products = {{model->output, logits}}}});
}

/* ---- The dialects ---- */

static void describe_qwen3moe(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_EACH_HEAD, ROPE_HALVES, true});
}

static void describe_olmoe(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_ALL_HEADS, ROPE_HALVES, false});
}

static void describe_llama(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_NONE, ROPE_ADJACENT, true});
}

const struct architecture qwen3moe_architecture = {"qwen3moe", describe_qwen3moe, lay_out, forward,
                                                   head};
const struct architecture olmoe_architecture = {"olmoe", describe_olmoe, lay_out, forward, head};
const struct architecture llama_architecture = {"llama", describe_llama, lay_out, forward, head};
const struct architecture granitemoe_architecture = {"granitemoe", describe_llama, lay_out, forward,
                                                     head};
