#include "runtime/models/deepseek41/model.h"

#include "runtime/experts/moe.h"
#include "runtime/models/models.h"
#include "runtime/network/bind_settings.h"

#include <string.h>

static const struct alias ALIASES[] = {
    {"ple.layers", "engram.layers"}, /* in Unsloth's first uploads, and Project Maya's */
    /* ds4's files keep the names of config.json. */
    {"block_count", "num_hidden_layers"},
    {"context_length", "max_position_embeddings"},
    {"embedding_length", "hidden_size"},
    {"expert_count", "n_routed_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_count", "n_shared_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"expert_weights_norm", "norm_topk_prob"},
    {"expert_weights_scale", "routed_scaling_factor"},
    {"swiglu_clamp_exp", "swiglu_limit"},
    {"attention.compress_ratios", "compress_ratios"},
    {"attention.compress_rope_freq_base", "compress_rope_theta"},
    {"attention.head_count", "num_attention_heads"},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.kv_source_layers", "kv_source_layer_ids"},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
    {"attention.output_group_count", "o_groups"},
    {"attention.output_lora_rank", "o_lora_rank"},
    {"attention.q_lora_rank", "q_lora_rank"},
    {"attention.sliding_window", "sliding_window"},
    {"attention.indexer.candidate_block_size", "candidate_block_size"},
    {"attention.indexer.candidate_source_layer", "candidate_source_layer_id"},
    {"attention.indexer.candidate_top_k_blocks", "candidate_topk_blocks"},
    {"attention.indexer.head_count", "index_n_heads"},
    {"attention.indexer.key_length", "index_head_dim"},
    {"attention.indexer.source_layers", "index_source_layer_ids"},
    {"attention.indexer.top_k", "index_topk"},
    {"hyper_connection.count", "hc_mult"},
    {"hyper_connection.epsilon", "hc_eps"},
    {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
    {"ple.head_vocab_sizes", "engram.primes"},
    {"ple.layer_multipliers", "engram.multipliers"},
    {"ple.layers", "engram.layer_ids"},
    {"rope.dimension_count", "qk_rope_head_dim"},
    {"rope.freq_base", "rope_theta"},
    {"rope.scaling.factor", "rope_scaling.factor"},
    {"rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "rope_scaling.beta_fast"},
    {"rope.scaling.yarn_beta_slow", "rope_scaling.beta_slow"},
    {"engram_gate.weight", "engram_q_norm.weight"},
    {0},
};

/* The key may be absent. */
static void expect_text(struct binder *binder, const char *key, const char *expected) {
    const char *text = gguf_string(bind_find(binder, key), 0, NULL);
    if (text && strcmp(text, expected) != 0)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "%s.%s is \"%s\", and we support only %s." UNSUPPORTED_WAY_OUT,
                  binder->key_prefix, key, gguf_printable(text).text, expected);
}

static void describe(struct network *network, struct binder *binder) {
    struct v41_model *model = network->body = bind_alloc(binder, 1, sizeof *model);
    if (!model) return;
    struct v4_model *trunk = &model->trunk;
    trunk->memory = &v41_shared_memory;
    trunk->shape.window_format = V4_ROWS_FP8_IN_HALF;
    trunk->shape.keeps_lengths = trunk->streams.lags = true;
    expect_text(binder, "scoring_func", "sqrtsoftplus");
    expect_text(binder, "engram.encoding", "e4m3_e8m0_32_row264");
    v4_bind_trunk(binder, trunk);
    hyper_bind_even(binder, &trunk->streams, &trunk->before_head);
    v41_bind_shared_rows(binder, model);
    v41_bind_engrams(binder, model);
}

static void lay_out(struct network *network, struct workspace *workspace) {
    v4_lay_out_trunk(network, workspace);
    v41_lay_out_shared_rows(network, workspace);
    v41_lay_out_engrams(network, workspace);
}

static void forward(const struct network *network, struct step *step, uint32_t index) {
    struct combine_op mixture = {0};
    if (index > 0) mixture = step_finish_experts(step, step->embeddings);
    for (uint32_t table = 0; table < network->tables.count; table++) {
        if (network->tables.each[table].layer != index) continue;
        v41_recall(network, step, table, &mixture);
        mixture.top_k = 0;
    }
    v4_continue(network, step, index, &mixture);
}

/* All of its state outlasts drafts. */
static void replay(const struct network *network, struct step *step) {
    (void)network, (void)step;
}

const struct architecture deepseek41_architecture = {
    .name = "deepseek41",
    .aliases = ALIASES,
    .describe = describe,
    .lay_out = lay_out,
    .forward = forward,
    .head = v4_head,
    .replay = replay,
};
