/* Attention for a few tokens. A head's keys are split among blocks, so that a long context fills
 * the card, and a second kernel merges what they leave in scratch. Where the splits fall depends
 * only on the token's own count of keys. */
#pragma once

#include "kernels/gpu/attention/problem.h"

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

DEVICE partial merged(const partial &a, const partial &b) {
    float peak = fmaxf(a.peak, b.peak), kept = expf(a.peak - peak), added = expf(b.peak - peak);
    return {peak, fmaf(a.total, kept, b.total * added),
            add_scaled(scaled(a.sum, kept), added, b.sum)};
}

DEVICE partial merge_parts(const float *parts, uint32_t stride, uint32_t count, uint32_t column) {
    partial all = {LOWEST_SCORE, 0.0f, zero_quad()};
#pragma unroll 4
    for (uint32_t i = 0; i < count; i++, parts += stride)
        all = merged(all, {parts[0], parts[1], load_quad(parts + PART_HEADER + column)});
    return all;
}

DEVICE void store_part(float *part, uint32_t column, const partial &from) {
    if (column == 0) store_quad(part, make_float4(from.peak, from.total, 0.0f, 0.0f));
    store_quad(part + PART_HEADER + column, from.sum);
}

/* LANES lanes that take one key at a time for HEADS heads, each lane holding OCTETS of its octets.
 */
template <typename Problem, uint32_t LANES, uint32_t OCTETS>
struct team {
    static constexpr uint32_t COUNT = THREADS / LANES, HEADS = 4 / OCTETS;
    static constexpr uint32_t STEP = COUNT * BATCH; /* keys that a block takes at once */
    static constexpr uint32_t PART_FLOATS = PART_HEADER + LANES * OCTETS * 8;

    float4 q[HEADS][OCTETS * 2], sum[HEADS][OCTETS * 2];
    float peak[HEADS], total[HEADS];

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
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
            const float *head = p.q + head_index(p, token, first_head + min(h, heads - 1)) * p.size;
            peak[h] = LOWEST_SCORE;
            total[h] = 0.0f;
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++) {
                q[h][i] = column_of(i) < p.size ? load_quad(head + column_of(i)) : zero_quad();
                sum[h][i] = zero_quad();
            }
        }
        if constexpr (Problem::PREPARES_QUERIES) {
#pragma unroll
            for (uint32_t h = 0; h < HEADS; h++) {
                float squares = dot(q[h], q[h]);
#pragma unroll
                for (uint32_t i = 0; i < OCTETS * 2; i++)
                    q[h][i] = p.prepared(q[h][i], squares, token, column_of(i));
            }
        }
    }

    DEVICE float dot(const float4 (&a)[OCTETS * 2], const float4 (&b)[OCTETS * 2]) {
        float product = 0.0f;
#pragma unroll
        for (uint32_t i = 0; i < OCTETS * 2; i++) product = add_dot(product, a[i], b[i]);
        return lanes_sum<LANES>(product);
    }

    /* Takes the BATCH keys from rows[first] on. Those from `count` on are there, but masked. */
    __device__ __forceinline__ void attend(const Problem &p, const uint8_t *const *rows,
                                           uint32_t first, uint32_t count) {
        const uint8_t *batch[BATCH];
        float4 keys[BATCH][OCTETS * 2], own_values[BATCH][OCTETS * 2];
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) batch[k] = rows[first + k];
        load_batch(p, batch, keys);
        if constexpr (!Problem::KEYS_ARE_VALUES) {
#pragma unroll
            for (uint32_t k = 0; k < BATCH; k++) batch[k] = p.value_row(batch[k]);
            load_batch(p, batch, own_values);
        }
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
            float scores[BATCH];
#pragma unroll
            for (uint32_t k = 0; k < BATCH; k++) {
                float score = dot(q[h], keys[k]) * p.scale;
                scores[k] = first + k < count ? score : -INFINITY;
            }
            accumulate(h, scores, Problem::KEYS_ARE_VALUES ? keys : own_values);
        }
    }

    __device__ __forceinline__ void accumulate(uint32_t h, const float (&scores)[BATCH],
                                               const float4 (&values)[BATCH][OCTETS * 2]) {
        float before = peak[h];
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) peak[h] = fmaxf(peak[h], scores[k]);
        float kept = expf(before - peak[h]);
        total[h] *= kept;
