/* GLM-4.5 to 4.7: a few dense blocks, and then sigmoid routing with a shared expert. */
#include "runtime/models/attention.h"
#include "runtime/models/models.h"

static const char MOE_NORM[] = "post_attention_norm.weight";

static void bind_mixture(struct binder *binder, uint32_t layer) {
    struct moe_layer *moe = &binder->network->moe[layer];
    uint32_t hidden = bind_count(binder, "expert_feed_forward_length");
    uint64_t shared = (uint64_t)hidden * bind_count_or(binder, "expert_shared_count", 0);
    bind_moe(binder, layer, hidden);
    bind_sigmoid_routing(binder, layer);
    if (shared > 0) bind_shared_expert(binder, layer, shared < UINT32_MAX ? shared : UINT32_MAX);
    moe->normalise = bind_count_or(binder, "expert_weights_norm", 0);
    moe->weight_scale = bind_number_or(binder, "expert_weights_scale", 1);
}

static void describe(struct network *network, struct binder *binder) {
    bind_drop_draft_layers(binder);
    struct decoder *decoder = decoder_bind(binder);
    bool has_norms = bind_peek(binder, 0, "attn_q_norm.weight");
    const struct attention_shape *shape = attention_read(
        binder, (struct attention_style){.qk_norm = has_norms ? QK_NORM_EACH_HEAD : QK_NORM_NONE,
                                         .pairing = ROPE_HALVES,
                                         .biased_inputs = bind_peek(binder, 0, "attn_q.bias") ||
                                                          bind_peek(binder, 0, "attn_qkv.bias")});
    for (uint32_t block = 0; block < network->layers && bind_ok(binder); block++)
        decoder_bind_layer(binder, &decoder->layers[block], block,
                           attention_bind(binder, shape, block, 0), MOE_NORM);
    decoder_bind_dense_blocks(binder);
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++)
        bind_mixture(binder, layer);
}

const struct architecture glm4moe_architecture = DECODER_ARCHITECTURE("glm4moe", describe);
