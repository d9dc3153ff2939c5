/* Gating the heads that attention and the delta net give. */
#include "kernels/cpu/operations.h"

enum { TASK_HEADS = 16 };

static void gate_heads(void *context, uint32_t index) {
    const struct gate_op *op = context;
    size_t first = (size_t)index * TASK_HEADS, count = task_items(op->heads, first, TASK_HEADS);
    for (size_t head = first; head < first + count; head++) {
        const float *x = op->x + head * op->head_size;
        float *out = (op->out ? op->out : op->x) + head * op->head_size;
        const float *gates = op->gates + head * op->gate_stride;
        if (op->norm) {
            normalise_row(x, op->norm, op->head_size, op->epsilon, out);
            x = out;
        }
        for (uint32_t i = 0; i < op->head_size; i++)
            out[i] = x[i] * (sigmoid(gates[i]) * (op->curve == GATE_SILU ? gates[i] : 1));
    }
}

void cpu_gate(struct pool *pool, const struct op *op) {
    pool_run(pool, tasks_for(op->gate.heads, TASK_HEADS), gate_heads, (void *)&op->gate);
}
