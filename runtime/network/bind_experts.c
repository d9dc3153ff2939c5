#include "runtime/network/bind_experts.h"

#include "base/units.h"
#include "runtime/file/tensor_floats.h"
#include "runtime/network/bind_settings.h"

#include <math.h>

static const char ROUTER[] = "ffn_gate_inp.weight", FUSED[] = "ffn_gate_up_exps.weight",
                  DOWN[] = "ffn_down_exps.weight";

/* Any other number than a pruned layer's is left for the check of shapes to refuse. */
static uint32_t count_experts(struct binder *binder, uint32_t layer) {
    const struct network *network = binder->network;
    const struct file_tensor *down = bind_peek(binder, layer, DOWN);
    if (!down || down->shape[2] == 0 || down->shape[2] >= network->experts) return network->experts;
    uint32_t kept = (uint32_t)down->shape[2];
    if (kept < network->top_k)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "layer %u keeps %u expert%s, and a token uses %u. Choose a pruning that keeps "
                  "more.",
                  layer, kept, plural(kept), network->top_k);
    return kept;
}

/* Some of ds4's pruned files pad a router to its old size, with biases that can never win. Any
 * other router of that size is left for the check of shapes to refuse. */
static struct row_range router_rows(struct binder *binder, uint32_t layer) {
    uint32_t kept = binder->network->moe[layer].count, all = binder->network->experts;
    const struct file_tensor *bias = bind_peek(binder, layer, "exp_probs_b.bias");
    if (kept == all || !bind_ok(binder) || !bias || bias->type != TYPE_F32 || bias->shape[0] != all)
        return all_rows(kept);
    float biases[ROUTE_MAX_EXPERTS];
    /* A file that is cut short is only being looked at. */
    if (binder->file->files[bias->file].missing_bytes) return (struct row_range){0, kept, all};
    if (tensor_read_floats(binder->file, bias, 0, all, biases, &binder->error) != DS4P_OK)
        return all_rows(kept);
    for (uint32_t id = kept; id < all; id++)
        if (!(biases[id] < -1e20f)) return all_rows(kept);
    return (struct row_range){0, kept, all};
}

static void bind_part(struct binder *binder, uint32_t layer, enum expert_part part,
                      const char *name, uint32_t cols, struct row_range rows) {
    struct moe_layer *moe = &binder->network->moe[layer];
    moe->experts[part] =
        bind_matrices(binder, layer, name, cols, rows, moe->count, &moe->strides[part]);
}

static void set_plain(struct moe_layer *moe, uint32_t count, uint32_t top_k, uint32_t hidden) {
    moe->top_k = top_k;
    moe->count = count;
    moe->hidden = hidden;
    moe->limit = moe->shared_limit = INFINITY;
    moe->scoring = SCORING_SOFTMAX;
    moe->weight_scale = 1;
}

void bind_as_one_expert(struct binder *binder, uint32_t layer) {
    uint32_t width = binder->network->width, hidden = bind_count(binder, "feed_forward_length");
    if (!bind_ok(binder)) return;
    struct moe_layer *moe = &binder->network->moe[layer];
    set_plain(moe, 1, 1, hidden);
    moe->router = (struct matrix){.type = TYPE_F32, .rows = 1, .cols = width};
    bind_constants(binder, (const float **)&moe->router.data, width);
    bind_part(binder, layer, PART_GATE, "ffn_gate.weight", width, all_rows(hidden));
    bind_part(binder, layer, PART_UP, "ffn_up.weight", width, all_rows(hidden));
    bind_part(binder, layer, PART_DOWN, "ffn_down.weight", hidden, all_rows(width));
}

void bind_moe(struct binder *binder, uint32_t layer, uint32_t hidden) {
    if (!bind_ok(binder)) return;
    uint32_t width = binder->network->width;
    struct moe_layer *moe = &binder->network->moe[layer];
    set_plain(moe, count_experts(binder, layer), binder->network->top_k, hidden);
    bind_matrix_rows(binder, &moe->router, layer, ROUTER, width, router_rows(binder, layer));
    if (bind_peek(binder, layer, FUSED)) {
        bind_part(binder, layer, PART_GATE, FUSED, width,
                  (struct row_range){0, hidden, 2 * hidden});
        bind_part(binder, layer, PART_UP, FUSED, width,
                  (struct row_range){hidden, hidden, 2 * hidden});
    } else {
        bind_part(binder, layer, PART_GATE, "ffn_gate_exps.weight", width, all_rows(hidden));
        bind_part(binder, layer, PART_UP, "ffn_up_exps.weight", width, all_rows(hidden));
    }
    bind_part(binder, layer, PART_DOWN, DOWN, hidden, all_rows(width));
}

