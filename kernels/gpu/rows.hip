/* Operations that treat each row by itself: norms, rotary embedding and moves. */
#include "kernels/formats/floats.h"
#include "kernels/gpu/move.h"
#include "kernels/gpu/norm.h"

namespace {

constexpr uint32_t ROPE_WARPS = 4, LANE_PAIRS = ATTENTION_MAX_HEAD_SIZE / 2 / WARP;
constexpr uint32_t MOVE_THREADS = 256;

/* A block for each row. */
__global__ void __launch_bounds__(NORM_THREADS) rms_norm_kernel(rms_norm_op op, uint32_t threads) {
    fetch_arguments(op, threads);
    octet weights = norm_weights(op.weight, threadIdx.x, op.cols);
    await_inputs();
    const float *x = op.x + (size_t)blockIdx.x * op.cols;
    float *out = op.out + (size_t)blockIdx.x * (op.cols + op.out_gap);
    uint32_t octets = op.cols / OCTET_VALUES;
    octet first = octet_within(x, threadIdx.x, op.cols);
    float squares = add_squares(0.0f, first);
#pragma unroll 1
    for (uint32_t i = threadIdx.x + threads; i < octets; i += threads)
        squares = add_squares(squares, read_octet(x, i));
    float factor = inverse_rms(block_sum(squares, threads), op.cols, op.epsilon);
    if (threadIdx.x < octets) write_octet(out, threadIdx.x, normalised(first, factor, weights));
#pragma unroll 1
    for (uint32_t i = threadIdx.x + threads; i < octets; i += threads)
        write_octet(out, i,
                    normalised(read_octet(x, i), factor, norm_weights(op.weight, i, op.cols)));
}

/* One head's way through rope_store_kernel. */
struct head_job {
    const float *from, *norm;
    void *to;
    bool turns, as_halves;
};

/* A token's heads are numbered through q, then k, then v. */
DEVICE head_job find_head(const rope_store_op &op, uint32_t token, uint32_t head) {
    const kv_cache &cache = op.cache;
    if (head < op.heads) {
        size_t at = ((size_t)token * op.heads + head) * cache.head_size;
        return {op.gated_q ? op.gated_q + 2 * at : op.q + at, op.q_norm, op.q + at, true, false};
    }
    bool is_key = head - op.heads < cache.kv_heads, halves = cache.type == TYPE_F16;
    uint32_t kv_head = (head - op.heads) % cache.kv_heads;
    size_t from = ((size_t)token * cache.kv_heads + kv_head) * cache.head_size;
    size_t place = cache.ring ? (op.position + token) % cache.ring : op.position + token;
    size_t to = (place * cache.kv_heads + kv_head) * cache.head_size * (halves ? 2 : 4);
    if (is_key) return {op.k + from, op.k_norm, (char *)cache.keys + to, true, halves};
    return {op.v + from, nullptr, (char *)cache.values + to, false, halves};
}

/* Queries stay floats here, but a prompt's attention rounds them. */
DEVICE void put(const rope_store_op &op, const head_job &job, uint32_t i, float value) {
    if (op.cache.type == TYPE_F16) value = within_half_range(value);
    if (job.as_halves)
        static_cast<uint16_t *>(job.to)[i] = float_to_half(value);
    else
        static_cast<float *>(job.to)[i] = value;
}

/* The two values of a pair. Those past the rotary part are paired with their neighbours. */
DEVICE uint2 pair_places(const rope_store_op &op, uint32_t pair) {
    if (op.pairing == ROPE_HALVES && pair < op.rotary / 2)
        return make_uint2(pair, pair + op.rotary / 2);
    return make_uint2(2 * pair, 2 * pair + 1);
}

/* A warp for each head. A lane owns whole pairs. */
__global__ void __launch_bounds__(ROPE_WARPS *WARP) rope_store_kernel(rope_store_op op) {
    fetch_arguments(op);
    await_inputs();
    uint32_t head = blockIdx.y * ROPE_WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (head >= op.heads + 2 * op.cache.kv_heads) return;
    head_job job = find_head(op, blockIdx.x, head);
    uint32_t pairs = op.cache.head_size / 2;

    float u[LANE_PAIRS], v[LANE_PAIRS], squares = 0.0f;
#pragma unroll
    for (uint32_t k = 0; k < LANE_PAIRS; k++) {
        uint32_t pair = k * WARP + lane;
        u[k] = pair < pairs ? job.from[pair_places(op, pair).x] : 0.0f;
        v[k] = pair < pairs ? job.from[pair_places(op, pair).y] : 0.0f;
        squares += u[k] * u[k] + v[k] * v[k];
    }
    float factor = inverse_rms(lanes_sum(squares), op.cache.head_size, op.epsilon);
#pragma unroll
    for (uint32_t k = 0; k < LANE_PAIRS; k++) {
        uint32_t pair = k * WARP + lane;
        if (pair >= pairs) continue;
        uint2 at = pair_places(op, pair);
        if (job.norm) {
            u[k] = u[k] * factor * job.norm[at.x];
            v[k] = v[k] * factor * job.norm[at.y];
        }
        if (job.turns && pair < op.rotary / 2) {
            u[k] *= op.magnitude;
            v[k] *= op.magnitude;
            turn_pair(u[k], v[k], (float)(op.position + blockIdx.x) * op.frequencies[pair]);
        }
        put(op, job, at.x, u[k]);
        put(op, job, at.y, v[k]);
    }
}

__global__ void __launch_bounds__(MOVE_THREADS) move_kernel(move_op op) {
    fetch_arguments(op);
    await_inputs();
    move_share(op, blockIdx.x, MOVE_THREADS);
}

__global__ void delay_kernel(delay_op op) {
    fetch_arguments(op);
    await_inputs();
    for (uint32_t i = 0; i < op.microseconds; i++) sleep_microsecond();
}

} // namespace

device_fault launch_rms_norm(const queue &on, const op &work) {
    uint32_t threads = norm_threads(work.rms_norm.cols);
    return launch(on, rms_norm_kernel, work.rms_norm.rows, threads, work.rms_norm, threads);
}

device_fault launch_rope_store(const queue &on, const op &work) {
    const rope_store_op &rope = work.rope_store;
    dim3 grid(rope.tokens, divide_up(rope.heads + 2 * rope.cache.kv_heads, ROPE_WARPS));
    return launch(on, rope_store_kernel, grid, ROPE_WARPS * WARP, rope);
}

device_fault launch_move(const queue &on, const op &work) {
    return launch(on, move_kernel, move_blocks(work.move, MOVE_THREADS), MOVE_THREADS, work.move);
}

device_fault launch_delay(const queue &on, const op &work) {
    return launch(on, delay_kernel, 1, 1, work.delay);
}

const void *sample_kernel() {
    return (const void *)delay_kernel;
}
