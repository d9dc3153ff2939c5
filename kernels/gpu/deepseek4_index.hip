/* DeepSeek V4's indexer: prepares the queries, scores every row, and selects the best.
 *
 * Twice an FP4 value is a small integer, so rounded rows are scored with integer dot products. */
#include "kernels/gpu/deepseek4_rows.h"
#include "kernels/gpu/deepseek4_scores.h"
#include "kernels/gpu/weights/mxfp4.h"

namespace {

constexpr uint32_t WARPS = 4, THREADS = WARPS * WARP;
constexpr uint32_t GROUPS = V4_MAX_INDEX_SIZE / V4_FP4_GROUP, GROUP_WORDS = V4_FP4_GROUP / 4;
constexpr uint32_t LANE_ROWS = 2, BLOCK_ROWS = LANE_ROWS * WARP, BLOCK_TOKENS = 8;
constexpr uint32_t SELECT_THREADS = 1024, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;
static_assert(DIGITS == 2 * SELECT_THREADS);

/* A warp for each head. A rounded head takes the place of its floats, laid out as a row. */
__global__ void __launch_bounds__(THREADS) prepare_kernel(v4_index_op op) {
    fetch_arguments(op);
    uint32_t head = blockIdx.y * WARPS + threadIdx.x / WARP, column = threadIdx.x % WARP * 4;
    quad_turns turns = turns_at(column, op.rows, op.frequencies, (float)(op.position + blockIdx.x));
    await_inputs();
    if (head >= op.heads) return;
    uint32_t size = op.rows.size;
    float *q = find_head(op, blockIdx.x, head);
    float4 quad = turned(column < size ? load_quad(q + column) : zero_quad(), turns);
    if (op.rows.format == V4_ROWS_FP4)
        write_fp4(op.rows, reinterpret_cast<uint8_t *>(q), column, quad);
    else if (column < size)
        store_quad(q + column, quad);
}

/* The grid is (runs of rows, tokens), with a thread for each row. */
__global__ void __launch_bounds__(THREADS) score_floats_kernel(v4_index_op op, rank_tile tile) {
    fetch_arguments(op, tile);
    await_inputs();
    uint32_t row = blockIdx.x * THREADS + threadIdx.x, token = tile.first_token + blockIdx.y;
    if (row >= visible_rows(op, token)) return;
    const float *key = reinterpret_cast<const float *>(v4_row(&op.rows, row));
    float score = 0.0f;
    for (uint32_t head = 0; head < op.heads; head++) {
        const float *q = find_head(op, token, head);
        float dot = 0.0f;
        for (uint32_t i = 0; i < op.rows.size; i += 4)
            dot = add_dot(dot, load_quad(q + i), load_quad(key + i));
        score = fmaf(op.weights[(size_t)token * op.heads + head], fmaxf(dot, 0.0f), score);
    }
    tile.ranks[(size_t)blockIdx.y * tile.stride + row] = v4_score_rank(score);
}

/* A rounded row or head. Groups past its end have a scale of zero. */
struct alignas(16) doubled_row {
    uint32_t words[GROUPS][GROUP_WORDS];
    float scales[GROUPS];
};

/* Leaves a group's values in another order, the same for rows and heads. */
DEVICE void load_group(const v4_rows &rows, const uint8_t *row, uint32_t group, doubled_row &to) {
    uint32_t source = min(group, rows.size / V4_FP4_GROUP - 1);
    uint4 quad = reinterpret_cast<const uint4 *>(row)[source];
    float scale = v4_scale_value(row[v4_scales_offset(&rows) + source]);
    uint32_t codes[] = {quad.x, quad.y, quad.z, quad.w};
    /* MXFP4's codes are these. */
    uint4 values = make_uint4(mxfp4_word(0), mxfp4_word(4), mxfp4_word(8), mxfp4_word(12));
#pragma unroll
    for (size_t i = 0; i < GROUP_WORDS / 2; i++) {
        uint2 bytes = look_up_in_16(values, codes[i]);
        to.words[group][2 * i] = bytes.x;
        to.words[group][2 * i + 1] = bytes.y;
    }
    to.scales[group] = source == group ? scale * 0.5f : 0.0f;
}

/* Two threads for each head. */
DEVICE void stage_heads(const v4_index_op &op, uint32_t token, doubled_row *heads, float *weights) {
    static_assert(THREADS == 2 * V4_MAX_INDEX_HEADS);
    uint32_t head = threadIdx.x / 2;
    if (head >= op.heads) return;
    const uint8_t *q = reinterpret_cast<const uint8_t *>(find_head(op, token, head));
    float weight = op.weights[(size_t)token * op.heads + head];
#pragma unroll
    for (uint32_t g = 0; g < GROUPS; g += 2)
        load_group(op.rows, q, g + threadIdx.x % 2, heads[head]);
    if (threadIdx.x % 2 == 0) weights[head] = weight;
}

DEVICE float dot_rows(const doubled_row &a, const doubled_row &b) {
    /* A small integer added to this float's bits is added to its value, which saves a conversion.
     */
    constexpr float OFFSET = 0x1.8p23f;
    float dot = 0.0f;
#pragma unroll
    for (uint32_t g = 0; g < GROUPS; g++) {
        int32_t sum = (int32_t)float_bits(OFFSET);
#pragma unroll
        for (uint32_t i = 0; i < GROUP_WORDS; i++) sum = dot4(a.words[g][i], b.words[g][i], sum);
        dot = fmaf(float_from_bits((uint32_t)sum) - OFFSET, a.scales[g] * b.scales[g], dot);
    }
    return dot;
}

/* The grid is (runs of rows, runs of tokens). Every warp holds all the block's rows in registers,
 * and scores them against its share of the heads. */
__global__ void __launch_bounds__(THREADS) score_fp4_kernel(v4_index_op op, rank_tile tile) {
    fetch_arguments(op, tile);
    __shared__ doubled_row heads[V4_MAX_INDEX_HEADS];
    __shared__ float weights[V4_MAX_INDEX_HEADS], shares[WARPS][BLOCK_ROWS];
    await_inputs();
    uint32_t warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    uint32_t begin = blockIdx.y * BLOCK_TOKENS, end = min(begin + BLOCK_TOKENS, tile.tokens);
    uint32_t first_row = blockIdx.x * BLOCK_ROWS;
    uint32_t visible = visible_rows(op, tile.first_token + end - 1);
    if (first_row >= visible) return;
    doubled_row rows[LANE_ROWS];
#pragma unroll
    for (uint32_t r = 0; r < LANE_ROWS; r++) {
        const uint8_t *row = v4_row(&op.rows, min(first_row + r * WARP + lane, visible - 1));
#pragma unroll
        for (uint32_t g = 0; g < GROUPS; g++) load_group(op.rows, row, g, rows[r]);
    }

    for (uint32_t t = begin; t < end; t++) {
        stage_heads(op, tile.first_token + t, heads, weights);
        __syncthreads();
        float scores[LANE_ROWS] = {};
        for (uint32_t head = warp; head < op.heads; head += WARPS) {
#pragma unroll
            for (uint32_t r = 0; r < LANE_ROWS; r++)
                scores[r] =
                    fmaf(weights[head], fmaxf(dot_rows(heads[head], rows[r]), 0.0f), scores[r]);
        }
#pragma unroll
        for (uint32_t r = 0; r < LANE_ROWS; r++) shares[warp][r * WARP + lane] = scores[r];
        __syncthreads();
        if (threadIdx.x >= BLOCK_ROWS) continue;
        float score = 0.0f;
        for (uint32_t w = 0; w < WARPS; w++) score += shares[w][threadIdx.x];
        tile.ranks[(size_t)t * tile.stride + first_row + threadIdx.x] = v4_score_rank(score);
    }
}

/* The rows to keep are those above `rank`, and the first `ties` of those that equal it. */
struct threshold {
    uint32_t rank, ties;
};

/* Calls visit(row, rank) for the thread's four rows of the run that starts at `first`. */
template <typename Visitor>
DEVICE void visit_rows(const uint32_t *ranks, uint32_t first, uint32_t count, Visitor visit) {
    uint32_t row = first + threadIdx.x * 4;
    if (row >= count) return;
    uint4 quad = *reinterpret_cast<const uint4 *>(ranks + row);
    visit(row, quad.x);
    if (row + 1 < count) visit(row + 1, quad.y);
    if (row + 2 < count) visit(row + 2, quad.z);
    if (row + 3 < count) visit(row + 3, quad.w);
}

/* Finds the top_k-th rank a digit at a time, from the top, by counting the rows that have each. */
DEVICE threshold find_threshold(const uint32_t *ranks, uint32_t count, uint32_t top_k) {
    __shared__ uint32_t histogram[DIGITS];
    __shared__ threshold found;
    threshold bound = {0, top_k};
    uint32_t known = 0, digit = DIGITS - 1 - 2 * threadIdx.x; /* and the one below it */
    histogram[digit] = histogram[digit - 1] = 0;
    __syncthreads();
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (uint32_t first = 0; first < count; first += SELECT_THREADS * 4)
            visit_rows(ranks, first, count, [&](uint32_t, uint32_t rank) {
                if ((rank & known) == bound.rank)
                    atomicAdd(&histogram[(rank >> shift) % DIGITS], 1u);
            });
        __syncthreads();
        uint32_t upper = histogram[digit], lower = histogram[digit - 1];
        histogram[digit] = histogram[digit - 1] = 0;
        uint32_t above = block_tally(upper + lower, SELECT_THREADS).before;
        if (above < bound.ties && bound.ties <= above + upper + lower) {
            bool is_lower = bound.ties > above + upper;
            found = {bound.rank | (digit - is_lower) << shift,
                     bound.ties - above - (is_lower ? upper : 0)};
        }
        __syncthreads();
        bound = found;
        known = ~0u << shift;
    }
    return bound;
}

