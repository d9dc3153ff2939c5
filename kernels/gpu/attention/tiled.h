/* Attention for prompts, in floats. A block takes 32 queries that read the same keys, and passes
 * those through shared memory 128 at a time, first to score them and then to sum their values. A
 * warp owns four queries from start to finish, so the softmax needs no barrier.
 *
 * Tiles of keys start at a query's first key, and a masked key adds a zero, so a result does not
 * depend on which queries share its block. */
#pragma once

#include "kernels/gpu/attention/queries.h"

namespace tiled_attention {

constexpr uint32_t THREADS = 256, WARP_QUERIES = 4, QUERIES = THREADS / WARP * WARP_QUERIES;
constexpr uint32_t LANE_KEYS = 4, KEYS = LANE_KEYS * WARP;
/* Scoring stages this many columns of every key. The padding spreads keys over the banks. */
constexpr uint32_t SLICE = 32, SLICE_STRIDE = SLICE + 4;
constexpr uint32_t THREAD_OCTETS = KEYS * SLICE / 8 / THREADS; /* staged by a thread at once */

struct alignas(16) workspace {
    float staged[KEYS * SLICE_STRIDE];
    float query_slices[QUERIES][SLICE];
    float weights[KEYS][QUERIES + 4];
    vram_address rows[KEYS];
    query places[QUERIES];
};

DEVICE uint32_t first_place() {
    return threadIdx.x / WARP * WARP_QUERIES;
}

/* Of a lane's i-th quad of a query or result. */
DEVICE uint32_t column_of(uint32_t i) {
    return (i * WARP + threadIdx.x % WARP) * 4;
}

/* Carries a rectangle of the tile's rows, WIDTH columns wide, into workspace::staged. The loads for
 * the next rectangle are in flight while the block works on this one. */
template <typename Problem, uint32_t WIDTH, uint32_t STRIDE, bool VALUES>
struct stager {
    static constexpr uint32_t ROWS = THREAD_OCTETS * THREADS * 8 / WIDTH;
    typename decltype(Problem::format)::raw held[THREAD_OCTETS];

    DEVICE uint32_t row_of(uint32_t i) {
        return (i * THREADS + threadIdx.x) / (WIDTH / 8);
    }

    DEVICE uint32_t offset() {
        return threadIdx.x % (WIDTH / 8) * 8;
    }

    /* Columns past the end of a head repeat its start. */
    DEVICE uint32_t source_column(const Problem &p, uint32_t first_column) {
        return first_column + offset() < p.size ? first_column + offset() : 0;
    }

    __device__ __forceinline__ void fetch(const Problem &p, const workspace &shared,
                                          uint32_t first_row, uint32_t first_column) {
#pragma unroll
        for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
            const uint8_t *row = shared.rows[first_row + row_of(i)].get();
            if constexpr (VALUES && !Problem::KEYS_ARE_VALUES) row = p.value_row(row);
            held[i] = p.format.fetch(row, source_column(p, first_column));
        }
    }

    __device__ __forceinline__ void store(const Problem &p, workspace &shared,
                                          uint32_t first_column) const {
#pragma unroll
        for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
            quad_pair values = p.format.expand(held[i], source_column(p, first_column));
            float *to = shared.staged + row_of(i) * STRIDE + offset();
            store_quad(to, values.low);
            store_quad(to + 4, values.high);
        }
    }
};

/* Adds one staged slice to scores[r][k], that of the warp's query r and key k * WARP + lane. */
DEVICE void score_slice(const workspace &shared, float (&scores)[WARP_QUERIES][LANE_KEYS]) {
    const float *lane_keys = shared.staged + threadIdx.x % WARP * SLICE_STRIDE;
#pragma unroll 2
    for (uint32_t column = 0; column < SLICE; column += 4) {
        float4 keys[LANE_KEYS];
#pragma unroll
        for (uint32_t k = 0; k < LANE_KEYS; k++)
            keys[k] = load_quad(lane_keys + k * WARP * SLICE_STRIDE + column);
#pragma unroll
        for (uint32_t r = 0; r < WARP_QUERIES; r++) {
            float4 q = load_quad(&shared.query_slices[first_place() + r][column]);
#pragma unroll
            for (uint32_t k = 0; k < LANE_KEYS; k++)
                scores[r][k] = add_dot(scores[r][k], q, keys[k]);
        }
    }
}

template <typename Problem>
DEVICE void score_tile(const Problem &p, workspace &shared,
                       float (&scores)[WARP_QUERIES][LANE_KEYS]) {
    uint32_t place = threadIdx.x / (SLICE / 4), offset = threadIdx.x % (SLICE / 4) * 4;
    query carried = shared.places[place];
    const float *q = p.q + head_index(p, carried.token, carried.head) * p.size + offset;
    stager<Problem, SLICE, SLICE_STRIDE, false> keys;
    keys.fetch(p, shared, 0, 0);
    float4 quad = offset < p.size ? load_quad(q) : zero_quad();
    for (uint32_t column = 0; column < p.size; column += SLICE) {
        keys.store(p, shared, column);
        store_quad(&shared.query_slices[place][offset], quad);
        __syncthreads();
        uint32_t next = column + SLICE;
        if (next < p.size) keys.fetch(p, shared, 0, next);
        quad = next + offset < p.size ? load_quad(q + next) : zero_quad();
        score_slice(shared, scores);
        __syncthreads();
    }
}

