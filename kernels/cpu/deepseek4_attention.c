/* DeepSeek V4's attention. A task takes several heads, which share the work of loading rows. */
#include "kernels/cpu/deepseek4_rows.h"
#include "kernels/cpu/operations.h"
#include "kernels/cpu/softmax.h"

enum { TASK_HEADS = 8, BLOCK_ROWS = 16 };

struct v4_attention {
    const struct v4_attention_op *op;
    const struct cpu_kernels *kernels;
};

/* The rows that one token attends to: those of its window, then compressed ones. */
struct visible_rows {
    uint32_t token, run, window_first, window_count, count;
};

static struct visible_rows visible_to(const struct v4_attention_op *op, size_t token) {
    uint32_t seen = op->position + token + 1;
    uint32_t window_end = op->is_block ? op->position + op->tokens : seen;
    uint32_t in_window = window_end < op->span ? window_end : op->span;
    uint32_t run = op->run ? op->run : 1;
    return (struct visible_rows){token, run, window_end - in_window, in_window,
                                 in_window + v4_compressed_count(op, token, run)};
}

static void load_visible(const struct v4_attention_op *op, const struct visible_rows *visible,
                         uint32_t index, float *key) {
    if (index < visible->window_count) {
        v4_load_row(&op->window, visible->window_first + index, key);
    } else {
        index -= visible->window_count;
        v4_load_row(&op->compressed, v4_compressed_row(op, visible->token, visible->run, index),
                    key);
    }
}

static void gather(const struct v4_attention *attention, uint32_t token, const float *queries,
                   struct running_softmax *softmaxes, uint32_t heads) {
    const struct v4_attention_op *op = attention->op;
    struct visible_rows visible = visible_to(op, token);
    float keys[BLOCK_ROWS][V4_MAX_HEAD_SIZE], scale = v4_attention_scale(op);
    struct cache_rows block = {
        .data = keys, .stride = sizeof *keys, .type = TYPE_F32, .size = op->window.size};
    for (uint32_t first = 0; first < visible.count; first += BLOCK_ROWS) {
        block.count = task_items(visible.count, first, BLOCK_ROWS);
        for (uint32_t i = 0; i < block.count; i++) load_visible(op, &visible, first + i, keys[i]);
        for (size_t h = 0; h < heads; h++) {
            float scores[BLOCK_ROWS];
            attention->kernels->score(&block, queries + h * block.size, scores);
            softmax_weigh(&softmaxes[h], &block, scale, scores);
            attention->kernels->blend(&block, scores, softmaxes[h].sum);
        }
    }
}

static void attend_heads(void *context, uint32_t index) {
    const struct v4_attention *attention = context;
    const struct v4_attention_op *op = attention->op;
    uint32_t token = index % op->tokens, first = index / op->tokens * TASK_HEADS;
    size_t heads = task_items(op->heads, first, TASK_HEADS), size = op->window.size;
    float *queries = op->q + ((size_t)token * op->heads + first) * size;
    struct v4_rotation rotation;
    v4_rotation_at(&rotation, &op->window, op->frequencies, op->position + token);

    struct running_softmax softmaxes[TASK_HEADS];
    for (size_t h = 0; h < heads; h++) {
        float *query = queries + h * size;
        if (!op->keeps_lengths) normalise_row(query, NULL, size, op->epsilon, query);
        v4_rotate(&rotation, V4_FORWARD, query);
        /* The sink is a score whose value is zero. */
        softmaxes[h] = (struct running_softmax){
            .peak = op->sinks ? op->sinks[first + h] : -INFINITY, .total = 1};
    }
    gather(attention, token, queries, softmaxes, heads);
    for (size_t h = 0; h < heads; h++) {
        float *result = queries + h * size;
        for (size_t i = 0; i < size; i++) result[i] = softmaxes[h].sum[i] / softmaxes[h].total;
        v4_rotate(&rotation, V4_BACK, result);
    }
}

void cpu_v4_attention(struct pool *pool, const struct cpu_kernels *kernels, const struct op *op) {
    struct v4_attention attention = {&op->v4_attention, kernels};
    uint32_t tasks = attention.op->tokens * tasks_for(attention.op->heads, TASK_HEADS);
    pool_run(pool, tasks, attend_heads, &attention);
}
