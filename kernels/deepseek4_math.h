/* The scalar steps of ops_deepseek4.h that host and GPU code share, and the layout of rounded rows.
 *
 *   FP8 row: an E4M3 code for each plain value, a half for each rotary one, a scale for each group
 *   FP4 row: an E2M1 code for each value, the even one in the low nibble, a scale for each group
 *
 * A scale is a power of two, kept as the exponent byte of its float. Rows are padded to 16 bytes,
 * and the padding is never read. */
#pragma once

#include "kernels/arithmetic.h"
#include "kernels/ops.h"

enum { V4_FP8_GROUP = 64, V4_FP4_GROUP = 32 };
enum { V4_FP8_IN_HALF_GROUP = 32, V4_FP4_IN_HALF_GROUP = 16 };

PORTABLE bool v4_is_fp4(const struct v4_rows *rows) {
    return rows->format == V4_ROWS_FP4 || rows->format == V4_ROWS_PLAIN_FP4;
}

PORTABLE bool v4_is_half(const struct v4_rows *rows) {
    return rows->format >= V4_ROWS_HALF;
}

/* Where a rounded row's scales begin. An FP8 row's halves begin at size - rotary. */
PORTABLE uint32_t v4_scales_offset(const struct v4_rows *rows) {
    return rows->format == V4_ROWS_FP8 ? rows->size + rows->rotary : rows->size / 2;
}

PORTABLE uint32_t v4_row_bytes(const struct v4_rows *rows) {
    if (rows->format == V4_ROWS_FLOAT) return rows->size * 4;
    if (v4_is_half(rows)) return rows->size * 2;
    uint32_t groups = rows->format == V4_ROWS_FP8 ? (rows->size - rows->rotary) / V4_FP8_GROUP
                                                  : rows->size / V4_FP4_GROUP;
    return (v4_scales_offset(rows) + groups + 15) / 16 * 16;
}

PORTABLE uint8_t *v4_row(const struct v4_rows *rows, uint32_t row) {
    return (uint8_t *)rows->data + (size_t)(row % rows->capacity) * v4_row_bytes(rows);
}

/* The least power of two that brings `peak` down to `limit`. Subtracting the floats' bits divides
 * them, exactly as far as the exponent goes. */
PORTABLE uint8_t v4_scale_for(float peak, float limit) {
    return (uint8_t)((float_bits(peak) - float_bits(limit) + (127u << 23) + 0x7fffffu) >> 23);
}

/* `peak` is the largest magnitude in a group. */
PORTABLE uint8_t v4_fp8_scale(float peak) {
    return v4_scale_for(fmaxf(peak, 1e-4f), 448.0f);
}

PORTABLE uint8_t v4_fp4_scale(float peak) {
    return v4_scale_for(fmaxf(peak, 0x6p-126f), 6.0f);
}

PORTABLE float v4_scale_value(uint8_t scale) {
    return float_from_bits((uint32_t)scale << 23);
}

PORTABLE float v4_scale_inverse(uint8_t scale) {
    return float_from_bits((254u - scale) << 23);
}

/* The nearest code of a small float format without infinities; ties go to the even code. Whatever
 * is beyond `limit`, NaN too, becomes the limit. */
PORTABLE uint32_t v4_encode(float value, uint32_t exponent_bits, uint32_t mantissa_bits,
                            float limit) {
    uint32_t sign = float_bits(value) >> 31 << (exponent_bits + mantissa_bits);
    uint32_t lowest = 129 - (1u << (exponent_bits - 1)); /* exponent byte of the least normal */
    float magnitude = fminf(fabsf(value), limit);
    uint32_t exponent = float_bits(magnitude) >> 23;
    exponent = exponent > lowest ? exponent : lowest;
    float steps = rintf(magnitude * float_from_bits((254 + mantissa_bits - exponent) << 23));
    return sign | (((exponent - lowest) << mantissa_bits) + (uint32_t)steps);
}

PORTABLE float v4_decode(uint32_t code, uint32_t exponent_bits, uint32_t mantissa_bits) {
    uint32_t sign_bit = 1u << (exponent_bits + mantissa_bits);
    uint32_t lowest = 129 - (1u << (exponent_bits - 1));
    uint32_t magnitude = code & (sign_bit - 1);
    float value = magnitude >> mantissa_bits
                      ? float_from_bits((magnitude << (23 - mantissa_bits)) + ((lowest - 1) << 23))
                      : (float)magnitude * float_from_bits((lowest - mantissa_bits) << 23);
    return code & sign_bit ? -value : value;
}

/* A value is coded as code(value * v4_scale_inverse()), and read as value(code) * v4_scale_value().
 */
