/* Turns config.json into an architecture's keys, and refuses what those cannot express. */
#include "kernels/ops.h"
#include "runtime/file/checkpoint/reader.h"

#include <stdio.h>
#include <string.h>

enum { MAX_COUNT = 1 << 24, MAX_LAYERS = 1024 };

/* Keys are given without the architecture's prefix. */
static void put(struct reader *reader, const char *key, json_t *value) {
    char name[TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "%s.%s", member_text_or_empty(reader->keys, "general.architecture"),
             key);
    set_key(reader, name, value);
}

static ds4p_status read_count(struct reader *reader, const json_t *object, const char *name,
                              uint64_t most, uint64_t *count) {
    if (whole_number(member(object, name), most, count) && *count > 0) return DS4P_OK;
    return refuse_damaged(reader, "config.json needs %s, a whole number from 1 to %u", name,
                          (unsigned)most);
}

/* One in a list that an empty one ends. */
struct setting {
    const char *name, *key;
    enum { NEEDED_COUNT, OPTIONAL_COUNT, OPTIONAL_NUMBER } kind;
};

static ds4p_status copy_settings(struct reader *reader, const json_t *object,
                                 const struct setting *setting) {
    for (; setting->name; setting++) {
        json_t *value = member(object, setting->name);
        uint64_t count;
        if (!value && setting->kind != NEEDED_COUNT) continue;
        if (setting->kind != OPTIONAL_NUMBER) {
            TRY(read_count(reader, object, setting->name, MAX_COUNT, &count));
            put(reader, setting->key, json_integer((json_int_t)count));
        } else if (json_is_number(value)) {
            put(reader, setting->key, json_incref(value));
        } else {
            return refuse_damaged(reader, "%s in config.json is not a number", setting->name);
        }
    }
    return DS4P_OK;
}

