/* One layer's mixture of experts:
 *
 *  1. The router's choice reaches the host while the device runs the shared expert.
 *  2. The pager lends the experts. Those in VRAM start at once, and the others as they arrive.
 *  3. Each use of an expert has its own output row, and the rows are summed in the router's order.
 *     So the order of arrival cannot change the answer. */
#include "runtime/moe.h"

#include <string.h>

void moe_lay_out(struct moe *moe, const struct network *network, uint32_t batch,
                 struct arena *device, struct arena *shared) {
    size_t uses = (size_t)batch * network->top_k, list_bytes = uses * sizeof(uint32_t);
    moe->network = network;
    moe->logits = arena_floats(device, batch, network->experts);
    moe->weights = arena_floats(device, batch, network->top_k);
    moe->rows = arena_floats(device, uses, network->width);
    moe->shared_rows = arena_floats(device, batch, network->width);
    moe->uses = arena_take(device, list_bytes);
    moe->chosen = arena_take(shared, list_bytes);
    moe->staged_uses = arena_take(shared, list_bytes);
    moe->groups.uses = arena_take(shared, list_bytes);
    moe->forced = arena_take(shared, network->layers * list_bytes);
    moe->forced_stride = uses;
}

/* The layer's choice if it is known without the router, else NULL. */
static uint32_t *forced_choice(const struct moe *moe, uint32_t layer) {
    bool forced = moe->forced && moe->network->moe[layer].token_experts;
    return forced ? moe->forced + layer * moe->forced_stride : NULL;
}

void moe_begin(struct step *step) {
    struct moe *moe = step->moe;
    const struct network *network = moe->network;
    size_t top_k = network->top_k;
    for (uint32_t layer = 0; layer < network->layers; layer++) {
        uint32_t *forced = forced_choice(moe, layer);
        if (!forced) continue;
        for (size_t token = 0; token < step->tokens; token++)
            memcpy(forced + token * top_k,
                   network->moe[layer].token_experts + step->ids[token] * top_k,
                   top_k * sizeof *forced);
        /* A long prompt's hints would push out what is resident, for experts that are used once. */
        if (!moe->hints || step->tokens > DECODE_MAX_TOKENS) continue;
        expert_groups_make(&moe->groups, forced, step->tokens * top_k, network->experts);
        ds4p_request request = {.size = sizeof request,
                                .layer = layer,
                                .ids = moe->groups.ids,
                                .count = moe->groups.count};
        ds4p_pager_hint(moe->pager, &request, NULL);
    }
}

static void route(struct step *step, uint32_t index, const float *x) {
    struct moe *moe = step->moe;
    const struct moe_layer *layer = &moe->network->moe[index];
    step_matmul(step, &layer->router, x, moe->logits, step->tokens);
    step_launch(step, &(struct op){.kind = OP_ROUTE,
                                   .route = {.logits = moe->logits,
                                             .bias = layer->bias,
                                             .forced = forced_choice(moe, index),
                                             .ids = moe->chosen,
                                             .weights = moe->weights,
                                             .tokens = step->tokens,
                                             .experts = moe->network->experts,
                                             .top_k = moe->network->top_k,
                                             .scoring = layer->scoring,
                                             .normalise = layer->normalise,
                                             .scale = layer->weight_scale}});
    if (step->device && step_ok(step))
        step_check(step,
                   step->device->backend->event_record(step->device, moe->routed, step->stream));
}

static void run_shared_expert(struct step *step, const struct moe_layer *layer, const float *x) {
    const struct matrix *parts = layer->shared;
    step_launch(step, &(struct op){.kind = OP_EXPERTS,
                                   .experts = {.x = x,
                                               .out = step->moe->shared_rows,
                                               .tokens = step->tokens,
                                               .top_k = 1,
                                               .width = parts[PART_GATE].cols,
                                               .hidden = parts[PART_GATE].rows,
                                               .gate_type = parts[PART_GATE].type,
                                               .up_type = parts[PART_UP].type,
                                               .down_type = parts[PART_DOWN].type,
                                               .limit = layer->shared_limit,
                                               .job_count = 1,
                                               .jobs = {{.gate = parts[PART_GATE].data,
                                                         .up = parts[PART_UP].data,
                                                         .down = parts[PART_DOWN].data,
                                                         .count = step->tokens}}}});
}

static void wait_for_router(struct step *step) {
    if (step_ok(step))
        step_check(step, step->device->backend->event_sync(step->device, step->moe->routed));
}

/* Fills moe->groups, and gives the device its list of uses if it needs one. */
static const uint32_t *group_uses(struct step *step, uint32_t layer) {
    struct moe *moe = step->moe;
    const uint32_t *forced = forced_choice(moe, layer);
    uint32_t count = step->tokens * moe->network->top_k;
    if (!forced) wait_for_router(step);
    if (!step_ok(step)) return NULL;
    expert_groups_make(&moe->groups, forced ? forced : moe->chosen, count, moe->network->experts);
    if (moe->groups.in_order) return NULL;

    /* Once this router has run, the last layer's list has left the staging buffer. */
    if (forced) wait_for_router(step);
    memcpy(moe->staged_uses, moe->groups.uses, count * sizeof(uint32_t));
    step_launch(step, &(struct op){.kind = OP_MOVE,
                                   .move = {.from = (const float *)moe->staged_uses,
                                            .to = (float *)moe->uses,
                                            .count = count}});
    return moe->uses;
}

