/* One layer's mixture of experts:
 *
 *  1. The router's choice reaches the host while the device runs the shared expert.
 *  2. The pager lends the experts. Those on a card start at once. The CPU computes some misses
 *     where they lie, and the cards the others as they arrive.
 *  3. Each use of an expert has its own output row, and the rows are summed in the router's order.
 *     So the order of arrival cannot change the answer. */
#include "runtime/experts/moe.h"

#include "base/error.h"
#include "offload/engine_side.h"
#include "runtime/experts/router.h"
#include "runtime/network/expert_parts.h"

/* ---- Setting up ---- */

ds4p_status moe_open(struct moe *moe, struct device *device, ds4p_error *error) {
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
    moe->shared_rows = arena_floats(device, batch, network->width);
    moe->uses = arena_take(device, uses * sizeof *moe->uses);
    moe->shared_gates = arena_floats(device, batch, 1);
    moe->chosen = arena_take(shared, list_bytes);
    moe->groups.uses = arena_take(shared, list_bytes);
    forced_routing_lay_out(&moe->forced, network, largest_batch, shared);
    remote_experts_lay_out(&moe->remote, network, shared);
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
                                    .right_guesses = guesses->right,
                                    .wrong_guesses = guesses->wrong,
                                    .missed_guesses = guesses->missed,
                                    .tokens_prefetching = moe->lookahead.tokens_acting,
                                    .cpu_bytes_per_second = per_byte > 0 ? 1 / per_byte : 0};
    moe->remote.computed = 0;
    return counters;
}

const struct degradation *moe_degradation(const struct moe *moe) {
    return moe->lookahead.degradation.on ? &moe->lookahead.degradation : NULL;
}

/* ---- Before the first layer ---- */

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

/* ---- Routing ---- */

void moe_await_copies(struct step *step) {
    if (step_ok(step) && pager_await_copies(step->moe->pager, 0))
        timeline_charge(step->timeline, TIME_COPIES);
}

/* Fills moe->groups, and gives the device its list of uses if it needs one. */
static const uint32_t *group_uses(struct step *step) {
    struct moe *moe = step->moe;
    uint32_t count = step->tokens * moe->network->top_k;
    moe_await_copies(step);
    router_await_choice(step);
    timeline_charge(step->timeline, TIME_DEVICE);
    if (!step_ok(step)) return NULL;
    expert_groups_make(&moe->groups, moe->chosen, count, moe->network->experts);
    if (moe->groups.in_order) return NULL;
    step_move(step, (const float *)moe->groups.uses, (float *)moe->uses, count);
    return moe->uses;
}

/* ---- Experts ---- */

static void start_at(struct step *step, uint32_t place) {
    if (step->moe->remote.pending[place].experts.job_count == 0) return;
    router_await_all(step);
    remote_experts_start(&step->moe->remote, step, place);
}

/* The lease's next experts. Rather than wait for the disk, the CPU first does what it has. */
static uint32_t next_experts(struct step *step, ds4p_lease *lease,
                             const ds4p_expert *const **ready) {
    bool blocks = ds4p_lease_would_block(lease);
    if (blocks) {
        start_at(step, PLACE_CPU);
        timeline_charge(step->timeline, TIME_DEVICE);
    }
    uint32_t count = 0;
    if (step_ok(step)) ds4p_lease_next(lease, step->stream, ready, &count, &step->error);
    if (blocks) timeline_charge(step->timeline, TIME_DISK);
    return step_ok(step) ? count : 0;
}

/* Has each of the lease's experts computed where it is lent, as it becomes ready. */
static void start_experts(struct step *step, ds4p_lease *lease, struct op *op) {
    struct moe *moe = step->moe;
    const ds4p_expert *const *ready;
    for (uint32_t count; (count = next_experts(step, lease, &ready)) > 0;) {
        op->experts.job_count = 0;
        for (uint32_t i = 0; i < count; i++) {
            struct expert_job job = expert_groups_job(&moe->groups, moe->layer, ready[i]);
            uint32_t card = lease_card_of(lease, ready[i]);
            if (ready[i]->tier == DS4P_TIER_RAM)
                remote_experts_add(&moe->remote, PLACE_CPU, job);
            else if (card)
                remote_experts_add(&moe->remote, card, job);
            else
                op->experts.jobs[op->experts.job_count++] = job;
        }
        if (op->experts.job_count > 0) step_launch(step, op);
        for (uint32_t card = 1; card <= moe->remote.helper_count; card++) start_at(step, card);
    }
    start_at(step, PLACE_CPU);
}