/* A setting must have one of the values in `allowed`, a JSON array. An absent one is null. */
static ds4p_status require(struct reader *reader, const json_t *object, const char *name,
                           const char *allowed) {
    json_t *values = json_loads(allowed, JSON_DECODE_INT_AS_REAL, NULL),
           *value = member(object, name);
    if (!values) return fail_out_of_memory(reader->error);
    bool found = false;
    for (size_t i = 0; i < json_array_size(values); i++)
        found |= json_equal(json_array_get(values, i), value ? value : json_null());
    json_decref(values);
    if (found) return DS4P_OK;
    char text[100] = {0};
    size_t length = json_dumpb(value ? value : json_null(), text, sizeof text - 1,
                               JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
    return refuse(
        reader, DS4P_UNSUPPORTED,
        "config.json sets %s to %s, which is not supported. Choose a model that has one of %s.",
        name, length < sizeof text ? gguf_printable(text).text : "a long value", allowed);
}

/* transformers 5 gathers here what earlier versions kept apart. */
static json_t *rope_settings(const struct reader *reader) {
    json_t *rope = member(reader->config, "rope_parameters");
    return rope ? rope : member(reader->config, "rope_scaling");
}

static const char *rope_type_key(const json_t *rope) {
    return member(rope, "rope_type") ? "rope_type" : "type";
}

static ds4p_status read_rope(struct reader *reader) {
    static const struct setting base[] = {{"rope_theta", "rope.freq_base", OPTIONAL_NUMBER}, {0}};
    static const struct setting scaling[] = {
        {"factor", "rope.scaling.factor", OPTIONAL_NUMBER},
        {"original_max_position_embeddings", "rope.scaling.original_context_length",
         OPTIONAL_COUNT},
        {"beta_fast", "rope.scaling.yarn_beta_fast", OPTIONAL_NUMBER},
        {"beta_slow", "rope.scaling.yarn_beta_slow", OPTIONAL_NUMBER},
        {0}};
    const json_t *rope = rope_settings(reader);
    const json_t *holder = member(rope, "rope_theta") ? rope : reader->config;
    if (!member(holder, "rope_theta"))
        return refuse_damaged(reader, "config.json needs %s", "rope_theta");
    TRY(copy_settings(reader, holder, base));
    const char *key = rope_type_key(rope);
    TRY(require(reader, rope, key, "[null, \"default\", \"linear\", \"yarn\"]"));
    if (!member(rope, key) || member_is(rope, key, "default")) return DS4P_OK;
    put(reader, "rope.scaling.type", json_incref(member(rope, key)));
    TRY(require(reader, rope, "attention_factor", "[null]"));
    TRY(require(reader, rope, "mscale", "[null]"));
    if (member_is(rope, key, "yarn"))
        TRY(require(reader, rope, "truncate",
                    member_is(reader->config, "model_type", "gpt_oss") ? "[false]"
                                                                       : "[null, true]"));
    return copy_settings(reader, rope, scaling);
}

/* ---- Families ---- */

static ds4p_status read_qwen3(struct reader *reader) {
    TRY(require(reader, reader->config, "norm_topk_prob", "[true]"));
    TRY(require(reader, reader->config, "decoder_sparse_step", "[null, 1]"));
    TRY(require(reader, reader->config, "mlp_only_layers", "[null, []]"));
    return require(reader, reader->config, "use_sliding_window", "[null, false]");
}

static ds4p_status read_dense_qwen3(struct reader *reader) {
    return require(reader, reader->config, "use_sliding_window", "[null, false]");
}

static ds4p_status read_olmoe(struct reader *reader) {
    TRY(require(reader, reader->config, "norm_topk_prob", "[null, false]"));
    return require(reader, reader->config, "clip_qkv", "[null]");
}

static ds4p_status read_granite(struct reader *reader) {
    static const struct setting settings[] = {
        {"attention_multiplier", "attention.scale", OPTIONAL_NUMBER},
        {"embedding_multiplier", "embedding_scale", OPTIONAL_NUMBER},
        {"residual_multiplier", "residual_scale", OPTIONAL_NUMBER},
        {"logits_scaling", "logit_scale", OPTIONAL_NUMBER},
        {0}};
    put(reader, "attention.scale", json_real(1));
    return copy_settings(reader, reader->config, settings);
}

static ds4p_status read_mixtral(struct reader *reader) {
    return require(reader, reader->config, "sliding_window", "[null]");
}

static bool layer_is(const struct reader *reader, size_t layer, const char *kind) {
    const char *text =
        json_string_value(json_array_get(member(reader->config, "layer_types"), layer));
    return text && strcmp(text, kind) == 0;
}

static ds4p_status read_gpt_oss(struct reader *reader) {
    static const struct setting settings[] = {
        {"intermediate_size", "expert_feed_forward_length", NEEDED_COUNT},
        {"sliding_window", "attention.sliding_window", NEEDED_COUNT},
        {0}};
    reader->woven_experts = true;
    reader->moe_norm = "post_attention_norm.weight";
    for (size_t i = 0; member(reader->config, "layer_types") && i < reader->layers; i++)
        if (!layer_is(reader, i, i % 2 ? "full_attention" : "sliding_attention"))
            return refuse(reader, DS4P_UNSUPPORTED,
                          "layer %zu breaks the only layer_types supported: sliding_attention and "
                          "full_attention in turn. Choose another model.",
                          i);
    TRY(require(reader, reader->config, "swiglu_limit", "[null, 7]"));
    TRY(require(reader, reader->config, "swiglu_alpha", "[null, 1.702]"));
    return copy_settings(reader, reader->config, settings);
}

static ds4p_status read_rotary_share(struct reader *reader, double usual) {
    const json_t *config = reader->config;
    uint64_t head_size, heads = 1;
    TRY(read_count(reader, config, member(config, "head_dim") ? "head_dim" : "hidden_size",
                   MAX_COUNT, &head_size));
    if (!member(config, "head_dim"))
        TRY(read_count(reader, config, "num_attention_heads", MAX_COUNT, &heads));
    head_size /= heads;
    const json_t *stated = member(rope_settings(reader), "partial_rotary_factor");
    if (!stated) stated = member(config, "partial_rotary_factor");
    double share = stated ? json_number_value(stated) : usual;
    if (share <= 0 || share > 1)
        return refuse_damaged(reader, "partial_rotary_factor is %g", share);
    put(reader, "rope.dimension_count", json_integer((json_int_t)((double)head_size * share)));
    return DS4P_OK;
}

static ds4p_status read_minimax_m2(struct reader *reader) {
    static const struct setting settings[] = {
        {"rotary_dim", "rope.dimension_count", OPTIONAL_COUNT}, {0}};
    TRY(read_rotary_share(reader, 1));
    return copy_settings(reader, reader->config, settings);
}

static ds4p_status read_glm4(struct reader *reader) {
    static const struct setting settings[] = {
        {"routed_scaling_factor", "expert_weights_scale", OPTIONAL_NUMBER},
        {"n_group", "expert_group_count", OPTIONAL_COUNT},
        {"topk_group", "expert_group_used_count", OPTIONAL_COUNT},
        {0}};
    static const char *const counts[][2] = {{"first_k_dense_replace", "leading_dense_block_count"},
                                            {"n_shared_experts", "expert_shared_count"}};
    reader->moe_norm = "post_attention_norm.weight";
    reader->ends_with_draft_layer = true;
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        uint64_t count = 1;
        const json_t *value = member(reader->config, counts[i][0]);
        if (value && !whole_number(value, MAX_COUNT, &count))
            return refuse_damaged(reader, "%s in config.json is not a whole number", counts[i][0]);
        put(reader, counts[i][1], json_integer((json_int_t)count));
    }
    put(reader, "expert_weights_norm",
        json_integer(!json_is_false(member(reader->config, "norm_topk_prob"))));
    TRY(read_rotary_share(reader, 0.5));
    return copy_settings(reader, reader->config, settings);
}

