/* Attention under matrix arithmetic: queries, keys, values and the softmax's weights are halves,
 * and all sums are floats. A block passes its keys through shared memory 128 at a time, first to
 * score them and then to sum their values. Its warps form two rows, each with half of the queries,
 * and four columns, which share out first the keys and then the columns of the values.
 *
 * A result does not depend on which queries share its block. Runs of keys start at a query's first
 * key, and a masked key weighs zero. The sign of its value still reaches the product, so see
 * has_unpaired_key() and normalised(). */
#pragma once

#include "kernels/gpu/attention/queries.h"
#include "kernels/gpu/tile/tile.h"

struct half_format {
    using raw = uint4;

    __device__ raw fetch(const uint8_t *row, uint32_t column) const {
        return reinterpret_cast<const uint4 *>(row)[column / 8];
    }

    __device__ quad_pair expand(const raw &halves, uint32_t) const {
        return {quad_from_halves(halves.x, halves.y), quad_from_halves(halves.z, halves.w)};
    }

    __device__ half_octet halves(const raw &from, uint32_t) const {
        return {{from.x, from.y, from.z, from.w}};
    }
};

namespace matrix_attention {

constexpr uint32_t THREADS = 256, WARPS_ACROSS = 4, WARPS_DOWN = THREADS / WARP / WARPS_ACROSS;
/* Scoring stages DEPTH columns of KEYS keys at a time, and summing SLICE columns of DEPTH keys. */
constexpr uint32_t ACROSS = 2, KEYS = WARPS_ACROSS * ACROSS * TILE, SLICE = KEYS, DEPTH = 64;
constexpr uint32_t THREAD_OCTETS = KEYS * DEPTH / 8 / THREADS;
constexpr float LOG2_E = 1.44269504f;
/* Weights are staged this much too large, so that they stay normal halves down to 2^-29 of the
 * peak's. Many faint keys can add up to much of a result. */
constexpr float GAIN = 0x1p15f;

template <uint32_t QUERIES>
struct workspace {
    union {
        struct {
            union {
                staged_halves<KEYS, DEPTH> keys;
                staged_halves<DEPTH, SLICE> values;
            };
            staged_halves<QUERIES, DEPTH> queries;
            staged_halves<QUERIES, KEYS> weights;
        } staged;
        float results[QUERIES][SLICE + 4];
    };
    float by_warp[QUERIES][WARPS_ACROSS]; /* peaks, and at the end totals */
    float unpaired_weights[QUERIES];      /* see has_unpaired_key() */
    vram_address rows[KEYS];
    query places[QUERIES];
};

DEVICE uint32_t warp_column() {
    return warp_index() % WARPS_ACROSS;
}

/* The first key, or column of values, that is the warp's own. */
DEVICE uint32_t first_across() {
    return warp_column() * ACROSS * TILE;
}

/* Values are summed two keys at a time. The last of an odd count would share its step with a masked
 * key, which is the next token's or a repeat, as the chunk happens to end. Where that matters, the
 * last key is staged as masked too, and added at the end. */
template <typename Problem>
DEVICE bool has_unpaired_key(const Problem &p, uint32_t token) {
    constexpr bool SETS_KEY_ASIDE = ZERO_SWAYS_PAIR && Problem::KEYS_ARE_PREFIXES;
    return SETS_KEY_ASIDE && p.key_count(token) % 2 == 1;
}

/* The quad at `column` of the value of a query's last key. */
template <typename Problem>
DEVICE float4 last_value(const Problem &p, query of, uint32_t column) {
    const uint8_t *row = p.key_row(of.token, of.group, p.key_count(of.token) - 1);
    if constexpr (!Problem::KEYS_ARE_VALUES) row = p.value_row(row);
    uint32_t start = column / 8 * 8;
    quad_pair values = p.format.expand(p.format.fetch(row, start), start);
    return column == start ? values.low : values.high;
}

/* Carries a rectangle of keys or values, WIDTH columns wide, into shared memory. Its loads are in
 * flight while the block works on the previous one. */
template <typename Problem, uint32_t WIDTH, bool VALUES>
struct stager {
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

