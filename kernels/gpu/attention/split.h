/* Attention for a few tokens. A head's keys are split among blocks, so that a long context fills
 * the card, and the last to finish merges what they leave in scratch. Where the splits fall depends
 * only on the token's own count of keys. */
#pragma once

#include "kernels/gpu/attention/problem.h"
#include "kernels/gpu/primitives/arrival.h"

namespace split_attention {

constexpr uint32_t THREADS = 128;
constexpr uint32_t BATCH = 4; /* keys that a team has in flight */

/* A part is the softmax over some keys, not yet divided: its peak score and total weight in a quad
 * of their own, then the weighted sum. */
constexpr uint32_t PART_HEADER = 4;

/* One quad of a part. */
struct partial {
    float peak, total;
    float4 sum;
};

/* Adds to `all` the AT_ONCE parts from `first` on, or as many as there are of `count`. */
template <uint32_t AT_ONCE>
DEVICE partial merge_batch(partial all, const float *parts, uint32_t stride, uint32_t first,
                           uint32_t count, uint32_t column) {
    float2 headers[AT_ONCE];
    float4 sums[AT_ONCE];
    float peak = all.peak;
#pragma unroll
    for (uint32_t i = 0; i < AT_ONCE; i++) {
        const float *part = parts + min(first + i, count - 1) * stride;
        headers[i] = *reinterpret_cast<const float2 *>(part);
        sums[i] = load_quad(part + PART_HEADER + column);
        peak = fmaxf(peak, headers[i].x);
    }
    float kept = rough_exp(all.peak - peak);
    all = {peak, all.total * kept, scaled(all.sum, kept)};
#pragma unroll
    for (uint32_t i = 0; i < AT_ONCE; i++) {
        float weight = rough_exp(first + i < count ? headers[i].x - peak : -INFINITY);
        all.total = fmaf(weight, headers[i].y, all.total);
        all.sum = add_scaled(all.sum, weight, sums[i]);
    }
    return all;
}

template <uint32_t AT_ONCE>
DEVICE partial merge_parts(partial all, const float *parts, uint32_t stride, uint32_t count,
                           uint32_t column) {
#pragma unroll 1
    for (uint32_t first = 0; first < count; first += AT_ONCE)
        all = merge_batch<AT_ONCE>(all, parts, stride, first, count, column);
    return all;
}

DEVICE void store_part(float *part, uint32_t column, const partial &from) {
    if (column == 0) store_quad(part, make_float4(from.peak, from.total, 0.0f, 0.0f));
    store_quad(part + PART_HEADER + column, from.sum);
}

/* LANES lanes that take BATCH keys at a time for HEADS heads, each lane holding OCTETS of their
 * octets. Each pair of a head and a key has lanes of its own that turn its score into a weight. */
template <typename Problem, uint32_t LANES, uint32_t OCTETS>
struct team {
    static constexpr uint32_t COUNT = THREADS / LANES, HEADS = 4 / OCTETS;
    static constexpr uint32_t STEP = COUNT * BATCH; /* keys that a block takes at once */
    static constexpr uint32_t HEAD_QUADS = LANES * OCTETS * 2;
    static constexpr uint32_t PART_FLOATS = PART_HEADER + HEAD_QUADS * 4;
    /* Enough for all the blocks of a usual shape to run at once. */
    static constexpr uint32_t RESIDENT_BLOCKS = OCTETS == 1 ? 4 : 3;
    static constexpr uint32_t HEAD_LANES = LANES / HEADS, PAIR_LANES = HEAD_LANES / BATCH;

    float4 q[HEADS][OCTETS * 2], sum[HEADS][OCTETS * 2];
    float scale, peak; /* of the lane's own head */
    float total;       /* of its own pairs */

    /* Keys in each split but the last. */
    DEVICE uint32_t span(uint32_t keys) {
        return divide_up(keys, Problem::MAX_SPLITS * STEP) * STEP;
    }

    DEVICE uint32_t column_of(uint32_t quad) {
        return (quad / 2 * LANES + threadIdx.x % LANES) * 8 + quad % 2 * 4;
    }

