/* Products of block types under matrix arithmetic.
 *
 * Each warp has rows of weights to itself, and expands them straight into the registers that the
 * matrix units read. Only the inputs pass through __shared__ memory. The type is chosen inside the
 * loop over columns, so one kernel serves them all.
 *
 * Blocks come in a few shapes. In all of them a sum meets the same halves in the same order, so the
 * choice changes no bit. */
#include "kernels/gpu/half_weights.h"
#include "kernels/gpu/tile/held.h"
#include "kernels/gpu/tile/passage.h"

namespace {

constexpr uint32_t THREADS = 128, WARPS = THREADS / WARP;

/* A warp has M tiles of uses by N of weights, and takes RUNS runs of columns a step. */
template <uint32_t M_, uint32_t N_, uint32_t RUNS_, uint32_t RESIDENT_BLOCKS_>
struct block_shape {
    static constexpr uint32_t M = M_, N = N_, RUNS = RUNS_, RESIDENT_BLOCKS = RESIDENT_BLOCKS_;
    static constexpr uint32_t USES = M * TILE, WARP_LINES = N * TILE, LINES = WARPS * WARP_LINES;
    static constexpr uint32_t DEPTH = RUNS * RUN_COLUMNS, LANE_UNITS = RUNS * N * HELD_UNITS;
    static_assert(HALVES_PADDING % DEPTH == 0);

    /* Of a lane's units, the line within its block and the column within a step. */
    DEVICE uint32_t line_of(uint32_t i) {
        return warp_index() * WARP_LINES + i / HELD_UNITS % N * TILE + held_line(i % HELD_UNITS);
    }
    DEVICE uint32_t column_of(uint32_t i) {
        return i / HELD_UNITS / N * RUN_COLUMNS + held_unit(i % HELD_UNITS) * UNIT_VALUES;
    }
};

struct wide : block_shape<4, 2, 1, 3> {};
struct narrow : block_shape<2, 2, 1, 4> {};  /* for few uses: more blocks share a processor */
struct shallow : block_shape<2, 1, 2, 4> {}; /* for few rows: more blocks, and fewer steps */
struct plain : block_shape<2, 1, 1, 4> {};   /* for rare cases: the least code */

template <typename Shape>
struct workspace {
    union {
        staged_halves<Shape::USES, 2 * Shape::DEPTH> inputs; /* of two steps, side by side */
        float results[WARPS][Shape::USES][Shape::WARP_LINES + 1];
    };
    vram_address weight_lines[Shape::LINES];
    uint32_t uses[Shape::USES], stretches[Shape::USES];
};

/* No type has both kinds of table. Kept apart, they would cost a Radeon one block in three. */
DEVICE lookup_tables &shared_tables() {
    return *reinterpret_cast<lookup_tables *>(large_table());
}

/* A block's share of its part. Lines of gate and of up take turns. */
struct extent {
    uint32_t first_use, uses, first_row;
    uint32_t paired; /* 0 or 1 */

    __device__ __forceinline__ uint32_t row_of(uint32_t line) const {
        return first_row + (line >> paired);
    }
};

/* Neighbouring blocks share their weights, which then come from VRAM only once. */
template <typename Shape>
DEVICE extent find_extent(const place &at) {
    uint32_t runs = divide_up(at.part.count, Shape::USES), first = at.block % runs * Shape::USES;
    uint32_t paired = at.part.up != nullptr;
    return {first, min(at.part.count - first, Shape::USES),
            at.block / runs * (Shape::LINES >> paired), paired};
}

/* Lines past the last use or row repeat it, so that no load waits behind a branch. */
template <typename Shape>
DEVICE void find_lines(const batch &work, const place &at, const extent &own,
                       workspace<Shape> &shared) {
    uint32_t line = threadIdx.x, row = min(own.row_of(line), at.part.rows - 1);
    const uint8_t *matrix = line & own.paired ? +at.part.up : +at.part.weights;
    size_t offset = (size_t)(at.group * at.part.rows + row) * at.part.row_bytes;
    if (line < Shape::LINES) shared.weight_lines[line] = {(uintptr_t)(matrix + offset)};
    if (line >= Shape::USES) return;
    uint32_t use = use_of(work, at.part, own.first_use + min(line, own.uses - 1));
    shared.uses[line] = use;
    shared.stretches[line] = stretch_of(work, at, use);
}

/* A thread's share of a step's inputs: some octets of one line in each tile that has uses. */
template <typename Shape>
struct input_share {
    static constexpr uint32_t LINE_THREADS = THREADS / TILE, APART = LINE_THREADS * OCTET_VALUES;
    passage octets[Shape::M][Shape::DEPTH / APART];
    half_inputs x;
    uint32_t tiles;

