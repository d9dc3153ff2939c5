#include "runtime/drafting/proposal.h"

#include "runtime/experts/moe.h"
#include "runtime/file/tensor_floats.h"
#include "runtime/network/embeddings.h"

void proposal_embed(struct proposal *proposal, const ds4p_token *tokens, uint32_t count) {
    struct step *step = proposal->step;
    step->tokens = count;
    step->ids = tokens;
    if (step->device) step_embed(step, proposal->network, proposal->host_embeddings);
}

void proposal_read_row(struct proposal *proposal, const struct file_tensor *table, uint32_t row,
                       float *shared) {
    struct step *step = proposal->step;
    if (step->device && step_ok(step))
        tensor_read_floats(proposal->network->file, table, row * table->shape[0], table->shape[0],
                           shared, &step->error);
}

void proposal_wait(struct proposal *proposal) {
    if (proposal->step->device) moe_finish(proposal->step);
}

struct likeliest proposal_choose(struct proposal *proposal, uint32_t row) {
    struct step *step = proposal->step;
    uint32_t count = proposal->network->vocabulary;
    struct likeliest *found = proposal->peak;
    struct peak_op peak = {.logits = step_at(proposal->logits, (size_t)row * count),
                           .count = count,
                           .id = found ? (uint32_t *)&found->token : NULL,
                           .probability = found ? &found->probability : NULL};
    step_launch(step, &(struct op){.kind = OP_PEAK, .peak = peak});
    proposal_wait(proposal);
    return found && step_ok(step) ? *found : (struct likeliest){0};
}

void proposal_chain(struct proposal *proposal, predict_next *predict) {
    const struct network *network = proposal->network;
    struct step *step = proposal->step;
    struct likeliest next = {.token = proposal->newest};
    do {
        uint32_t row = proposal->draft->count;
        proposal_embed(proposal, &next.token, 1);
        predict(network, step, row == 0,
                step_at(proposal->logits, (size_t)row * network->vocabulary));
        next = proposal_choose(proposal, row);
        step->position++;
    } while (draft_add(proposal->draft, next.token, next.probability) && step_ok(step));
    step->ids = NULL;
}