/* A later lease's misses could evict an expert that is resident and wanted, so those go first. */
static void put_resident_first(struct moe *moe, uint32_t layer) {
    uint32_t *ids = moe->groups.ids;
    for (uint32_t i = 0, front = 0; i < moe->groups.count; i++) {
        if (ds4p_pager_locate(moe->pager, layer, ids[i]) != DS4P_TIER_VRAM) continue;
        uint32_t id = ids[i];
        ids[i] = ids[front];
        ids[front++] = id;
    }
}

/* Up to `limit` of the groups' experts from `*next` on; NULL if none is left, or on failure. */
static ds4p_lease *acquire(struct step *step, uint32_t layer, uint32_t *next, uint32_t limit) {
    const struct expert_groups *groups = &step->moe->groups;
    uint32_t left = groups->count - *next;
    if (left == 0 || !step_ok(step)) return NULL;
    ds4p_request request = {.size = sizeof request,
                            .layer = layer,
                            .ids = groups->ids + *next,
                            .count = left < limit ? left : limit,
                            .phase = step->phase};
    *next += request.count;
    ds4p_lease *lease;
    return ds4p_pager_acquire(step->moe->pager, &request, &lease, &step->error) == DS4P_OK ? lease
                                                                                           : NULL;
}

/* Launches the lease's experts as they become ready, and releases it whatever happens. */
static void run_lease(struct step *step, ds4p_lease *lease, struct op *op) {
    const struct expert_groups *groups = &step->moe->groups;
    const ds4p_expert *const *ready;
    uint32_t count;
    while (step_ok(step) &&
           ds4p_lease_next(lease, step->stream, &ready, &count, &step->error) == DS4P_OK &&
           count > 0) {
        op->experts.job_count = count;
        for (uint32_t i = 0; i < count; i++)
            op->experts.jobs[i] = (struct expert_job){.gate = ready[i]->parts[PART_GATE],
                                                      .up = ready[i]->parts[PART_UP],
                                                      .down = ready[i]->parts[PART_DOWN],
                                                      .first = groups->first[ready[i]->id],
                                                      .count = groups->use_count[ready[i]->id]};
        step_launch(step, op);
    }
    ds4p_lease_release(lease, step->stream, step_ok(step) ? &step->error : NULL);
}

/* A prompt wants more experts than one lease can hold. Then two leases take turns, so that one
 * loads while the other computes. */
static void run_leases(struct step *step, uint32_t layer, struct op *op) {
    struct moe *moe = step->moe;
    uint32_t room = ds4p_pager_lease_limit(moe->pager, layer), each = moe->groups.count;
    if (each > room || each > EXPERTS_MAX_JOBS) {
        each = room >= 2 * EXPERTS_MAX_JOBS ? EXPERTS_MAX_JOBS : room > 1 ? room / 2 : 1;
        put_resident_first(moe, layer);
    }
    uint32_t next = 0;
    ds4p_lease *lease = acquire(step, layer, &next, each);
    while (lease) {
        ds4p_lease *following = room > 1 ? acquire(step, layer, &next, each) : NULL;
        run_lease(step, lease, op);
        lease = following ? following : acquire(step, layer, &next, each);
    }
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
                                .gate_type = layer->experts[PART_GATE]->type,
                                .up_type = layer->experts[PART_UP]->type,
                                .down_type = layer->experts[PART_DOWN]->type,
                                .limit = layer->limit}};
    if (!step->device) {
        step_launch(step, &op);
        return;
    }
    op.experts.uses = group_uses(step, index);
    if (step_ok(step)) run_leases(step, index, &op);
}

void step_moe(struct step *step, uint32_t layer, const float *x, float *out, float scale,
              bool accumulate) {
    const struct moe *moe = step->moe;
    const struct network *network = moe->network;
    bool has_shared = network->moe[layer].shared[PART_GATE].rows > 0;
    if (step->on_layer && step_ok(step)) step->on_layer(step, layer);
    route(step, layer, x);
    if (has_shared) run_shared_expert(step, &network->moe[layer], x);
    run_routed_experts(step, layer, x);
    step_launch(step, &(struct op){.kind = OP_COMBINE,
                                   .combine = {.rows = moe->rows,
                                               .weights = moe->weights,
                                               .shared = has_shared ? moe->shared_rows : NULL,
                                               .out = out,
                                               .tokens = step->tokens,
                                               .top_k = network->top_k,
                                               .width = network->width,
                                               .scale = scale,
                                               .accumulate = accumulate}});
}
