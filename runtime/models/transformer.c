/* The decoder with plain attention in every layer. Qwen3, OLMoE, Granite MoE, Llama, Mixtral and
 * MiniMax-M2 are dialects of it. */
#include "runtime/models/attention.h"
#include "runtime/models/models.h"

struct dialect {
    enum qk_norm qk_norm;
    enum rope_pairing pairing;
    bool normalise_weights;
    bool routes_by_sigmoid;
};

/* Granite's multipliers. Other families leave them out, or write zero. */
static float multiplier(struct binder *binder, const char *key, float absent) {
    float value = bind_number_or(binder, key, 0);
    return value != 0 ? value : absent;
}

static void describe(struct network *network, struct binder *binder, struct dialect dialect) {
    struct decoder *decoder = decoder_bind(binder);
    struct attention_shape *shape = attention_read(
        binder, (struct attention_style){.qk_norm = dialect.qk_norm, .pairing = dialect.pairing});
    if (!bind_ok(binder)) return;
    decoder->residual_scale = multiplier(binder, "residual_scale", 1);
    decoder->logit_scale = 1 / multiplier(binder, "logit_scale", 1);
    network->embedding_scale = multiplier(binder, "embedding_scale", 1);
    shape->scale = multiplier(binder, "attention.scale", shape->scale);

    uint32_t hidden = bind_count_or(binder, "expert_feed_forward_length", 0);
    if (hidden == 0) hidden = bind_count(binder, "feed_forward_length");
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++) {
        decoder_bind_layer(binder, &decoder->layers[layer], layer,
                           attention_bind(binder, shape, layer, 0), "ffn_norm.weight");
        if (network->is_dense)
            bind_as_one_expert(binder, layer);
        else
            bind_moe(binder, layer, hidden);
        if (dialect.routes_by_sigmoid) bind_sigmoid_routing(binder, layer);
        network->moe[layer].normalise = dialect.normalise_weights;
    }
}

static void describe_qwen3(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_EACH_HEAD, ROPE_HALVES, true, false});
}

static void describe_olmoe(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_ALL_HEADS, ROPE_HALVES, false, false});
}

static void describe_llama(struct network *network, struct binder *binder) {
    enum rope_pairing pairing = binder->file->qk_as_trained ? ROPE_HALVES : ROPE_ADJACENT;
    describe(network, binder, (struct dialect){QK_NORM_NONE, pairing, true, false});
}

static void describe_minimax_m2(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_ALL_HEADS, ROPE_HALVES, true, true});
}

const struct architecture minimax_m2_architecture =
    DECODER_ARCHITECTURE("minimax-m2", describe_minimax_m2);
const struct architecture qwen3_architecture =
    DECODER_ARCHITECTURE("qwen3", describe_qwen3, .may_be_dense = true);
const struct architecture qwen3moe_architecture = DECODER_ARCHITECTURE("qwen3moe", describe_qwen3);
const struct architecture olmoe_architecture = DECODER_ARCHITECTURE("olmoe", describe_olmoe);
const struct architecture llama_architecture =
    DECODER_ARCHITECTURE("llama", describe_llama, .may_be_dense = true);
const struct architecture granitemoe_architecture =
    DECODER_ARCHITECTURE("granitemoe", describe_llama);