    /* Lanes past the end of a head hold a zero query, and reread the row's start. */
    DEVICE void load_batch(const Problem &p, const uint8_t *const (&rows)[BATCH],
                           float4 (&values)[BATCH][OCTETS * 2]) {
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i += 2) {
                uint32_t column = column_of(i) < p.size ? column_of(i) : 0;
                quad_pair loaded = p.format.expand(p.format.fetch(rows[k], column), column);
                values[k][i] = loaded.low;
                values[k][i + 1] = loaded.high;
            }
        }
    }

    __device__ __forceinline__ void start(const Problem &p, uint32_t token, uint32_t first_head,
                                          uint32_t heads) {
        scale = p.scale;
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
            const float *head = p.q + head_index(p, token, first_head + min(h, heads - 1)) * p.size;
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++)
                q[h][i] = column_of(i) < p.size ? load_quad(head + column_of(i)) : zero_quad();
        }
    }

    __device__ __forceinline__ void begin_split() {
        peak = LOWEST_SCORE;
        total = 0.0f;
#pragma unroll
        for (uint32_t i = 0; i < HEADS * OCTETS * 2; i++)
            sum[i / (OCTETS * 2)][i % (OCTETS * 2)] = zero_quad();
    }

    /* `turns` has an entry for each quad of a head. */
    __device__ __forceinline__ void prepare(const Problem &p, const quad_turns *turns) {
        float squares[HEADS];
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
            squares[h] = dot(q[h], q[h]);
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++)
                q[h][i] = turned(q[h][i], turns[column_of(i) / 4]);
        }
        scale *= p.query_factor(lanes_sums<LANES, HEADS>(squares));
    }

    /* The lane's share. */
    DEVICE float dot(const float4 (&a)[OCTETS * 2], const float4 (&b)[OCTETS * 2]) {
        float product = 0.0f;
#pragma unroll
        for (uint32_t i = 0; i < OCTETS * 2; i++) product = add_dot(product, a[i], b[i]);
        return product;
    }

    DEVICE float of_pair(float value, uint32_t h, uint32_t k) {
        return shuffle(value, threadIdx.x % WARP / LANES * LANES + h * HEAD_LANES + k * PAIR_LANES);
    }

    /* Takes the BATCH keys from rows[first] on. Those from `count` on are there, but masked. */
    __device__ __forceinline__ void attend(const Problem &p, const vram_address *rows,
                                           uint32_t first, uint32_t count) {
        const uint8_t *batch[BATCH];
        float4 keys[BATCH][OCTETS * 2], own_values[BATCH][OCTETS * 2];
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) batch[k] = rows[first + k].get();
        load_batch(p, batch, keys);
        if constexpr (!Problem::KEYS_ARE_VALUES) {
#pragma unroll
            for (uint32_t k = 0; k < BATCH; k++) batch[k] = p.value_row(batch[k]);
            load_batch(p, batch, own_values);
        }
        float dots[HEADS * BATCH];
#pragma unroll
        for (uint32_t i = 0; i < HEADS * BATCH; i++) dots[i] = dot(q[i / BATCH], keys[i % BATCH]);
        float score = lanes_sums<LANES, HEADS * BATCH>(dots) * scale;
        accumulate(first + threadIdx.x / PAIR_LANES % BATCH < count ? score : -INFINITY,
                   Problem::KEYS_ARE_VALUES ? keys : own_values);
    }

    __device__ __forceinline__ void accumulate(float score,
                                               const float4 (&values)[BATCH][OCTETS * 2]) {
        float before = peak;
        peak = fmaxf(peak, score);
#pragma unroll
        for (uint32_t step = PAIR_LANES; step < HEAD_LANES; step *= 2)
            peak = fmaxf(peak, shuffle_xor(peak, step));
        float kept = rough_exp(before - peak), weight = rough_exp(score - peak);
        total = fmaf(total, kept, weight);
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
            float factor = of_pair(kept, h, 0);
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++) sum[h][i] = scaled(sum[h][i], factor);
#pragma unroll
            for (uint32_t k = 0; k < BATCH; k++) {
                factor = of_pair(weight, h, k);
#pragma unroll
                for (uint32_t i = 0; i < OCTETS * 2; i++)
                    sum[h][i] = add_scaled(sum[h][i], factor, values[k][i]);
            }
        }
    }

    __device__ __forceinline__ void store(float (&parts)[HEADS][PART_FLOATS]) {
#pragma unroll
        for (uint32_t step = PAIR_LANES; step < HEAD_LANES; step *= 2)
            total += shuffle_xor(total, step);
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
            float head_peak = of_pair(peak, h, 0), head_total = of_pair(total, h, 0);
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++)
                store_part(parts[h], column_of(i), {head_peak, head_total, sum[h][i]});
        }
    }
};

