/* The device is idle from the router's choice until the first launch here, and the layer lasts as
 * long as its misses do. So a lease is served in this order:
 *
 *  1. The CPU's workers start on their experts, which takes no call to the driver.
 *  2. The copies start.
 *  3. The cards are given all that is in their slots or on its way there.
 *  4. The policy learns, and guesses are hinted; or a sweep gives the main card its experts.
 *  5. This thread joins the CPU's workers.
 *  6. What comes from the disk is computed as it arrives. */
#include "runtime/experts/dispatch.h"

#include "base/bounds.h"
#include "runtime/experts/moe.h"
#include "runtime/experts/router.h"

/* One lease on its way through those steps. */
struct service {
    struct step *step;
    struct moe *moe;
    uint32_t layer;
    struct op *op;
    ds4p_lease *lease;
};

/* While the CPU computes, the layer is waiting for that, whatever else this thread does. */
static void charge(const struct service *service, enum time_cause cause) {
    timeline_charge(service->step->timeline,
                    service->moe->remote.cpu_is_running ? TIME_CPU_EXPERTS : cause);
}

static struct expert_job job_of(const struct service *service, const ds4p_expert *expert) {
    return expert_groups_job(&service->moe->groups, &service->moe->network->moe[service->layer],
                             expert);
}

/* ---- Serving a lease ---- */

/* Copies and launches need not wait until the other group has done with it. */
static void start_cpu_if_free(const struct service *service) {
    if (remote_experts_cpu_is_free(&service->moe->remote))
        remote_experts_start(&service->moe->remote, service->step, PLACE_CPU);
}

static void start_host_experts(const struct service *service) {
    struct remote_experts *remote = &service->moe->remote;
    struct split_expert *split = &service->moe->split;
    const struct assignment *assignment = &service->moe->assignment;
    const ds4p_expert *const *ready, *shared = NULL;
    uint32_t count = lease_take_on_host(service->lease, &ready);
    for (uint32_t i = 0; i < count && assignment->split > 0; i++)
        if (ready[i]->index == assignment->split_index) shared = ready[i];
    if (shared) {
        split_expert_plan(split, &service->moe->network->moe[service->layer], assignment->split);
        struct op rows = split_expert_on_host(split, &remote->work, job_of(service, shared));
        remote_experts_add_rows(remote, &rows, split_expert_share(split));
    }
    for (uint32_t i = 0; i < count; i++)
        if (ready[i] != shared)
            remote_experts_add(remote, service->step, PLACE_CPU, job_of(service, ready[i]));
    charge(service, TIME_OTHER);
    start_cpu_if_free(service);
    if (shared) split_expert_send(split, service->step, service->lease, shared);
}

static void launch_jobs(const struct service *service) {
    if (service->op->experts.job_count > 0 && !service->moe->is_computed)
        step_launch(service->step, service->op);
    service->op->experts.job_count = 0;
}

/* Has the lease's next experts computed where they are lent. False if there are none. */
static bool start_next(const struct service *service) {
    struct step *step = service->step;
    struct remote_experts *remote = &service->moe->remote;
    struct experts_op *own = &service->op->experts;
    const ds4p_expert *const *ready;
    uint32_t count = 0;
    if (!step_ok(step) ||
        ds4p_lease_next(service->lease, step->stream, &ready, &count, &step->error) != DS4P_OK)
        return false;
    own->job_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t card = lease_card_of(service->lease, ready[i]);
        if (ready[i]->tier == DS4P_TIER_RAM) {
            remote_experts_add(remote, step, PLACE_CPU, job_of(service, ready[i]));
        } else if (card) {
            remote_experts_add(remote, step, card, job_of(service, ready[i]));
        } else {
            if (own->job_count == EXPERTS_MAX_JOBS) launch_jobs(service);
            own->jobs[own->job_count++] = job_of(service, ready[i]);
        }
    }
    launch_jobs(service);
    for (uint32_t card = 1; card <= remote->helper_count; card++)
        remote_experts_start(remote, step, card);
    return count > 0;
}

