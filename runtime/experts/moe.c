/* One layer's mixture of experts:
 *
 *  1. The router's choice reaches the host while the device runs the shared expert.
 *  2. The pager lends the experts. Those on a card start at once. The CPU computes some of the
 *     misses where they lie, and the cards the rest as it arrives: see dispatch.c.
 *  3. Each use of an expert has its own output row, and the rows are summed in the router's order.
 *     So the order of arrival cannot change the answer. */
#include "runtime/experts/moe.h"

#include "base/error.h"
#include "offload/engine_side.h"
#include "runtime/experts/dispatch.h"
#include "runtime/experts/router.h"
#include "runtime/network/expert_parts.h"

/* ---- Setting up ---- */

ds4p_status moe_open(struct moe *moe, struct device *device, ds4p_error *error) {
    TRY(split_expert_open(&moe->split, error));
    TRY(degradation_read(&moe->lookahead.degradation, error));
    return check_device(device->backend->event_create(device, false, &moe->routed), error);
}

void moe_close(struct moe *moe, struct device *device) {
    if (moe->routed) device->backend->event_destroy(device, moe->routed);
}

void moe_lay_out(struct moe *moe, const struct network *network, uint32_t batch,
                 uint32_t largest_batch, struct arena *device, struct arena *shared) {
    size_t uses = (size_t)batch * network->top_k;
    size_t list_bytes = (size_t)largest_batch * network->top_k * sizeof(uint32_t);
    moe->network = moe->sweep.network = network;
    moe->logits = arena_floats(device, batch, network->experts);
    moe->weights = arena_floats(device, batch, network->top_k);
    moe->rows = arena_floats(device, uses, network->width);
    moe->shared_hidden = arena_floats(device, batch, router_shared_hidden(network));
    moe->shared_rows = arena_floats(device, batch, network->width);
    moe->uses = arena_take(device, uses * sizeof *moe->uses);
    moe->shared_gates = arena_floats(device, batch, 1);
    moe->chosen = arena_take(shared, list_bytes);
    moe->moved = arena_take(shared, DECODE_MAX_TOKENS * sizeof *moe->moved);
    moe->groups.uses = arena_take(shared, list_bytes);
    forced_routing_lay_out(&moe->forced, network, largest_batch, shared);
    remote_experts_lay_out(&moe->remote, network, largest_batch, shared);
    split_expert_lay_out(&moe->split, network, device, shared);
    resident_lay_out(&moe->resident, network, device, shared);
    lookahead_lay_out(&moe->lookahead, network, device, shared);
}

void moe_connect(struct moe *moe, ds4p_pager *pager, struct helper_card *helpers,
                 uint32_t helper_count) {
    moe->pager = moe->lookahead.pager = moe->sweep.pager = pager;
    moe->remote.helpers = helpers;
    moe->remote.helper_count = helper_count;
    moe->lookahead.forced = &moe->forced;
    moe->lookahead.remote = &moe->remote;
}

void moe_tune(struct moe *moe, ds4p_prefetch prefetch, ds4p_switch cpu_experts,
              struct device *cpu) {
    moe->lookahead.mode = prefetch;
    moe->remote.steering.mode = cpu_experts;
    moe->remote.cpu = cpu;
}

struct moe_counters moe_take_counters(struct moe *moe) {
    const struct guesses *guesses = &moe->lookahead.guesses;
    double per_byte = steering_cpu_seconds(&moe->remote.steering, 1);
    struct moe_counters counters = {.cpu_experts = moe->remote.computed,
                                    .split_experts = moe->remote.split,
                                    .right_guesses = guesses->right,
                                    .wrong_guesses = guesses->wrong,
                                    .missed_guesses = guesses->missed,
                                    .tokens_prefetching = moe->lookahead.tokens_acting,
                                    .cpu_bytes_per_second = per_byte > 0 ? 1 / per_byte : 0};
    moe->remote.computed = moe->remote.split = 0;
    return counters;
}

const struct degradation *moe_degradation(const struct moe *moe) {
    return moe->lookahead.degradation.on ? &moe->lookahead.degradation : NULL;
}

/* ---- Around a step ---- */

void moe_pair(struct moe *moe, struct moe *later) {
    later->lookahead.mode = moe->lookahead.mode;
    later->remote.cpu = moe->remote.cpu;
    later->remote.steering = moe->remote.steering;
    later->remote.partner = &moe->remote;
    moe->remote.partner = &later->remote;
}

void moe_unpair(struct moe *moe) {
    struct remote_experts *later = moe->remote.partner;
    moe->remote.computed += later->computed;
    later->computed = 0;
    moe->remote.partner = later->partner = NULL;
}

