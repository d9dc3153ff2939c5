/* DeepSeek V4's hyper-connections. */
#include "kernels/cpu/operations.h"
#include "kernels/deepseek4_math.h"

#include <string.h>

enum { MERGE_COLUMNS = 64 };

struct mix {
    const struct v4_mix_op *op;
    const struct cpu_kernels *kernels;
};

static void merge_columns(const struct v4_mix_op *op, const float *gates, const float *y,
                          float *streams, uint32_t columns) {
    size_t n = op->count;
    float merged[V4_MAX_STREAMS][MERGE_COLUMNS];
    for (size_t j = 0; j < n; j++) {
        for (uint32_t c = 0; c < columns; c++) merged[j][c] = gates[j] * y[c];
        for (size_t i = 0; i < n; i++)
            for (uint32_t c = 0; c < columns; c++)
                merged[j][c] += gates[n + i * n + j] * streams[i * op->width + c];
    }
    for (size_t j = 0; j < n; j++)
        memcpy(streams + j * op->width, merged[j], columns * sizeof *streams);
}

static void update_streams(const struct v4_mix_op *op, const float *gates, const float *y,
                           float *streams) {
    if (op->stage == V4_MIX_FIRST)
        for (size_t i = 0; i < op->count; i++)
            memcpy(streams + i * op->width, y, op->width * sizeof *y);
    else
        for (uint32_t c = 0; c < op->width; c += MERGE_COLUMNS)
            merge_columns(op, gates, y + c, streams + c, task_items(op->width, c, MERGE_COLUMNS));
}

/* Stream i's share of x. */
static float take_share(const struct v4_mix_op *op, size_t token, float m, uint32_t i) {
    float pre = v4_pre_gate(op, m, i);
    if (!op->later_pre) return pre;
    op->later_pre[token * op->count + i] = pre;
    return op->earlier_pre ? op->earlier_pre[token * op->count + i] : (float)(i == 0);
}

static void collapse_streams(const struct v4_mix_op *op, size_t token, const float *m,
                             const float *streams, float *x) {
    memset(x, 0, op->width * sizeof *x);
    for (uint32_t i = 0; i < op->count; i++, streams += op->width) {
        float pre = take_share(op, token, m[i], i);
        for (uint32_t c = 0; c < op->width; c++) x[c] += pre * streams[c];
    }
    if (op->norm) normalise_row(x, op->norm, op->width, op->epsilon, x);
}

static void mix_token(void *context, uint32_t token) {
    const struct mix *mix = context;
    const struct v4_mix_op *op = mix->op;
    size_t at = (size_t)token * op->width;
    float *streams = op->streams + at * op->count;
    float *gates = op->gates + (size_t)token * (1 + op->count) * op->count;
    update_streams(op, gates, op->y + at, streams);

    float m[RUN_ROWS];
    mix->kernels->multiply_floats(&op->fn, &(struct batch){.inputs = {streams}, .count = 1}, &m);
    float scale = inverse_rms(streams, op->fn.cols, op->epsilon);
    for (uint32_t i = 0; i < op->fn.rows; i++) m[i] *= scale;

    collapse_streams(op, token, m, streams, op->x + at);
    if (op->stage != V4_MIX_LAST) v4_merge_gates(op, m, gates);
}

void cpu_v4_mix(struct pool *pool, const struct cpu_kernels *kernels, const struct op *op) {
    if (op->v4_mix.mixture.top_k > 0)
        cpu_combine(pool, &(struct op){.kind = OP_COMBINE, .combine = op->v4_mix.mixture});
    pool_run(pool, op->v4_mix.tokens, mix_token, &(struct mix){&op->v4_mix, kernels});
}

static void average_token(void *context, uint32_t token) {
    const struct v4_mean_op *op = context;
    const float *streams = op->streams + (size_t)token * op->count * op->width;
    float *out = op->out + (size_t)token * op->out_stride, share = 1 / (float)op->count;
    memset(out, 0, op->width * sizeof *out);
    for (uint32_t i = 0; i < op->count; i++, streams += op->width)
        for (uint32_t c = 0; c < op->width; c++) out[c] += share * streams[c];
}

void cpu_v4_mean(struct pool *pool, const struct op *op) {
    pool_run(pool, op->v4_mean.tokens, average_token, (void *)&op->v4_mean);
}
