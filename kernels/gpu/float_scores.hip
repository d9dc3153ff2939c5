/* An indexer's scores for rows of floats. A thread keeps one row in registers, and the heads of a
 * few tokens pass by it from shared memory. */
#include "kernels/gpu/deepseek4_scores.h"
#include "kernels/gpu/primitives/quads.h"

namespace {

constexpr uint32_t THREADS = 128, ROW_QUADS = V4_MAX_INDEX_SIZE / 4;
constexpr uint32_t STAGED_HEADS = V4_MAX_INDEX_HEADS;
/* Sums that grow side by side, and columns between one test of the row's end and the next. */
constexpr uint32_t TOGETHER = 4, STRETCH_QUADS = 8;

/* Both are zero past a row's end. */
struct staged_heads {
    float4 quads[STAGED_HEADS][ROW_QUADS];
    float weights[STAGED_HEADS];
};

struct held_row {
    float4 quads[ROW_QUADS];
};

DEVICE held_row hold_row(const v4_rows &rows, uint32_t row) {
    const float *values = reinterpret_cast<const float *>(v4_row(&rows, row));
    held_row held;
#pragma unroll
    for (uint32_t i = 0; i < ROW_QUADS; i++)
        held.quads[i] = i * 4 < rows.size ? load_quad(values + (size_t)i * 4) : zero_quad();
    return held;
}

DEVICE void stage_heads(const v4_index_op &op, uint32_t token, uint32_t count,
                        staged_heads &staged) {
    uint32_t quad = threadIdx.x % ROW_QUADS;
#pragma unroll 4
    for (uint32_t head = threadIdx.x / ROW_QUADS; head < count; head += THREADS / ROW_QUADS)
        staged.quads[head][quad] = quad * 4 < op.rows.size
                                       ? load_quad(find_head(op, token, head) + (size_t)quad * 4)
                                       : zero_quad();
    if (threadIdx.x < count)
        staged.weights[threadIdx.x] =
            op.weights ? op.weights[(size_t)token * op.heads + threadIdx.x] : 1.0f;
}

/* Against the staged heads from `first` to `end`. */
DEVICE float score_row(const held_row &row, uint32_t size, const staged_heads &staged,
                       uint32_t first, uint32_t end) {
    float score = 0.0f;
#pragma unroll 1
    for (; first < end; first += TOGETHER) {
        float dots[TOGETHER] = {};
#pragma unroll
        for (uint32_t from = 0; from < ROW_QUADS; from += STRETCH_QUADS) {
            if (from * 4 >= size) break;
#pragma unroll
            for (uint32_t step = 0; step < STRETCH_QUADS * TOGETHER; step++) {
                uint32_t i = from + step / TOGETHER, h = step % TOGETHER;
                dots[h] = add_dot(dots[h], staged.quads[min(first + h, end - 1)][i], row.quads[i]);
            }
        }
#pragma unroll
        for (uint32_t h = 0; h < TOGETHER; h++)
            if (first + h < end)
                score = fmaf(staged.weights[first + h], fmaxf(dots[h], 0.0f), score);
    }
    return score;
}

/* The grid is (runs of rows, runs of tokens). */
__global__ void __launch_bounds__(THREADS)
    score_floats_kernel(v4_index_op op, rank_tile tile, uint32_t block_tokens) {
    fetch_arguments(op, tile, block_tokens);
    __shared__ staged_heads staged;
    await_inputs();
    uint32_t begin = blockIdx.y * block_tokens, tokens = min(block_tokens, tile.tokens - begin);
    uint32_t token = tile.first_token + begin, visible = visible_rows(op, token + tokens - 1);
    if (blockIdx.x * THREADS >= visible) return;
    uint32_t row = blockIdx.x * THREADS + threadIdx.x;
    held_row held = hold_row(op.rows, min(row, visible - 1));
    stage_heads(op, token, tokens * op.heads, staged);
    __syncthreads();
#pragma unroll 1
    for (uint32_t t = 0; t < tokens; t++) {
        float score = score_row(held, op.rows.size, staged, t * op.heads, (t + 1) * op.heads);
        if (row < visible_rows(op, token + t))
            tile.ranks[(size_t)(begin + t) * tile.stride + row] = v4_score_rank(score);
    }
}

} // namespace

device_fault score_floats(const queue &on, const v4_index_op &op, const rank_tile &tile) {
    uint32_t block_tokens = STAGED_HEADS / op.heads;
    dim3 grid(divide_up(tile.stride, THREADS), divide_up(tile.tokens, block_tokens));
    return launch(on, score_floats_kernel, grid, THREADS, op, tile, block_tokens);
}
