#include "runtime/drafting/proposal.h"

#include "runtime/experts/moe.h"
#include "runtime/file/tensor_floats.h"
#include "runtime/network/embeddings.h"

#include <math.h>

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
    size_t count = proposal->network->vocabulary, best = 0;
    float *logits = proposal->peak, total = 0;
    step_move(step, step_at(proposal->logits, row * count), logits, count);
    proposal_wait(proposal);
    if (!step->device || !step_ok(step)) return (struct likeliest){0};
    for (size_t i = 1; i < count; i++)
        if (logits[i] > logits[best]) best = i;
    for (size_t i = 0; i < count; i++) total += expf(logits[i] - logits[best]);
    return (struct likeliest){(ds4p_token)best, 1 / total};
}