    __device__ __forceinline__ void fetch(const Problem &p, const vram_address *rows,
                                          uint32_t first_column) {
#pragma unroll
        for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
            const uint8_t *row = rows[row_of(i)].get();
            if constexpr (VALUES && !Problem::KEYS_ARE_VALUES) row = p.value_row(row);
            held[i] = p.format.fetch(row, source_column(p, first_column));
        }
    }

    template <typename Array>
    __device__ __forceinline__ void store(const Problem &p, Array &to,
                                          uint32_t first_column) const {
#pragma unroll
        for (uint32_t i = 0; i < THREAD_OCTETS; i++)
            store_halves(&to.at[row_of(i)][offset()],
                         p.format.halves(held[i], source_column(p, first_column)));
    }
};

/* Likewise for DEPTH columns of the queries. Past the end of a head they are zero. */
template <uint32_t QUERIES>
struct query_stager {
    static constexpr uint32_t PASS = THREADS / (DEPTH / 8);
    quad_pair held[QUERIES / PASS];

    DEVICE uint32_t place_of(uint32_t i) {
        return i * PASS + threadIdx.x / (DEPTH / 8);
    }

    DEVICE uint32_t offset() {
        return threadIdx.x % (DEPTH / 8) * 8;
    }

    __device__ __forceinline__ void fetch(const attention_shape &p, const query *places,
                                          uint32_t first_column) {
#pragma unroll
        for (uint32_t i = 0; i < QUERIES / PASS; i++) {
            const query &from = places[place_of(i)];
            const float *q = p.q + head_index(p, from.token, from.head) * p.size;
            q += min(first_column + offset(), p.size - 8);
            held[i] = {load_quad(q), load_quad(q + 4)};
        }
    }

    __device__ __forceinline__ void store(const attention_shape &p,
                                          staged_halves<QUERIES, DEPTH> &to,
                                          uint32_t first_column) const {
#pragma unroll
        for (uint32_t i = 0; i < QUERIES / PASS; i++) {
            half_octet halves = round_quads(held[i].low, held[i].high);
            store_halves(&to.at[place_of(i)][offset()],
                         first_column + offset() < p.size ? halves : half_octet{});
        }
    }
};

/* A warp's share of the work, for heads of up to SLICES slices. Peaks are in powers of two, and
 * each lane totals the weights of its own keys. The problem is no member, since AMD's compiler
 * would then learn too late that its pointers lead to VRAM. */
template <typename Problem, uint32_t QUERIES, uint32_t SLICES>
struct warp_state {
    static constexpr uint32_t DOWN = QUERIES / WARPS_DOWN / TILE;
    using tiles = tile[DOWN][ACROSS];
    using value_stager = stager<Problem, SLICE, true>;

    workspace<QUERIES> &shared;
    bool portable;
    uint32_t wanted = 0; /* rows of tiles that hold a real query */
    float peak[DOWN][LANE_ROWS], total[DOWN][LANE_ROWS] = {};
    tiles sums[SLICES] = {};

    DEVICE uint32_t first_place() {
        return warp_index() / WARPS_ACROSS * DOWN * TILE;
    }

    DEVICE uint32_t place_of(uint32_t m, uint32_t r) {
        return first_place() + m * TILE + tile_row(r);
    }

    DEVICE uint32_t across(uint32_t n, uint32_t c) {
        return first_across() + n * TILE + tile_column(c);
    }

    __device__ __forceinline__ warp_state(workspace<QUERIES> &memory, bool by_dots)
        : shared(memory), portable(by_dots) {
        for_lane_rows<DOWN>([&](uint32_t m, uint32_t r) { peak[m][r] = LOWEST_SCORE; });
        for (uint32_t m = 0; m < DOWN; m++) wanted += shared.places[first_place() + m * TILE].real;
    }

