/* Choosing a token's experts, and summing what they give. */
#include "kernels/cpu/operations.h"

#include <string.h>

static void softmax(const float *logits, uint32_t count, float *scores) {
    float peak = -INFINITY, total = 0;
    for (uint32_t e = 0; e < count; e++) peak = logits[e] > peak ? logits[e] : peak;
    for (uint32_t e = 0; e < count; e++) total += scores[e] = expf(logits[e] - peak);
    for (uint32_t e = 0; e < count; e++) scores[e] /= total;
}

static void score(enum route_scoring scoring, const float *logits, uint32_t count, float *scores) {
    if (scoring == SCORING_SOFTMAX) softmax(logits, count, scores);
    for (uint32_t e = 0; scoring != SCORING_SOFTMAX && e < count; e++)
        scores[e] = scoring == SCORING_SIGMOID ? sigmoid(logits[e]) : sqrtf(softplus(logits[e]));
}

/* An insertion sort that keeps only the best. */
static void choose(const struct route_op *op, const float *scores, uint32_t *ids) {
    float keys[ROUTE_MAX_TOP_K];
    for (uint32_t e = 0; e < op->experts; e++) {
        float key = op->bias ? scores[e] + op->bias[e] : scores[e];
        if (isnan(key)) key = -INFINITY;
        uint32_t place = e < op->top_k ? e : op->top_k;
        for (; place > 0 && key > keys[place - 1]; place--) {
            if (place == op->top_k) continue;
            keys[place] = keys[place - 1];
            ids[place] = ids[place - 1];
        }
        if (place == op->top_k) continue;
        keys[place] = key;
        ids[place] = e;
    }
}

static void route_token(void *context, uint32_t token) {
    const struct route_op *op = context;
    size_t first = (size_t)token * op->top_k;
    uint32_t *ids = op->ids + first;
    float *weights = op->weights + first;

    float scores[ROUTE_MAX_EXPERTS];
    const float *logits = op->logits + (size_t)token * op->experts;
    score(op->scoring, logits, op->experts, scores);
    if (op->forced)
        memmove(ids, op->forced + first, op->top_k * sizeof *ids);
    else
        choose(op, scores, ids);

    for (uint32_t k = 0; op->places && k < op->top_k; k++)
        op->chosen_places[first + k] = op->places[ids[k]];

    float total = 0;
    for (uint32_t k = 0; k < op->top_k; k++) total += weights[k] = scores[ids[k]];
    for (uint32_t k = 0; k < op->top_k; k++)
        weights[k] =
            op->scale * (op->normalise ? weights[k] / (total + ROUTE_EPSILON) : weights[k]);
}

void cpu_route(struct pool *pool, const struct op *op) {
    const struct move_op *beside = &op->route.beside;
    if (beside->count > 0) memmove(beside->to, beside->from, beside->count * sizeof(float));
    for (uint32_t i = 0; op->route.moved && i < op->route.tokens; i++)
        __atomic_store_n(&op->route.moved[i], 0, __ATOMIC_RELEASE);
    pool_run(pool, op->route.tokens, route_token, (void *)&op->route);
}

enum { COMBINE_COLS = 256 };

static bool is_on_host(const struct combine_op *op, size_t use) {
    return (use < 64 && op->host_uses >> use & 1) || (op->on_host && op->on_host[use]);
}

static void combine_cols(const struct combine_op *op, size_t token, uint32_t first,
                         uint32_t count) {
    float sum[COMBINE_COLS] = {0};
    if (op->shared) memcpy(sum, op->shared + token * op->width + first, count * sizeof *sum);
    if (op->shared_gates) {
        float opening = sigmoid(op->shared_gates[token]);
        for (uint32_t i = 0; i < count; i++) sum[i] *= opening;
    }
    for (size_t use = token * op->top_k; use < (token + 1) * op->top_k; use++) {
        const float *row =
            (is_on_host(op, use) ? op->host_rows : op->rows) + use * op->width + first;
        for (uint32_t i = 0; i < count; i++) sum[i] += op->weights[use] * row[i];
    }
    float *out = op->out + token * op->width + first;
    for (uint32_t i = 0; i < count; i++)
        out[i] = op->accumulate ? out[i] + op->scale * sum[i] : op->scale * sum[i];
}

static void combine_token(void *context, uint32_t token) {
    const struct combine_op *op = context;
    for (uint32_t first = 0; first < op->width; first += COMBINE_COLS)
        combine_cols(op, token, first, task_items(op->width, first, COMBINE_COLS));
}

void cpu_combine(struct pool *pool, const struct op *op) {
    pool_run(pool, op->combine.tokens, combine_token, (void *)&op->combine);
}