/* Steps 1 to 3. */
static void start_lease(const struct service *service) {
    start_host_experts(service);
    lease_fetch(service->lease);
    charge(service, TIME_OTHER);
    do start_cpu_if_free(service);
    while (!ds4p_lease_would_block(service->lease) && start_next(service));
    split_expert_start(&service->moe->split, service->step, service->lease, &service->op->experts);
    charge(service, TIME_DEVICE);
}

/* Steps 5 and 6, however the step has fared. */
static void finish_lease(struct service *service) {
    struct step *step = service->step;
    struct moe *moe = service->moe;
    remote_experts_join_cpu(&moe->remote, step);
    split_expert_finish(&moe->split, step, &service->op->experts);
    do {
        for (bool more = true; more;) {
            bool blocks = ds4p_lease_would_block(service->lease);
            if (blocks) charge(service, TIME_DEVICE);
            if (blocks && step_ok(step)) lease_await(service->lease);
            if (blocks) charge(service, TIME_DISK);
            more = start_next(service);
            remote_experts_join_cpu(&moe->remote, step);
        }
    } while (!remote_experts_collect(&moe->remote, step, moe->pager, service->lease));
}

static void release_behind_fence(struct step *step, ds4p_lease *lease) {
    ds4p_lease_release(lease, step->stream, step_ok(step) ? &step->error : NULL);
}

void dispatch_release(struct step *step) {
    if (step_ok(step))
        lease_release_finished(step->moe->lease);
    else
        release_behind_fence(step, step->moe->lease);
    step->moe->lease = NULL;
}

/* ---- Who computes what ---- */

static void assign(const struct service *service, const uint32_t *ids, uint32_t count) {
    struct moe *moe = service->moe;
    struct step *step = service->step;
    assignment_survey(&moe->assignment, moe->pager, service->layer, ids, count,
                      remote_experts_on_any_card(&moe->remote, step));
    if (!moe->remote.cpu || !remote_experts_allowed(&moe->remote, step)) return;
    const struct moe_layer *layer = &moe->network->moe[service->layer];
    /* There is one tray. And where the CPU is the device, the same cores would do both parts. */
    bool has_tray = !moe->sweep.active && count == moe->groups.count && !moe->remote.partner;
    double most = has_tray ? split_expert_most(layer) : 0;
    struct cpu_terms terms = {.expert_bytes = expert_bytes(layer),
                              .splittable = moe->remote.cpu != step->device ? most : 0,
                              .backlog_seconds = remote_experts_cpu_backlog(&moe->remote),
                              .forced_split = moe->split.forced * most,
                              .in_sweep = moe->sweep.active};
    assignment_share(&moe->assignment, &moe->groups, &moe->remote.steering, terms,
                     step->timeline->mark);
}

static ds4p_status pin(struct service *service, const uint32_t *ids, uint32_t count,
                       ds4p_error *error) {
    struct moe *moe = service->moe;
    ds4p_request request = {.size = sizeof request,
                            .layer = service->layer,
                            .ids = ids,
                            .count = count,
                            .phase = service->step->phase,
                            .on_host = moe->assignment.on_host};
    struct lease_terms terms = {.any_card =
                                    remote_experts_on_any_card(&moe->remote, service->step)};
    uint32_t certain_uses = (service->step->tokens - service->step->drafts) * moe->network->top_k;
    for (uint32_t i = 0; service->step->drafts && i < count; i++)
        terms.drafted += !ids_contain(moe->chosen, certain_uses, ids[i]);
    return pager_pin(moe->pager, &request, terms, &service->lease, error);
}

/* ---- A pass of a few tokens ---- */

/* The pager knows one top_k, so a layer with fewer repeats its choice. */
static void teach(const struct service *service, uint32_t tokens) {
    const struct moe *moe = service->moe;
    uint32_t all = moe->network->top_k, own = moe_top_k(moe);
    uint32_t repeated[DECODE_MAX_TOKENS * ROUTE_MAX_TOP_K];
    for (uint32_t use = 0; own < all && use < tokens * all; use++)
        repeated[use] = moe->chosen[use / all * own + use % all % own];
    lease_teach(service->lease, service->layer, own < all ? repeated : moe->chosen, tokens);
}