/* The softmax so far of a warp's queries. Each lane totals the weights of its own keys. */
template <uint32_t QUADS>
struct softmax {
    float peak[WARP_QUERIES], total[WARP_QUERIES];
    float4 sum[WARP_QUERIES][QUADS];
};

/* Turns the scores of the tile that starts at key `first` into workspace::weights. */
template <typename Problem, uint32_t QUADS>
DEVICE void weigh_tile(const Problem &p, workspace &shared, uint32_t first,
                       float (&scores)[WARP_QUERIES][LANE_KEYS], softmax<QUADS> &state) {
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (uint32_t r = 0; r < WARP_QUERIES; r++) {
        uint32_t keys = p.key_count(shared.places[first_place() + r].token);
        float peak = state.peak[r];
#pragma unroll
        for (uint32_t k = 0; k < LANE_KEYS; k++) {
            scores[r][k] = first + k * WARP + lane < keys ? scores[r][k] * p.scale : -INFINITY;
            peak = fmaxf(peak, scores[r][k]);
        }
        peak = lanes_max(peak);
        float kept = expf(state.peak[r] - peak);
        state.peak[r] = peak;
        state.total[r] *= kept;
#pragma unroll
        for (uint32_t i = 0; i < QUADS; i++) state.sum[r][i] = scaled(state.sum[r][i], kept);
#pragma unroll
        for (uint32_t k = 0; k < LANE_KEYS; k++)
            state.total[r] += scores[r][k] = expf(scores[r][k] - peak);
    }
#pragma unroll
    for (uint32_t k = 0; k < LANE_KEYS; k++)
        store_quad(&shared.weights[k * WARP + lane][first_place()],
                   make_float4(scores[0][k], scores[1][k], scores[2][k], scores[3][k]));
}

template <typename Problem, uint32_t QUADS>
DEVICE void sum_tile(const Problem &p, workspace &shared, uint32_t count,
                     float4 (&sum)[WARP_QUERIES][QUADS]) {
    constexpr uint32_t WIDTH = QUADS * WARP * 4;
    using value_stager = stager<Problem, WIDTH, WIDTH, true>;
    value_stager values;
    values.fetch(p, shared, 0, 0);
    for (uint32_t first = 0; first < count; first += value_stager::ROWS) {
        values.store(p, shared, 0);
        __syncthreads();
        if (first + value_stager::ROWS < count)
            values.fetch(p, shared, first + value_stager::ROWS, 0);
#pragma unroll 4
        for (uint32_t k = 0; k < value_stager::ROWS; k++) {
            float4 weights = load_quad(&shared.weights[first + k][first_place()]);
#pragma unroll
            for (uint32_t i = 0; i < QUADS; i++) {
                float4 value = load_quad(shared.staged + k * WIDTH + column_of(i));
                sum[0][i] = add_scaled(sum[0][i], weights.x, value);
                sum[1][i] = add_scaled(sum[1][i], weights.y, value);
                sum[2][i] = add_scaled(sum[2][i], weights.z, value);
                sum[3][i] = add_scaled(sum[3][i], weights.w, value);
            }
        }
        __syncthreads();
    }
}

template <typename Problem, uint32_t QUADS>
DEVICE void write_results(const Problem &p, const workspace &shared, const softmax<QUADS> &state) {
#pragma unroll
    for (uint32_t r = 0; r < WARP_QUERIES; r++) {
        query mine = shared.places[first_place() + r];
        float total = lanes_sum(state.total[r]) + expf(p.sink(mine.head) - state.peak[r]);
        float *out = p.out + head_index(p, mine.token, mine.head) * p.size;
#pragma unroll
        for (uint32_t i = 0; i < QUADS; i++) {
            if (!mine.real || column_of(i) >= p.size) continue;
            store_quad(out + column_of(i), p.finished(normalised(state.sum[r][i], 1.0f / total),
                                                      mine.token, column_of(i)));
        }
    }
}

template <typename Problem, uint32_t QUADS>
__global__ void RESIDENT(THREADS, 2) attend_kernel(Problem p) {
    fetch_arguments(p);
    __shared__ workspace shared;
    start_queries<THREADS>(p, shared.places);
    softmax<QUADS> state = {};
#pragma unroll
    for (uint32_t r = 0; r < WARP_QUERIES; r++) state.peak[r] = LOWEST_SCORE;

    const query &last = shared.places[QUERIES - 1];
    uint32_t keys = p.key_count(last.token);
    for (uint32_t first = 0; first < keys; first += KEYS) {
        if (threadIdx.x < KEYS)
            shared.rows[threadIdx.x] = {
                (uintptr_t)p.key_row(last.token, last.group, min(first + threadIdx.x, keys - 1))};
        __syncthreads(); /* also publishes the prepared queries */
        float scores[WARP_QUERIES][LANE_KEYS] = {};
        score_tile(p, shared, scores);
        weigh_tile(p, shared, first, scores, state);
        sum_tile(p, shared, min(keys - first, KEYS), state.sum);
    }
    write_results(p, shared, state);
}

} // namespace tiled_attention

/* For heads of up to QUADS * 128 values. */
template <uint32_t QUADS, typename Problem>
static device_fault attend_in_tiles(const queue &on, const Problem &p) {
    using namespace tiled_attention;
    return launch(on, attend_kernel<Problem, QUADS>, query_grid<QUERIES>(p), THREADS, p);
}