/* A row for each expert. Returns the host's copy. */
static const float *bind_expert_rows(struct binder *binder, const float **floats, uint32_t layer,
                                     const char *name, uint32_t cols) {
    bind_floats(binder, floats, layer, name, cols, binder->network->moe[layer].count);
    if (!bind_ok(binder)) return NULL;
    struct weight *weight = binder->network->weights;
    return weight->host = bind_alloc(binder, weight->bytes, 1);
}

void bind_moe_biases(struct binder *binder, uint32_t layer) {
    const struct network *network = binder->network;
    struct moe_layer *moe = &network->moe[layer];
    struct expert_biases *biases = &moe->biases, *host = &moe->host_biases;
    bind_bias_rows(binder, &moe->router_bias, layer, "ffn_gate_inp.bias",
                   router_rows(binder, layer));
    host->gate = bind_expert_rows(binder, &biases->gate, layer, "ffn_gate_exps.bias", moe->hidden);
    host->up = bind_expert_rows(binder, &biases->up, layer, "ffn_up_exps.bias", moe->hidden);
    host->down =
        bind_expert_rows(binder, &biases->down, layer, "ffn_down_exps.bias", network->width);
}

void bind_choice_bias(struct binder *binder, uint32_t layer, const char *name) {
    bind_bias_rows(binder, &binder->network->moe[layer].bias, layer, name,
                   router_rows(binder, layer));
}

void bind_sigmoid_routing(struct binder *binder, uint32_t layer) {
    uint32_t groups = bind_count_or(binder, "expert_group_count", 1);
    if (bind_count_or(binder, "expert_group_used_count", groups) < groups)
        bind_fail(binder, DS4P_UNSUPPORTED,
                  "it routes within some of %u groups of experts, which is not supported. Choose "
                  "another model, or run this one with llama.cpp.",
                  groups);
    if (!bind_ok(binder)) return;
    binder->network->moe[layer].scoring = SCORING_SIGMOID;
    bind_choice_bias(binder, layer, "exp_probs_b.bias");
}

void bind_token_experts(struct binder *binder, uint32_t layer, const char *name) {
    struct network *network = binder->network;
    const struct file_tensor *tensor =
        bind_claim(binder, layer, name, network->top_k, network->vocabulary, 1);
    if (!tensor) return;
    if (tensor->type != TYPE_I32)
        bind_fail(binder, DS4P_BAD_FILE,
                  "%s has the type %s, but expert ids must be I32. Convert the model again.",
                  tensor->name, type_info(tensor->type)->name);
    void *table = bind_alloc(binder, tensor->bytes, 1);
    network->moe[layer].token_experts = table;
    bind_add_weight(
        binder, (struct weight){
                    .form = WEIGHT_TOKEN_EXPERTS, .tensor = tensor, .layer = layer, .host = table});
}

void bind_shared_expert(struct binder *binder, uint32_t layer, uint32_t hidden) {
    struct matrix *parts = binder->network->moe[layer].shared;
    uint32_t width = binder->network->width;
    bind_matrix(binder, &parts[PART_GATE], layer, "ffn_gate_shexp.weight", width, hidden);
    bind_matrix(binder, &parts[PART_UP], layer, "ffn_up_shexp.weight", width, hidden);
    bind_matrix(binder, &parts[PART_DOWN], layer, "ffn_down_shexp.weight", hidden, width);
}

float bind_shared_limit(struct binder *binder, uint32_t block) {
    const char *own = "swiglu_clamp_shexp";
    return bind_limit_for(binder, bind_find(binder, own) ? own : "swiglu_clamp_exp", block);
}

void bind_clamped_moe(struct binder *binder, uint32_t layer) {
    struct moe_layer *moe = &binder->network->moe[layer];
    uint32_t hidden = bind_count_within(binder, "expert_feed_forward_length", 8, LARGE_COUNT);
    uint32_t block = layer - binder->first_block;
    bind_moe(binder, layer, hidden);
    moe->normalise = bind_count_or(binder, "expert_weights_norm", 1) != 0;
    moe->weight_scale = bind_number(binder, "expert_weights_scale");
    moe->limit = bind_limit_for(binder, "swiglu_clamp_exp", block);
    bind_shared_expert(binder, layer,
                       hidden * bind_count_within(binder, "expert_shared_count", 1, SMALL_COUNT));
    moe->shared_limit = bind_shared_limit(binder, block);
}