static void look_ahead(const struct service *service) {
    struct moe *moe = service->moe;
    uint32_t drafts = service->step->drafts, certain = service->step->tokens - drafts;
    if (drafts)
        pager_hold_drafts(moe->pager, service->layer,
                          moe->chosen + (size_t)certain * moe->network->top_k,
                          service->step->first_draft, drafts);
    if (certain) teach(service, certain);
    if (lookahead_wants_guess(&moe->lookahead, service->layer)) router_await_all(service->step);
    lookahead_advance(&moe->lookahead, service->step, service->layer, &moe->groups,
                      moe->assignment.standings, &moe->assignment.conditions);
    charge(service, TIME_OTHER);
}

/* One lease holds them all, unless the slots are very few. A single token's always fit. */
static void run_pass(struct service *service) {
    struct moe *moe = service->moe;
    uint32_t room = ds4p_pager_lease_limit(moe->pager, service->layer);
    for (uint32_t first = 0; first < moe->groups.count && step_ok(service->step); first += room) {
        uint32_t count = smaller(moe->groups.count - first, room);
        const uint32_t *ids = moe->groups.ids + first;
        assign(service, ids, count);
        if (pin(service, ids, count, &service->step->error) != DS4P_OK) return;
        moe->is_computed = resident_has_computed(service->step, service->layer);
        if (moe->resident.stamp && !moe->is_computed) moe_send_uses(service->step);
        bool is_last = first + count == moe->groups.count;
        start_lease(service);
        if (first == 0) look_ahead(service);
        remote_experts_start(&moe->remote, service->step, PLACE_CPU);
        if (is_last) {
            moe->lease = service->lease;
            moe->is_unfinished = true;
            return;
        }
        finish_lease(service);
        release_behind_fence(service->step, service->lease);
    }
}

/* ---- A prompt ---- */

/* Leases the CPU's share and what the helpers hold, and takes them out of `groups`. Half of the
 * room on lease is left to the sweep. */
static void pin_remote(struct service *service) {
    struct moe *moe = service->moe;
    struct expert_groups *groups = &moe->groups;
    struct assignment *assignment = &moe->assignment;
    assign(service, groups->ids, groups->count);
    uint32_t room = ds4p_pager_lease_limit(moe->pager, service->layer) / 2;
    uint32_t remote[ROUTE_MAX_EXPERTS], count = 0, kept = 0;
    for (uint32_t i = 0; i < groups->count; i++) {
        bool on_helper =
            assignment->standings[i].tier == DS4P_TIER_VRAM && assignment->standings[i].card;
        if (count < room && (assignment->on_host[i] || on_helper)) {
            assignment->on_host[count] = assignment->on_host[i];
            remote[count++] = groups->ids[i];
        } else {
            groups->ids[kept++] = groups->ids[i];
        }
    }
    groups->count = kept;
    if (count > 0) pin(service, remote, count, &service->step->error);
}

static void run_sweep(struct service *service) {
    struct moe *moe = service->moe;
    /* A layer that is streamed is on its way to the main card already. */
    if (remote_experts_allowed(&moe->remote, service->step) && !moe->sweep.streaming)
        pin_remote(service);
    if (service->lease) start_lease(service);
    sweep_run_layer(&moe->sweep, service->step, service->layer, &moe->groups, service->op);
    if (!service->lease) return;
    finish_lease(service);
    release_behind_fence(service->step, service->lease);
}

static void serve(struct step *step, void (*part)(struct service *)) {
    struct moe *moe = step->moe;
    struct service service = {step, moe, moe->layer, &moe->work, moe->lease};
    enum arithmetic of_the_rest = step->arithmetic;
    step->arithmetic = step->expert_arithmetic;
    part(&service);
    step->arithmetic = of_the_rest;
}

void dispatch_start(struct step *step) {
    struct moe *moe = step->moe;
    moe->is_computed = false;
    if (remote_experts_allowed(&moe->remote, step))
        remote_experts_begin(&moe->remote, moe->network, moe->layer, &moe->work, moe->groups.uses);
    serve(step, moe->sweep.active ? run_sweep : run_pass);
}

void dispatch_finish(struct step *step) {
    if (step->moe->is_unfinished) serve(step, finish_lease);
    step->moe->is_unfinished = false;
}