void moe_begin_sweep(struct moe *moe, size_t tokens) {
    sweep_begin(&moe->sweep, tokens, moe->lookahead.mode != DS4P_PREFETCH_OFF);
}

void moe_end_sweep(struct moe *moe, struct stream *stream) {
    sweep_end(&moe->sweep, stream);
}

void moe_begin(struct step *step, const uint32_t *routing, uint32_t routing_layers) {
    struct moe *moe = step->moe;
    forced_routing_set(&moe->forced, step, routing, routing_layers);
    lookahead_begin(&moe->lookahead, step);
    sweep_start_chunk(&moe->sweep, step);
}

void moe_end(struct step *step) {
    dispatch_release(step);
}

/* ---- Routing ---- */

/* So that the wait for the experts that queued kernels need is not taken for their work. */
static void await_copies(struct step *step) {
    if (step_ok(step) && pager_await_copies(step->moe->pager, 0))
        timeline_charge(step->timeline, TIME_COPIES);
}

void moe_finish(struct step *step) {
    step_release(step);
    await_copies(step);
    step_check(step, step->device->backend->stream_sync(step->device, step->stream));
    timeline_charge(step->timeline, TIME_DEVICE);
}

void moe_send_uses(struct step *step) {
    struct moe *moe = step->moe;
    if (!moe->groups.in_order)
        step_move(step, (const float *)moe->groups.uses, (float *)moe->uses,
                  (size_t)step->tokens * moe_top_k(moe));
}

/* Fills moe->groups, and gives the device its list of uses unless the experts are launched. */
static const uint32_t *group_uses(struct step *step, uint32_t layer) {
    struct moe *moe = step->moe;
    uint32_t count = step->tokens * moe_top_k(moe);
    if (!moe->remote.partner) await_copies(step); /* some would be the other group's */
    pager_get_ready(moe->pager, layer);
    router_await_choice(step);
    timeline_charge(step->timeline, TIME_DEVICE);
    dispatch_release(step); /* the layer before has ended, or this one would not have chosen */
    if (!step_ok(step)) return NULL;
    expert_groups_make(&moe->groups, moe->chosen, count, moe->network->experts);
    if (!moe->resident.stamp) moe_send_uses(step);
    return moe->groups.in_order ? NULL : moe->uses;
}

/* ---- Experts ---- */

static void start_routed_experts(struct step *step, uint32_t index, const float *x) {
    const struct network *network = step->moe->network;
    const struct moe_layer *layer = &network->moe[index];
    struct op *op = &step->moe->work;
    *op = (struct op){.kind = OP_EXPERTS,
                      .experts = {.x = x,
                                  .out = step->moe->rows,
                                  .tokens = step->tokens,
                                  .top_k = layer->top_k,
                                  .width = network->width,
                                  .hidden = layer->hidden,
                                  .limit = layer->limit,
                                  .activation = layer->activation,
                                  .biases = layer->biases}};
    expert_set_types(layer, &op->experts);
    if (!step->device) {
        step_launch(step, op);
        return;
    }
    resident_launch(step, op);
    op->experts.uses = group_uses(step, index);
    if (!step_ok(step)) return;
    if (step->phase == DS4P_PHASE_PREFILL)
        pager_record_prompt(step->moe->pager, index, step->moe->chosen, step->tokens);
    dispatch_start(step);
}

void step_start_experts(struct step *step, uint32_t layer, const float *x) {
    struct moe *moe = step->moe;
    moe->layer = layer;
    moe->remote.host_uses = 0;
    moe->remote.on_host = NULL;
    if (step->on_layer && step_ok(step)) step->on_layer(step, layer);
    router_start(step, layer, x);
    start_routed_experts(step, layer, x);
}

struct combine_op step_finish_experts(struct step *step, float *out) {
    struct moe *moe = step->moe;
    const struct network *network = moe->network;
    bool has_shared = network->moe[moe->layer].shared[PART_GATE].rows > 0;
    float *gates = network->moe[moe->layer].shared_gate.rows > 0 ? moe->shared_gates : NULL;
    dispatch_finish(step);
    return (struct combine_op){.rows = moe->rows,
                               .host_rows = moe->remote.rows,
                               .host_uses = moe->remote.host_uses,
                               .on_host = moe->remote.on_host,
                               .weights = moe->weights,
                               .shared = has_shared ? moe->shared_rows : NULL,
                               .shared_gates = gates,
                               .out = out,
                               .tokens = step->tokens,
                               .top_k = moe_top_k(moe),
                               .width = network->width,
                               .scale = 1};
}

void step_add_experts(struct step *step, float *out, float scale) {
    struct op op = {.kind = OP_COMBINE, .combine = step_finish_experts(step, out)};
    op.combine.scale = scale;
    op.combine.accumulate = true;
    step_launch(step, &op);
}
