/* What DeepSeek V4 keeps of each token: its window row and its share of the compressed rows. */
#pragma once

#include "kernels/gpu/deepseek4_rows.h"

namespace v4_store {

DEVICE void write_fp8(const v4_rows &rows, uint8_t *row, uint32_t column, float4 quad) {
    uint32_t plain = rows.size - rows.rotary;
    uint8_t scale = v4_fp8_scale(lanes_max<V4_FP8_GROUP / 4>(largest_magnitude(quad)));
    if (column < plain) {
        quad = scaled(quad, v4_scale_inverse(scale));
        *reinterpret_cast<uint32_t *>(row + column) =
            v4_fp8_code(quad.x) | v4_fp8_code(quad.y) << 8 | v4_fp8_code(quad.z) << 16 |
            (uint32_t)v4_fp8_code(quad.w) << 24;
        if (column % V4_FP8_GROUP == 0)
            row[v4_scales_offset(&rows) + column / V4_FP8_GROUP] = scale;
    } else if (column < rows.size) {
        *reinterpret_cast<uint2 *>(row + (2 * column - plain)) =
            make_uint2(v4_half_code(quad.x) | (uint32_t)v4_half_code(quad.y) << 16,
                       v4_half_code(quad.z) | (uint32_t)v4_half_code(quad.w) << 16);
    }
}

/* What a block needs to store R(position, N(u) * norm), for the thread's quad of u. */
struct row_writer {
    v4_rows rows;
    uint8_t *row;
    float4 norm;
    quad_turns turns;
};

/* It reads only weights. */
DEVICE row_writer writer_of(const v4_store_op &op, v4_rows rows, uint32_t index, uint32_t position,
                            const float *norm) {
    uint32_t column = threadIdx.x * 4;
    return {rows, v4_row(&rows, index),
            column < rows.size ? load_weight_quad(norm + column) : zero_quad(),
            turns_at(column, rows, op.frequencies, (float)position)};
}

/* Threads past the end of the row bring zeros. */
DEVICE void write_row(const row_writer &to, float epsilon, float4 u, uint32_t threads) {
    uint32_t column = threadIdx.x * 4;
    float factor = inverse_rms(block_sum(add_dot(0.0f, u, u), threads), to.rows.size, epsilon);
    u = turned(scaled(scaled(u, factor), to.norm), to.turns);
    if (to.rows.format == V4_ROWS_FP8)
        write_fp8(to.rows, to.row, column, u);
    else if (to.rows.format == V4_ROWS_FP4)
        write_fp4(to.rows, to.row, column, u);
    else if (column < to.rows.size)
        store_quad(reinterpret_cast<float *>(to.row) + column, u);
}

/* Takes this step's share of a row, for the thread's four channels. Gives their means if that
 * finishes the row, and otherwise leaves them in their pools. */
template <uint32_t AT_ONCE>
DEVICE float4 pool_channels(const v4_store_op &op, const v4_compressor &c, uint32_t row) {
    uint32_t size = c.rows.size, column = threadIdx.x * 4, width = c.overlap ? 2 * size : size;
    uint32_t own = row * c.ratio, begin = c.overlap && row > 0 ? own - c.ratio : own;
    uint32_t end = min(own + c.ratio, op.position + op.tokens);
    if (column >= size || begin >= end) return zero_quad();
    v4_pool *kept = c.pools + row % 2 * size + column, pools[4];
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) {
        pools[i] = v4_pool_empty();
        if (begin < op.position) pools[i] = kept[i];
    }
#pragma unroll 1
    for (uint32_t first = max(begin, op.position); first < end; first += AT_ONCE) {
        float4 values[AT_ONCE], scores[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t t = min(first + i, end - 1);
            uint32_t channel = c.overlap && t >= own ? size + column : column;
            size_t at = (size_t)(t - op.position) * width + channel;
            uint32_t within = t - (t >= own ? own : own - c.ratio);
            values[i] = load_quad(c.values + at);
            scores[i] = add_scaled(load_quad(c.gates + at), 1.0f,
                                   load_weight_quad(c.bias + within * width + channel));
        }
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            if (first + i >= end) break;
            v4_pool_add(&pools[0], values[i].x, scores[i].x);
            v4_pool_add(&pools[1], values[i].y, scores[i].y);
            v4_pool_add(&pools[2], values[i].z, scores[i].z);
            v4_pool_add(&pools[3], values[i].w, scores[i].w);
        }
    }
    if (end == own + c.ratio)
        return make_float4(v4_pool_mean(&pools[0]), v4_pool_mean(&pools[1]),
                           v4_pool_mean(&pools[2]), v4_pool_mean(&pools[3]));
#pragma unroll
    for (uint32_t i = 0; i < 4; i++) kept[i] = pools[i];
    return zero_quad();
}

/* A block for each row that the step touches. Only the first two rows can be waiting in a pool, so
 * their blocks also take the unfinished rows, each the one that will wait in the same pool. */
template <uint32_t AT_ONCE>
DEVICE float4 compress(const v4_store_op &op, const v4_compressor &c, uint32_t row,
                       uint32_t finished, bool may_wait) {
    float4 means = zero_quad();
#pragma unroll 1
    for (uint32_t pass = row < finished ? 0 : 1; pass < (may_wait ? 2 : 1); pass++) {
        float4 given =
            pool_channels<AT_ONCE>(op, c, pass == 0 ? row : finished + (finished + row) % 2);
        if (pass == 0) means = given;
    }
    return means;
}

/* A block's work, with a thread for each quad of a row, or more: the `index`-th row that the step
 * touches, of the window if `place` is 0, and else of a compressor. It awaits the inputs, and has
 * AT_ONCE positions in flight. */
template <uint32_t AT_ONCE>
DEVICE void store_row(const v4_store_op &op, uint32_t place, uint32_t index, uint32_t threads) {
    bool compresses = place > 0;
    v4_compressor c = either(place > 1, op.compressors[1], op.compressors[0]);
    uint32_t ratio = compresses ? c.ratio : 1, column = threadIdx.x * 4;
    uint32_t row = op.position / ratio + index, finished = (op.position + op.tokens) / ratio;
    row_writer writer = writer_of(op, either(compresses, c.rows, op.window), row, row * ratio,
                                  compresses ? c.norm : op.kv_norm);
    await_inputs();
    float4 u = zero_quad();
    if (compresses)
        u = compress<AT_ONCE>(op, c, row, finished, index < 2);
    else if (row < finished && column < op.window.size)
        u = load_quad(op.kv + (size_t)index * op.window.size + column);
    if (row < finished) write_row(writer, op.epsilon, u, threads);
}

} // namespace v4_store
