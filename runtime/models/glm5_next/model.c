/* GLM-5.3-Flash: a decoder whose residual is DeepSeek V4's streams, with V4's experts under sigmoid
 * routing. Its draft head is that of runtime/models/mtp.h, and has no streams. */
#include "runtime/experts/moe.h"
#include "runtime/models/glm5_next/mixers.h"
#include "runtime/models/hyper_connection.h"
#include "runtime/models/models.h"
#include "runtime/models/mtp.h"
#include "runtime/network/bind_settings.h"

enum { GATING_SIGMOID = 2 }; /* GGUF's expert_gating_func */

struct block {
    struct hyper_layer connections;
    float dense_limit;
};

struct glm {
    struct decoder decoder; /* the connections have its layers' norms */
    struct hyper_streams streams;
    struct block *blocks;
    struct hyper_connection before_head;
};

static const struct alias ALIASES[] = {
    /* An early converter's. */
    {"attention.indexer.kpool", "attention.indexer.block_size"},
    {"kda.head_dim", "ssm.state_size"},
    /* ds4's. */
    {"attention.indexer.kpool", "attention.indexer.pool_size"},
    {"attention.key_length_mla", "attention.key_length"},
    {"attention.value_length_mla", "attention.value_length"},
    {"kda.gate_lower_bound", "linear_attention.gate_lower_bound"},
    {"kda.head_dim", "linear_attention.head_dimension"},
    {"rope.dimension_count", "attention.rope_dimension_count"},
    {"ssm.conv_kernel", "linear_attention.conv_kernel"},
    {"swiglu_clamp_exp", "swiglu_limit"},
    {"attn_k.weight", "kda_k.weight"},
    {"attn_output.weight", "kda_output.weight"},
    {"attn_q.weight", "kda_q.weight"},
    {"attn_v.weight", "kda_v.weight"},
    {"indexer_compressor_ape.weight", "indexer.pool_ape.weight"},
    {"indexer_compressor_gate.weight", "indexer.pool_gate.weight"},
    {"ssm_beta.weight", "kda_beta.weight"},
    {"ssm_conv1d_k.weight", "kda_k_conv.weight"},
    {"ssm_conv1d_q.weight", "kda_q_conv.weight"},
    {"ssm_conv1d_v.weight", "kda_v_conv.weight"},
    {"ssm_dt.bias", "kda_dt_bias.weight"},
    {"ssm_f_a.weight", "kda_f_a.weight"},
    {"ssm_f_b.weight", "kda_f_b.weight"},
    {"ssm_g_a.weight", "kda_g_a.weight"},
    {"ssm_g_b.weight", "kda_g_b.weight"},
    {"ssm_norm.weight", "kda_o_norm.weight"},
    {0},
};

static void bind_mixture(struct binder *binder, uint32_t layer) {
    bind_clamped_moe(binder, layer);
    bind_sigmoid_routing(binder, layer);
}

static void describe(struct network *network, struct binder *binder) {
    bind_drop_draft_layers(binder);
    struct glm *model = (struct glm *)decoder_bind_body(binder, sizeof *model);
    if (!model) return;
    bind_expect_count(binder, "expert_gating_func", GATING_SIGMOID);
    hyper_read_streams(binder, &model->streams);
    hyper_bind_even(binder, &model->streams, &model->before_head);
    model->blocks = bind_alloc(binder, network->layers, sizeof *model->blocks);
    for (uint32_t block = 0; block < network->layers && bind_ok(binder); block++) {
        bool attends = bind_peek(binder, block, "attn_q_a.weight");
        model->decoder.layers[block].mixer =
            (attends ? latent_attention_bind : kda_bind)(binder, block);
        hyper_bind_layer(binder, &model->streams, &model->blocks[block].connections, block);
        model->blocks[block].dense_limit = bind_shared_limit(binder, block);
    }
    decoder_bind_dense_blocks(binder);
    for (uint32_t layer = 0; layer < network->layers && bind_ok(binder); layer++)
        bind_mixture(binder, layer);
}

static void lay_out(struct network *network, struct workspace *workspace) {
    struct glm *model = network->body;
    hyper_lay_out(&model->streams, workspace);
    decoder_lay_out(network, workspace);
    model->streams.x = model->decoder.normed;
}

/* Leaves the input of the block's feed-forward network in x. */
static void mix_tokens(const struct glm *model, struct step *step, uint32_t block,
                       const struct combine_op *mixture) {
    const struct hyper_layer *connections = &model->blocks[block].connections;
    const struct mixer *mixer = model->decoder.layers[block].mixer;
    hyper_mix(&model->streams, step, &connections->before_mixer,
              block == 0 ? V4_MIX_FIRST : V4_MIX_MIDDLE, mixture);
    mixer->mix(mixer, step, model->streams.x, model->decoder.mixed);
    struct op output = products_of(model->decoder.mixed, step->tokens);
    add_product(&output, &mixer->output, step->embeddings);
    (step->tokens == 1 ? step_hold : step_launch)(step, &output);
    hyper_mix(&model->streams, step, &connections->before_experts, V4_MIX_MIDDLE, NULL);
}

static void run_dense_block(const struct glm *model, struct step *step, uint32_t block) {
    const struct matrix *parts = model->decoder.layers[block].dense;
    float *hidden = model->decoder.mixed;
    mix_tokens(model, step, block, NULL);
    step_hold_swiglu(step, parts, model->blocks[block].dense_limit, model->streams.x, hidden);
    step_release(step);
    step_matmul(step, &parts[PART_DOWN], hidden, step->embeddings, step->tokens);
}

/* It ends with the streams' mean where a decoder has its residual. */
static void forward(const struct network *network, struct step *step, uint32_t index) {
    const struct glm *model = network->body;
    struct combine_op mixture = {0};
    for (uint32_t block = 0; index == 0 && block < network->dense_blocks; block++)
        run_dense_block(model, step, block);
    if (index > 0) mixture = step_finish_experts(step, step->embeddings);
    if (index < network->layers) {
        mix_tokens(model, step, network->dense_blocks + index, &mixture);
        step_start_experts(step, index, model->streams.x);
        return;
    }
    hyper_mix(&model->streams, step, &model->before_head, V4_MIX_LAST, &mixture);
    step_move(step, model->streams.x, step->embeddings, (size_t)step->tokens * network->width);
}

const struct architecture glm5_next_architecture = {
    .name = "glm5-next",
    .early_name = "glm5next",
    .aliases = ALIASES,
    .describe = describe,
    .lay_out = lay_out,
    .forward = forward,
    .head = decoder_head,
    .replay = decoder_replay,
};

/* ---- The draft head ---- */

static bool has_head(const struct model_file *file) {
    return mtp_is_in(file, &glm5_next_architecture);
}

static void describe_head(struct network *network, struct binder *binder) {
    binder->first_block = -network->dense_blocks;
    struct decoder_layer *layer = mtp_bind(binder);
    if (!layer) return;
    uint32_t index = network->layers;
    decoder_bind_layer(binder, layer, index, latent_attention_bind(binder, index),
                       "ffn_norm.weight");
    bind_mixture(binder, index);
}

const struct draft_head glm5_next_mtp_head = {.name = "MTP",
                                              .architecture = &glm5_next_architecture,
                                              .is_in = has_head,
                                              .describe = describe_head,
                                              .lay_out = mtp_lay_out,
                                              .absorb = mtp_absorb,
                                              .propose = mtp_propose};
