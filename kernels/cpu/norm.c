#include "kernels/cpu/operations.h"

/* Independent sums, which the compiler can keep in vectors. */
enum { PARTIAL_SUMS = 16 };

static float sum_of_squares(const float *x, size_t count) {
    float partial[PARTIAL_SUMS] = {0}, sum = 0;
    for (; count >= PARTIAL_SUMS; count -= PARTIAL_SUMS, x += PARTIAL_SUMS)
        for (int i = 0; i < PARTIAL_SUMS; i++) partial[i] += x[i] * x[i];
    for (int i = 0; i < PARTIAL_SUMS; i++) sum += partial[i];
    for (size_t i = 0; i < count; i++) sum += x[i] * x[i];
    return sum;
}

float inverse_rms(const float *x, uint32_t cols, float epsilon) {
    return 1 / sqrtf(sum_of_squares(x, cols) / (float)cols + epsilon);
}

void normalise_row(const float *x, const float *weight, uint32_t cols, float epsilon, float *out) {
    float scale = inverse_rms(x, cols, epsilon);
    for (uint32_t i = 0; i < cols; i++) out[i] = weight ? x[i] * scale * weight[i] : x[i] * scale;
}

static void norm_task(void *context, uint32_t row) {
    const struct rms_norm_op *op = context;
    normalise_row(op->x + (size_t)row * op->cols, op->weight, op->cols, op->epsilon,
                  op->out + (size_t)row * (op->cols + op->out_gap));
}

void cpu_rms_norm(struct pool *pool, const struct op *op) {
    pool_run(pool, op->rms_norm.rows, norm_task, (void *)&op->rms_norm);
}
