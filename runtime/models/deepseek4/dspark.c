/* Runs DSpark. Its windows hold keys that are made from the model's streams, not from its own. A
 * block, of the newest token and then noise, passes through its layers, and row i drafts the token
 * that follows position i. Only a bias on the logits tells a row what the one before it chose. */
#include "runtime/models/deepseek4/dspark.h"

#include "base/bounds.h"
#include "runtime/drafting/proposal.h"
#include "runtime/experts/moe.h"
#include "runtime/models/deepseek4/layer.h"
#include "runtime/models/models.h"

#include <math.h>

static void lay_out(struct network *network, struct workspace *workspace) {
    const struct v4_model *model = network->body;
    struct dspark *head = network->draft_body;
    struct arena *arena = &workspace->scratch;
    head->absorbed_rows = v4_absorbed_rows(network, workspace);
    head->features = arena_floats(arena, head->absorbed_rows, head->to_context.cols);
    for (size_t i = 0; i < head->tap_count; i++)
        *head->taps[i] = (struct hyper_tap){.out = step_at(head->features, i * network->width),
                                            .rows = head->absorbed_rows,
                                            .stride = head->to_context.cols};
    for (uint32_t i = 0; i < head->layer_count; i++) {
        v4_place_window(&model->shape, &head->layers[i], workspace);
        head->keys[i] = arena_floats(arena, head->absorbed_rows, model->shape.head_size);
    }
    head->scores = arena_floats(arena, head->block, 1);
    head->previous_row = arena_floats(arena, 1, head->to_bias.cols);
}

static void store_keys(const struct network *network, struct step *step) {
    const struct v4_model *model = network->body;
    const struct dspark *head = network->draft_body;
    const float *features =
        step_at(head->features, (size_t)step->first_row * head->to_context.cols);
    step_matmul(step, &head->to_context, features, step->embeddings, step->tokens);
    struct op norm =
        v4_norm(network, step->embeddings, head->context_norm, model->streams.x, step->tokens);
    step_hold(step, &norm);
    struct op op = {.kind = OP_MATMUL,
                    .matmul = {.x = model->streams.x,
                               .tokens = step->tokens,
                               .groups = 1,
                               .scale = 1,
                               .count = head->layer_count}};
    for (uint32_t i = 0; i < head->layer_count; i++)
        op.matmul.products[i] = (struct product){head->layers[i].to_kv, head->keys[i]};
    step_launch(step, &op);
    for (uint32_t i = 0; i < head->layer_count; i++)
        v4_store_rows(network, step, &head->layers[i],
                      &(struct v4_store_inputs){.kv = head->keys[i]});
}

static void absorb(const struct network *network, struct step *step) {
    const struct dspark *head = network->draft_body;
    uint32_t skipped = step->tokens - smaller(step->tokens, head->absorbed_rows);
    step->position += skipped;
    step->tokens -= skipped;
    store_keys(network, step);
    step->position -= skipped;
    step->tokens += skipped;
}

/* Leaves each row's state, before its norm, in buffers.x. The block's own keys go in the windows'
 * spare rows, where absorb() will replace them. */
static void run_block(const struct network *network, struct proposal *proposal) {
    const struct v4_model *model = network->body;
    const struct dspark *head = network->draft_body;
    ds4p_token tokens[MOST_DRAFTS];
    for (uint32_t i = 0; i < head->block; i++) tokens[i] = i ? head->noise : proposal->newest;
    proposal_embed(proposal, tokens, head->block);
    struct combine_op mixture = {0};
    for (uint32_t i = 0; i < head->layer_count; i++) {
        const struct v4_layer *layer = &head->layers[i];
        hyper_mix(&model->streams, proposal->step, &layer->connections.before_mixer,
                  i == 0 ? V4_MIX_FIRST : V4_MIX_MIDDLE, &mixture);
        v4_start_layer(network, proposal->step, layer, network->layers + i);
        mixture = step_finish_experts(proposal->step, proposal->step->embeddings);
    }
    hyper_mix(&model->streams, proposal->step, &head->before_head, V4_MIX_LAST, &mixture);
    proposal->step->ids = NULL;
}

/* The proposal's shared memory starts with a row of `previous`, and has these after it. */
static float *host_scores(const struct dspark *head, const struct proposal *proposal) {
    return step_at(proposal->shared, head->to_bias.cols);
}

/* Queues the parts of the logits and confidences that depend on no choice. */
static void score_rows(const struct network *network, struct proposal *proposal) {
    const struct v4_model *model = network->body;
    const struct dspark *head = network->draft_body;
    struct step *step = proposal->step;
    struct matrix to_score = {
        .data = head->confidence, .type = TYPE_F32, .rows = 1, .cols = network->width};
    step_matmul(step, &to_score, model->streams.x, head->scores, step->tokens);
    step_move(step, head->scores, host_scores(head, proposal), step->tokens);
    struct op norm = v4_norm(network, model->streams.x, head->norm, step->embeddings, step->tokens);
    step_hold(step, &norm);
    step_matmul(step, &model->to_logits, step->embeddings, proposal->logits, step->tokens);
}

/* Once score_rows() has been waited for, and the row's previous token has been read. */
static float confidence_of(const struct network *network, const struct proposal *proposal,
                           uint32_t row) {
    const struct dspark *head = network->draft_body;
    if (!proposal->step->device || !step_ok(proposal->step)) return 0;
    float score = host_scores(head, proposal)[row];
    for (uint32_t i = 0; i < head->to_bias.cols; i++)
        score += head->host_confidence[network->width + i] * proposal->shared[i];
    return 1 / (1 + expf(-score));
}

static ds4p_token choose(const struct network *network, struct proposal *proposal, uint32_t row) {
    const struct dspark *head = network->draft_body;
    float *logits = step_at(proposal->logits, (size_t)row * network->vocabulary);
    step_move(proposal->step, proposal->shared, head->previous_row, head->to_bias.cols);
    step_launch(proposal->step, &(struct op){.kind = OP_MATMUL,
                                             .matmul = {.x = head->previous_row,
                                                        .tokens = 1,
                                                        .groups = 1,
                                                        .scale = 1,
                                                        .accumulate = true,
                                                        .count = 1,
                                                        .products = {{head->to_bias, logits}}}});
    return proposal_choose(proposal, row).token;
}

static void propose(struct proposal *proposal) {
    const struct network *network = proposal->network;
    const struct dspark *head = network->draft_body;
    struct step *step = proposal->step;
    run_block(network, proposal);
    step->tokens = smaller(step->tokens, proposal->draft->most);
    score_rows(network, proposal);
    ds4p_token token = proposal->newest;
    for (uint32_t row = 0; row < step->tokens && step_ok(step); row++) {
        proposal_read_row(proposal, head->previous, token, proposal->shared);
        if (row > 0 && !draft_wants(proposal->draft, confidence_of(network, proposal, row))) return;
        token = choose(network, proposal, row);
        if (!draft_add(proposal->draft, token, confidence_of(network, proposal, row))) return;
    }
}

#define DSPARK_HEAD(model)                                                                         \
    {.name = "DSpark",                                                                             \
     .architecture = &model##_architecture,                                                        \
     .is_in = dspark_is_for_##model,                                                               \
     .describe = dspark_describe,                                                                  \
     .lay_out = lay_out,                                                                           \
     .absorb = absorb,                                                                             \
     .propose = propose}

const struct draft_head deepseek4_dspark_head = DSPARK_HEAD(deepseek4);
const struct draft_head deepseek41_dspark_head = DSPARK_HEAD(deepseek41);