#pragma unroll
        for (uint32_t i = 0; i < OCTETS * 2; i++) sum[h][i] = scaled(sum[h][i], kept);
#pragma unroll
        for (uint32_t k = 0; k < BATCH; k++) {
            float weight = expf(scores[k] - peak[h]);
            total[h] += weight;
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++)
                sum[h][i] = add_scaled(sum[h][i], weight, values[k][i]);
        }
    }

    __device__ __forceinline__ void store(float (&parts)[HEADS][PART_FLOATS]) const {
#pragma unroll
        for (uint32_t h = 0; h < HEADS; h++) {
#pragma unroll
            for (uint32_t i = 0; i < OCTETS * 2; i++)
                store_part(parts[h], column_of(i), {peak[h], total[h], sum[h][i]});
        }
    }
};

template <typename Problem>
DEVICE float *find_part(const Problem &p, float *parts, uint32_t token, uint32_t head,
                        uint32_t split) {
    size_t index = head_index(p, token, head) * Problem::MAX_SPLITS + split;
    return parts + index * (PART_HEADER + p.size);
}

/* The grid is (sets of heads, splits, tokens). */
template <typename Problem, typename Team>
__global__ void __launch_bounds__(THREADS) attend_kernel(Problem p, float *parts) {
    __shared__ const uint8_t *rows[THREADS];
    alignas(16) __shared__ float team_parts[Team::COUNT][Team::HEADS][Team::PART_FLOATS];
    await_inputs();
    uint32_t token = blockIdx.z, keys = p.key_count(token), span = Team::span(keys);
    uint32_t begin = blockIdx.y * span, end = min(begin + span, keys);
    if (begin >= keys) return;
    uint32_t sets = divide_up(p.sharing, Team::HEADS), group = blockIdx.x / sets;
    uint32_t skipped = blockIdx.x % sets * Team::HEADS, first_head = group * p.sharing + skipped;
    uint32_t heads = min(p.sharing - skipped, Team::HEADS);
    uint32_t member_of = threadIdx.x / (THREADS / Team::COUNT);

    Team mine;
    const uint8_t *row = p.key_row(token, group, min(begin + threadIdx.x, end - 1));
    mine.start(p, token, first_head, heads);
    for (; begin < end; begin += THREADS) {
        rows[threadIdx.x] = row;
        __syncthreads();
        row = p.key_row(token, group, min(begin + THREADS + threadIdx.x, end - 1));
        uint32_t count = min(end - begin, THREADS);
        for (uint32_t first = 0; first < count; first += Team::STEP)
            mine.attend(p, rows, first + member_of * BATCH, count);
        __syncthreads();
    }
    mine.store(team_parts[member_of]);
    __syncthreads();
    for (uint32_t i = threadIdx.x * 4; i < heads * p.size; i += THREADS * 4) {
        uint32_t h = i / p.size, column = i % p.size;
        store_part(
            find_part(p, parts, token, first_head + h, blockIdx.y), column,
            merge_parts(team_parts[0][h], Team::HEADS * Team::PART_FLOATS, Team::COUNT, column));
    }
}

/* The grid is (heads, tokens), with a thread for each quad. */
template <typename Problem, typename Team>
__global__ void __launch_bounds__(THREADS) merge_kernel(Problem p, float *parts) {
    uint32_t head = blockIdx.x, token = blockIdx.y, column = threadIdx.x * 4;
    partial sink = {p.sink(head), 1.0f, zero_quad()};
    await_inputs();
    uint32_t keys = p.key_count(token), splits = divide_up(keys, Team::span(keys));
    const float *first = find_part(p, parts, token, head, 0);
    partial all = merged(merge_parts(first, PART_HEADER + p.size, splits, column), sink);
    store_quad(p.out + head_index(p, token, head) * p.size + column,
               p.finished(scaled(all.sum, 1.0f / all.total), token, column));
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
    dim3 grid(p.heads / p.sharing * divide_up(p.sharing, Team::HEADS), splits, p.tokens);
    TRY(launch(on, attend_kernel<Problem, Team>, grid, THREADS, p, parts));
    return launch(on, merge_kernel<Problem, Team>, dim3(p.heads, p.tokens), p.size / 4, p, parts);
}
