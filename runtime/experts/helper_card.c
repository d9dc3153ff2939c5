#include "runtime/experts/helper_card.h"

#include "base/bounds.h"
#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Room for short prompts takes at most this part of a helper's budget. */
enum { PROMPT_SHARE = 16 };

/* ---- Memory ---- */

static const float *take_bias(struct arena *arena, const float *hosts, size_t rows, size_t cols) {
    return hosts ? arena_floats(arena, rows, cols) : NULL;
}

/* `biases` may be NULL, to measure. */
static void lay_out_biases(const struct network *network, struct arena *arena,
                           struct expert_biases *biases) {
    for (uint32_t index = 0; index < network->paged_layers; index++) {
        const struct moe_layer *layer = &network->moe[index];
        struct expert_biases ours;
        ours.gate = take_bias(arena, layer->host_biases.gate, layer->count, layer->hidden);
        ours.up = take_bias(arena, layer->host_biases.up, layer->count, layer->hidden);
        ours.down = take_bias(arena, layer->host_biases.down, layer->count, network->width);
        if (biases) biases[index] = ours;
    }
}

static struct helper_buffers lay_out_buffers(const struct helper_card *helper,
                                             const struct network *network, struct arena *arena) {
    size_t uses = (size_t)helper->most_tokens * network->top_k;
    float *input = arena_floats(arena, helper->most_tokens, network->width + network->top_k);
    return (struct helper_buffers){input, arena_floats(arena, uses, network->width)};
}

static void lay_out_scratch(struct helper_card *helper, const struct network *network,
                            struct arena *arena) {
    helper->near = lay_out_buffers(helper, network, arena);
    helper->scratch = arena_take(arena, network_expert_scratch_bytes(network, helper->most_tokens));
}

static size_t scratch_bytes(const struct network *network, uint32_t most_tokens) {
    struct arena scratch = {0};
    lay_out_scratch(&(struct helper_card){.most_tokens = most_tokens}, network, &scratch);
    return scratch.used;
}

static uint32_t affordable_tokens(const struct network *network, const ds4p_helper_plan *plan) {
    bool has_room = scratch_bytes(network, SHORT_PROMPT_TOKENS) <= plan->vram_budget / PROMPT_SHARE;
    return has_room ? SHORT_PROMPT_TOKENS : DECODE_MAX_TOKENS;
}

void helper_card_measure(const struct network *network, ds4p_helper_plan *plan) {
    struct arena weights = {0};
    lay_out_biases(network, &weights, NULL);
    plan->weight_bytes = weights.used;
    plan->scratch_bytes = scratch_bytes(network, affordable_tokens(network, plan));
}

static ds4p_status check_allocation(const struct helper_card *helper, device_fault fault,
                                    ds4p_error *error) {
    if (!fault) return DS4P_OK;
    return fail(error, DS4P_NO_MEMORY,
                "could not allocate scratch for the helper card %s (%s). Close other programs "
                "that use it, or leave it out of --device.",
                helper->device->info.id, fault);
}

ds4p_status helper_card_allocate_vram(struct helper_card *helper, const struct network *network,
                                      const ds4p_helper_plan *plan, ds4p_error *error) {
    struct device *device = helper->device;
    TRY(check_allocation(
        helper,
        device->backend->alloc(device, plan->weight_bytes + plan->scratch_bytes, &helper->memory),
        error));
    struct arena memory = {.base = helper->memory};
    lay_out_biases(network, &memory, helper->biases);
    lay_out_scratch(helper, network, &memory);
    return DS4P_OK;
}

void helper_card_free_vram(struct helper_card *helper) {
    if (helper->memory) helper->device->backend->free(helper->device, helper->memory);
    helper->memory = NULL;
}

ds4p_status helper_card_open(struct helper_card *helper, struct device *device,
                             const struct network *network, const ds4p_helper_plan *plan,
                             ds4p_error *error) {
    *helper = (struct helper_card){
        .device = device, .width = network->width, .most_tokens = affordable_tokens(network, plan)};
    helper->biases = calloc(network->paged_layers, sizeof *helper->biases);
    helper->uses = calloc((size_t)helper->most_tokens * network->top_k, sizeof *helper->uses);
    if (!helper->biases || !helper->uses) return fail_out_of_memory(error);
    struct arena shared = {0};
    lay_out_buffers(helper, network, &shared);
    TRY(helper_card_allocate_vram(helper, network, plan, error));
    TRY(check_allocation(
        helper, device->backend->alloc_shared(device, shared.used, &helper->shared_memory), error));
    helper->shared =
        lay_out_buffers(helper, network, &(struct arena){.base = helper->shared_memory});
    return DS4P_OK;
}

