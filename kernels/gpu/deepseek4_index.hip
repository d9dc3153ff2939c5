/* DeepSeek V4's indexer: prepares the queries, scores every row, and selects the best. Decoding
 * does all three in one kernel.
 *
 * Twice an FP4 value is a small integer, so rounded rows are scored with integer dot products. */
#include "kernels/gpu/deepseek4_rows.h"
#include "kernels/gpu/deepseek4_scores.h"
#include "kernels/gpu/primitives/arrival.h"
#include "kernels/gpu/weights/mxfp4.h"

namespace {

constexpr uint32_t WARPS = 4, THREADS = WARPS * WARP;
constexpr uint32_t GROUPS = V4_MAX_INDEX_SIZE / V4_FP4_GROUP, GROUP_WORDS = V4_FP4_GROUP / 4;
constexpr uint32_t RUN_ROWS = 64;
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
    if (v4_is_fp4(&op.rows))
        write_fp4(op.rows, reinterpret_cast<uint8_t *>(q), column, quad);
    else if (column < size)
        store_quad(q + column, quad);
}

/* A rounded row or head. Groups past its end have a scale of zero. */
struct alignas(16) doubled_row {
    uint32_t words[GROUPS][GROUP_WORDS];
    float scales[GROUPS];
};

struct coded_group {
    uint4 codes;
    uint8_t scale;
};

/* A group past the row's end repeats the last. */
DEVICE coded_group load_group(const v4_rows &rows, const uint8_t *row, uint32_t group) {
    uint32_t source = min(group, rows.size / V4_FP4_GROUP - 1);
    return {reinterpret_cast<const uint4 *>(row)[source], row[v4_scales_offset(&rows) + source]};
}