PORTABLE uint8_t v4_fp8_code(float value) {
    return (uint8_t)v4_encode(value, 4, 3, 448.0f);
}

PORTABLE float v4_fp8_value(uint32_t code) {
    return v4_decode(code, 4, 3);
}

PORTABLE uint8_t v4_fp4_code(float value) {
    return (uint8_t)v4_encode(value, 2, 1, 6.0f);
}

PORTABLE float v4_fp4_value(uint32_t code) {
    return v4_decode(code, 2, 1);
}

/* IEEE halves, kept finite. They have no scale. */
PORTABLE uint16_t v4_half_code(float value) {
    return (uint16_t)v4_encode(value, 5, 10, 65504.0f);
}

PORTABLE float v4_half_value(uint32_t code) {
    return v4_decode(code, 5, 10);
}

/* V4.1's roundings, of a value whose group has that peak. */
PORTABLE float v4_through_fp8(float value, float peak) {
    uint8_t scale = v4_fp8_scale(peak);
    return v4_fp8_value(v4_fp8_code(value * v4_scale_inverse(scale))) * v4_scale_value(scale);
}

PORTABLE float v4_through_fp4(float value, float peak) {
    float scale = v4_fp8_value(v4_fp8_code(fmaxf(peak, 0x6p-9f) / 6.0f));
    return v4_fp4_value(v4_fp4_code(value / scale)) * scale;
}

PORTABLE uint16_t v4_half_of(enum v4_row_format format, float value, float peak) {
    return v4_half_code(format == V4_ROWS_FP8_IN_HALF   ? v4_through_fp8(value, peak)
                        : format == V4_ROWS_FP4_IN_HALF ? v4_through_fp4(value, peak)
                                                        : value);
}

/* The Hadamard transform is butterflies (a + b, a - b) at strides 1, 2, 4 and so on, then this. */
PORTABLE float v4_hadamard_scale(uint32_t size) {
    return 1.0f / sqrtf((float)size);
}

/* A softmax-weighted mean, gathered one value at a time so that a step may end anywhere. */
struct v4_pool {
    float peak, total, sum;
};

PORTABLE struct v4_pool v4_pool_empty(void) {
    struct v4_pool pool = {-0x1p127f, 0.0f, 0.0f};
    return pool;
}

PORTABLE void v4_pool_add(struct v4_pool *pool, float value, float score) {
    float peak = fmaxf(pool->peak, score);
    float kept = fixed_exp(pool->peak - peak), weight = fixed_exp(score - peak);
    pool->peak = peak;
    pool->total = pool->total * kept + weight;
    pool->sum = pool->sum * kept + weight * value;
}

PORTABLE float v4_pool_mean(const struct v4_pool *pool) {
    return pool->sum / pool->total;
}

PORTABLE uint32_t block_pool_count(const struct block_pool_op *op) {
    return (op->position + op->tokens) / op->ratio - op->position / op->ratio;
}

/* One channel of the operation's `index`-th block. The first, even if it is unfinished, is the only
 * one that reads the ring, and so it writes that too. */
PORTABLE void block_pool_channel(const struct block_pool_op *op, uint32_t index, size_t channel) {
    size_t size = op->size;
    uint32_t first = (op->position / op->ratio + index) * op->ratio;
    if (first + op->ratio <= op->position + op->tokens) {
        struct v4_pool pool = v4_pool_empty();
        for (uint32_t t = first; t < first + op->ratio; t++) {
            const float *kept = op->ring + (size_t)(t % op->ring_rows) * 2 * size + channel;
            bool is_new = t >= op->position;
            size_t at = is_new ? (t - op->position) * size + channel : 0;
            float bias = op->bias ? op->bias[(t - first) * size + channel] : 0.0f;
            v4_pool_add(&pool, *(is_new ? op->values + at : kept),
                        *(is_new ? op->gates + at : kept + size) + bias);
        }
        op->out[index * size + channel] = v4_pool_mean(&pool);
    }
    if (index > 0) return;
    for (uint32_t i = op->tokens > op->ring_rows ? op->tokens - op->ring_rows : 0; i < op->tokens;
         i++) {
        float *kept = op->ring + (size_t)((op->position + i) % op->ring_rows) * 2 * size + channel;
        kept[0] = op->values[i * size + channel];
        kept[size] = op->gates[i * size + channel];
    }
}

/* ---- The keys of a v4_attention_op that lie beyond its window ---- */

PORTABLE uint32_t v4_compressed_count(const struct v4_attention_op *op, uint32_t token,
                                      uint32_t run) {
    uint32_t rows = op->ratio ? (op->position + token + 1) / op->ratio : 0;
    return op->chosen && rows / run > op->top_k ? op->top_k * run + rows % run : rows;
}

