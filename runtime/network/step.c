#include "runtime/network/step.h"

#include "base/error.h"

void step_check(struct step *step, device_fault fault) {
    if (step_ok(step)) check_device(fault, &step->error);
}

void step_release(struct step *step) {
    if (step_ok(step) && step->held > 0)
        step_check(step, device_launch_chain(step->device, step->stream, step->chain, step->held));
    step->held = 0;
}

void step_hold(struct step *step, struct op *op) {
    if (!step_ok(step)) return;
    op->arithmetic = step->arithmetic;
    op->scratch = step->scratch;
    if (step->device) {
        if (step->held == STEP_MAX_CHAIN) step_release(step);
        step->chain[step->held++] = *op;
        return;
    }
    step->operations++;
    size_t bytes = op_scratch_bytes(op);
    if (bytes > step->scratch_needed) step->scratch_needed = bytes;
}

void step_launch(struct step *step, struct op *op) {
    step_hold(step, op);
    step_release(step);
}

void step_forward(struct step *step, const struct network *network) {
    for (uint32_t layer = 0; layer <= network->layers; layer++)
        network->architecture->forward(network, step, layer);
}

void step_matmul(struct step *step, const struct matrix *weights, const float *x, float *out,
                 uint32_t tokens) {
    step_launch(step, &(struct op){.kind = OP_MATMUL,
                                   .matmul = {.x = x,
                                              .tokens = tokens,
                                              .groups = 1,
                                              .scale = 1,
                                              .count = 1,
                                              .products = {{*weights, out}}}});
}

void step_move(struct step *step, const float *from, float *to, size_t count) {
    step_launch(step, &(struct op){.kind = OP_MOVE, .move = {from, to, count}});
}