/* Releases the lease whatever happens. */
static void run_lease(struct step *step, ds4p_lease *lease, struct op *op) {
    do start_experts(step, lease, op);
    while (!remote_experts_collect(&step->moe->remote, step, step->moe->pager, lease));
    ds4p_lease_release(lease, step->stream, step_ok(step) ? &step->error : NULL);
}

static void run_in_one_lease(struct step *step, uint32_t layer, struct op *op) {
    struct moe *moe = step->moe;
    bool anywhere = remote_experts_allowed(&moe->remote, step);
    bool on_host = anywhere && moe->remote.cpu;
    struct conditions conditions = pager_survey(moe->pager, layer, moe->groups.ids,
                                                moe->groups.count, anywhere, moe->standings);
    if (anywhere) remote_experts_begin(&moe->remote, moe->network, layer, op, moe->groups.uses);
    if (on_host)
        remote_experts_assign(&moe->remote, moe->standings, moe->groups.count, &conditions,
                              step->timeline->mark, moe->on_host);
    ds4p_request request = {.size = sizeof request,
                            .layer = layer,
                            .ids = moe->groups.ids,
                            .count = moe->groups.count,
                            .phase = step->phase,
                            .on_host = on_host ? moe->on_host : NULL};
    ds4p_lease *lease;
    if (pager_acquire(moe->pager, &request, anywhere, &lease, &step->error) != DS4P_OK) return;
    if (lookahead_wants_guess(&moe->lookahead, layer)) router_await_all(step);
    lookahead_advance(&moe->lookahead, step, layer, &moe->groups, moe->standings, &conditions);
    timeline_charge(step->timeline, TIME_OTHER);
    run_lease(step, lease, op);
}

static void run_routed_experts(struct step *step, uint32_t index, const float *x) {
    const struct network *network = step->moe->network;
    const struct moe_layer *layer = &network->moe[index];
    struct op op = {.kind = OP_EXPERTS,
                    .experts = {.x = x,
                                .out = step->moe->rows,
                                .tokens = step->tokens,
                                .top_k = network->top_k,
                                .width = network->width,
                                .hidden = layer->hidden,
                                .limit = layer->limit,
                                .activation = layer->activation,
                                .biases = layer->biases}};
    expert_set_types(layer, &op.experts);
    if (!step->device) {
        step_launch(step, &op);
        return;
    }
    step->moe->layer = layer;
    op.experts.uses = group_uses(step);
    if (!step_ok(step)) return;
    if (step->phase == DS4P_PHASE_PREFILL)
        pager_record_prompt(step->moe->pager, index, step->moe->chosen, step->tokens);
    struct moe *moe = step->moe;
    uint32_t count = moe->groups.count, room = ds4p_pager_lease_limit(moe->pager, index);
    if (moe->sweep.active || count > room || count > EXPERTS_MAX_JOBS)
        sweep_run_layer(&moe->sweep, step, index, &moe->groups, &op);
    else
        run_in_one_lease(step, index, &op);
}

struct combine_op step_experts(struct step *step, uint32_t layer, const float *x, float *out) {
    struct moe *moe = step->moe;
    const struct network *network = moe->network;
    moe->remote.uses = 0;
    bool has_shared = network->moe[layer].shared[PART_GATE].rows > 0;
    float *gates = network->moe[layer].shared_gate.rows > 0 ? moe->shared_gates : NULL;
    if (step->on_layer && step_ok(step)) step->on_layer(step, layer);
    router_start(step, layer, x);
    run_routed_experts(step, layer, x);
    return (struct combine_op){.rows = moe->rows,
                               .host_rows = moe->remote.rows,
                               .host_uses = moe->remote.uses,
                               .weights = moe->weights,
                               .shared = has_shared ? moe->shared_rows : NULL,
                               .shared_gates = gates,
                               .out = out,
                               .tokens = step->tokens,
                               .top_k = network->top_k,
                               .width = network->width,
                               .scale = 1};
}

void step_moe(struct step *step, uint32_t layer, const float *x, float *out, float scale,
              bool accumulate) {
    struct op op = {.kind = OP_COMBINE, .combine = step_experts(step, layer, x, out)};
    op.combine.scale = scale;
    op.combine.accumulate = accumulate;
    step_launch(step, &op);
}