static ds4p_status read_qwen35(struct reader *reader) {
    static const struct setting settings[] = {
        {"shared_expert_intermediate_size", "expert_shared_feed_forward_length", OPTIONAL_COUNT},
        {"full_attention_interval", "full_attention_interval", OPTIONAL_COUNT},
        {"linear_conv_kernel_dim", "ssm.conv_kernel", NEEDED_COUNT},
        {"linear_key_head_dim", "ssm.state_size", NEEDED_COUNT},
        {"linear_num_key_heads", "ssm.group_count", NEEDED_COUNT},
        {"linear_num_value_heads", "ssm.time_step_rank", NEEDED_COUNT},
        {0}};
    const json_t *config = reader->config;
    reader->offset_norms = true;
    reader->moe_norm = "post_attention_norm.weight";
    uint64_t heads, size;
    TRY(read_count(reader, config, "linear_num_value_heads", MAX_COUNT, &heads));
    TRY(read_count(reader, config, "linear_value_head_dim", MAX_COUNT, &size));
    put(reader, "ssm.inner_size", json_integer((json_int_t)heads * (json_int_t)size));

    TRY(read_rotary_share(reader, 0.25));
    json_t *recurrent = json_array();
    for (size_t i = 0; member(config, "layer_types") && i < reader->layers; i++)
        reader->out_of_memory |=
            json_array_append_new(recurrent,
                                  json_integer(layer_is(reader, i, "linear_attention"))) != 0;
    put(reader, "attention.recurrent_layers", recurrent);
    return copy_settings(reader, config, settings);
}

static ds4p_status read_qwen3_next(struct reader *reader) {
    TRY(require(reader, reader->config, "norm_topk_prob", "[null, true]"));
    TRY(require(reader, reader->config, "decoder_sparse_step", "[null, 1]"));
    TRY(require(reader, reader->config, "mlp_only_layers", "[null, []]"));
    return read_qwen35(reader);
}

static const struct family {
    const char *model_type, *architecture;
    ds4p_status (*read)(struct reader *);
    double epsilon;        /* if config.json has none */
    const char *text_type; /* of the language model, if that is only a part of the family's */
    bool is_dense;
} FAMILIES[] = {
    {"qwen3_moe", "qwen3moe", read_qwen3, 1e-6, NULL, false},
    {"qwen3_5_moe", "qwen35moe", read_qwen35, 1e-6, "qwen3_5_moe_text", false},
    {"qwen3_next", "qwen3next", read_qwen3_next, 1e-6, NULL, false},
    {"gpt_oss", "gpt-oss", read_gpt_oss, 1e-5, NULL, false},
    {"glm4_moe", "glm4moe", read_glm4, 1e-5, NULL, false},
    {"minimax_m2", "minimax-m2", read_minimax_m2, 1e-6, NULL, false},
    {"olmoe", "olmoe", read_olmoe, 1e-5, NULL, false},
    {"granitemoe", "granitemoe", read_granite, 1e-6, NULL, false},
    {"mixtral", "llama", read_mixtral, 1e-5, NULL, false},
    {"llama", "llama", read_mixtral, 1e-6, NULL, true},
    {"qwen3", "qwen3", read_dense_qwen3, 1e-6, NULL, true},
    {"qwen3_5", "qwen35", read_qwen35, 1e-6, "qwen3_5_text", true},
};