    /* For the `count` keys in workspace::rows. */
    __device__ __forceinline__ void score(const Problem &p, uint32_t count, tiles &scores) {
        stager<Problem, DEPTH, false> keys;
        query_stager<QUERIES> queries;
        keys.fetch(p, shared.rows, 0);
        queries.fetch(p, shared.places, 0);
        for (uint32_t column = 0; column < p.size; column += DEPTH) {
            if (column > 0) __syncthreads();
            keys.store(p, shared.staged.keys, column);
            queries.store(p, shared.staged.queries, column);
            __syncthreads();
            if (column + DEPTH < p.size) {
                keys.fetch(p, shared.rows, column + DEPTH);
                queries.fetch(p, shared.places, column + DEPTH);
            }
            if (wanted > 0 && first_across() < count)
                add_products<DEPTH>(scores, rows_of(shared.staged.queries).from(first_place(), 0),
                                    rows_of(shared.staged.keys).from(first_across(), 0), portable,
                                    wanted);
        }
    }

    /* Scales and masks the scores of the keys from `first` on, and publishes their peaks. */
    __device__ __forceinline__ void find_peaks(const Problem &p, uint32_t first, tiles &scores) {
        for_lane_rows<DOWN>([&](uint32_t m, uint32_t r) {
            uint32_t keys = p.key_count(shared.places[place_of(m, r)].token);
            float highest = LOWEST_SCORE;
            for_lane_columns<ACROSS>([&](uint32_t n, uint32_t c) {
                float &score = scores[m][n].at[r][c];
                score = first + across(n, c) < keys ? score * (p.scale * LOG2_E) : -INFINITY;
                highest = fmaxf(highest, score);
            });
            shared.by_warp[place_of(m, r)][warp_column()] = row_max(highest);
        });
    }

    /* Moves the softmax to the new peaks, and stages the keys' weights. */
    __device__ __forceinline__ void weigh(const Problem &p, uint32_t first, const tiles &scores) {
        for_lane_rows<DOWN>([&](uint32_t m, uint32_t r) {
            uint32_t token = shared.places[place_of(m, r)].token;
            float highest = peak[m][r];
            for (float other : shared.by_warp[place_of(m, r)]) highest = fmaxf(highest, other);
            float kept = exp2f(peak[m][r] - highest);
            peak[m][r] = highest;
            total[m][r] *= kept;
            for_lane_columns<ACROSS>([&](uint32_t n, uint32_t c) {
                float weight = exp2f(scores[m][n].at[r][c] - highest);
                total[m][r] += weight;
                weight *= GAIN;
                if (has_unpaired_key(p, token) && first + across(n, c) == p.key_count(token) - 1) {
                    shared.unpaired_weights[place_of(m, r)] = weight;
                    weight = 0.0f;
                }
                shared.staged.weights.at[place_of(m, r)][across(n, c)] = float_to_half(weight);
#pragma unroll
                for (uint32_t s = 0; s < SLICES; s++) sums[s][m][n].at[r][c] *= kept;
            });
        });
    }

    /* `values` has fetched the first rectangle. */
    __device__ __forceinline__ void sum(const Problem &p, uint32_t count, value_stager &values) {
        for (uint32_t key = 0; key < count; key += DEPTH) {
#pragma unroll
            for (uint32_t s = 0; s < SLICES; s++) {
                uint32_t column = s * SLICE;
                if (column >= p.size) break;
                values.store(p, shared.staged.values, column);
                __syncthreads();
                bool last = s + 1 == SLICES || column + SLICE >= p.size;
                if (!last || key + DEPTH < count)
                    values.fetch(p, shared.rows + key + (last ? DEPTH : 0),
                                 last ? 0 : column + SLICE);
                if (wanted > 0 && column + first_across() < p.size)
                    add_products<DEPTH>(
                        sums[s], rows_of(shared.staged.weights).from(first_place(), key),
                        columns_of(shared.staged.values).from(first_across(), 0), portable, wanted);
                __syncthreads();
            }
        }
    }