    template <typename Visit>
    __device__ __forceinline__ void for_each(workspace<Shape> &shared, uint32_t step, Visit visit) {
        uint32_t column = threadIdx.x % LINE_THREADS * OCTET_VALUES;
#pragma unroll
        for (uint32_t m = 0; m < Shape::M; m++) {
            if (m > 0 && m >= tiles) break;
            uint32_t line = m * TILE + threadIdx.x / LINE_THREADS;
            const uint16_t *from = x.halves + (step * Shape::DEPTH + column) +
                                   (size_t)shared.stretches[line] * x.stride;
#pragma unroll
            for (uint32_t i = 0; i < Shape::DEPTH / APART; i++)
                visit(octets[m][i],
                      &shared.inputs.at[line][step % 2 * Shape::DEPTH + column + i * APART],
                      from + i * APART);
        }
    }

    __device__ __forceinline__ void begin(workspace<Shape> &shared, uint32_t step) {
        for_each(shared, step,
                 [](passage &octet, uint16_t *to, const uint16_t *from) { octet.begin(to, from); });
    }

    __device__ __forceinline__ void end(workspace<Shape> &shared, uint32_t step) {
        for_each(shared, step,
                 [](passage &octet, uint16_t *to, const uint16_t *) { octet.end(to); });
    }
};

/* Leaves the block's sums in shared.results. */
template <typename Family, bool ALIGNED, typename Shape>
DEVICE void multiply_block(tensor_type type, half_inputs x, uint32_t cols, uint32_t tiles,
                           bool portable, workspace<Shape> &shared) {
    uint32_t steps = divide_up(cols, Shape::DEPTH);
    tile sums[Shape::M][Shape::N] = {};
    input_share<Shape> first = {{}, x, tiles};
    first.begin(shared, 0);
    first.end(shared, 0);
#pragma unroll 1
    for (uint32_t step = 0; step < steps; step++) {
        uint32_t start = step * Shape::DEPTH;
        Family units[Shape::LANE_UNITS];
        auto places = [&](uint32_t i) {
            return unit_place{shared.weight_lines[Shape::line_of(i)].get(),
                              start + Shape::column_of(i), cols};
        };
        Family::template load<ALIGNED>(units, type, places, shared_tables());
        await_passages();
        __syncthreads();

        input_share<Shape> next = {{}, x, tiles};
        if (step + 1 < steps) next.begin(shared, step + 1);
#pragma unroll
        for (uint32_t run = 0; run < Shape::RUNS; run++) {
            if (run > 0 && start + run * RUN_COLUMNS >= cols) break;
            add_held_products(
                sums, rows_of(shared.inputs).from(0, step % 2 * Shape::DEPTH + run * RUN_COLUMNS),
                units + run * Shape::N * HELD_UNITS, portable, tiles);
        }
        if (step + 1 < steps) next.end(shared, step + 1);
    }
    __syncthreads();
    for_lane_rows<Shape::M>([&](uint32_t m, uint32_t r) {
        if (m >= tiles) return;
        for_lane_columns<Shape::N>([&](uint32_t n, uint32_t c) {
            shared.results[warp_index()][m * TILE + tile_row(r)][n * TILE + tile_column(c)] =
                sums[m][n].at[r][c];
        });
    });
}

/* Neighbouring lanes write neighbouring rows. A lane keeps to one row, and so to one bias. */
template <finish FINISHING, typename Shape>
DEVICE void finish_block(const batch &work, place at, const extent &own, half_inputs x,
                         const workspace<Shape> &shared) {
    constexpr uint32_t PAIRED = FINISHING == FINISH_GATE_UP;
    uint32_t line = (lane_index() << PAIRED) % Shape::WARP_LINES;
    uint32_t row = own.row_of(warp_index() * Shape::WARP_LINES + line);
    if (row >= at.part.rows) return;
    /* Adding -0 changes no bit. */
    float bias = at.part.bias ? at.part.bias[at.group * at.part.rows + row] : -0.0f;
    float up_bias = PAIRED && at.part.up_bias ? at.part.up_bias[row] : -0.0f;
    at.part.bias = at.part.up_bias = nullptr;
    float inverse_gain = is_quantised(at.part.type) ? 1 / GAIN : 1;
#pragma unroll 4
    for (uint32_t i = (lane_index() << PAIRED) / Shape::WARP_LINES; i < own.uses;
         i += (WARP << PAIRED) / Shape::WARP_LINES) {
        float scale = x.scales[shared.stretches[i]] * inverse_gain;
        const float *sums = &shared.results[warp_index()][i][line];
        finish_row(work, FINISHING, at, row, shared.uses[i], scale * sums[0] + bias,
                   scale * sums[PAIRED] + up_bias);
    }
}

/* Only the kernel that takes any alignment has the portable form beside the matrix units'. */
template <typename Shape, bool ALIGNED>
__global__ void RESIDENT(THREADS, Shape::RESIDENT_BLOCKS)
    matrix_kernel(half_inputs x, bool portable, const batch work) {
    fetch_arguments(x, portable, work);
    __shared__ workspace<Shape> shared;
    place at = find_place(work);
    extent own = find_extent<Shape>(at);
    fill_family_tables<THREADS>(at.part.type, shared_tables());
    await_inputs();
    find_lines(work, at, own, shared);
    __syncthreads();
    with_family(at.part.type, [&](auto family) {
        multiply_block<decltype(family), ALIGNED>(
            at.part.type, x, work.cols, divide_up(own.uses, TILE), !ALIGNED && portable, shared);
    });
    __syncthreads();
    switch (work.finishing) {
    case FINISH_STORE:
        return finish_block<FINISH_STORE>(work, at, own, x, shared);
    case FINISH_ADD:
        return finish_block<FINISH_ADD>(work, at, own, x, shared);
    case FINISH_GATE_UP:
        return finish_block<FINISH_GATE_UP>(work, at, own, x, shared);
    case FINISH_AFTER_GATE:
        return finish_block<FINISH_AFTER_GATE>(work, at, own, x, shared);
    }
}

/* Returns the size of the grid. */
template <typename Shape>
uint32_t cut_blocks(batch &work) {
    return assign_blocks(work, [](const batch_part &part) {
        return divide_up(part.rows, Shape::LINES / (part.up ? 2 : 1)) *
               divide_up(part.count, Shape::USES);
    });
}

template <typename Shape, bool ALIGNED = true>
device_fault multiply(const queue &on, batch &work, half_inputs x) {
    uint32_t blocks = cut_blocks<Shape>(work);
    /* Started early, a few blocks would crowd onto the first processors to fall idle. */
    queue in_turn = on;
    in_turn.starts_early &= 2 * blocks > 3 * on.processors * Shape::RESIDENT_BLOCKS;
    return launch(in_turn, matrix_kernel<Shape, ALIGNED>, blocks, THREADS, x, on.portable_tiles,
                  work);
}

/* Multiplies the parts whose inputs are in `order`. */
device_fault multiply_some(const queue &on, const batch &all, column_order order, void *scratch) {
    batch work = all;
    work.count = 0;
    for (uint32_t i = 0; i < all.count; i++)
        if (order_of(all.parts[i].type) == order) work.parts[work.count++] = all.parts[i];
    if (work.count == 0) return nullptr;
    half_inputs x;
    TRY(halve_inputs(on, work, order, scratch, x));
    if (on.portable_tiles || !is_well_aligned(work)) return multiply<plain, false>(on, work, x);
    uint32_t wide_blocks = cut_blocks<wide>(work), narrow_blocks = cut_blocks<narrow>(work);
    if (wide_blocks < on.processors) return multiply<shallow>(on, work, x);
    /* A narrow block takes about four fifths of the time. */
    if (narrow_blocks * 4 <= wide_blocks * 5) return multiply<narrow>(on, work, x);
    /* A last round of a few blocks takes nearly as long as a full one. */
    uint32_t wide_rounds = divide_up(wide_blocks, on.processors * wide::RESIDENT_BLOCKS);
    uint32_t narrow_rounds = divide_up(narrow_blocks, on.processors * narrow::RESIDENT_BLOCKS);
    if (wide_rounds > 1 && narrow_rounds <= wide_rounds) return multiply<narrow>(on, work, x);
    return multiply<wide>(on, work, x);
}

} // namespace

device_fault multiply_matrices(const queue &on, batch &work, void *scratch) {
    TRY(multiply_some(on, work, HELD_ORDER, scratch));
    return multiply_some(on, work, SLICED_ORDER, scratch);
}
