/* Filling the KV cache, and attending over it. */
#include "kernels/cpu/operations.h"
#include "kernels/cpu/softmax.h"
#include "kernels/formats/floats.h"

#include <string.h>

/* Where one head of one position lies in the keys or the values. */
static size_t cache_offset(const struct kv_cache *cache, size_t position, uint32_t head) {
    size_t place = cache->ring ? position % cache->ring : position;
    return type_bytes(cache->type, (place * cache->kv_heads + head) * cache->head_size);
}

static void store_head(const struct kv_cache *cache, const float *head, void *to) {
    if (cache->type == TYPE_F32)
        memcpy(to, head, cache->head_size * sizeof *head);
    else
        for (uint32_t i = 0; i < cache->head_size; i++)
            ((uint16_t *)to)[i] = half_from_float(within_half_range(head[i]));
}

struct rotation {
    float cos[ATTENTION_MAX_HEAD_SIZE / 2], sin[ATTENTION_MAX_HEAD_SIZE / 2];
};

static void turn_head(const struct rope_store_op *op, const struct rotation *rotation,
                      const float *norm, float *head) {
    uint32_t pairs = op->rotary / 2;
    if (norm) normalise_row(head, norm, op->cache.head_size, op->epsilon, head);
    size_t step = op->pairing == ROPE_ADJACENT ? 2 : 1;
    size_t partner = op->pairing == ROPE_ADJACENT ? 1 : pairs;
    for (uint32_t i = 0; i < pairs; i++, head += step) {
        float a = head[0] * op->magnitude, b = head[partner] * op->magnitude;
        head[0] = a * rotation->cos[i] - b * rotation->sin[i];
        head[partner] = a * rotation->sin[i] + b * rotation->cos[i];
    }
}

static void rope_store_token(void *context, uint32_t token) {
    const struct rope_store_op *op = context;
    const struct kv_cache *cache = &op->cache;
    size_t size = cache->head_size, position = op->position + token;
    struct rotation rotation;
    for (uint32_t i = 0; i < op->rotary / 2; i++)
        sincosf((float)position * op->frequencies[i], &rotation.sin[i], &rotation.cos[i]);

    for (uint32_t h = 0; h < op->heads; h++) {
        size_t at = ((size_t)token * op->heads + h) * size;
        if (op->gated_q) memcpy(op->q + at, op->gated_q + 2 * at, size * sizeof *op->q);
        turn_head(op, &rotation, op->q_norm, op->q + at);
        for (size_t i = at; cache->type == TYPE_F16 && i < at + size; i++)
            op->q[i] = within_half_range(op->q[i]);
    }
    for (uint32_t h = 0; h < cache->kv_heads; h++) {
        size_t from = ((size_t)token * cache->kv_heads + h) * size;
        size_t to = cache_offset(cache, position, h);
        float key[ATTENTION_MAX_HEAD_SIZE];
        memcpy(key, op->k + from, size * sizeof *key);
        turn_head(op, &rotation, op->k_norm, key);
        store_head(cache, key, (uint8_t *)cache->keys + to);
        store_head(cache, op->v + from, (uint8_t *)cache->values + to);
    }
}

void cpu_rope_store(struct pool *pool, const struct op *op) {
    pool_run(pool, op->rope_store.tokens, rope_store_token, (void *)&op->rope_store);
}

enum { BLOCK_POSITIONS = 64 };

struct attention {
    const struct attention_op *op;
    const struct cpu_kernels *kernels;
};

/* Takes in the keys at positions `first` to `end`, of one KV head. */
static void attend_run(const struct attention *attention, const float *q, uint32_t group,
                       uint32_t first, uint32_t end, struct running_softmax *softmax) {
    const struct kv_cache *cache = &attention->op->cache;
    struct cache_rows rows = {
        .stride = type_bytes(cache->type, (size_t)cache->kv_heads * cache->head_size),
        .type = cache->type,
        .size = cache->head_size};
    for (; first < end; first += rows.count) {
        size_t offset = cache_offset(cache, first, group);
        float scores[BLOCK_POSITIONS];
        rows.count = task_items(end, first, BLOCK_POSITIONS);
        if (cache->ring) rows.count = task_items(cache->ring, first % cache->ring, rows.count);
        rows.data = (const uint8_t *)cache->keys + offset;
        attention->kernels->score(&rows, q, scores);
        softmax_weigh(softmax, &rows, attention->op->scale, scores);
        rows.data = (const uint8_t *)cache->values + offset;
        attention->kernels->blend(&rows, scores, softmax->sum);
    }
}

static void attend_head(void *context, uint32_t index) {
    const struct attention *attention = context;
    const struct attention_op *op = attention->op;
    const struct chosen_blocks *blocks = &op->blocks;
    /* Neighbouring tasks share a head, and so find its keys in cache. */
    uint32_t head = index / op->tokens, token = index % op->tokens;
    uint32_t positions = op->position + token + 1, group = head / (op->heads / op->cache.kv_heads);
    size_t at = ((size_t)token * op->heads + head) * op->cache.head_size;

    struct running_softmax softmax = {.peak = -INFINITY};
    if (op->sinks) softmax = (struct running_softmax){.peak = op->sinks[head], .total = 1};
    uint32_t first = op->window && positions > op->window ? positions - op->window : 0;
    if (blocks->lists) {
        for (uint32_t i = 0; i < blocks->count; i++) {
            first = blocks->lists[(size_t)token * blocks->count + i] * blocks->size;
            attend_run(attention, op->q + at, group, first, first + blocks->size, &softmax);
        }
        first = positions - positions % blocks->size;
    }
    attend_run(attention, op->q + at, group, first, positions, &softmax);
    for (uint32_t i = 0; i < op->cache.head_size; i++)
        op->out[at + i] = softmax.sum[i] / softmax.total;
}

void cpu_attention(struct pool *pool, const struct cpu_kernels *kernels, const struct op *op) {
    struct attention attention = {&op->attention, kernels};
    pool_run(pool, op->attention.tokens * op->attention.heads, attend_head, &attention);
}