template <typename Problem>
DEVICE float *find_part(const Problem &p, float *parts, uint32_t token, uint32_t head,
                        uint32_t split) {
    size_t index = head_index(p, token, head) * Problem::MAX_SPLITS + split;
    return parts + index * (PART_HEADER + p.size);
}

/* Makes one part of the block's teams' parts. */
template <typename Problem, typename Team>
DEVICE void
merge_teams(const Problem &p, const float (&teams)[Team::COUNT][Team::HEADS][Team::PART_FLOATS],
            float *parts, uint32_t token, uint32_t first_head, uint32_t heads, uint32_t split) {
    uint32_t column = threadIdx.x % Team::HEAD_QUADS * 4;
#pragma unroll
    for (uint32_t first = 0; first < Team::HEADS; first += THREADS / Team::HEAD_QUADS) {
        uint32_t h = first + threadIdx.x / Team::HEAD_QUADS;
        partial all =
            merge_parts<Team::COUNT>({LOWEST_SCORE, 0.0f, zero_quad()}, teams[0][h],
                                     Team::HEADS * Team::PART_FLOATS, Team::COUNT, column);
        if (h < heads && column < p.size)
            store_part(find_part(p, parts, token, first_head + h, split), column, all);
    }
}

/* A thread for each quad of each head, as many heads at a time as there are threads for. */
template <typename Problem, typename Team>
DEVICE void merge_splits(const Problem &p, float *parts, uint32_t token, uint32_t first_head,
                         uint32_t heads, uint32_t splits, const float *sinks,
                         [[maybe_unused]] const quad_turns *turns) {
    constexpr uint32_t TOGETHER = THREADS / Team::HEAD_QUADS, PASSES = Team::HEADS / TOGETHER;
    constexpr uint32_t AT_ONCE = Problem::MAX_SPLITS < 12 ? Problem::MAX_SPLITS : 12;
    uint32_t column = threadIdx.x % Team::HEAD_QUADS * 4, first = threadIdx.x / Team::HEAD_QUADS;
    if (column >= p.size) return;
    partial all[PASSES];
#pragma unroll
    for (uint32_t pass = 0; pass < PASSES; pass++) {
        uint32_t h = min(first + pass * TOGETHER, heads - 1);
        all[pass] = {sinks[h], 1.0f, zero_quad()};
        const float *own = find_part(p, parts, token, first_head + h, 0);
        /* Without a loop, all the passes' loads can be in flight at once. */
        all[pass] =
            AT_ONCE == Problem::MAX_SPLITS
                ? merge_batch<AT_ONCE>(all[pass], own, PART_HEADER + p.size, 0, splits, column)
                : merge_parts<AT_ONCE>(all[pass], own, PART_HEADER + p.size, splits, column);
    }
#pragma unroll
    for (uint32_t pass = 0; pass < PASSES; pass++) {
        uint32_t h = first + pass * TOGETHER;
        float4 result = scaled(all[pass].sum, 1.0f / all[pass].total);
        if constexpr (Problem::PREPARES_QUERIES)
            result = turned(result, reversed(turns[column / 4]));
        if (h < heads)
            store_quad(p.out + head_index(p, token, first_head + h) * p.size + column, result);
    }
}

/* A launch has a counter for each token of each of its sets of heads. */
constexpr uint32_t LAUNCH_SETS = QUEUE_COUNTERS / DECODE_MAX_TOKENS;

