/* Filling DeepSeek V4's window, and compressing blocks of positions into rows. */
#include "kernels/cpu/deepseek4_rows.h"
#include "kernels/cpu/operations.h"

static void store_key(const struct v4_store_op *op, const struct v4_rows *rows, uint32_t row,
                      uint32_t position, const float *x, const float *norm) {
    float key[V4_MAX_HEAD_SIZE];
    normalise_row(x, norm, rows->size, op->epsilon, key);
    struct v4_rotation rotation;
    v4_rotation_at(&rotation, rows, op->frequencies, position);
    v4_rotate(&rotation, V4_FORWARD, key);
    v4_store_row(rows, row, key);
}

static void store_token(const struct v4_store_op *op, size_t token) {
    uint32_t position = op->position + token;
    store_key(op, &op->window, position, position, op->kv + token * op->window.size, op->kv_norm);
}

/* Gives a row whatever the step holds of its positions. */
static void advance_row(const struct v4_store_op *op, const struct v4_compressor *compressor,
                        uint32_t row) {
    size_t size = compressor->rows.size, stride = compressor->overlap ? 2 * size : size;
    uint32_t ratio = compressor->ratio, block = row * ratio, step_end = op->position + op->tokens;
    uint32_t start = compressor->overlap && row > 0 ? block - ratio : block, end = block + ratio;
    struct v4_pool *pools = compressor->pools + row % 2 * size;
    if (start >= op->position)
        for (size_t i = 0; i < size; i++) pools[i] = v4_pool_empty();

    for (uint32_t t = start > op->position ? start : op->position; t < end && t < step_end; t++) {
        size_t half = t < block ? 0 : stride - size, at = (t - op->position) * stride + half;
        const float *bias = compressor->bias + t % ratio * stride + half;
        for (size_t i = 0; i < size; i++)
            v4_pool_add(&pools[i], compressor->values[at + i], compressor->gates[at + i] + bias[i]);
    }
    if (end > step_end) return;

    float means[V4_MAX_HEAD_SIZE];
    for (size_t i = 0; i < size; i++) means[i] = v4_pool_mean(&pools[i]);
    store_key(op, &compressor->rows, row, block, means, compressor->norm);
}

/* Only rows of one parity share a pool, so a task takes those. */
static void advance_rows(const struct v4_store_op *op, const struct v4_compressor *compressor,
                         uint32_t skipped) {
    uint32_t last = (op->position + op->tokens - 1) / compressor->ratio + compressor->overlap;
    for (uint32_t row = op->position / compressor->ratio + skipped; row <= last; row += 2)
        advance_row(op, compressor, row);
}

static void store_task(void *context, uint32_t index) {
    const struct v4_store_op *op = context;
    if (index < 2 * op->compressor_count)
        advance_rows(op, &op->compressors[index / 2], index % 2);
    else
        store_token(op, index - 2 * op->compressor_count);
}

void cpu_v4_store(struct pool *pool, const struct op *op) {
    const struct v4_store_op *store = &op->v4_store;
    pool_run(pool, 2 * store->compressor_count + store->tokens, store_task, (void *)store);
}
