#include "kernels/ops.h"

/* Room for a backend to align and pad the arrays that it keeps in scratch. */
enum { SCRATCH_SLACK = 4096 };

/* Activations rounded to int8 with their scales and sums, or to halves. */
static size_t rounded_bytes(size_t rows, size_t cols) {
    return rows * cols * 2 + SCRATCH_SLACK;
}

static size_t experts_scratch_bytes(const struct experts_op *op) {
    size_t uses = (size_t)op->tokens * op->top_k;
    return rounded_bytes(op->tokens, op->width) + uses * op->hidden * sizeof(float) +
           rounded_bytes(uses, op->hidden);
}

size_t op_scratch_bytes(const struct op *op) {
    switch (op->kind) {
    case OP_MATMUL:
        return rounded_bytes(op->matmul.tokens,
                             (size_t)op->matmul.groups * op->matmul.products[0].weights.cols);
    case OP_EXPERTS:
        return experts_scratch_bytes(&op->experts);
    default:
        return 0;
    }
}