void helper_card_close(struct helper_card *helper) {
    struct device *device = helper->device;
    helper_card_free_vram(helper);
    if (helper->shared_memory) device->backend->free_shared(device, helper->shared_memory);
    free(helper->biases);
    free(helper->uses);
}

/* ---- Work ---- */

/* The first fault sticks. Its text would not outlast the next device call. */
static void check(struct helper_card *helper, device_fault fault) {
    if (!fault || helper->fault) return;
    snprintf(helper->fault_text, sizeof helper->fault_text, "%s", fault);
    helper->fault = helper->fault_text;
}

static void load_bias(struct helper_card *helper, const float *ours, const float *hosts,
                      size_t count) {
    if (ours)
        check(helper, helper->device->backend->copy(helper->device, helper->stream, COPY_TO_DEVICE,
                                                    (float *)ours, hosts, count * sizeof *ours));
}

ds4p_status helper_card_load(struct helper_card *helper, const struct network *network,
                             ds4p_error *error) {
    for (uint32_t index = 0; index < network->paged_layers; index++) {
        const struct moe_layer *layer = &network->moe[index];
        const struct expert_biases *ours = &helper->biases[index];
        size_t experts = layer->count;
        load_bias(helper, ours->gate, layer->host_biases.gate, experts * layer->hidden);
        load_bias(helper, ours->up, layer->host_biases.up, experts * layer->hidden);
        load_bias(helper, ours->down, layer->host_biases.down, experts * network->width);
    }
    device_fault fault = helper_card_finish(helper);
    if (!fault) return DS4P_OK;
    return fail(error, DS4P_DEVICE,
                "the helper card %s failed while loading (%s). Leave it out of --device.",
                helper->device->info.id, fault);
}

static void launch(struct helper_card *helper, const struct op *op) {
    if (!helper->fault)
        check(helper, helper->device->backend->launch(helper->device, helper->stream, op));
}

static void move(struct helper_card *helper, const float *from, float *to, size_t count) {
    launch(helper, &(struct op){.kind = OP_MOVE, .move = {.from = from, .to = to, .count = count}});
}

static void send_input(struct helper_card *helper, const struct experts_op *work) {
    size_t values = (size_t)work->tokens * work->width, uses = (size_t)work->tokens * work->top_k;
    memcpy(helper->shared.input, work->x, values * sizeof *work->x);
    memcpy(helper->shared.input + values, work->uses, uses * sizeof *work->uses);
    move(helper, helper->shared.input, helper->near.input, values + uses);
}

void helper_card_launch(struct helper_card *helper, uint32_t layer, const struct op *work) {
    const struct experts_op *experts = &work->experts;
    if (!helper->use_count) send_input(helper, experts);
    struct op op = *work;
    op.scratch = helper->scratch;
    op.experts.x = helper->near.input;
    op.experts.uses =
        (const uint32_t *)helper->near.input + (size_t)experts->tokens * experts->width;
    op.experts.out = helper->near.rows;
    op.experts.biases = helper->biases[layer];
    launch(helper, &op);

    size_t first = SIZE_MAX, end = 0;
    for (const struct expert_job *job = experts->jobs; job < experts->jobs + experts->job_count;
         job++)
        for (uint32_t i = 0; i < job->count; i++) {
            size_t use = helper->uses[helper->use_count++] = experts->uses[job->first + i];
            first = smaller(first, use);
            end = larger(end, use + 1);
        }
    /* One launch for the whole span costs less than one for each row. */
    move(helper, helper->near.rows + first * helper->width,
         helper->shared.rows + first * helper->width, (end - first) * helper->width);
}

device_fault helper_card_finish(struct helper_card *helper) {
    check(helper, helper->device->backend->stream_sync(helper->device, helper->stream));
    helper->use_count = 0;
    return helper->fault;
}

void helper_card_copy_row(const struct helper_card *helper, uint32_t use, float *rows) {
    size_t at = (size_t)use * helper->width;
    memcpy(rows + at, helper->shared.rows + at, helper->width * sizeof *rows);
}