PORTABLE uint32_t v4_compressed_row(const struct v4_attention_op *op, uint32_t token, uint32_t run,
                                    uint32_t key) {
    if (!op->chosen) return key;
    if (run > 1) {
        uint32_t runs = (op->position + token + 1) / op->ratio / run;
        if (key / run >= (runs < op->top_k ? runs : op->top_k)) return runs * run + key % run;
    }
    return op->chosen[(size_t)token * op->top_k + key / run] * run + key % run;
}

PORTABLE float v4_attention_scale(const struct v4_attention_op *op) {
    return op->scale != 0.0f ? op->scale : 1.0f / sqrtf((float)op->window.size);
}

/* ---- Choosing rows ---- */

/* The choice of an operation's candidates, as one among rows that are its groups. */
PORTABLE struct v4_index_op v4_choice_of_groups(const struct v4_index_op *op) {
    struct v4_index_op groups = *op;
    groups.chosen = op->candidates.lists;
    groups.top_k = op->candidates.count;
    groups.position += (op->candidates.size - 1) * op->ratio;
    groups.ratio *= op->candidates.size;
    return groups;
}

/* Of a group that has some of the `seen` rows. */
PORTABLE uint32_t v4_group_rank(const struct v4_candidates *candidates, const uint32_t *ranks,
                                uint32_t seen, uint32_t group) {
    uint32_t first = group * candidates->size, best = 0;
    if (first + candidates->size >= seen) return UINT32_MAX;
    for (uint32_t row = first; row < first + candidates->size; row++)
        best = ranks[row] > best ? ranks[row] : best;
    return best;
}

/* Gives its rows the lowest rank, unless it is in the token's list. */
PORTABLE void v4_bar_group(const struct v4_candidates *candidates, size_t token, uint32_t *ranks,
                           uint32_t seen, uint32_t group) {
    if (seen <= candidates->count * candidates->size) return;
    const uint32_t *list = candidates->lists + token * candidates->count;
    uint32_t low = 0;
    for (uint32_t high = candidates->count; high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        if (list[middle] <= group)
            low = middle;
        else
            high = middle;
    }
    uint32_t first = group * candidates->size;
    for (uint32_t row = first; list[low] != group && row < first + candidates->size && row < seen;
         row++)
        ranks[row] = 0;
}

/* Orders scores as unsigned integers. The two zeros are equal, and NaN is lowest. */
PORTABLE uint32_t v4_score_rank(float score) {
    uint32_t bits = float_bits(score), magnitude = bits & 0x7fffffffu;
    if (magnitude > 0x7f800000u) return 0;
    return bits >> 31 ? 0x80000000u - magnitude : 0x80000000u + magnitude;
}

/* ---- Hyper-connections ---- */

/* Stream i's share of the next sublayer's input; `m` is the i-th product. */
PORTABLE float v4_pre_gate(const struct v4_mix_op *op, float m, uint32_t i) {
    return sigmoid(op->scale[0] * m + op->base[i]) + op->gate_epsilon;
}

/* Divides n values, `stride` apart, by their sum plus epsilon. */
PORTABLE void v4_balance(float *line, size_t n, size_t stride, float epsilon) {
    float sum = 0.0f;
    for (size_t i = 0; i < n; i++) sum += line[i * stride];
    for (size_t i = 0; i < n; i++) line[i * stride] /= sum + epsilon;
}

/* Writes post, then C, from all the products `m`. Sinkhorn's iteration brings the sums of C's rows
 * and columns close to one. */
PORTABLE void v4_merge_gates(const struct v4_mix_op *op, const float *m, float *gates) {
    size_t n = op->count;
    float *c = gates + n;
    for (size_t i = 0; i < n; i++) {
        gates[i] = 2.0f * sigmoid(op->scale[1] * m[n + i] + op->base[n + i]);
        float *row = c + i * n, peak = -INFINITY;
        for (size_t j = 0; j < n; j++) {
            row[j] = op->scale[2] * m[(2 + i) * n + j] + op->base[(2 + i) * n + j];
            peak = fmaxf(peak, row[j]);
        }
        for (size_t j = 0; j < n; j++) row[j] = fixed_exp(row[j] - peak);
        v4_balance(row, n, 1, 0.0f);
        for (size_t j = 0; j < n; j++) row[j] += op->gate_epsilon;
    }
    for (uint32_t round = 0; round < op->sinkhorn_iterations; round++) {
        for (size_t i = 0; i < n && round > 0; i++) v4_balance(c + i * n, n, 1, op->gate_epsilon);
        for (size_t j = 0; j < n; j++) v4_balance(c + j, n, n, op->gate_epsilon);
    }
}
