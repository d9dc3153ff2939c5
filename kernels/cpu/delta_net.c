/* The gated delta net. S is kept as [key][value], so that every loop runs along independent values
 * and gives the same bits however the compiler vectorises it. */
#include "kernels/cpu/operations.h"
#include "kernels/delta_net_math.h"

#include <string.h>

enum { EARLIER = DELTA_TAPS - 1 };

struct delta_net {
    const struct delta_net_op *op;
    float *convolved;
};

static void convolve_head(void *context, uint32_t head) {
    const struct delta_net *net = context;
    const struct delta_net_op *op = net->op;
    size_t channels = delta_channels(op), first = (size_t)head * op->size;
    size_t head_bytes = op->size * sizeof(float);
    struct delta_source source = delta_source_of(op, op->decay_floor < 0, head);
    float window[DELTA_TAPS][DELTA_MAX_HEAD_SIZE] = {{0}};
    for (size_t i = 0; i < EARLIER && op->position > 0; i++)
        memcpy(window[i], op->history + i * channels + first, head_bytes);

    for (size_t token = 0; token < op->tokens; token++) {
        float *out = net->convolved + token * channels + first, squares = 0;
        memcpy(window[EARLIER], source.inputs + token * source.stride, head_bytes);
        for (size_t c = 0; c < op->size; c++) {
            float sum = 0;
            for (size_t i = 0; i < DELTA_TAPS; i++)
                sum += source.taps[c * DELTA_TAPS + i] * window[i][c];
            out[c] = sum * sigmoid(sum);
            squares += out[c] * out[c];
        }
        float scale = delta_head_scale(op, head, squares);
        for (size_t c = 0; c < op->size; c++) out[c] *= scale;
        memmove(window[0], window[1], EARLIER * sizeof *window);
    }
    for (size_t i = 0; i < EARLIER; i++)
        memcpy(op->history + i * channels + first, window[i], head_bytes);
}

static void advance(float *restrict state, const float *q, const float *k, const float *v,
                    struct delta_rates rates, size_t size, float *restrict out) {
    float change[DELTA_MAX_HEAD_SIZE] = {0};
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < size; j++) change[j] += k[i] * state[i * size + j];
    for (size_t j = 0; j < size; j++) {
        change[j] = (v[j] - rates.kept * change[j]) * rates.learned;
        out[j] = 0;
    }
    for (size_t i = 0; i < size; i++, state += size)
        for (size_t j = 0; j < size; j++) {
            state[j] = rates.kept * state[j] + k[i] * change[j];
            out[j] += q[i] * state[j];
        }
}

static void decay_channels(const struct delta_net_op *op, size_t token, uint32_t head,
                           float *state) {
    for (uint32_t i = 0; i < op->size; i++, state += op->size) {
        float kept = delta_channel_kept(op, token, head, i);
        for (size_t j = 0; j < op->size; j++) state[j] *= kept;
    }
}

static void follow_head(void *context, uint32_t head) {
    const struct delta_net *net = context;
    const struct delta_net_op *op = net->op;
    size_t size = op->size, keys = op->key_heads * size, key_at = delta_key_head(op, head) * size;
    float *state = op->state + head * size * size;
    if (op->position == 0) memset(state, 0, size * size * sizeof *state);
    for (size_t token = 0; token < op->tokens; token++) {
        const float *row = net->convolved + token * delta_channels(op);
        if (op->decay_floor < 0) decay_channels(op, token, head, state);
        advance(state, row + key_at, row + keys + key_at, row + 2 * keys + head * size,
                delta_rates_of(op, op->decay_floor < 0, token, head), size,
                op->out + (token * op->value_heads + head) * size);
    }
}

void cpu_delta_net(struct pool *pool, const struct op *work) {
    const struct delta_net_op *op = &work->delta_net;
    struct delta_net net = {op, work->scratch};
    pool_run(pool, 2 * op->key_heads + op->value_heads, convolve_head, &net);
    pool_run(pool, op->value_heads, follow_head, &net);
}
