/* Decode arithmetic for parts with several uses: drafts, batches and short prompts.
 *
 * This is the vector kernel's plan with a tile of uses in place of one. A block keeps their inputs
 * in __shared__ memory, and a warp unpacks each weight of its task once for all of them. Lanes and
 * trees are those of a single use, and so are the bits. */
#include "kernels/gpu/vector_rows.h"

#include <type_traits>

namespace {

constexpr uint32_t THREADS = 512, WARPS = THREADS / WARP, RESIDENT_BLOCKS = 2;

/* The uses in a tile are as many as registers allow. Floats need eight accumulators for each. Q8_0
 * has no sub-scales to hold, and the most bytes to read again for a second tile. */
constexpr uint32_t FLOAT_USES = 2, USUAL_USES = 4, Q8_0_USES = 8;

/* Of each row of a warp's first task, sent for while the inputs are staged. */
constexpr uint32_t EARLY_BYTES = 2176;
/* A block rounds this many values of input sooner than another launch could. */
constexpr uint32_t MOST_OWN_VALUES = 16384;
/* Fewer tasks are not worth staging a block's inputs for. */
constexpr uint32_t LEAST_TASKS = 4;

constexpr uint32_t TILE_UNITS = 1024, TILE_BYTES = TILE_UNITS * ROUNDED_UNIT_BYTES;
constexpr uint32_t TILE_OCTETS = TILE_BYTES / sizeof(octet);

/* A tile's inputs, one after another: rounded_units, or the halves of float octets. */
union staged_tile {
    uint4 rounded[TILE_BYTES / sizeof(uint4)];
    float4 floats[2][TILE_OCTETS];

    __device__ __forceinline__ rounded_units units() {
        return {rounded, TILE_UNITS};
    }
};

/* Zero if not even one input fits. */
__host__ __device__ uint32_t tile_uses(tensor_type type, bool quantised, uint32_t cols) {
    uint32_t fit = (quantised ? TILE_UNITS * UNIT_VALUES : TILE_OCTETS * OCTET_VALUES) / cols;
    uint32_t most = !quantised ? FLOAT_USES : type == TYPE_Q8_0 ? Q8_0_USES : USUAL_USES;
    return fit < most ? fit : most;
}

/* A block's uses and tasks. */
struct share {
    uint32_t first_use, uses, first_task, end_task;

