/* Qwen3.5 and Qwen3.6 with experts: gated delta nets with gated attention every few layers, and a
 * gated shared expert. The rotary sections matter only to images, whose positions have several
 * coordinates. */
#include "runtime/models/attention.h"
#include "runtime/models/delta_net.h"
#include "runtime/models/models.h"

static bool is_recurrent(struct binder *binder, uint32_t layer) {
    int64_t listed;
    if (gguf_integer(bind_find(binder, "attention.recurrent_layers"), layer, &listed))
        return listed != 0;
    uint32_t interval = bind_count_or(binder, "full_attention_interval", 4);
    return interval == 0 || (layer + 1) % interval != 0;
}

static void describe(struct network *network, struct binder *binder) {
    bind_drop_draft_layers(binder);
    decoder_bind(binder);
    const struct attention_shape *shape = attention_read(
        binder, (struct attention_style){
                    .qk_norm = QK_NORM_EACH_HEAD, .pairing = ROPE_HALVES, .gated = true});
    uint32_t hidden = bind_count(binder, "expert_feed_forward_length");
    uint32_t shared_hidden = bind_count(binder, "expert_shared_feed_forward_length");
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++) {
        struct mixer *mixer = is_recurrent(binder, layer) ? delta_net_bind(binder, layer)
                                                          : attention_bind(binder, shape, layer, 0);
        decoder_bind_layer(binder, layer, mixer, "post_attention_norm.weight");
        bind_moe(binder, layer, hidden);
        bind_shared_expert(binder, layer, shared_hidden);
        struct moe_layer *moe = &network->moe[layer];
        moe->normalise = true;
        bind_matrix(binder, &moe->shared_gate, layer, "ffn_gate_inp_shexp.weight", network->width,
                    1);
    }
}

const struct architecture qwen35moe_architecture = DECODER_ARCHITECTURE("qwen35moe", describe);
