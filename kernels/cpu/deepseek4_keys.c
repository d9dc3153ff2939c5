/* Pooling blocks of positions, and storing keys, as separate steps. */
#include "kernels/cpu/deepseek4_rows.h"
#include "kernels/cpu/operations.h"

static void store_key(void *context, uint32_t index) {
    const struct v4_key_op *op = context;
    uint32_t size = op->rows.size, row = op->first + index;
    const float *x = op->x + (size_t)index * size;
    float key[V4_MAX_HEAD_SIZE], sum = 0;
    for (uint32_t i = 0; op->bias && i < size; i++) sum += x[i];
    for (uint32_t i = 0; i < size; i++) key[i] = x[i] - sum / (float)size;
    if (op->norm) normalise_row(key, op->norm, size, op->epsilon, key);
    for (uint32_t i = 0; op->bias && i < size; i++) key[i] += op->bias[i];
    struct v4_rotation rotation;
    v4_rotation_at(&rotation, &op->rows, op->frequencies, row * op->ratio);
    v4_rotate(&rotation, V4_FORWARD, key);
    v4_store_row(&op->rows, row, key);
}

void cpu_v4_key(struct pool *pool, const struct op *op) {
    pool_run(pool, op->v4_key.count, store_key, (void *)&op->v4_key);
}

static void pool_block(void *context, uint32_t index) {
    const struct block_pool_op *op = context;
    for (uint32_t channel = 0; channel < op->size; channel++)
        block_pool_channel(op, index, channel);
}

void cpu_block_pool(struct pool *pool, const struct op *op) {
    uint32_t blocks = block_pool_count(&op->block_pool);
    pool_run(pool, blocks > 0 ? blocks : 1, pool_block, (void *)&op->block_pool);
}
