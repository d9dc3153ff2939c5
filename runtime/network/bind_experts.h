/* Binds a layer's mixture of experts, under its tensors' usual names. */
#pragma once

#include "runtime/network/binder.h"

/* The router and the routed experts, of which a pruned layer has fewer than the header says. Sets
 * its moe_layer to softmax scores, with no normalising, scaling or limit. */
void bind_moe(struct binder *binder, uint32_t layer, uint32_t hidden);

/* After bind_moe(), the biases of the router and of every part of every expert. */
void bind_moe_biases(struct binder *binder, uint32_t layer);

/* After bind_moe(), the bias that sways the choice but not the weights. */
void bind_choice_bias(struct binder *binder, uint32_t layer, const char *name);

/* After bind_moe(): sigmoid scores, with such a bias. */
void bind_sigmoid_routing(struct binder *binder, uint32_t layer);

/* In place of bind_moe(), for a dense model: the feed-forward network is an expert that every token
 * takes whole, and so is paged like any other. */
void bind_as_one_expert(struct binder *binder, uint32_t layer);

/* The table of the experts that each token takes, into `token_experts`. */
void bind_token_experts(struct binder *binder, uint32_t layer, const char *name);

void bind_shared_expert(struct binder *binder, uint32_t layer, uint32_t hidden);

/* bind_moe() and a shared expert, with their clamps and the scaling of their weights, as DeepSeek
 * V4 has them. The scoring is left to the caller. */
void bind_clamped_moe(struct binder *binder, uint32_t layer);
float bind_shared_limit(struct binder *binder, uint32_t block);