static ds4p_status find_family(struct reader *reader, const struct family **family) {
    char known[256] = "";
    for (size_t i = 0; i < sizeof FAMILIES / sizeof *FAMILIES; i++) {
        *family = &FAMILIES[i];
        if (member_is(reader->config, "model_type", FAMILIES[i].model_type) ||
            (FAMILIES[i].text_type &&
             member_is(reader->config, "model_type", FAMILIES[i].text_type)))
            return DS4P_OK;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                 FAMILIES[i].model_type);
    }
    return refuse(reader, DS4P_UNSUPPORTED,
                  "the model_type \"%s\" is not supported. Choose a checkpoint that is one of: %s. "
                  "DeepSeek V4 runs from GGUF only.",
                  gguf_printable(member_text_or_empty(reader->config, "model_type")).text, known);
}

/* The tensors themselves tell how they are quantised. This refuses early, and refuses what they
 * would not show. */
static ds4p_status check_quantisation(struct reader *reader, const json_t *settings) {
    if (!settings) return DS4P_OK;
    if (member_is(settings, "quant_method", "compressed-tensors")) {
        TRY(require(reader, settings, "transform_config", "[null, {}]"));
        return require(reader, settings, "format",
                       "[\"float-quantized\", \"naive-quantized\", \"nvfp4-pack-quantized\", "
                       "\"mxfp4-pack-quantized\", \"mixed-precision\"]");
    }
    if (member_is(settings, "quant_method", "fp8"))
        return require(reader, settings, "weight_block_size",
                       "[null, [128, 128], [64, 64], [32, 32], [1, 128], [1, 32]]");
    if (member_is(settings, "quant_method", "mxfp4") ||
        member_is(settings, "quant_method", "modelopt"))
        return DS4P_OK;
    return refuse(reader, DS4P_UNSUPPORTED,
                  "the quant_method \"%s\" is not supported. " SUPPORTED_WEIGHTS,
                  gguf_printable(member_text_or_empty(settings, "quant_method")).text);
}

static ds4p_status read_expert_counts(struct reader *reader) {
    static const struct setting settings[] = {
        {"num_experts_per_tok", "expert_used_count", NEEDED_COUNT}, {0}};
    const json_t *config = reader->config;
    uint64_t experts;
    TRY(read_count(reader, config,
                   member(config, "n_routed_experts") ? "n_routed_experts"
                   : member(config, "num_experts")    ? "num_experts"
                                                      : "num_local_experts",
                   ROUTE_MAX_EXPERTS, &experts));
    reader->most_experts = (uint32_t)experts;
    put(reader, "expert_count", json_integer(reader->most_experts));
    return copy_settings(reader, config, settings);
}

ds4p_status read_settings(struct reader *reader, const json_t *whole_config) {
    static const struct setting common[] = {
        {"num_hidden_layers", "block_count", NEEDED_COUNT},
        {"max_position_embeddings", "context_length", NEEDED_COUNT},
        {"hidden_size", "embedding_length", NEEDED_COUNT},
        {"num_attention_heads", "attention.head_count", NEEDED_COUNT},
        {"num_key_value_heads", "attention.head_count_kv", OPTIONAL_COUNT},
        {"head_dim", "attention.key_length", OPTIONAL_COUNT},
        {"intermediate_size", "feed_forward_length", OPTIONAL_COUNT},
        {"moe_intermediate_size", "expert_feed_forward_length", OPTIONAL_COUNT},
        {"rms_norm_eps", "attention.layer_norm_rms_epsilon", OPTIONAL_NUMBER},
        {0}};
    json_t *config = member(whole_config, "text_config"); /* of a model that also takes images */
    reader->config = config = config ? config : (json_t *)whole_config;
    const struct family *family;
    TRY(find_family(reader, &family));
    TRY(check_quantisation(reader, member(whole_config, "quantization_config")));
    TRY(require(reader, config, "hidden_act", "[null, \"silu\"]"));

    uint64_t layers;
    TRY(read_count(reader, config, "num_hidden_layers", MAX_LAYERS, &layers));
    reader->layers = (uint32_t)layers;
    reader->moe_norm = "ffn_norm.weight";
    set_key(reader, "general.architecture", json_string(family->architecture));
    if (!family->is_dense) TRY(read_expert_counts(reader));
    put(reader, "attention.layer_norm_rms_epsilon", json_real(family->epsilon));
    TRY(copy_settings(reader, config, common));
    TRY(read_rope(reader));
    return family->read(reader);
}
