#include "runtime/host_experts.h"

void host_experts_lay_out(struct host_experts *host, const struct network *network,
                          struct arena *shared) {
    struct op largest = {
        .kind = OP_EXPERTS,
        .experts = {.tokens = DECODE_MAX_TOKENS, .top_k = network->top_k, .width = network->width}};
    for (uint32_t layer = 0; layer < network->layers; layer++)
        if (network->moe[layer].hidden > largest.experts.hidden)
            largest.experts.hidden = network->moe[layer].hidden;
    host->x = arena_floats(shared, DECODE_MAX_TOKENS, network->width);
    host->rows = arena_floats(shared, EXPERTS_MAX_JOBS, network->width);
    host->scratch = arena_take(shared, op_scratch_bytes(&largest));
}

bool host_experts_apply(const struct host_experts *host, const struct step *step, uint32_t top_k) {
    return host->device && step->arithmetic == ARITHMETIC_DECODE &&
           step->tokens * top_k <= EXPERTS_MAX_JOBS;
}

/* Marks up to `wanted` of the misses in RAM that the policy does, or does not, admit. */
static uint32_t mark(const struct standing *standings, uint32_t count, bool admitted,
                     uint32_t wanted, bool *on_host) {
    uint32_t marked = 0;
    for (uint32_t i = count; i-- > 0 && marked < wanted;) {
        if (standings[i].tier != DS4P_TIER_RAM || standings[i].admitted != admitted) continue;
        on_host[i] = true;
        marked++;
    }
    return marked;
}

void host_experts_assign(struct host_experts *host, const struct op *work, const uint32_t *uses,
                         const struct moe_layer *layer, const struct standing *standings,
                         uint32_t count, struct conditions conditions, double now, bool *on_host) {
    host->pending = *work;
    host->pending.arithmetic = ARITHMETIC_DECODE;
    host->pending.scratch = host->scratch;
    host->pending.experts.x = host->x;
    host->pending.experts.out = host->rows;
    host->pending.experts.uses = uses;
    host->pending.experts.job_count = 0;
    host->pending.experts.biases = layer->host_biases;
    host->expert_bytes = expert_bytes(layer);

    /* A miss on disk arrives alone, long after the bus has gone quiet. */
    struct conditions later = {.copy_bytes_per_second = conditions.copy_bytes_per_second};
    bool takes_late = steering_cpu_share(&host->steering, 1, host->expert_bytes, later) > 0;
    uint32_t in_ram = 0;
    for (uint32_t i = 0; i < count; i++) {
        on_host[i] = standings[i].tier == DS4P_TIER_DISK && takes_late;
        in_ram += standings[i].tier == DS4P_TIER_RAM;
    }
    /* Those that the policy admits will cross the bus anyway, so they are the ones to wait for. */
    uint32_t share = steering_assign(&host->steering, in_ram, host->expert_bytes, conditions, now);
    share -= mark(standings, count, false, share, on_host);
    mark(standings, count, true, share, on_host);
}

void host_experts_add(struct host_experts *host, struct expert_job job) {
    struct experts_op *pending = &host->pending.experts;
    pending->jobs[pending->job_count++] = job;
    for (uint32_t i = 0; i < job.count; i++)
        host->uses |= UINT64_C(1) << pending->uses[job.first + i];
}

void host_experts_run(struct host_experts *host, struct step *step) {
    uint32_t count = host->pending.experts.job_count;
    if (count > 0 && step_ok(step)) {
        timeline_charge(step->timeline, TIME_DEVICE);
        step_check(step, host->device->backend->launch(host->device, NULL, &host->pending));
        double seconds = timeline_charge(step->timeline, TIME_CPU_EXPERTS);
        steering_observe(&host->steering, count * host->expert_bytes, seconds,
                         step->timeline->mark);
        host->computed += count;
    }
    host->pending.experts.job_count = 0;
}
