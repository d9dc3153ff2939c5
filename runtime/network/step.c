#include "runtime/network/step.h"

#include "base/bounds.h"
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
    for (uint32_t layer = 0; layer <= step_layers(step, network); layer++)
        network->architecture->forward(network, step, layer);
}

void step_absorb(struct step *step, const struct network *network) {
    for (uint32_t i = 0; network->draft_head && !step->is_shallow && i < step_spans(step); i++) {
        struct token_span span = step_span(step, i);
        struct step alone = *step;
        alone.company = NULL;
        alone.first_row = span.first;
        alone.tokens = span.tokens;
        alone.position = span.position;
        alone.place = span.place;
        alone.embeddings += (size_t)span.first * network->width;
        alone.host_embeddings += (size_t)span.first * network->width;
        network->draft_head->absorb(network, &alone);
        step_release(&alone);
        step->held = 0;
        step->error = alone.error;
    }
}

void step_matmul(struct step *step, const struct matrix *weights, const float *x, float *out,
                 uint32_t tokens) {
    struct op op = products_of(x, tokens);
    add_product(&op, weights, out);
    step_launch(step, &op);
}

void step_matmul_rows(struct step *step, const struct matrix *weights, const float *x, float *out,
                      size_t rows) {
    size_t most = step->arithmetic == ARITHMETIC_DECODE ? DECODE_MAX_TOKENS : rows;
    for (size_t first = 0; first < rows; first += most)
        step_matmul(step, weights, step_at((float *)x, first * weights->cols),
                    step_at(out, first * weights->rows), smaller(rows - first, most));
}

void step_hold_swiglu(struct step *step, const struct matrix parts[EXPERT_PARTS], float limit,
                      const float *x, float *hidden) {
    step_hold(step, &(struct op){.kind = OP_EXPERTS,
                                 .experts = {.x = x,
                                             .out = hidden,
                                             .tokens = step->tokens,
                                             .top_k = 1,
                                             .width = parts[PART_GATE].cols,
                                             .hidden = parts[PART_GATE].rows,
                                             .gate_type = parts[PART_GATE].type,
                                             .up_type = parts[PART_UP].type,
                                             .gate_planar = parts[PART_GATE].planar,
                                             .up_planar = parts[PART_UP].planar,
                                             .limit = limit,
                                             .ends_at_hidden = true,
                                             .job_count = 1,
                                             .jobs = {{.gate = parts[PART_GATE].data,
                                                       .up = parts[PART_UP].data,
                                                       .count = step->tokens,
                                                       .gate_scaling = parts[PART_GATE].scaling,
                                                       .up_scaling = parts[PART_UP].scaling}}}});
}

void step_move(struct step *step, const float *from, float *to, size_t count) {
    step_launch(step, &(struct op){.kind = OP_MOVE, .move = {from, to, count}});
}

void step_keep_in_ring(struct step *step, struct token_span span, float *rows, size_t width,
                       float *ring, uint32_t ring_rows) {
    for (uint32_t first = less(span.tokens, ring_rows), count; first < span.tokens;
         first += count) {
        uint32_t place = (span.position + first) % ring_rows;
        count = smaller(span.tokens - first, ring_rows - place);
        step_move(step, step_at(rows, (span.first + first) * width),
                  step_at(state_at(span.place, ring), place * width), count * width);
    }
}

void step_store_keys(struct step *step, struct v4_key_op keys) {
    if (keys.count > 0) step_launch(step, &(struct op){.kind = OP_V4_KEY, .v4_key = keys});
}
