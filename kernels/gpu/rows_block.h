/* A block's part in decode arithmetic for parts with several uses.
 *
 * This is the vector kernel's plan with a tile of uses in place of one. A block keeps their inputs
 * in __shared__ memory, and a warp unpacks each weight of its task once for all of them. Lanes and
 * trees are those of a single use, and so are the bits. */
#pragma once

#include "kernels/gpu/type_sets.h"

#include <type_traits>

namespace rows_block {

constexpr uint32_t THREADS = 512, WARPS = THREADS / WARP, RESIDENT_BLOCKS = 2;

/* The uses in a tile are as many as registers allow. Floats need eight accumulators for each. Q8_0
 * has no sub-scales to hold, and the most bytes to read again for a second tile. */
constexpr uint32_t FLOAT_USES = 2, USUAL_USES = 4, Q8_0_USES = 8;

/* Of each row of a warp's first task, sent for while the inputs are staged. */
constexpr uint32_t EARLY_BYTES = 2176;

/* The room for a tile's inputs, which lie one after another. A banked table leaves less. */
constexpr uint32_t TILE_UNITS = 1024, BANKED_TILE_UNITS = 384;
template <typename Types>
constexpr uint32_t ROOM = Types::BANKED ? BANKED_TILE_UNITS : TILE_UNITS;
template <typename Types>
using staged_tile = typename Types::template input<ROOM<Types>>;

/* Zero if not even one input fits in `room` units. */
static __host__ __device__ inline uint32_t tile_uses(tensor_type type, bool quantised,
                                                     uint32_t cols, uint32_t room) {
    uint32_t fit =
        room * (quantised ? +UNIT_VALUES : ROUNDED_UNIT_BYTES / (uint32_t)sizeof(float)) / cols;
    uint32_t most = !quantised ? FLOAT_USES : type == TYPE_Q8_0 ? Q8_0_USES : USUAL_USES;
    return fit < most ? fit : most;
}

/* Roughly the time of a task of quantised weights, in uses. A lone use has a quicker loop. */
static __host__ __device__ inline uint32_t quantised_cost(uint32_t uses) {
    constexpr uint32_t UNPACKING = 5;
    return UNPACKING + (uses > 1 ? uses : 0);
}

/* Gives every block about the same work, and if it can, fills no more than `places`.
 * Returns the size of the grid. */
uint32_t deal_tasks(batch &work, uint32_t room, uint32_t places);

/* A block's uses and tasks. */
struct share {
    uint32_t tile, uses, first_task, end_task;
    uint32_t use; /* lane i has the i-th, or the last */

    /* A warp keeps the sums of 2^this many tasks, one for each row and use in a lane. */
    __device__ __forceinline__ uint32_t task_bits() const {
        return uses == 1 ? 4 : uses == 2 ? 3 : uses <= 4 ? 2 : 1;
    }

    __device__ __forceinline__ void take_tasks(const batch_part &part, uint32_t block,
                                               uint32_t blocks) {
        uint32_t tasks = tasks_of(part), block_tasks = divide_up(tasks, blocks);
        first_task = block * block_tasks;
        end_task = min(first_task + block_tasks, tasks);
    }
};

/* Neighbouring blocks share their weights, which then come from VRAM only once. `use` is left as an
 * index for use_of(). */
DEVICE share find_share(const place &at, uint32_t most_uses) {
    uint32_t tiles = divide_up(at.part.count, most_uses), tile = at.block % tiles;
    uint32_t first = tile * at.part.count / tiles, end = (tile + 1) * at.part.count / tiles;
    share mine = {tile, end - first, 0, 0, min(first + threadIdx.x % WARP, end - 1)};
    mine.take_tasks(at.part, at.block / tiles, at.part.group_blocks / tiles);
    return mine;
}

/* The first lane's value, which all warps share, in a form that the compiler knows all lanes to.
 * That saves registers. */
DEVICE uint32_t uniform(uint32_t value) {
#if defined(__HIP_DEVICE_COMPILE__)
    return __builtin_amdgcn_readfirstlane(value);
#else
    return shuffle(value, 0);
#endif
}

/* The warp's number likewise, unless a wave may hold two. */
DEVICE uint32_t uniform_warp() {
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
    return uniform(threadIdx.x / WARP);
#else
    return shuffle(threadIdx.x / WARP, 0);
#endif
}

/* ---- Inputs ---- */

/* Calls store(index, load(source), wanted) for the `length` items of each use, where `source`
 * counts items among all inputs. Lane i has use i's `stretch`. Whole warps make the calls. */
template <typename Load, typename Store>
DEVICE void stage(uint32_t uses, uint32_t stretch, uint32_t length, Load load, Store store) {
    constexpr uint32_t AT_ONCE = 2;
    uint32_t lane = threadIdx.x % WARP, count = uses * length;
#pragma unroll 1
    for (uint32_t start = threadIdx.x - lane; start < count; start += AT_ONCE * THREADS) {
        decltype(load(0)) items[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = min(start + i * THREADS + lane, count - 1), use = index / length;
            items[i] = load((size_t)shuffle(stretch, use) * length + (index - use * length));
        }
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = start + i * THREADS + lane;
            if (index - lane < count) store(index, items[i], index < count);
        }
    }
}

