/* gpt-oss: attention with sinks, over a window in every other layer, and a bias on every product.
 */
#include "runtime/models/attention.h"
#include "runtime/models/models.h"

/* GGUF has no key for it. */
static const float SWIGLU_LIMIT = 7;

static void describe(struct network *network, struct binder *binder) {
    struct decoder *decoder = decoder_bind(binder);
    const struct attention_shape *shape =
        attention_read(binder, (struct attention_style){.pairing = ROPE_HALVES,
                                                        .biased_inputs = true,
                                                        .biased_output = true,
                                                        .sinks = true,
                                                        .exact_yarn = true});
    uint32_t hidden = bind_count(binder, "expert_feed_forward_length");
    uint32_t window = bind_count(binder, "attention.sliding_window");
    uint32_t period = bind_count_or(binder, "attention.sliding_window_pattern", 2);
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++) {
        bool sees_all = period > 0 && (layer + 1) % period == 0;
        struct mixer *mixer = attention_bind(binder, shape, layer, sees_all ? 0 : window);
        decoder_bind_layer(binder, &decoder->layers[layer], layer, mixer,
                           "post_attention_norm.weight");
        bind_moe(binder, layer, hidden);
        bind_moe_biases(binder, layer);
        struct moe_layer *moe = &network->moe[layer];
        moe->normalise = true; /* a softmax over the chosen experts alone */
        moe->activation = ACTIVATION_SHIFTED_GEGLU;
        moe->limit = SWIGLU_LIMIT;
    }
}

const struct architecture gpt_oss_architecture = DECODER_ARCHITECTURE("gpt-oss", describe);