    /* Takes in the `count` keys from `first` on, which are in workspace::rows. */
    __device__ __forceinline__ void attend(const Problem &p, uint32_t first, uint32_t count) {
        tiles scores = {};
        score(p, count, scores);
        value_stager values;
        values.fetch(p, shared.rows, 0);
        find_peaks(p, first, scores);
        __syncthreads();
        weigh(p, first, scores);
        sum(p, count, values);
    }

    /* Turns the totals into what the sums must be multiplied by. */
    __device__ __forceinline__ void invert_totals(const Problem &p) {
        for_lane_rows<DOWN>([&](uint32_t m, uint32_t r) {
            shared.by_warp[place_of(m, r)][warp_column()] = row_sum(total[m][r]);
        });
        __syncthreads();
        for_lane_rows<DOWN>([&](uint32_t m, uint32_t r) {
            float all = exp2f(p.sink(shared.places[place_of(m, r)].head) * LOG2_E - peak[m][r]);
            for (float share : shared.by_warp[place_of(m, r)]) all += share;
            total[m][r] = 1.0f / GAIN / all;
            if (has_unpaired_key(p, shared.places[place_of(m, r)].token) && across(0, 0) == 0)
                shared.unpaired_weights[place_of(m, r)] *= total[m][r];
        });
    }

    /* Results pass through shared memory, so that each lane can finish and store a quad. */
    __device__ __forceinline__ void write_results(const Problem &p) {
        invert_totals(p);
#pragma unroll
        for (uint32_t s = 0; s < SLICES; s++) {
            if (s > 0) __syncthreads();
            for_lane_rows<DOWN>([&](uint32_t m, uint32_t r) {
                for_lane_columns<ACROSS>([&](uint32_t n, uint32_t c) {
                    shared.results[place_of(m, r)][across(n, c)] =
                        normalised(sums[s][m][n].at[r][c], total[m][r]);
                });
            });
            __syncthreads();
            uint32_t offset = lane_index() * 4, column = s * SLICE + offset;
#pragma unroll 1
            for (uint32_t place = warp_index(); place < QUERIES; place += THREADS / WARP) {
                query mine = shared.places[place];
                if (!mine.real || column >= p.size) continue;
                float4 result = load_quad(&shared.results[place][offset]);
                if (has_unpaired_key(p, mine.token))
                    result = add_scaled(result, shared.unpaired_weights[place],
                                        last_value(p, mine, column));
                store_quad(p.out + head_index(p, mine.token, mine.head) * p.size + column,
                           p.finished(result, mine.token, column));
            }
        }
    }
};

template <typename Problem, uint32_t QUERIES, uint32_t SLICES>
__global__ void RESIDENT(THREADS, 2) attend_kernel(Problem p, bool portable) {
    fetch_arguments(p, portable);
    __shared__ workspace<QUERIES> shared;
    start_queries<THREADS>(p, shared.places);
    warp_state<Problem, QUERIES, SLICES> state(shared, portable);
    const query &last = shared.places[QUERIES - 1];
    uint32_t keys = p.key_count(last.token);
    for (uint32_t first = 0; first < keys; first += KEYS) {
        if (threadIdx.x < KEYS)
            shared.rows[threadIdx.x] = {
                (uintptr_t)p.key_row(last.token, last.group, min(first + threadIdx.x, keys - 1))};
        __syncthreads(); /* also publishes the prepared queries */
        state.attend(p, first, min(keys - first, KEYS));
    }
    state.write_results(p);
}

} // namespace matrix_attention

/* For heads of up to SLICES * 128 values, in a format that has halves(). */
template <uint32_t SLICES, typename Problem>
static device_fault attend_by_matrices(const queue &on, const Problem &p) {
    using namespace matrix_attention;
    /* Fewer where their sums would not fit in registers, or where a block has only one token. */
    constexpr uint32_t QUERIES = SLICES == 1 && Problem::KEYS_ARE_PREFIXES ? 64 : 32;
    return launch(on, attend_kernel<Problem, QUERIES, SLICES>, query_grid<QUERIES>(p), THREADS, p,
                  on.portable_tiles);
}
