/* What DeepSeek V4 keeps of each token: its window row and its share of the compressed rows. */
#include "kernels/gpu/deepseek4_rows.h"

namespace {

constexpr uint32_t THREADS = V4_MAX_HEAD_SIZE / 4;

/* Along the grid's y. */
enum job { JOB_LATENT, JOB_WINDOW, JOB_FIRST_COMPRESSOR };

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

/* Stores R(position, N(u) * norm) as row `index`. Threads past the end of the row bring zeros. */
DEVICE void write_row(const v4_store_op &op, const v4_rows &rows, uint32_t index, uint32_t position,
                      const float *norm, float4 u) {
    uint32_t column = threadIdx.x * 4;
    float4 weights = column < rows.size ? load_weight_quad(norm + column) : zero_quad();
    float factor = inverse_rms(block_sum(add_dot(0.0f, u, u)), rows.size, op.epsilon);
    u = turned(scaled(scaled(u, factor), weights), column, rows, op.frequencies, (float)position);
    uint8_t *row = v4_row(&rows, index);
    if (rows.format == V4_ROWS_FP8)
        write_fp8(rows, row, column, u);
    else if (rows.format == V4_ROWS_FP4)
        write_fp4(rows, row, column, u);
    else if (column < rows.size)
        store_quad(reinterpret_cast<float *>(row) + column, u);
}

DEVICE void normalise_latent(const v4_store_op &op, uint32_t token) {
    float *latent = op.latent + (size_t)token * op.latent_size, squares = 0.0f;
    for (uint32_t i = threadIdx.x * 4; i < op.latent_size; i += THREADS * 4)
        squares = add_dot(squares, load_quad(latent + i), load_quad(latent + i));
    float factor = inverse_rms(block_sum(squares), op.latent_size, op.epsilon);
    for (uint32_t i = threadIdx.x * 4; i < op.latent_size; i += THREADS * 4)
        store_quad(latent + i, scaled(scaled(load_quad(latent + i), factor),
                                      load_weight_quad(op.latent_norm + i)));
}

DEVICE void append_to_window(const v4_store_op &op, uint32_t token) {
    uint32_t column = threadIdx.x * 4, size = op.window.size, position = op.position + token;
    float4 kv = column < size ? load_quad(op.kv + (size_t)token * size + column) : zero_quad();
    write_row(op, op.window, position, position, op.kv_norm, kv);
}

/* Takes this step's share of a row, for the thread's four channels. Gives their means if that
 * finishes the row, and otherwise leaves them in their pools. */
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
#pragma unroll 2
    for (uint32_t t = max(begin, op.position); t < end; t++) {
        uint32_t channel = c.overlap && t >= own ? size + column : column;
        size_t at = (size_t)(t - op.position) * width + channel;
        float4 values = load_quad(c.values + at), gates = load_quad(c.gates + at);
        float4 bias = load_weight_quad(c.bias + t % c.ratio * width + channel);
        v4_pool_add(&pools[0], values.x, gates.x + bias.x);
        v4_pool_add(&pools[1], values.y, gates.y + bias.y);
        v4_pool_add(&pools[2], values.z, gates.z + bias.z);
        v4_pool_add(&pools[3], values.w, gates.w + bias.w);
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
DEVICE void compress(const v4_store_op &op, const v4_compressor &c) {
    uint32_t row = op.position / c.ratio + blockIdx.x;
    uint32_t finished = (op.position + op.tokens) / c.ratio;
    if (row < finished)
        write_row(op, c.rows, row, row * c.ratio, c.norm, pool_channels(op, c, row));
    if (blockIdx.x < 2) pool_channels(op, c, finished + (finished + row) % 2);
}

__global__ void __launch_bounds__(THREADS) store_kernel(v4_store_op op) {
    await_inputs();
    if (blockIdx.y >= JOB_FIRST_COMPRESSOR)
        compress(op, op.compressors[blockIdx.y - JOB_FIRST_COMPRESSOR]);
    else if (blockIdx.x >= op.tokens)
        return;
    else if (blockIdx.y == JOB_WINDOW)
        append_to_window(op, blockIdx.x);
    else
        normalise_latent(op, blockIdx.x);
}

} // namespace

device_fault launch_v4_store(const queue &on, const op &work) {
    const v4_store_op &store = work.v4_store;
    dim3 grid(std::max(store.tokens, 2u), JOB_FIRST_COMPRESSOR + store.compressor_count);
    return launch(on, store_kernel, grid, THREADS, store);
}