/* Leaves a group's values in another order, the same for rows and heads. */
DEVICE void double_group(const v4_rows &rows, coded_group from, uint32_t group, doubled_row &to) {
    uint32_t codes[] = {from.codes.x, from.codes.y, from.codes.z, from.codes.w};
    /* MXFP4's codes are these. */
    uint4 values = make_uint4(mxfp4_word(0), mxfp4_word(4), mxfp4_word(8), mxfp4_word(12));
#pragma unroll
    for (size_t i = 0; i < GROUP_WORDS / 2; i++) {
        uint2 bytes = look_up_in_16(values, codes[i]);
        to.words[group][2 * i] = bytes.x;
        to.words[group][2 * i + 1] = bytes.y;
    }
    to.scales[group] = group < rows.size / V4_FP4_GROUP ? v4_scale_value(from.scale) * 0.5f : 0.0f;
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

/* By a whole block, for the tile's `index`-th token. */
DEVICE void select_rows(const v4_index_op &op, const rank_tile &tile, uint32_t index) {
    uint32_t token = tile.first_token + index, count = visible_rows(op, token);
    uint32_t *chosen = op.chosen + (size_t)token * op.top_k;
    if (count <= op.top_k) {
        for (uint32_t row = threadIdx.x; row < count; row += SELECT_THREADS) chosen[row] = row;
        return;
    }
    const uint32_t *ranks = tile.ranks + (size_t)index * tile.stride;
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

/* A block for each token. */
__global__ void __launch_bounds__(SELECT_THREADS) select_kernel(v4_index_op op, rank_tile tile) {
    fetch_arguments(op, tile);
    await_inputs();
    select_rows(op, tile, blockIdx.x);
}

__host__ __device__ bool is_restricted(const v4_index_op &op) {
    return op.candidates.count > 0 && !op.candidates.are_named;
}

/* The grid is (runs of groups, tokens). It ranks each group into `group_ranks`, in the shape of the
 * tile's, or without those bars it. */
__global__ void __launch_bounds__(THREADS)
    group_kernel(v4_index_op op, rank_tile tile, uint32_t *group_ranks) {
    fetch_arguments(op, tile, group_ranks);
    await_inputs();
    uint32_t group = blockIdx.x * THREADS + threadIdx.x, token = tile.first_token + blockIdx.y;
    uint32_t seen = visible_rows(op, token);
    size_t first = (size_t)blockIdx.y * tile.stride;
    if (group * op.candidates.size >= seen || seen <= op.top_k) return;
    if (group_ranks)
        group_ranks[first + group] = v4_group_rank(&op.candidates, tile.ranks + first, seen, group);
    else
        v4_bar_group(&op.candidates, token, tile.ranks + first, seen, group);
}

/* The block rounds all the token's heads, and each lane gets one: half of the warps have the first
 * 32. Heads that do not exist repeat the last. */
DEVICE doubled_row round_heads(const v4_index_op &op, uint32_t token, quad_turns turns) {
    constexpr uint32_t ROW_QUADS = GROUPS + 1, EACH = V4_MAX_INDEX_HEADS * WARP / SELECT_THREADS;
    __shared__ uint4 coded[V4_MAX_INDEX_HEADS][ROW_QUADS];
    __shared__ doubled_row doubled[V4_MAX_INDEX_HEADS];
    uint32_t first = threadIdx.x / WARP * EACH, column = threadIdx.x % WARP * 4;
    float4 quads[EACH];
#pragma unroll
    for (uint32_t i = 0; i < EACH; i++) {
        const float *q = find_head(op, token, min(first + i, op.heads - 1));
        quads[i] = column < op.rows.size ? load_quad(q + column) : zero_quad();
    }
#pragma unroll
    for (uint32_t i = 0; i < EACH; i++)
        write_fp4(op.rows, reinterpret_cast<uint8_t *>(coded[first + i]), column,
                  turned(quads[i], turns));
    __syncthreads();
    uint32_t head = threadIdx.x / GROUPS, group = threadIdx.x % GROUPS;
    if (head < V4_MAX_INDEX_HEADS)
        double_group(op.rows, load_group(op.rows, reinterpret_cast<uint8_t *>(coded[head]), group),
                     group, doubled[head]);
    __syncthreads();
    return doubled[threadIdx.x % V4_MAX_INDEX_HEADS];
}

/* Scores every `step`-th run of rows, from the block's own on. Each pair of warps takes four rows
 * of a run, while the next run is on its way. */
DEVICE void score_runs(const v4_index_op &op, uint32_t token, quad_turns turns, uint32_t step,
                       uint32_t *ranks) {
    constexpr uint32_t HALVES = V4_MAX_INDEX_HEADS / WARP;
    constexpr uint32_t EACH = RUN_ROWS * V4_MAX_INDEX_HEADS / SELECT_THREADS;
    __shared__ doubled_row rows[RUN_ROWS];
    __shared__ float shares[HALVES][RUN_ROWS];
    uint32_t visible = visible_rows(op, token), head = threadIdx.x % V4_MAX_INDEX_HEADS;
    uint32_t staged = threadIdx.x / GROUPS, group = threadIdx.x % GROUPS;
    auto fetch = [&](uint32_t first) {
        if (staged >= RUN_ROWS) return coded_group{};
        return load_group(op.rows, v4_row(&op.rows, min(first + staged, visible - 1)), group);
    };
    coded_group next = fetch(blockIdx.x * RUN_ROWS);
    float weight = head < op.heads ? op.weights[(size_t)token * op.heads + head] : 0.0f;
    doubled_row query = round_heads(op, token, turns);
#pragma unroll 1
    for (uint32_t first = blockIdx.x * RUN_ROWS; first < visible; first += step * RUN_ROWS) {
        if (staged < RUN_ROWS) double_group(op.rows, next, group, rows[staged]);
        next = fetch(first + step * RUN_ROWS);
        __syncthreads();
        uint32_t own = threadIdx.x / V4_MAX_INDEX_HEADS * EACH;
        float terms[EACH];
#pragma unroll
        for (uint32_t i = 0; i < EACH; i++) {
            float term = weight * fmaxf(dot_rows(query, rows[own + i]), 0.0f);
            terms[i] = head < op.heads ? term : 0.0f;
        }
        float share = lanes_sums<WARP, EACH>(terms);
        if (threadIdx.x % (WARP / EACH) == 0)
            shares[head / WARP][own + threadIdx.x % WARP / (WARP / EACH)] = share;
        __syncthreads();
        static_assert(HALVES == 2);
        if (threadIdx.x < RUN_ROWS)
            ranks[first + threadIdx.x] =
                v4_score_rank(shares[0][threadIdx.x] + shares[1][threadIdx.x]);
    }
}

/* For FP4 rows. The grid is (blocks, tokens), and a token's last block selects, unless
 * groups are yet to be barred. */
__global__ void __launch_bounds__(SELECT_THREADS)
    index_kernel(v4_index_op op, rank_tile tile, uint32_t *counters, uint32_t blocks) {
    fetch_arguments(op, tile, counters, blocks);
    uint32_t token = tile.first_token + blockIdx.y;
    quad_turns turns =
        turns_at(threadIdx.x % WARP * 4, op.rows, op.frequencies, (float)(op.position + token));
    await_inputs();
    if (visible_rows(op, token) > op.top_k)
        score_runs(op, token, turns, blocks, tile.ranks + (size_t)blockIdx.y * tile.stride);
    if (!is_restricted(op) && arrives_last(counters + blockIdx.y, blocks))
        select_rows(op, tile, blockIdx.y);
}

device_fault index_at_once(const queue &on, const v4_index_op &op, const rank_tile &tile) {
    static_assert(+V4_INDEX_TILE <= +QUEUE_COUNTERS);
    if (!on.counters) return "the indexer needs a stream that its device created";
    uint32_t blocks = std::max(std::min(tile.stride / RUN_ROWS, on.processors / tile.tokens), 1u);
    return launch(on, index_kernel, dim3(blocks, tile.tokens), SELECT_THREADS, op, tile,
                  on.counters, blocks);
}

/* The heads are prepared. */
device_fault score_in_steps(const queue &on, const v4_index_op &op, const rank_tile &tile) {
    if (visible_rows(op, tile.first_token + tile.tokens - 1) <= op.top_k) return nullptr;
    return (op.rows.format == V4_ROWS_FLOAT ? score_floats : score_by_matrices)(on, op, tile);
}

device_fault visit_groups(const queue &on, const v4_index_op &op, const rank_tile &tile,
                          uint32_t *group_ranks) {
    dim3 grid(tile.stride / op.candidates.size / THREADS + 1, tile.tokens);
    return launch(on, group_kernel, grid, THREADS, op, tile, group_ranks);
}

device_fault index_tile(const queue &on, const v4_index_op &op, rank_tile tile, bool at_once) {
    TRY(at_once ? index_at_once(on, op, tile) : score_in_steps(on, op, tile));
    if (is_restricted(op)) TRY(visit_groups(on, op, tile, nullptr));
    if (is_restricted(op) || !at_once)
        TRY(launch(on, select_kernel, tile.tokens, SELECT_THREADS, op, tile));
    if (!op.candidates.are_named) return nullptr;
    uint32_t *group_ranks = tile.ranks + (size_t)tile.tokens * tile.stride;
    TRY(visit_groups(on, op, tile, group_ranks));
    tile.ranks = group_ranks;
    return launch(on, select_kernel, tile.tokens, SELECT_THREADS, v4_choice_of_groups(&op), tile);
}

} // namespace

device_fault launch_v4_index(const queue &on, const op &work) {
    const v4_index_op &op = work.v4_index;
    bool at_once = v4_is_fp4(&op.rows) && work.arithmetic != ARITHMETIC_MATRIX;
    if (!at_once && (op.rows.rotary > 0 || v4_is_fp4(&op.rows)))
        TRY(launch(on, prepare_kernel, dim3(op.tokens, divide_up(op.heads, WARPS)), THREADS, op));
    for (uint32_t first = 0; first < op.tokens; first += V4_INDEX_TILE) {
        uint32_t tokens = std::min(op.tokens - first, (uint32_t)V4_INDEX_TILE);
        uint32_t rows = visible_rows(op, first + tokens - 1);
        rank_tile tile = {static_cast<uint32_t *>(work.scratch), first, tokens,
                          divide_up(rows, RUN_ROWS) * RUN_ROWS};
        TRY(index_tile(on, op, tile, at_once));
    }
    return nullptr;
}