/* A block for each token. */
__global__ void __launch_bounds__(SELECT_THREADS) select_kernel(v4_index_op op, rank_tile tile) {
    fetch_arguments(op, tile);
    await_inputs();
    uint32_t token = tile.first_token + blockIdx.x, count = visible_rows(op, token);
    uint32_t *chosen = op.chosen + (size_t)token * op.top_k;
    if (count <= op.top_k) {
        for (uint32_t row = threadIdx.x; row < count; row += SELECT_THREADS) chosen[row] = row;
        return;
    }
    const uint32_t *ranks = tile.ranks + (size_t)blockIdx.x * tile.stride;
    threshold bound = find_threshold(ranks, count, op.top_k);
    uint32_t all_above = 0, all_equal = 0;
    for (uint32_t first = 0; first < count; first += SELECT_THREADS * 4) {
        uint32_t both = 0; /* one tally counts both kinds, in the halves of a word */
        visit_rows(ranks, first, count, [&](uint32_t, uint32_t rank) {
            both += (rank > bound.rank) << 16 | (rank == bound.rank);
        });
        tally run = block_tally(both, SELECT_THREADS);
        uint32_t above = all_above + (run.before >> 16), equal = all_equal + (run.before & 0xffff);
        visit_rows(ranks, first, count, [&](uint32_t row, uint32_t rank) {
            if (rank > bound.rank || (rank == bound.rank && equal < bound.ties))
                chosen[above + min(equal, bound.ties)] = row;
            above += rank > bound.rank;
            equal += rank == bound.rank;
        });
        all_above += run.total >> 16;
        all_equal += run.total & 0xffff;
    }
}