/* The whole warp calls this. */
template <typename Staged>
DEVICE void stage_octet(const octet &x, uint32_t index, bool wanted, bool quantised,
                        Staged &staged) {
    if (quantised) return staged.round(x, index, wanted);
    if constexpr (Staged::TAKES_FLOATS)
        if (wanted) staged.set_floats(x, index);
}

template <typename Staged>
DEVICE void stage_inputs(const float *inputs, uint32_t cols, uint32_t uses, uint32_t stretch,
                         bool quantised, Staged &staged) {
    /* Captured by reference, the pointer would give AMD flat loads. */
    stage(
        uses, stretch, cols / OCTET_VALUES,
        [inputs](size_t index) { return read_octet(inputs, index); },
        [&](uint32_t index, const octet &x, bool wanted) {
            stage_octet(x, index, wanted, quantised, staged);
        });
}

/* ---- Products ---- */

/* What the loops below need of a tile. */
template <typename Staged>
struct tile_inputs {
    Staged &staged;
    uint32_t uses, cols, lane;
};

template <typename W, uint32_t USES, typename Inputs>
DEVICE void add_round(float (&lanes)[2][USES], const packed_unit &first, const packed_unit &second,
                      uint32_t unit, const Inputs &x) {
#pragma unroll
    for (uint32_t use = 0; use < USES; use++) {
        if (use > 0 && use >= x.uses) break;
        rounded_unit input = x.staged.units()[(size_t)unit + use * (x.cols / UNIT_VALUES)];
        lanes[0][use] = add_unit<W>(lanes[0][use], first, input);
        lanes[1][use] = add_unit<W>(lanes[1][use], second, input);
    }
}

/* Each of these loads all its weights before it uses any. `rows` point at the round of `unit`. */
template <typename W, uint32_t USES, typename Inputs>
DEVICE void add_units(float (&lanes)[2][USES], task &rows, uint32_t &unit, const Inputs &x,
                      const lookup_tables &tables) {
    packed_unit first = load_unit<W, BEST_ALIGN<W>>(rows.rows[0], x.lane, tables);
    packed_unit second = load_unit<W, BEST_ALIGN<W>>(rows.rows[1], x.lane, tables);
    add_round<W>(lanes, first, second, unit, x);
    unit += WARP;
    for (const uint8_t *&row : rows.rows) row += ROUND_BYTES<W>;
}

constexpr uint32_t SMALL_ROUNDS = 2;

/* For a type whose units take few registers until they are unpacked. */
template <typename W, uint32_t USES, typename Inputs>
DEVICE void add_small_units(float (&lanes)[2][USES], task &rows, uint32_t &unit, const Inputs &x,
                            const lookup_tables &tables) {
    task blocks = {{rows.rows[0] + unit_pair<W>::offset(), rows.rows[1] + unit_pair<W>::offset()}};
    auto weights =
        load_pairs<W>(blocks, tables, std::make_index_sequence<size_t{2} * SMALL_ROUNDS>());
#pragma unroll
    for (size_t i = 0; i < SMALL_ROUNDS; i++, unit += WARP) {
        add_round<W>(lanes, weights.at[2 * i], weights.at[2 * i + 1], unit, x);
        hold_order();
    }
    for (const uint8_t *&row : rows.rows) row += SMALL_ROUNDS * ROUND_BYTES<W>;
}

