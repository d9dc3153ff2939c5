/* The decoder with plain attention in every layer. Qwen3-MoE, OLMoE, Granite MoE and Mixtral are
 * dialects of it. */
#include "runtime/models/attention.h"
#include "runtime/models/models.h"

struct dialect {
    enum qk_norm qk_norm;
    enum rope_pairing pairing;
    bool normalise_weights;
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
        bind_moe(binder, layer, hidden);
        network->moe[layer].normalise = dialect.normalise_weights;
    }
}

static void describe_qwen3moe(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_EACH_HEAD, ROPE_HALVES, true});
}

static void describe_olmoe(struct network *network, struct binder *binder) {
    describe(network, binder, (struct dialect){QK_NORM_ALL_HEADS, ROPE_HALVES, false});
}

static void describe_llama(struct network *network, struct binder *binder) {
    enum rope_pairing pairing = binder->file->qk_as_trained ? ROPE_HALVES : ROPE_ADJACENT;
    describe(network, binder, (struct dialect){QK_NORM_NONE, pairing, true});
}

const struct architecture qwen3moe_architecture =
    DECODER_ARCHITECTURE("qwen3moe", describe_qwen3moe);
const struct architecture olmoe_architecture = DECODER_ARCHITECTURE("olmoe", describe_olmoe);
const struct architecture llama_architecture = DECODER_ARCHITECTURE("llama", describe_llama);
const struct architecture granitemoe_architecture =
    DECODER_ARCHITECTURE("granitemoe", describe_llama);