device_fault score_tile(const queue &on, const op &work, const rank_tile &tile) {
    const v4_index_op &op = work.v4_index;
    if (op.rows.format == V4_ROWS_FLOAT)
        return launch(on, score_floats_kernel, dim3(divide_up(tile.stride, THREADS), tile.tokens),
                      THREADS, op, tile);
    if (work.arithmetic == ARITHMETIC_MATRIX) return score_by_matrices(on, op, tile);
    dim3 grid(tile.stride / BLOCK_ROWS, divide_up(tile.tokens, BLOCK_TOKENS));
    return launch(on, score_fp4_kernel, grid, THREADS, op, tile);
}

} // namespace

device_fault launch_v4_index(const queue &on, const op &work) {
    const v4_index_op &op = work.v4_index;
    TRY(launch(on, prepare_kernel, dim3(op.tokens, divide_up(op.heads, WARPS)), THREADS, op));
    for (uint32_t first = 0; first < op.tokens; first += V4_INDEX_TILE) {
        uint32_t tokens = std::min(op.tokens - first, (uint32_t)V4_INDEX_TILE);
        uint32_t rows = visible_rows(op, first + tokens - 1);
        rank_tile tile = {static_cast<uint32_t *>(work.scratch), first, tokens,
                          divide_up(rows, BLOCK_ROWS) * BLOCK_ROWS};
        if (rows > op.top_k) TRY(score_tile(on, work, tile));
        TRY(launch(on, select_kernel, tokens, SELECT_THREADS, op, tile));
    }
    return nullptr;
}