    /* A warp keeps the sums of 2^this many tasks, one for each row and use in a lane. */
    __device__ __forceinline__ uint32_t task_bits() const {
        return uses == 1 ? 4 : uses == 2 ? 3 : uses <= 4 ? 2 : 1;
    }
};

/* Neighbouring blocks share their weights, which then come from VRAM only once. */
DEVICE share find_share(const place &at, uint32_t most_uses) {
    uint32_t tiles = divide_up(at.part.count, most_uses), tile = at.block % tiles;
    uint32_t first_use = tile * at.part.count / tiles, tasks = tasks_of(at.part);
    uint32_t block_tasks = divide_up(tasks, at.part.group_blocks / tiles);
    uint32_t first_task = at.block / tiles * block_tasks;
    return {first_use, (tile + 1) * at.part.count / tiles - first_use, first_task,
            min(first_task + block_tasks, tasks)};
}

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

/* `rounded` is empty if each block rounds for itself. */
DEVICE void stage_tile(const batch &work, const place &at, const share &mine, bool quantised,
                       rounded_units rounded, staged_tile &staged) {
    uint32_t use = use_of(work, at.part, mine.first_use + min(threadIdx.x % WARP, mine.uses - 1));
    uint32_t stretch = stretch_of(work, at, use);
    /* Captured by reference, the pointers would give AMD flat loads. */
    if (quantised && rounded.capacity > 0)
        return stage(
            mine.uses, stretch, work.cols / UNIT_VALUES,
            [rounded](size_t unit) { return rounded[unit]; },
            [&](uint32_t index, const rounded_unit &unit, bool wanted) {
                if (wanted) staged.units().set(index, unit);
            });
    stage(
        mine.uses, stretch, work.cols / OCTET_VALUES,
        [inputs = work.x](size_t index) { return read_octet(inputs, index); },
        [&](uint32_t index, const octet &x, bool wanted) {
            if (quantised) return round_octet(x, index, wanted, staged.units());
            if (!wanted) return;
            staged.floats[0][index] = make_float4(x.at[0], x.at[1], x.at[2], x.at[3]);
            staged.floats[1][index] = make_float4(x.at[4], x.at[5], x.at[6], x.at[7]);
        });
}

/* What the loops below need of a tile. */
struct tile_inputs {
    staged_tile &staged;
    uint32_t uses, cols, lane;
};

/* Each of these loads all its weights before it uses any. `rows` point at the round of `unit`. */
template <typename W, uint32_t ROUNDS, uint32_t USES>
DEVICE void add_units(float (&lanes)[2][USES], task &rows, uint32_t &unit, const tile_inputs &x,
                      const lookup_tables &tables) {
    /* Some types multiply one input sooner than they unpack. */
    using stored_unit = decltype(load_stored_unit<W, BEST_ALIGN<W>>(nullptr, 0, tables));
    std::conditional_t<USES == 1, stored_unit, packed_unit> weights[ROUNDS][2];
#pragma unroll
    for (uint32_t i = 0; i < 2 * ROUNDS; i++)
        weights[i / 2][i % 2] = load_stored_unit<W, BEST_ALIGN<W>>(rows.rows[i % 2], x.lane, tables,
                                                                   i / 2 * ROUND_BYTES<W>);
#pragma unroll
    for (uint32_t use = 0; use < USES; use++) {
        if (use > 0 && use >= x.uses) break;
#pragma unroll
        for (uint32_t i = 0; i < ROUNDS; i++) {
            rounded_unit input =
                x.staged.units()[(size_t)unit + use * (x.cols / UNIT_VALUES) + i * WARP];
            lanes[0][use] = add_unit<W>(lanes[0][use], weights[i][0], input);
            lanes[1][use] = add_unit<W>(lanes[1][use], weights[i][1], input);
        }
    }
    unit += ROUNDS * WARP;
    for (const uint8_t *&row : rows.rows) row += ROUNDS * ROUND_BYTES<W>;
}

template <typename W, uint32_t ROUNDS>
DEVICE void add_octets(octet (&sums)[FLOAT_USES], const uint8_t *row, uint32_t &index,
                       const tile_inputs &x, const lookup_tables &tables) {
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

template <typename W, uint32_t ROUNDS, uint32_t USES>
DEVICE float multiply_units(task rows, const tile_inputs &x, const lookup_tables &tables) {
    float lanes[2][USES] = {};
    uint32_t units = x.cols / UNIT_VALUES, unit = x.lane;
#pragma unroll 1
    while (unit + (ROUNDS - 1) * WARP < units) add_units<W, ROUNDS>(lanes, rows, unit, x, tables);
    if constexpr (ROUNDS > 1)
        if (unit < units) add_units<W, 1>(lanes, rows, unit, x, tables);
    return sum_lanes<USES>(lanes, x.uses);
}

template <typename W>
DEVICE float multiply_octets(task rows, const tile_inputs &x, const lookup_tables &tables) {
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

/* With one use there are registers for two rounds of weights in flight. */
template <typename W>
DEVICE float multiply_tasks(const place &at, const share &mine, uint32_t first,
                            const tile_inputs &x, const lookup_tables &tables) {
    if constexpr (W::QUANTISED) {
        constexpr uint32_t MOST = std::is_same_v<W, q8_0_weights> ? Q8_0_USES : USUAL_USES;
        if constexpr (!W::BULKY)
            if (x.uses == 1)
                return multiply_tasks(at, mine, first, [&](task rows) {
                    return multiply_units<W, 2, 1>(rows, x, tables);
                });
        return multiply_tasks(at, mine, first, [&](task rows) {
            return multiply_units<W, 1, MOST>(rows, x, tables);
        });
    } else {
        return multiply_tasks(at, mine, first,
                              [&](task rows) { return multiply_octets<W>(rows, x, tables); });
    }
}

DEVICE void finish_tasks(const batch &work, const place &at, const share &mine, uint32_t first,
                         float sum) {
    float up = shuffle_xor(sum, WARP / 2);
    uint32_t lane = threadIdx.x % WARP, which = lane / (WARP / 2), bits = mine.task_bits();
    uint32_t use = lane % (WARP / 2) >> bits, index = first + (lane & ((1 << bits) - 1)) * WARPS;
    uint32_t row = index * at.part.task_rows + which;
    if (use < mine.uses && index < mine.end_task && which < at.part.task_rows && row < at.part.rows)
        finish_row(work, at, row, use_of(work, at.part, mine.first_use + use), sum, up);
}

DEVICE void prefetch_rows(const task &rows, uint32_t bytes) {
    prefetch(rows.rows[0], bytes);
    if (rows.rows[1] != rows.rows[0]) prefetch(rows.rows[1], bytes);
}

/* The warp's number, in a form that the compiler knows all lanes to share. That saves registers. */
DEVICE uint32_t uniform_warp() {
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
    return __builtin_amdgcn_readfirstlane(threadIdx.x / WARP);
#else
    return shuffle(threadIdx.x / WARP, 0);
#endif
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

/* As in the vector kernel, the palette formats have a kernel to themselves. */
template <bool PALETTE, typename Use>
DEVICE void with_own_weights(tensor_type type, Use use) {
    if constexpr (PALETTE)
        with_one_palette(type, use);
    else
        with_weights(type, [&](auto weights) {
            if constexpr (!decltype(weights)::ANY_TYPE) use(weights);
        });
}

template <bool PALETTE>
__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS)
    rows_kernel(rounded_units rounded, const batch work) {
    fetch_arguments(rounded, work);
    __shared__ staged_tile staged;
    [[maybe_unused]] __shared__ lookup_tables tables;
    place at = find_place(work);
    bool quantised = PALETTE || is_quantised(at.part.type);
    share mine = find_share(at, tile_uses(at.part.type, quantised, work.cols));
    uint32_t first = mine.first_task + uniform_warp();
    if (first < mine.end_task && threadIdx.x % WARP == 0)
        prefetch_rows(find_task(at, first), min(EARLY_BYTES, at.part.row_bytes));
    with_own_weights<PALETTE>(at.part.type, [&](auto type) {
        fill_tables<decltype(type), THREADS>(at.part.type, tables);
    });
    await_inputs();
    stage_tile(work, at, mine, quantised, rounded, staged);
    __syncthreads();

#pragma unroll 1
    for (; first < mine.end_task; first += WARPS << mine.task_bits()) {
        float sum = 0;
        uint32_t lane = fresh_lane();
        with_own_weights<PALETTE>(at.part.type, [&](auto type) {
            sum = multiply_tasks<decltype(type)>(at, mine, first,
                                                 {staged, mine.uses, work.cols, lane}, tables);
        });
        finish_tasks(work, at, mine, first, sum);
    }
}

uint32_t tiles_of(const batch &work, const batch_part &part) {
    return divide_up(part.count, tile_uses(part.type, layout_of(part.type).quantised, work.cols));
}

/* Roughly the time of a task on a tile, in uses. A lone use has a quicker loop. */
uint32_t task_cost(const batch_part &part, uint32_t tiles) {
    constexpr uint32_t UNPACKING = 5, FLOAT_ROW = 8;
    uint32_t uses = divide_up(part.count, tiles);
    if (!layout_of(part.type).quantised) return part.up ? 2 * FLOAT_ROW : FLOAT_ROW;
    return UNPACKING + (uses > 1 ? uses : 0);
}

/* Gives every block about the same work, and if it can, starts them all at once. Returns the size
 * of the grid. */
uint32_t deal_tasks(batch &work, uint32_t places) {
    uint32_t costs[EXPERTS_MAX_JOBS], tiles[EXPERTS_MAX_JOBS];
    uint64_t total = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        tiles[i] = tiles_of(work, work.parts[i]);
        costs[i] = task_cost(work.parts[i], tiles[i]);
        total += (uint64_t)costs[i] * tiles[i] * tasks_of(work.parts[i]) * work.groups;
    }
    for (uint64_t each = total / places + 1;; each += each / 64 + 1) {
        uint32_t blocks = assign_blocks(work, [&](const batch_part &part) {
            size_t i = &part - work.parts;
            uint32_t tasks = std::max((uint32_t)(each / costs[i]), LEAST_TASKS);
            return std::max((tasks_of(part) + tasks / 2) / tasks, 1u) * tiles[i];
        });
        if (blocks <= places || each > 2 * total / places) return blocks;
    }
}

/* Multiplies the parts in a PALETTE format, or the others. */
template <bool PALETTE>
device_fault multiply_some(const queue &on, const batch &all, rounded_units rounded) {
    batch work = all;
    work.count = 0;
    for (uint32_t i = 0; i < all.count; i++) {
        weight_layout layout = layout_of(all.parts[i].type);
        if (layout.palette != PALETTE) continue;
        batch_part &part = work.parts[work.count++] = all.parts[i];
        if (!layout.quantised) part.task_rows = 1;
    }
    if (work.count == 0) return nullptr;
    uint32_t blocks = deal_tasks(work, on.processors * RESIDENT_BLOCKS);
    return launch(on, rows_kernel<PALETTE>, blocks, THREADS, rounded, work);
}

bool is_worth_rounding_once(const batch &work) {
    uint64_t uses = 0, tiles = 0;
    for (const batch_part *part = work.parts; part < work.parts + work.count; part++) {
        if (!layout_of(part->type).quantised) continue;
        uses += part->count;
        tiles += tiles_of(work, *part);
    }
    return uses * work.cols > tiles * MOST_OWN_VALUES;
}

} // namespace

bool suits_rows_kernel(const batch &work) {
    for (const batch_part *part = work.parts; part < work.parts + work.count; part++)
        if (tile_uses(part->type, layout_of(part->type).quantised, work.cols) == 0) return false;
    return is_well_aligned(work);
}

device_fault multiply_rows(const queue &on, const batch &work, void *scratch) {
    rounded_units rounded = {};
    if (is_worth_rounding_once(work)) TRY(round_inputs(on, work, scratch, rounded));
    TRY(multiply_some<false>(on, work, rounded));
    return multiply_some<true>(on, work, rounded);
}
