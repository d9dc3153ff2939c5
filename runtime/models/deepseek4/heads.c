#include "runtime/models/deepseek4/heads.h"

#include "base/bounds.h"
#include "runtime/file/release.h"
#include "runtime/network/bind_experts.h"

#include <inttypes.h>
#include <string.h>

static const char *text_of(const struct model_file *file, const char *key) {
    return gguf_string(model_file_value(file, key), 0, NULL);
}

bool v4_file_is(const struct model_file *file, const char *architecture) {
    const char *name = text_of(file, "general.architecture");
    return name && strcmp(name, architecture) == 0;
}

/* As the chat format is chosen. */
enum v4_release v4_release_of(const struct model_file *file) {
    const char *template = text_of(file, "tokenizer.chat_template");
    if (file_names_release(file, "0731") || (template && strstr(template, "Beyond maximum")))
        return V4_0731;
    return template ? V4_PREVIEW : V4_UNKNOWN_RELEASE;
}

static void check_release(struct binder *binder, enum v4_release release) {
    static const char *const names[] = {[V4_PREVIEW] = "April's preview", [V4_0731] = "0731"};
    const struct model_file *model = binder->network->file;
    enum v4_release wanted = v4_release_of(model);
    if (release && wanted && release != wanted)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it drafts for %s, but %s is of %s." V4_HEAD_WAY_OUT
                  " If a file of 0731 was renamed, put 0731 back in its name.",
                  names[release], model_file_path(model), names[wanted]);
}

/* Those that no tensor's shape gives away. */
static void check_settings(struct binder *binder) {
    static const char *const keys[] = {"attention.layer_norm_rms_epsilon",
                                       "attention.sliding_window",
                                       "expert_gating_func",
                                       "expert_weights_norm",
                                       "expert_weights_scale",
                                       "hyper_connection.epsilon",
                                       "hyper_connection.sinkhorn_iterations",
                                       "rope.dimension_count",
                                       "rope.freq_base"};
    const struct model_file *model = binder->network->file;
    struct binder of_model = {.file = model,
                              .network = binder->network,
                              .key_prefix = binder->network->architecture->name};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        double own, wanted;
        if (gguf_number(bind_find(binder, keys[i]), 0, &own) &&
            gguf_number(bind_find(&of_model, keys[i]), 0, &wanted) && (float)own != (float)wanted)
            bind_fail(binder, DS4P_UNSUPPORTED, "its %s is %g, but %g in %s." V4_HEAD_WAY_OUT,
                      keys[i], own, wanted, model_file_path(model));
    }
}

void v4_check_head(struct binder *binder, enum v4_release release) {
    if (binder->file == binder->network->file) return;
    check_release(binder, release);
    check_settings(binder);
}

/* V4.1's head uses fewer experts than its model. V4's use as many. */
static uint32_t read_top_k(struct binder *binder) {
    const struct network *network = binder->network;
    const struct v4_model *model = network->body;
    uint32_t own = bind_count_or(binder, "expert_used_count", network->top_k);
    if (own > network->top_k || own < (model->streams.lags ? 1 : network->top_k))
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "its expert_used_count is %u, but %u in %s." V4_HEAD_WAY_OUT, own, network->top_k,
                  model_file_path(network->file));
    return own;
}

static void add_mixture(struct binder *binder, uint32_t index) {
    struct network *network = binder->network;
    const struct file_tensor *down = bind_peek(binder, index, "ffn_down_exps.weight");
    if (down && down->shape[2] > network->experts)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it has %" PRIu64 " experts in a layer, but %s has only %u, as if pruned. Use it "
                  "with the whole model, or run this one without it.",
                  down->shape[2], model_file_path(network->file), network->experts);
    const struct moe_layer *like = &network->moe[network->layers - 1];
    struct moe_layer *moe = &network->moe[index];
    bind_moe(binder, index, like->hidden);
    bind_choice_bias(binder, index, "exp_probs_b.bias");
    bind_ignore(binder, index, "exp_probs_b_vl.bias");
    bind_shared_expert(binder, index, like->shared[PART_GATE].rows);
    moe->top_k = read_top_k(binder);
    moe->scoring = like->scoring;
    moe->normalise = like->normalise;
    moe->weight_scale = like->weight_scale;
    moe->limit = like->limit;
    moe->shared_limit = like->shared_limit;
}

void v4_add_head_layer(struct binder *binder, struct v4_layer *layer) {
    uint32_t index = binder->network->paged_layers++;
    v4_bind_layer(binder, layer, index);
    add_mixture(binder, index);
}

struct op v4_norm(const struct network *network, const float *x, const float *weight, float *out,
                  uint32_t rows) {
    const struct v4_model *model = network->body;
    return (struct op){.kind = OP_RMS_NORM,
                       .rms_norm = {.x = x,
                                    .weight = weight,
                                    .out = out,
                                    .rows = rows,
                                    .cols = network->width,
                                    .epsilon = model->shape.epsilon}};
}

uint32_t v4_absorbed_rows(const struct network *network, const struct workspace *workspace) {
    const struct v4_model *model = network->body;
    return smaller(workspace->batch, larger(model->shape.span, DECODE_MAX_TOKENS));
}
