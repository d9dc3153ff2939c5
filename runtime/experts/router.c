#include "runtime/experts/router.h"

#include "runtime/experts/choice.h"
#include "runtime/experts/moe.h"

static void choose(struct step *step, uint32_t index, const float *logits, uint32_t *ids,
                   float *weights, struct move_op beside) {
    const struct network *network = step->moe->network;
    const struct moe_layer *layer = &network->moe[index];
    step_launch(step, &(struct op){.kind = OP_ROUTE,
                                   .route = {.logits = logits,
                                             .bias = layer->bias,
                                             .forced = forced_choice(&step->moe->forced, index),
                                             .ids = ids,
                                             .weights = weights,
                                             .tokens = step->tokens,
                                             .experts = layer->count,
                                             .top_k = network->top_k,
                                             .scoring = layer->scoring,
                                             .normalise = layer->normalise,
                                             .scale = layer->weight_scale,
                                             .beside = beside}});
}

/* In decoding the host watches a GPU's choice arrive, which it sees well before the event. */
static bool watches_choice(const struct step *step) {
    return step->device && step->device->info.kind != DEVICE_CPU &&
           step->tokens <= DECODE_MAX_TOKENS;
}

static void route(struct step *step, uint32_t index, const float *x) {
    struct moe *moe = step->moe;
    const struct network *network = moe->network;
    struct lookahead *lookahead = &moe->lookahead;
    struct move_op to_host = {0};
    if (remote_experts_allowed(&moe->remote, step))
        to_host = (struct move_op){x, moe->remote.x, (size_t)step->tokens * network->width};

    bool guessing = lookahead_wants_guess(lookahead, index);
    struct op scores = {.kind = OP_MATMUL,
                        .matmul = {.x = x,
                                   .tokens = step->tokens,
                                   .groups = 1,
                                   .scale = 1,
                                   .count = 1,
                                   .products = {{network->moe[index].router, moe->logits}},
                                   .biases = {network->moe[index].router_bias}}};
    if (guessing) {
        scores.matmul.biases[scores.matmul.count] = network->moe[index + 1].router_bias;
        scores.matmul.products[scores.matmul.count++] =
            (struct product){network->moe[index + 1].router, lookahead->logits};
    }
    if (network->moe[index].shared_gate.rows > 0)
        scores.matmul.products[scores.matmul.count++] =
            (struct product){network->moe[index].shared_gate, moe->shared_gates};
    step_launch(step, &scores);
    if (watches_choice(step)) choice_expect(moe->chosen, step->tokens * network->top_k);
    choose(step, index, moe->logits, moe->chosen, moe->weights, to_host);
    if (guessing)
        choose(step, index + 1, lookahead->logits, lookahead->predicted, lookahead->weights,
               (struct move_op){0});
    if (step->device && step_ok(step))
        step_check(step,
                   step->device->backend->event_record(step->device, moe->routed, step->stream));
}

static void run_shared_expert(struct step *step, const struct moe_layer *layer, const float *x) {
    const struct matrix *parts = layer->shared;
    step_launch(step,
                &(struct op){.kind = OP_EXPERTS,
                             .experts = {.x = x,
                                         .out = step->moe->shared_rows,
                                         .tokens = step->tokens,
                                         .top_k = 1,
                                         .width = parts[PART_GATE].cols,
                                         .hidden = parts[PART_GATE].rows,
                                         .gate_type = parts[PART_GATE].type,
                                         .up_type = parts[PART_UP].type,
                                         .down_type = parts[PART_DOWN].type,
                                         .gate_planar = parts[PART_GATE].planar,
                                         .up_planar = parts[PART_UP].planar,
                                         .down_planar = parts[PART_DOWN].planar,
                                         .limit = layer->shared_limit,
                                         .job_count = 1,
                                         .jobs = {{.gate = parts[PART_GATE].data,
                                                   .up = parts[PART_UP].data,
                                                   .down = parts[PART_DOWN].data,
                                                   .count = step->tokens,
                                                   .gate_scaling = parts[PART_GATE].scaling,
                                                   .up_scaling = parts[PART_UP].scaling,
                                                   .down_scaling = parts[PART_DOWN].scaling}}}});
}

void router_start(struct step *step, uint32_t layer, const float *x) {
    const struct moe_layer *weights = &step->moe->network->moe[layer];
    route(step, layer, x);
    if (weights->shared[PART_GATE].rows > 0) run_shared_expert(step, weights, x);
}

void router_await_choice(struct step *step) {
    const struct moe *moe = step->moe;
    if (step_ok(step) && watches_choice(step))
        step_check(step, choice_await(moe->chosen, step->tokens * moe->network->top_k, step->device,
                                      moe->routed));
    else
        router_await_all(step);
}

void router_await_all(struct step *step) {
    if (step_ok(step))
        step_check(step, step->device->backend->event_sync(step->device, step->moe->routed));
}