template <typename W, uint32_t ROUNDS, typename Inputs>
DEVICE void add_octets(octet (&sums)[FLOAT_USES], const uint8_t *row, uint32_t &index,
                       const Inputs &x, const lookup_tables &tables) {
    octet weights[ROUNDS];
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++)
        weights[i] = load_octet<W, BEST_ALIGN<W>>(row + i * ROUND_BYTES<W>, index, tables);
    /* A lone use is simply summed twice. */
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS * FLOAT_USES; i++) {
        uint32_t use = min(i % FLOAT_USES, x.uses - 1);
        size_t at = (size_t)index + use * (x.cols / OCTET_VALUES) + i / FLOAT_USES * WARP;
        add_octet(sums[i % FLOAT_USES], weights[i / FLOAT_USES],
                  octet_of(x.staged.floats[0][at], x.staged.floats[1][at]));
    }
    index += ROUNDS * WARP;
}

/* The trees of a task, by row and then by use, with `uses` taken up to a power of two. */
template <uint32_t USES, uint32_t ROOM>
DEVICE float sum_lanes(const float (&lanes)[2][ROOM], uint32_t uses) {
    if constexpr (USES > 1)
        if (uses <= USES / 2) return sum_lanes<USES / 2>(lanes, uses);
    float wanted[2 * USES];
#pragma unroll
    for (uint32_t i = 0; i < 2 * USES; i++) wanted[i] = lanes[i / USES][i % USES];
    return lanes_sums<WARP, 2 * USES>(wanted);
}

template <typename W, uint32_t USES, bool SMALL_UNITS, typename Inputs>
DEVICE float multiply_units(task rows, const Inputs &x, const lookup_tables &tables) {
    float lanes[2][USES] = {};
    uint32_t units = x.cols / UNIT_VALUES, unit = x.lane;
    if constexpr (SMALL_UNITS) {
#pragma unroll 1
        while (unit + (SMALL_ROUNDS - 1) * WARP < units)
            add_small_units<W>(lanes, rows, unit, x, tables);
    }
#pragma unroll 1
    while (unit < units) add_units<W>(lanes, rows, unit, x, tables);
    return sum_lanes<USES>(lanes, x.uses);
}

template <typename W, typename Inputs>
DEVICE float multiply_lone_use(task rows, const Inputs &x, const lookup_tables &tables) {
    for (const uint8_t *&row : rows.rows) row += unit_pair<W>::offset();
    float2 lanes = multiply_rounded<W>(rows, x.cols, x.staged.units(), tables);
    return sum_two_rows(lanes.x, lanes.y);
}

template <typename W, typename Inputs>
DEVICE float multiply_octets(task rows, const Inputs &x, const lookup_tables &tables) {
    constexpr uint32_t ROUNDS = 64 / sizeof(typename W::block);
    float lanes[2][FLOAT_USES];
#pragma unroll 1
    for (uint32_t which = 0; which < (rows.rows[0] == rows.rows[1] ? 1 : 2); which++) {
        const uint8_t *row = which ? +rows.rows[1] : +rows.rows[0];
        uint32_t octets = x.cols / OCTET_VALUES, index = x.lane;
        octet sums[FLOAT_USES] = {};
#pragma unroll 1
        while (index + (ROUNDS - 1) * WARP < octets)
            add_octets<W, ROUNDS>(sums, row, index, x, tables);
#pragma unroll 1
        while (index < octets) add_octets<W, 1>(sums, row, index, x, tables);
        /* The first pass serves for both rows, in case they are one. */
        for (uint32_t use = 0; use < FLOAT_USES; use++) {
            lanes[1][use] = lane_of(sums[use]);
            if (which == 0) lanes[0][use] = lanes[1][use];
        }
    }
    return sum_lanes<FLOAT_USES>(lanes, x.uses);
}

