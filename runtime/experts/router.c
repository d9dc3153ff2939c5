#include "runtime/experts/router.h"

#include "runtime/experts/moe.h"

static struct op choice_of(const struct step *step, uint32_t index, const float *logits,
                           uint32_t *ids, float *weights) {
    const struct network *network = step->moe->network;
    const struct moe_layer *layer = &network->moe[index];
    return (struct op){.kind = OP_ROUTE,
                       .route = {.logits = logits,
                                 .bias = layer->bias,
                                 .forced = forced_choice(&step->moe->forced, index),
                                 .ids = ids,
                                 .weights = weights,
                                 .tokens = step->tokens,
                                 .experts = layer->count,
                                 .top_k = layer->top_k,
                                 .scoring = layer->scoring,
                                 .normalise = layer->normalise,
                                 .scale = layer->weight_scale}};
}

/* In decoding the host watches a GPU's words arrive. It sees them well before an event, and an
 * event would keep the next kernel from starting early. */
static bool watches_choice(const struct step *step) {
    return step->device && step->device->info.kind != DEVICE_CPU &&
           step->tokens <= DECODE_MAX_TOKENS;
}

static void hold_scores(struct step *step, uint32_t index, const float *x, bool guessing) {
    struct moe *moe = step->moe;
    const struct network *network = moe->network;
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
            (struct product){network->moe[index + 1].router, moe->lookahead.logits};
    }
    if (network->moe[index].shared_gate.rows > 0)
        scores.matmul.products[scores.matmul.count++] =
            (struct product){network->moe[index].shared_gate, moe->shared_gates};
    step_hold(step, &scores);
}

static void hold_choices(struct step *step, uint32_t index, const float *x, bool guessing) {
    struct moe *moe = step->moe;
    struct lookahead *lookahead = &moe->lookahead;
    uint32_t uses = step->tokens * moe_top_k(moe);
    bool watches = watches_choice(step);
    moe->awaited = (struct awaited){0};
    if (watches) choice_expect(&moe->awaited, moe->chosen, uses);

    struct op op = choice_of(step, index, moe->logits, moe->chosen, moe->weights);
    if (remote_experts_allowed(&moe->remote, step)) {
        op.route.beside =
            (struct move_op){x, moe->remote.x, (size_t)step->tokens * moe->network->width};
        op.route.moved = watches ? moe->moved : NULL;
    }
    resident_prepare(step, index, &op.route);
    if (op.route.moved) choice_expect(&moe->awaited, op.route.moved, step->tokens);
    step_hold(step, &op);
    if (!guessing) return;
    if (watches) choice_expect(&moe->awaited, lookahead->predicted, uses);
    op = choice_of(step, index + 1, lookahead->logits, lookahead->predicted, lookahead->weights);
    step_hold(step, &op);
}

/* The last product is left for the routed experts to take along, if it is like theirs, and if they
 * are a single token's or need not wait for the host. */
static void finish_shared(struct step *step, const struct moe_layer *layer) {
    struct moe *moe = step->moe;
    const struct matrix *down = &layer->shared[PART_DOWN];
    struct op op = {.kind = OP_MATMUL,
                    .matmul = {.x = moe->shared_hidden,
                               .tokens = step->tokens,
                               .groups = 1,
                               .scale = 1,
                               .count = 1,
                               .products = {{*down, moe->shared_rows}}}};
    bool joins = (step->tokens == 1 || moe->resident.stamp) && watches_choice(step) &&
                 down->cols == layer->hidden &&
                 type_is_palette(down->type) == type_is_palette(layer->experts[PART_DOWN]->type);
    (joins ? step_hold : step_launch)(step, &op);
}

uint32_t router_shared_hidden(const struct network *network) {
    uint32_t most = 0;
    for (uint32_t layer = 0; layer < network->paged_layers; layer++) {
        uint32_t hidden = network->moe[layer].shared[PART_GATE].rows;
        if (hidden > most) most = hidden;
    }
    return most;
}

void router_start(struct step *step, uint32_t layer, const float *x) {
    struct moe *moe = step->moe;
    const struct moe_layer *weights = &moe->network->moe[layer];
    bool guessing = lookahead_wants_guess(&moe->lookahead, layer);
    hold_scores(step, layer, x, guessing);
    hold_choices(step, layer, x, guessing);
    if (step->device && !watches_choice(step)) {
        step_release(step);
        if (step_ok(step))
            step_check(
                step, step->device->backend->event_record(step->device, moe->routed, step->stream));
    }
    bool has_shared = weights->shared[PART_GATE].rows > 0;
    if (has_shared)
        step_hold_swiglu(step, weights->shared, weights->shared_limit, x, moe->shared_hidden);
    step_release(step);
    if (has_shared) finish_shared(step, weights);
}

static void await_lists(struct step *step, uint32_t lists) {
    struct moe *moe = step->moe;
    struct device *device = step->device;
    if (!step_ok(step)) return;
    step_check(step, watches_choice(step)
                         ? choice_await(&moe->awaited, lists, device, step->stream, moe->routed)
                         : device->backend->event_sync(device, moe->routed));
}

void router_await_choice(struct step *step) {
    await_lists(step, 1);
}

void router_await_all(struct step *step) {
    await_lists(step, step->moe->awaited.count);
}
