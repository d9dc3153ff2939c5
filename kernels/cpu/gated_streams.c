/* The operations of kernels/ops_streams.h. */
#include "kernels/cpu/operations.h"
#include "kernels/streams_math.h"

static void merge_stream(void *context, uint32_t index) {
    const struct stream_merge_op *op = context;
    size_t width = op->width;
    float *x = op->streams + index * width;
    if (op->y) {
        const float *y = op->y + index / op->count * width;
        float gate = op->gates ? 2 * sigmoid(op->gates[index]) : 0;
        for (size_t i = 0; i < width; i++) x[i] = op->gates ? x[i] + gate * y[i] : y[i];
    }
    normalise_row(x, op->norm + index % op->count * width, op->width, op->epsilon,
                  op->normed + index * (width + op->normed_gap));
}

void cpu_stream_merge(struct pool *pool, const struct op *op) {
    const struct stream_merge_op *merge = &op->stream_merge;
    pool_run(pool, merge->tokens * merge->count, merge_stream, (void *)merge);
}

static void blend_token(void *context, uint32_t token) {
    const struct stream_blend_op *op = context;
    size_t width = op->width, first = token * width * op->count;
    float *out = op->out + token * width, share = 1.0f / (float)op->count;
    for (size_t i = 0; i < width; i++) out[i] = 0;
    for (size_t at = first; at < first + width * op->count; at += width)
        for (size_t i = 0; i < width; i++)
            out[i] += share * sigmoid(op->gates[at + i]) * op->streams[at + i];
}

void cpu_stream_blend(struct pool *pool, const struct op *op) {
    pool_run(pool, op->stream_blend.tokens, blend_token, (void *)&op->stream_blend);
}

static void recall_stream(void *context, uint32_t index) {
    const struct ngram_recall_op *op = context;
    size_t width = op->width, at = index * width;
    const float *values = op->values + index / op->count * width;
    double dot = 0;
    for (size_t i = at; i < at + width; i++) dot += (double)op->keys[i] * op->queries[i];
    float gate = recall_gate((float)dot / sqrtf((float)width));
    for (size_t i = 0; i < width; i++) {
        op->keys[at + i] = gate * values[i];
        op->streams[at + i] += op->keys[at + i];
    }
}

void cpu_ngram_recall(struct pool *pool, const struct op *op) {
    const struct ngram_recall_op *recall = &op->ngram_recall;
    pool_run(pool, recall->tokens * recall->count, recall_stream, (void *)recall);
}

static void convolve_token(void *context, uint32_t token) {
    const struct ngram_convolve_op *op = context;
    float *out = op->out + (size_t)token * op->channels;
    for (size_t i = 0; i < op->channels; i++) out[i] += ngram_convolved(op, token, i);
}

void cpu_ngram_convolve(struct pool *pool, const struct op *op) {
    pool_run(pool, op->ngram_convolve.tokens, convolve_token, (void *)&op->ngram_convolve);
}
