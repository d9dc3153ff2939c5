/* Three things go on at once, each ahead of the next: the disk reads, the bus copies, and the
 * device computes. A window of leases slides over the experts in order. Releasing the oldest frees
 * its slots for the newest, whose copies start when its kernels end.
 *
 * If a chunk is large enough to use nearly every expert, the window does not wait for the next
 * layer's router, but streams that layer whole. */
#include "runtime/experts/sweep.h"

#include "base/bounds.h"
#include "offload/engine_side.h"

enum {
    /* Streaming needs this many uses for each expert of a layer, and stops if more than one expert
     * in UNCHOSEN_SHARE has gone unused. */
    STREAM_USES = 8,
    UNCHOSEN_SHARE = 8,
    /* The window displaces the coldest experts, so it gets at most this part of VRAM. */
    WINDOW_SHARE = 4,
    /* Without streaming: one lease computing, one loading, and one so that the bus never waits. */
    SHORT_WINDOW = 3 * EXPERTS_MAX_JOBS,
    READ_AHEAD_LAYERS = 4,
};

/* ---- What to fetch ---- */

/* Resident experts go first, since a miss could evict them. NULL `ids` are 0 to count - 1. */
static void make_backlog(struct sweep *sweep, struct backlog *backlog, uint32_t layer,
                         const uint32_t *ids, uint32_t count) {
    uint32_t listed[ROUTE_MAX_EXPERTS] = {0};
    struct standing standings[ROUTE_MAX_EXPERTS];
    for (uint32_t i = 0; i < count; i++) listed[i] = ids ? ids[i] : i;
    pager_survey(sweep->pager, layer, listed, count, false, standings);
    backlog->layer = layer;
    backlog->next = backlog->count = 0;
    for (ds4p_tier tier = DS4P_TIER_VRAM; tier <= DS4P_TIER_DISK; tier++)
        for (uint32_t i = 0; i < count; i++) {
            if (standings[i].tier != tier) continue;
            backlog->ids[backlog->count++] = listed[i];
            backlog->resident[listed[i]] = tier == DS4P_TIER_VRAM;
        }
}

static void strike_unchosen(struct backlog *backlog, const struct expert_groups *groups) {
    uint32_t kept = backlog->next;
    for (uint32_t i = backlog->next; i < backlog->count; i++)
        if (groups->use_count[backlog->ids[i]]) backlog->ids[kept++] = backlog->ids[i];
    backlog->count = kept;
}

/* Whether to stream the layers of a chunk of so many tokens. */
static bool worth_streaming(const struct sweep *sweep, size_t tokens) {
    return sweep->may_stream &&
           tokens * sweep->network->top_k >= (size_t)STREAM_USES * sweep->network->experts &&
           (sweep->offered - sweep->chosen) * UNCHOSEN_SHARE <= sweep->offered;
}

/* The layer after the last is the next chunk's first. */
static bool will_stream(const struct sweep *sweep, const struct step *step, uint32_t layer) {
    if (layer < sweep->layers) return worth_streaming(sweep, step->tokens);
    return worth_streaming(sweep, smaller(sweep->tokens_left - step->tokens, step->tokens));
}

static void plan_following(struct sweep *sweep, struct step *step, uint32_t layer) {
    sweep->streaming = will_stream(sweep, step, layer);
    layer %= sweep->layers;
    if (sweep->streaming)
        make_backlog(sweep, &sweep->following, layer, NULL, sweep->network->moe[layer].count);
}

/* ---- The window ---- */

/* How many experts that were not resident may be on lease. */
static uint32_t window_size(const struct sweep *sweep, uint32_t layer) {
    const struct network *network = sweep->network;
    uint32_t capacity = pager_vram_capacity(sweep->pager, layer);
    uint32_t room = larger(capacity / WINDOW_SHARE, smaller(capacity, 2 * (size_t)network->top_k));
    return smaller(room, sweep->streaming ? network->experts : SHORT_WINDOW);
}

/* Residents are not mixed with misses, so that they need not wait. */
static uint32_t next_lease_size(const struct sweep *sweep, const struct backlog *backlog,
                                uint32_t window) {
    const uint32_t *ids = backlog->ids + backlog->next;
    bool resident = backlog->resident[ids[0]];
    uint32_t most = smaller(backlog->count - backlog->next, EXPERTS_MAX_JOBS), count = 1;
    if (!resident)
        most = smaller(most,
                       smaller(window, ds4p_pager_lease_limit(sweep->pager, backlog->layer)) / 2);
    while (count < most && backlog->resident[ids[count]] == resident) count++;
    return count;
}

/* NULL if the step fails, or if the pager has no room until a lease is released. */
static ds4p_lease *try_acquire(struct sweep *sweep, struct step *step, ds4p_request *request) {
    ds4p_lease *lease;
    ds4p_error error;
    while (ds4p_pager_acquire(sweep->pager, request, &lease, &error) != DS4P_OK) {
        bool no_room = error.status == DS4P_INVALID;
        if (no_room && sweep->leases > 0) return NULL;
        if (!no_room || request->count == 1) {
            step->error = error;
            return NULL;
        }
        request->count /= 2;
    }
    return lease;
}