/* The grid is (sets of heads from `first_set` on, `runs` of splits, tokens). */
template <typename Problem, typename Team>
__global__ void RESIDENT(THREADS, Team::RESIDENT_BLOCKS)
    attend_kernel(Problem p, float *parts, uint32_t *counters, uint32_t first_set, uint32_t runs) {
    fetch_arguments(p, parts, counters, first_set, runs);
    __shared__ vram_address rows[THREADS];
    [[maybe_unused]] __shared__ quad_turns turns[THREADS];
    alignas(16) __shared__ float team_parts[Team::COUNT][Team::HEADS][Team::PART_FLOATS];
    uint32_t token = blockIdx.z, keys = p.key_count(token), span = Team::span(keys);
    uint32_t splits = divide_up(keys, span), run = splits <= runs ? 1 : divide_up(splits, runs);
    uint32_t split = blockIdx.y * run, begin = split * span, end = min(begin + run * span, keys);
    uint32_t sets = divide_up(p.sharing, Team::HEADS), set = first_set + blockIdx.x;
    uint32_t group = set / sets;
    uint32_t skipped = set % sets * Team::HEADS, first_head = group * p.sharing + skipped;
    uint32_t heads = min(p.sharing - skipped, Team::HEADS);
    uint32_t member_of = threadIdx.x / (THREADS / Team::COUNT);
    __shared__ float sinks[Team::HEADS];
    if (threadIdx.x < heads) sinks[threadIdx.x] = p.sink(first_head + threadIdx.x);
    auto find_row = [&] { return p.key_row(token, group, min(begin + threadIdx.x, end - 1)); };
    /* Nearly all of the keys are old, and the rest do no harm. */
    if (!PREFETCHES_BY_LOADING && p.knows_rows() && blockIdx.x % sets == 0 &&
        begin + threadIdx.x < end)
        p.prefetch_key(find_row());
    if constexpr (Problem::PREPARES_QUERIES) {
        turns[threadIdx.x] = p.turns(token, threadIdx.x * 4);
        __syncthreads();
    }
    await_inputs();
    if (begin >= keys) return;

    Team mine;
    mine.start(p, token, first_head, heads);
    rows[threadIdx.x] = {(uintptr_t)find_row()};
    if constexpr (Problem::PREPARES_QUERIES) mine.prepare(p, turns);
    __syncthreads();
    for (uint32_t first = 0; begin + first < end; split++) {
        mine.begin_split();
#pragma unroll 1
        for (uint32_t stop = min((split + 1) * span, end); begin + first < stop;
             first += Team::STEP) {
            if (first == THREADS) {
                begin += THREADS, first = 0;
                __syncthreads();
                rows[threadIdx.x] = {(uintptr_t)find_row()};
                __syncthreads();
            }
            mine.attend(p, rows, first + member_of * BATCH, end - begin);
        }
        if (split > blockIdx.y * run) __syncthreads();
        mine.store(team_parts[member_of]);
        __syncthreads();
        merge_teams<Problem, Team>(p, team_parts, parts, token, first_head, heads, split);
    }
    if (arrives_last(counters + token * LAUNCH_SETS + blockIdx.x,
                     run == 1 ? splits : divide_up(splits, run)))
        merge_splits<Problem, Team>(p, parts, token, first_head, heads, splits, sinks, turns);
}

/* Starting a block costs as much as a short split. So each of `sets` gets only as many blocks as
 * fill the card's `places` once, or twice if once would leave many of them empty. */
static inline uint32_t runs_for(uint32_t places, uint32_t sets) {
    uint32_t once = places / sets;
    return 4 * once * sets >= 3 * places ? once : std::max(2 * places / sets, 1u);
}

} // namespace split_attention

/* For heads of up to LANES * OCTETS * 8 values. */
template <uint32_t LANES, uint32_t OCTETS, typename Problem>
static device_fault attend_in_splits(const queue &on, const Problem &p, void *scratch) {
    using namespace split_attention;
    using Team = team<Problem, LANES, OCTETS>;
    float *parts = static_cast<float *>(scratch);
    uint32_t splits =
        std::min(divide_up(p.key_count(p.tokens - 1), Team::STEP), Problem::MAX_SPLITS);
    uint32_t sets = p.heads / p.sharing * divide_up(p.sharing, Team::HEADS);
    if (!on.counters) return "attention needs a stream that its device created";
    for (uint32_t first = 0; first < sets; first += LAUNCH_SETS) {
        uint32_t count = std::min(sets - first, LAUNCH_SETS);
        uint32_t runs =
            std::min(splits, runs_for(on.processors * Team::RESIDENT_BLOCKS, count * p.tokens));
        dim3 grid(count, runs, p.tokens);
        TRY(launch(on, attend_kernel<Problem, Team>, grid, THREADS, p, parts, on.counters, first,
                   runs));
    }
    return nullptr;
}
