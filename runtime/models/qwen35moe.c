/* Qwen3-Next, Qwen3.5 and Qwen3.6: gated delta nets with gated attention every few layers, and with
 * the experts a gated shared one. The rotary sections matter only to images, whose positions have
 * several coordinates. */
#include "runtime/models/qwen35moe.h"

#include "runtime/models/delta_net.h"
#include "runtime/models/models.h"
#include "runtime/models/mtp.h"

bool qwen35_is_recurrent(struct binder *binder, uint32_t layer) {
    int64_t listed;
    if (gguf_integer(bind_find(binder, "attention.recurrent_layers"), layer, &listed))
        return listed != 0;
    uint32_t interval = bind_count_or(binder, "full_attention_interval", 4);
    return interval == 0 || (layer + 1) % interval != 0;
}

struct attention_shape *qwen35_read_attention(struct binder *binder) {
    return attention_read(binder, (struct attention_style){.qk_norm = QK_NORM_EACH_HEAD,
                                                           .pairing = ROPE_HALVES,
                                                           .gated = true});
}

void qwen35_bind_experts(struct binder *binder, uint32_t layer) {
    struct moe_layer *moe = &binder->network->moe[layer];
    bind_moe(binder, layer, bind_count(binder, "expert_feed_forward_length"));
    bind_shared_expert(binder, layer, bind_count(binder, "expert_shared_feed_forward_length"));
    moe->normalise = true;
    bind_matrix(binder, &moe->shared_gate, layer, "ffn_gate_inp_shexp.weight",
                binder->network->width, 1);
}

static void bind_layer(struct binder *binder, struct decoder_layer *layer, uint32_t index,
                       struct mixer *mixer) {
    decoder_bind_layer(binder, layer, index, mixer, "post_attention_norm.weight");
    (binder->network->is_dense ? bind_as_one_expert : qwen35_bind_experts)(binder, index);
}

static void describe(struct network *network, struct binder *binder, bool is_grouped) {
    bind_drop_draft_layers(binder);
    struct decoder *decoder = decoder_bind(binder);
    const struct attention_shape *shape = qwen35_read_attention(binder);
    for (uint32_t i = 0; i < network->layers && bind_ok(binder); i++)
        bind_layer(binder, &decoder->layers[i], i,
                   qwen35_is_recurrent(binder, i) ? delta_net_bind(binder, i, is_grouped, GATE_SILU)
                                                  : attention_bind(binder, shape, i, 0));
}

static void describe_qwen35(struct network *network, struct binder *binder) {
    describe(network, binder, binder->file->value_heads_grouped);
}

/* The converter leaves its value heads as they were trained. */
static void describe_qwen3next(struct network *network, struct binder *binder) {
    describe(network, binder, true);
}

const struct architecture qwen35moe_architecture =
    DECODER_ARCHITECTURE("qwen35moe", describe_qwen35);
const struct architecture qwen35_architecture =
    DECODER_ARCHITECTURE("qwen35", describe_qwen35, .may_be_dense = true);
const struct architecture qwen3next_architecture =
    DECODER_ARCHITECTURE("qwen3next", describe_qwen3next);

/* ---- The draft head ---- */

static bool has_head(const struct model_file *file) {
    return mtp_is_in(file, &qwen35moe_architecture);
}

static void describe_head(struct network *network, struct binder *binder) {
    struct decoder_layer *layer = mtp_bind(binder);
    const struct attention_shape *shape = qwen35_read_attention(binder);
    if (!bind_ok(binder)) return;
    bind_layer(binder, layer, network->layers, attention_bind(binder, shape, network->layers, 0));
}

const struct draft_head qwen35moe_mtp_head = {.name = "MTP",
                                              .architecture = &qwen35moe_architecture,
                                              .is_in = has_head,
                                              .describe = describe_head,
                                              .lay_out = mtp_lay_out,
                                              .absorb = mtp_absorb,
                                              .propose = mtp_propose};
