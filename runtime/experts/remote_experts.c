#include "runtime/experts/remote_experts.h"

#include "base/bounds.h"
#include "base/clock.h"
#include "kernels/cpu/errand.h"
#include "offload/engine_side.h"
#include "runtime/experts/router.h"

#include <limits.h>
#include <math.h>
#include <string.h>

void remote_experts_lay_out(struct remote_experts *remote, const struct network *network,
                            uint32_t largest_batch, struct arena *shared) {
    size_t tokens = smaller(largest_batch, SHORT_PROMPT_TOKENS), uses = tokens * network->top_k;
    remote->x = arena_floats(shared, tokens, network->width);
    remote->rows = arena_floats(shared, uses, network->width);
    remote->use_marks = arena_take(shared, uses);
    remote->scratch = arena_take(shared, network_expert_scratch_bytes(network, tokens));
}

void remote_experts_begin(struct remote_experts *remote, const struct network *network,
                          uint32_t layer, const struct op *work, const uint32_t *uses) {
    remote->layer = layer;
    remote->expert_bytes = expert_bytes(&network->moe[layer]);
    remote->work = *work;
    remote->work.arithmetic = ARITHMETIC_DECODE;
    remote->work.scratch = remote->scratch;
    struct experts_op *experts = &remote->work.experts;
    experts->x = remote->x;
    experts->out = remote->rows;
    experts->uses = uses;
    experts->job_count = 0;
    experts->biases = network->moe[layer].host_biases;
    for (uint32_t i = 0; i < remote->helper_count; i++) remote->for_helpers[i] = remote->work;
}

/* A mask travels with the launch. Marks cost the kernel a trip across the bus. */
static void mark_use(struct remote_experts *remote, uint32_t use) {
    size_t uses = (size_t)remote->work.experts.tokens * remote->work.experts.top_k;
    if (uses <= sizeof remote->host_uses * CHAR_BIT) {
        remote->host_uses |= UINT64_C(1) << use;
        return;
    }
    if (!remote->on_host) remote->on_host = memset(remote->use_marks, 0, uses);
    remote->use_marks[use] = true;
}

/* ---- The CPU ---- */

static bool is_full(const struct op *op) {
    return op->experts.ends_at_hidden || op->experts.job_count == EXPERTS_MAX_JOBS;
}

static void await_cpu(struct remote_experts *remote, struct step *step) {
    if (!remote || !remote->cpu_is_running) return;
    double seconds = cpu_errand_join(remote->cpu);
    timeline_charge(step->timeline, TIME_CPU_EXPERTS);
    steering_observe(&remote->steering, remote->cpu_work * remote->expert_bytes, seconds,
                     step->timeline->mark);
    remote->cpu_is_running = false;
    remote->cpu_operations = 0;
}

static void start_cpu(struct remote_experts *remote, struct step *step) {
    if (!remote->cpu_operations || remote->cpu_is_running) return;
    router_await_all(step);
    timeline_charge(step->timeline, TIME_DEVICE);
    await_cpu(remote->partner, step);
    remote->cpu_is_running = step_ok(step);
    if (!remote->cpu_is_running) return;
    cpu_errand_start(remote->cpu, remote->for_cpu, remote->cpu_operations);
    remote->cpu_ends_at =
        step->timeline->mark +
        steering_cpu_seconds(&remote->steering, remote->cpu_work * remote->expert_bytes);
}

bool remote_experts_cpu_is_free(const struct remote_experts *remote) {
    return !remote->partner || !remote->partner->cpu_is_running || cpu_errand_is_done(remote->cpu);
}

double remote_experts_cpu_backlog(const struct remote_experts *remote) {
    if (remote_experts_cpu_is_free(remote)) return 0;
    return fmax(remote->partner->cpu_ends_at - clock_seconds(), 0);
}

void remote_experts_join_cpu(struct remote_experts *remote, struct step *step) {
    start_cpu(remote, step);
    await_cpu(remote, step);
    remote->cpu_operations = 0;
    remote->cpu_work = 0;
}

static void add_for_cpu(struct remote_experts *remote, struct step *step, struct expert_job job) {
    if (remote->cpu_is_running ||
        (remote->cpu_operations == CPU_OPERATIONS && is_full(&remote->for_cpu[CPU_OPERATIONS - 1])))
        remote_experts_join_cpu(remote, step);
    if (!remote->cpu_operations || is_full(&remote->for_cpu[remote->cpu_operations - 1]))
        remote->for_cpu[remote->cpu_operations++] = remote->work;
    struct experts_op *last = &remote->for_cpu[remote->cpu_operations - 1].experts;
    last->jobs[last->job_count++] = job;
    for (uint32_t i = 0; i < job.count; i++) mark_use(remote, last->uses[job.first + i]);
    remote->cpu_work += steering_work(job.count);
    remote->computed++;
}

void remote_experts_add_rows(struct remote_experts *remote, const struct op *rows, double share) {
    remote->for_cpu[remote->cpu_operations++] = *rows;
    remote->cpu_work += share;
    remote->split++;
}

/* ---- Any place ---- */

void remote_experts_add(struct remote_experts *remote, struct step *step, uint32_t place,
                        struct expert_job job) {
    if (place == PLACE_CPU) {
        add_for_cpu(remote, step, job);
        return;
    }
    struct op *pending = &remote->for_helpers[place - 1];
    if (is_full(pending)) remote_experts_start(remote, step, place);
    pending->experts.jobs[pending->experts.job_count++] = job;
}

void remote_experts_start(struct remote_experts *remote, struct step *step, uint32_t place) {
    if (place == PLACE_CPU) {
        start_cpu(remote, step);
        return;
    }
    struct op *pending = &remote->for_helpers[place - 1];
    if (pending->experts.job_count == 0) return;
    router_await_all(step);
    if (step_ok(step)) helper_card_launch(&remote->helpers[place - 1], remote->layer, pending);
    pending->experts.job_count = 0;
}

bool remote_experts_collect(struct remote_experts *remote, struct step *step, ds4p_pager *pager,
                            ds4p_lease *lease) {
    bool whole = true;
    for (uint32_t card = 1; card <= remote->helper_count; card++) {
        struct helper_card *helper = &remote->helpers[card - 1];
        uint32_t count = helper->use_count;
        if (!count) continue;
        timeline_charge(step->timeline, TIME_DEVICE);
        if (pager_await_copies(pager, card)) timeline_charge(step->timeline, TIME_COPIES);
        bool sound = lease_settle_helper(lease, card, helper_card_finish(helper));
        for (uint32_t i = 0; sound && i < count; i++) {
            helper_card_copy_row(helper, helper->uses[i], remote->rows);
            mark_use(remote, helper->uses[i]);
        }
        whole &= sound;
        timeline_charge(step->timeline, TIME_DEVICE);
    }
    return whole;
}