DEVICE void prefetch_first_tasks(const place &at, const share &mine) {
    uint32_t first = mine.first_task + threadIdx.x / WARP;
    if (first >= mine.end_task || threadIdx.x % WARP > 0) return;
    task rows = find_task(at, first);
    uint32_t bytes = min(EARLY_BYTES, at.part.row_bytes);
    prefetch(rows.rows[0], bytes);
    if (rows.rows[1] != rows.rows[0]) prefetch(rows.rows[1], bytes);
}

/* Multiplies a warp's tasks from `first` on, until its lanes are full: by row, by use, by task. */
template <typename Multiply>
DEVICE float multiply_tasks(const place &at, const share &mine, uint32_t first, Multiply multiply) {
    uint32_t room = 1 << mine.task_bits();
    float kept = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < room && first + i * WARPS < mine.end_task; i++) {
        float sum = multiply(find_task(at, first + i * WARPS));
        if ((threadIdx.x & (room - 1)) == i) kept = sum;
    }
    return kept;
}

template <typename W, bool BANKED, bool MEETS_LONE_USES, typename Inputs>
DEVICE float multiply_tasks(const place &at, const share &mine, uint32_t first, const Inputs &x,
                            const lookup_tables &tables) {
    if constexpr (W::QUANTISED) {
        constexpr uint32_t MOST = std::is_same_v<W, q8_0_weights> ? Q8_0_USES : USUAL_USES;
        if constexpr (MEETS_LONE_USES && !W::BULKY)
            if (x.uses == 1)
                return multiply_tasks(at, mine, first, [&](task rows) {
                    return multiply_lone_use<W>(rows, x, tables);
                });
        return multiply_tasks(at, mine, first, [&](task rows) {
            return multiply_units<W, MOST, BANKED>(rows, x, tables);
        });
    } else {
        return multiply_tasks(at, mine, first,
                              [&](task rows) { return multiply_octets<W>(rows, x, tables); });
    }
}

/* Among gates and ups, a part without `up` is a plain product. */
DEVICE void finish_tasks(const batch &work, const place &at, const share &mine, uint32_t first,
                         float sum) {
    float up = shuffle_xor(sum, WARP / 2);
    uint32_t lane = threadIdx.x % WARP, which = lane / (WARP / 2), bits = mine.task_bits();
    uint32_t nth = lane % (WARP / 2) >> bits, index = first + (lane & ((1 << bits) - 1)) * WARPS;
    uint32_t row = index * at.part.task_rows + which, use = shuffle(mine.use, nth);
    bool plain = work.finishing == FINISH_GATE_UP && !at.part.up;
    if (nth < mine.uses && index < mine.end_task && which < at.part.task_rows && row < at.part.rows)
        finish_row(work, plain ? FINISH_STORE : work.finishing, at, row, use, sum, up);
}

/* AMD's compiler would work out every type's addresses before the loop that calls this, and spill
 * them. */
DEVICE uint32_t fresh_lane() {
    uint32_t thread = threadIdx.x;
#if defined(__HIP_DEVICE_COMPILE__)
    asm volatile("" : "+v"(thread));
#endif
    return thread % WARP;
}

/* All that follows the staging, from its barrier on. */
template <typename Types, bool MEETS_LONE_USES>
DEVICE void multiply_share(const batch &work, const place &at, const share &mine,
                           staged_tile<Types> &staged, const lookup_tables &tables) {
    uint32_t first = mine.first_task + uniform_warp();
    __syncthreads();
#pragma unroll 1
    for (; first < mine.end_task; first += WARPS << mine.task_bits()) {
        float sum = 0;
        tile_inputs<staged_tile<Types>> x = {staged, mine.uses, work.cols, fresh_lane()};
        Types::with(at.part.type, [&](auto type) {
            sum = multiply_tasks<decltype(type), Types::BANKED, MEETS_LONE_USES>(at, mine, first, x,
                                                                                 tables);
        });
        finish_tasks(work, at, mine, first, sum);
    }
}

} // namespace rows_block