/* True once the whole backlog is on lease. */
static bool lease_from(struct sweep *sweep, struct step *step, struct backlog *backlog) {
    uint32_t window = window_size(sweep, backlog->layer);
    while (backlog->next < backlog->count) {
        ds4p_request request = {.size = sizeof request,
                                .layer = backlog->layer,
                                .ids = backlog->ids + backlog->next,
                                .count = next_lease_size(sweep, backlog, window),
                                .phase = step->phase};
        bool resident = backlog->resident[request.ids[0]];
        if (!step_ok(step) || sweep->leases == SWEEP_MAX_LEASES ||
            (!resident && sweep->misses > 0 && sweep->misses + request.count > window))
            return false;
        struct turn turn = {try_acquire(sweep, step, &request), 0};
        if (!turn.lease) return false;
        turn.misses = resident ? 0 : request.count;
        sweep->turns[(sweep->first + sweep->leases++) % SWEEP_MAX_LEASES] = turn;
        sweep->current_leases += backlog == &sweep->current;
        sweep->misses += turn.misses;
        backlog->next += request.count;
    }
    return true;
}

static bool read_rest(struct sweep *sweep, const struct backlog *backlog) {
    return pager_read_ahead(sweep->pager, backlog->layer, backlog->ids + backlog->next,
                            backlog->count - backlog->next);
}

/* `following` is the number of the next layer. */
static void read_ahead(struct sweep *sweep, struct step *step, uint32_t following) {
    const struct network *network = sweep->network;
    if (!read_rest(sweep, &sweep->current) || !sweep->streaming ||
        !read_rest(sweep, &sweep->following))
        return;
    uint32_t end = following + smaller(READ_AHEAD_LAYERS, sweep->layers - 1);
    for (uint32_t layer = following + 1; layer < end && will_stream(sweep, step, layer); layer++) {
        uint32_t index = layer % sweep->layers;
        if (!pager_read_ahead(sweep->pager, index, NULL, network->moe[index].count)) return;
    }
}

static void fill_window(struct sweep *sweep, struct step *step, uint32_t following) {
    if (lease_from(sweep, step, &sweep->current) && sweep->streaming)
        lease_from(sweep, step, &sweep->following);
    if (step_ok(step)) read_ahead(sweep, step, following);
}

static void release_oldest(struct sweep *sweep, struct stream *stream, ds4p_error *error) {
    const struct turn *turn = &sweep->turns[sweep->first];
    ds4p_lease_release(turn->lease, stream, error);
    sweep->misses -= turn->misses;
    sweep->first = (sweep->first + 1) % SWEEP_MAX_LEASES;
    sweep->leases--;
}

/* ---- Computing ---- */

/* One launch takes the whole lease, since a single expert would leave most of a card idle. */
static void run_lease(struct step *step, ds4p_lease *lease, const struct moe_layer *layer,
                      const struct expert_groups *groups, struct op *op) {
    op->experts.job_count = 0;
    timeline_charge(step->timeline, TIME_DEVICE);
    const ds4p_expert *const *ready;
    uint32_t count;
    while (step_ok(step) &&
           ds4p_lease_next(lease, step->stream, &ready, &count, &step->error) == DS4P_OK && count)
        for (uint32_t i = 0; i < count; i++)
            if (groups->use_count[ready[i]->id])
                op->experts.jobs[op->experts.job_count++] =
                    expert_groups_job(groups, layer, ready[i]);
    timeline_charge(step->timeline, TIME_DISK);
    if (op->experts.job_count > 0) step_launch(step, op);
}

static void enter_layer(struct sweep *sweep, struct step *step, uint32_t layer,
                        const struct expert_groups *groups) {
    sweep->current_leases = sweep->leases;
    if (sweep->streaming) {
        sweep->current = sweep->following;
        strike_unchosen(&sweep->current, groups);
    } else {
        make_backlog(sweep, &sweep->current, layer, groups->ids, groups->count);
    }
    sweep->offered += sweep->network->moe[layer].count;
    sweep->chosen += groups->count;
    pager_seed(sweep->pager,
               &(struct chunk_routing){layer, groups->ids, groups->count, groups->chosen,
                                       step->tokens, sweep->tokens_left - step->tokens});
    plan_following(sweep, step, layer + 1);
}

void sweep_run_layer(struct sweep *sweep, struct step *step, uint32_t layer,
                     const struct expert_groups *groups, struct op *op) {
    enter_layer(sweep, step, layer, groups);
    for (fill_window(sweep, step, layer + 1); sweep->current_leases > 0;
         fill_window(sweep, step, layer + 1)) {
        run_lease(step, sweep->turns[sweep->first].lease, &sweep->network->moe[layer], groups, op);
        release_oldest(sweep, step->stream, step_ok(step) ? &step->error : NULL);
        sweep->current_leases--;
    }
    pager_leave_layer(sweep->pager, layer);
    if (layer + 1 == sweep->layers) sweep->tokens_left -= step->tokens;
}

/* ---- Beginning and ending ---- */

void sweep_begin(struct sweep *sweep, size_t tokens, bool may_stream) {
    *sweep = (struct sweep){.network = sweep->network,
                            .pager = sweep->pager,
                            .active = true,
                            .may_stream = may_stream,
                            .tokens_left = tokens};
    pager_begin_sweep(sweep->pager);
}

void sweep_start_chunk(struct sweep *sweep, struct step *step) {
    sweep->layers = step_layers(step, sweep->network);
    if (!sweep->active || sweep->streaming) return;
    plan_following(sweep, step, 0);
    fill_window(sweep, step, 0);
}

void sweep_end(struct sweep *sweep, struct stream *stream) {
    while (sweep->leases > 0) release_oldest(sweep, stream, NULL);
    sweep->active = sweep->streaming = false;
    pager_end_sweep(sweep->pager);
}
