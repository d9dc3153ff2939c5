/* Pooling blocks of positions, and storing keys, as separate steps. */
#include "kernels/gpu/deepseek4_rows.h"

namespace {

constexpr uint32_t THREADS = V4_MAX_HEAD_SIZE / 4;

DEVICE void write_halves(const v4_rows &rows, uint8_t *row, uint32_t column, float4 quad) {
    static_assert(V4_FP8_IN_HALF_GROUP == 2 * V4_FP4_IN_HALF_GROUP);
    float narrow = lanes_max<V4_FP4_IN_HALF_GROUP / 4>(largest_magnitude(quad));
    float wide = fmaxf(narrow, shuffle_xor(narrow, V4_FP4_IN_HALF_GROUP / 4));
    float peak = rows.format == V4_ROWS_FP8_IN_HALF ? wide : narrow;
    auto pair = [&](float low, float high) {
        return v4_half_of(rows.format, low, peak) | (uint32_t)v4_half_of(rows.format, high, peak)
                                                        << 16;
    };
    if (column < rows.size)
        reinterpret_cast<uint2 *>(row)[column / 4] =
            make_uint2(pair(quad.x, quad.y), pair(quad.z, quad.w));
}

/* A block for each row. Threads past its end bring zeros. */
__global__ void __launch_bounds__(THREADS) key_kernel(v4_key_op op, float share) {
    fetch_arguments(op, share);
    uint32_t column = threadIdx.x * 4, size = op.rows.size, index = op.first + blockIdx.x;
    bool real = column < size;
    float4 norm = real && op.norm ? load_weight_quad(op.norm + column) : zero_quad();
    float4 bias = real && op.bias ? load_weight_quad(op.bias + column) : zero_quad();
    quad_turns turns = turns_at(column, op.rows, op.frequencies, (float)(index * op.ratio));
    await_inputs();
    float4 u = real ? load_quad(op.x + (size_t)blockIdx.x * size + column) : zero_quad();
    if (op.bias) {
        float mean = block_sum((u.x + u.y) + (u.z + u.w), THREADS) * share;
        if (real) u = make_float4(u.x - mean, u.y - mean, u.z - mean, u.w - mean);
        __syncthreads(); /* the next sum takes the same shared memory */
    }
    if (op.norm) {
        float factor = inverse_rms(block_sum(add_dot(0.0f, u, u), THREADS), size, op.epsilon);
        u = add_scaled(bias, factor, scaled(u, norm));
    }
    u = turned(u, turns);
    uint8_t *row = v4_row(&op.rows, index);
    if (v4_is_half(&op.rows))
        write_halves(op.rows, row, column, u);
    else if (op.rows.format == V4_ROWS_PLAIN_FP4)
        write_fp4(op.rows, row, column, u);
    else if (real)
        store_quad(reinterpret_cast<float *>(row) + column, u);
}

/* The grid is (blocks, runs of channels). */
__global__ void __launch_bounds__(THREADS) pool_kernel(block_pool_op op) {
    fetch_arguments(op);
    await_inputs();
    uint32_t channel = blockIdx.y * THREADS + threadIdx.x;
    if (channel < op.size) block_pool_channel(&op, blockIdx.x, channel);
}

} // namespace

device_fault launch_v4_key(const queue &on, const op &work) {
    const v4_key_op &key = work.v4_key;
    return launch(on, key_kernel, key.count, THREADS, key, 1.0f / (float)key.rows.size);
}

device_fault launch_block_pool(const queue &on, const op &work) {
    const block_pool_op &pool = work.block_pool;
    dim3 grid(std::max(block_pool_count(&pool), 1u), divide_up(pool.size, THREADS));
    return launch(on, pool_kernel, grid, THREADS, pool);
}
