#include "runtime/experts/remote_experts.h"

#include "offload/engine_side.h"
#include "runtime/experts/expert_groups.h"

void remote_experts_lay_out(struct remote_experts *remote, const struct network *network,
                            struct arena *shared) {
    remote->top_k = network->top_k;
    remote->x = arena_floats(shared, DECODE_MAX_TOKENS, network->width);
    remote->rows = arena_floats(shared, EXPERTS_MAX_JOBS, network->width);
    remote->scratch = arena_take(shared, network_expert_scratch_bytes(network));
}

void remote_experts_begin(struct remote_experts *remote, const struct network *network,
                          uint32_t layer, const struct op *work, const uint32_t *uses) {
    struct op *pending = &remote->pending[PLACE_CPU];
    *pending = *work;
    pending->arithmetic = ARITHMETIC_DECODE;
    pending->scratch = remote->scratch;
    pending->experts.x = remote->x;
    pending->experts.out = remote->rows;
    pending->experts.uses = uses;
    pending->experts.job_count = 0;
    pending->experts.biases = network->moe[layer].host_biases;
    for (uint32_t place = 1; place <= remote->helper_count; place++)
        remote->pending[place] = *pending;
    remote->layer = layer;
    remote->expert_bytes = expert_bytes(&network->moe[layer]);
}

/* ---- Which misses the CPU takes ---- */

/* Marks misses in RAM that the policy does, or does not, admit, and takes them off `wanted`. */
static void mark(const struct standing *standings, uint32_t count, bool admitted,
                 struct by_link *wanted, bool *on_host) {
    for (uint32_t i = count; i-- > 0;) {
        uint32_t *left = &wanted->misses[standings[i].card];
        if (standings[i].tier != DS4P_TIER_RAM || standings[i].admitted != admitted || !*left)
            continue;
        on_host[i] = true;
        --*left;
    }
}

/* A miss on disk arrives alone, long after its link has gone quiet. */
static bool takes_late(const struct remote_experts *remote, struct link link) {
    struct conditions later = {.links = {{.bytes_per_second = link.bytes_per_second}}};
    return steering_cpu_share(&remote->steering, (struct by_link){{1}}, remote->expert_bytes,
                              &later)
               .misses[0] > 0;
}

void remote_experts_assign(struct remote_experts *remote, const struct standing *standings,
                           uint32_t count, const struct conditions *conditions, double now,
                           bool *on_host) {
    struct by_link in_ram = {0};
    for (uint32_t i = 0; i < count; i++) {
        on_host[i] = standings[i].tier == DS4P_TIER_DISK &&
                     takes_late(remote, conditions->links[standings[i].card]);
        in_ram.misses[standings[i].card] += standings[i].tier == DS4P_TIER_RAM;
    }
    /* Those that the policy admits will cross the bus anyway, so they are the ones to wait for. */
    struct by_link share =
        steering_assign(&remote->steering, in_ram, remote->expert_bytes, conditions, now);
    mark(standings, count, false, &share, on_host);
    mark(standings, count, true, &share, on_host);
}

/* ---- Computing ---- */

void remote_experts_add(struct remote_experts *remote, uint32_t place, struct expert_job job) {
    struct experts_op *pending = &remote->pending[place].experts;
    pending->jobs[pending->job_count++] = job;
}

static void run_on_cpu(struct remote_experts *remote, struct step *step) {
    const struct op *work = &remote->pending[PLACE_CPU];
    timeline_charge(step->timeline, TIME_DEVICE);
    step_check(step, remote->cpu->backend->launch(remote->cpu, NULL, work));
    double seconds = timeline_charge(step->timeline, TIME_CPU_EXPERTS);
    steering_observe(&remote->steering, work->experts.job_count * remote->expert_bytes, seconds,
                     step->timeline->mark);
    remote->computed += work->experts.job_count;
    remote->uses |= experts_op_uses(&work->experts);
}

void remote_experts_start(struct remote_experts *remote, struct step *step, uint32_t place) {
    struct op *work = &remote->pending[place];
    if (step_ok(step) && place == PLACE_CPU)
        run_on_cpu(remote, step);
    else if (step_ok(step))
        helper_card_launch(&remote->helpers[place - 1], remote->layer, work);
    work->experts.job_count = 0;
}

bool remote_experts_collect(struct remote_experts *remote, struct step *step, ds4p_pager *pager,
                            ds4p_lease *lease) {
    bool whole = true;
    for (uint32_t card = 1; card <= remote->helper_count; card++) {
        struct helper_card *helper = &remote->helpers[card - 1];
        uint64_t uses = helper->uses;
        if (!uses) continue;
        timeline_charge(step->timeline, TIME_DEVICE);
        if (pager_await_copies(pager, card)) timeline_charge(step->timeline, TIME_COPIES);
        if (lease_settle_helper(lease, card, helper_card_finish(helper))) {
            helper_card_copy_rows(helper, uses, remote->rows);
            remote->uses |= uses;
        } else {
            whole = false;
        }
        timeline_charge(step->timeline, TIME_DEVICE);
    }
    return whole;
}
