#include "runtime/buffers.h"

#include "base/bounds.h"
#include "runtime/drafting/proposal.h"

/* A row of logits is half a megabyte, so a prompt's are taken a few at a time. */
enum { MOST_LOGIT_ROWS = OWN_BATCH };

void buffers_place(struct buffers *buffers, struct network *network, struct moe *moe, void *state,
                   void *scratch, void *shared) {
    struct workspace *workspace = &buffers->workspace;
    workspace->state =
        (struct state_layout){.arena.base = state, .regions = workspace->state.regions};
    workspace->scratch = (struct arena){.base = scratch};
    buffers->shared = (struct arena){.base = shared};

    workspace->journal =
        (struct arena){.base = arena_take(&workspace->scratch, buffers->journal_bytes)};
    network->architecture->lay_out(network, workspace);
    workspace->state.of_model = state_tally(&workspace->state);
    if (network->draft_head) network->draft_head->lay_out(network, workspace);
    buffers->journal_bytes = workspace->journal.used;
    buffers->undo = workspace->drafts && !buffers->is_twin
                        ? arena_take(&workspace->scratch, workspace->state.undo_bytes)
                        : NULL;
    moe_lay_out(moe, network, workspace->batch, buffers->largest_batch, &workspace->scratch,
                &buffers->shared);
    buffers->embeddings = arena_floats(&workspace->scratch, workspace->batch, network->width);
    buffers->logits = arena_floats(&workspace->scratch, buffers->logit_rows, network->vocabulary);
    buffers->op_scratch = arena_take(&workspace->scratch, buffers->op_scratch_bytes);
    buffers->host_embeddings =
        arena_floats(&buffers->shared, buffers->largest_batch, network->width);
    buffers->host_table_rows = arena_floats(&buffers->shared, buffers->largest_batch,
                                            network->tables.count * ngram_floats(&network->tables));
    buffers->host_logits = arena_floats(&buffers->shared, buffers->logit_rows, network->vocabulary);
}

/* A step that ends the context, where operations ask for the most scratch. */
static struct step dry_run(const struct buffers *buffers, const struct network *network,
                           struct moe *moe, uint32_t tokens, enum arithmetic arithmetic) {
    struct step step = {.tokens = tokens,
                        .position = buffers->workspace.context - tokens,
                        .arithmetic = arithmetic,
                        .moe = moe};
    step_forward(&step, network);
    network->architecture->head(network, &step, 0, smaller(tokens, buffers->logit_rows), NULL);
    if (network->draft_head) network->draft_head->absorb(network, &step);
    return step;
}

static size_t proposal_scratch_bytes(const struct buffers *buffers, const struct network *network,
                                     struct moe *moe) {
    if (!network->draft_head) return 0;
    struct step step = {
        .tokens = 1, .position = buffers->workspace.context - MOST_DRAFTS, .moe = moe};
    step.arithmetic = buffers->workspace.no_rounding ? ARITHMETIC_FLOAT : ARITHMETIC_DECODE;
    struct calibration unproven = {0};
    struct draft draft = {.most = MOST_DRAFTS, .calibration = &unproven};
    network->draft_head->propose(
        &(struct proposal){.network = network, .step = &step, .draft = &draft});
    return step.scratch_needed;
}

void buffers_measure(struct buffers *buffers, struct network *network, struct workspace wanted) {
    uint32_t batch = wanted.batch;
    buffers->workspace = wanted;
    buffers->largest_batch = batch;
    buffers->logit_rows = smaller(batch, MOST_LOGIT_ROWS);
    struct moe moe = {0};
    buffers_place(buffers, network, &moe, NULL, NULL, NULL);

    struct step prompt = dry_run(buffers, network, &moe, batch,
                                 wanted.no_rounding ? ARITHMETIC_FLOAT : ARITHMETIC_MATRIX);
    struct step decode =
        dry_run(buffers, network, &moe, smaller(batch, DECODE_MAX_TOKENS), ARITHMETIC_DECODE);
    buffers->op_scratch_bytes = larger(larger(prompt.scratch_needed, decode.scratch_needed),
                                       proposal_scratch_bytes(buffers, network, &moe));
    buffers->decode_operations = decode.operations;
    buffers_place(buffers, network, &moe, NULL, NULL, NULL);
}

size_t buffers_resize(struct buffers *buffers, struct network *network, uint32_t batch) {
    struct workspace *workspace = &buffers->workspace;
    struct buffers sized = {0};
    buffers_measure(&sized, network,
                    (struct workspace){.context = workspace->context,
                                       .batch = batch,
                                       .no_rounding = workspace->no_rounding,
                                       .drafts = workspace->drafts});
    workspace->batch = batch;
    buffers->op_scratch_bytes = sized.op_scratch_bytes;
    return sized.workspace.scratch.used;
}
