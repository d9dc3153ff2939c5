/* Products under matrix arithmetic. A first kernel rounds the input to halves. In the second, a
 * block passes 128 lines of inputs and 128 of weights through shared memory, 64 columns a step, and
 * expands the weights to halves on the way. The type is chosen inside that loop, so one kernel
 * serves them all.
 *
 * A step is slow to come round, so work too small to fill the card is folded: with f folds a block
 * takes 128 / f uses and rows, and its lines hold f runs of 64 columns of each. Every sum still
 * meets its columns in rising order, so folding changes no bit. */
#include "kernels/gpu/planar.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"
#include "kernels/gpu/tile/tile.h"

#include <type_traits>

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / WARP, LINES = 128, DEPTH = 64, MAX_FOLDS = 4;
/* A warp has two columns of tiles, which may be the same rows of gate and of up. */
constexpr uint32_t WARP_WEIGHTS = 2 * TILE, WARPS_ACROSS = LINES / WARP_WEIGHTS;
constexpr uint32_t WARPS_DOWN = WARPS / WARPS_ACROSS, WARP_INPUTS = LINES / WARPS_DOWN;
constexpr uint32_t WARP_TILES = WARP_INPUTS / TILE;
constexpr uint32_t LINE_OCTETS = DEPTH / OCTET_VALUES, LINE_UNITS = DEPTH / UNIT_VALUES;
constexpr uint32_t PASS_LINES = THREADS / LINE_OCTETS, PASSES = LINES / PASS_LINES;
static_assert(LINES * LINE_UNITS == THREADS && 2 * LINES == THREADS);

/* Quantised weights are expanded this much too large, to keep their scales normal as halves. */
constexpr float GAIN = 16;

/* Stretch s of the input is scales[s] times its halves, which zeros pad to whole steps. */
struct half_inputs {
    uint16_t *halves;
    float *scales;
    uint32_t stride;
};

/* The exponent byte of the power of two that brings a peak to between 2^14 and 2^15. */
DEVICE uint32_t scale_exponent(float peak) {
    return max(float_bits(peak) >> 23, 15u) - 14;
}

/* The grid is (uses, parts, groups). Uses of one input write the same bits to the same place. */
__global__ void __launch_bounds__(THREADS)
    halve_kernel(half_inputs to, uint32_t threads, const batch work) {
    fetch_arguments(to, threads, work);
    await_inputs();
    place at = {work.parts[blockIdx.y], blockIdx.z, 0};
    read_together(at.part.first, at.part.count);
    if (blockIdx.x >= at.part.count) return;
    size_t stretch = stretch_of(work, at, use_of(work, at.part, blockIdx.x));
    const float *x = work.x + stretch * work.cols;
    float peak = 0;
#pragma unroll 4
    for (uint32_t i = threadIdx.x * 4; i < work.cols; i += threads * 4)
        peak = fmaxf(peak, largest_magnitude(load_quad(x + i)));
    uint32_t exponent = scale_exponent(block_max(peak, threads));
    float factor = float_from_bits((254 - exponent) << 23);
    for (uint32_t i = threadIdx.x * OCTET_VALUES; i < to.stride; i += threads * OCTET_VALUES) {
        half_octet halves = {};
        if (i < work.cols)
            halves =
                round_quads(scaled(load_quad(x + i), factor), scaled(load_quad(x + i + 4), factor));
        store_halves(to.halves + stretch * to.stride + i, halves);
    }
    if (threadIdx.x == 0) to.scales[stretch] = float_from_bits(exponent << 23);
}

struct workspace {
    union {
        struct {
            staged_halves<LINES, DEPTH> inputs, weights;
        } staged;
        float results[WARPS][TILE][WARP_WEIGHTS + 1];
    };
    vram_address input_lines[LINES], weight_lines[LINES];
    uint32_t uses[LINES]; /* by line of inputs, like `scales` */
    float scales[LINES];
    lookup_tables tables;
};

__host__ __device__ uint32_t block_rows(const batch_part &part, uint32_t folds) {
    return LINES / folds / (part.up ? 2 : 1);
}

/* A block's share of its part, and what each line holds of it.
 *
 * Lines of weights go by fold and then by row, with gate and up taking turns a tile at a time.
 * Lines of inputs go by row of warps, then by fold, then by use. Tiles of uses are dealt to the
 * rows of warps in turn, so that a few uses still keep them all at work. */
struct extent {
    uint32_t folds, first_use, uses, first_row, end_row;
    bool paired;

    __device__ __forceinline__ uint32_t weight_fold(uint32_t line) const {
        return line * folds / LINES;
    }

    __device__ __forceinline__ uint32_t row_of(uint32_t line) const {
        line = line * folds % LINES / folds;
        return first_row + (paired ? line / WARP_WEIGHTS * TILE + line % TILE : line);
    }

    __device__ __forceinline__ uint32_t input_fold(uint32_t line) const {
        return line % WARP_INPUTS * folds / WARP_INPUTS;
    }

    /* Counted from first_use. */
    __device__ __forceinline__ uint32_t use_index(uint32_t line) const {
        uint32_t within = line * folds % WARP_INPUTS / folds;
        return (within / TILE * WARPS_DOWN + line / WARP_INPUTS) * TILE + line % TILE;
    }
};

/* Neighbouring blocks share their weights, which then come from VRAM only once. */
DEVICE extent find_extent(const place &at, uint32_t folds) {
    uint32_t most = LINES / folds, runs = divide_up(at.part.count, most);
    uint32_t rows = block_rows(at.part, folds);
    uint32_t first_use = at.block % runs * most, first_row = at.block / runs * rows;
    return {folds,
            first_use,
            min(at.part.count - first_use, most),
            first_row,
            min(first_row + rows, at.part.rows),
            at.part.up != nullptr};
}

/* Lines past the last use or row repeat it, and weights past the last column repeat that, so that
 * no load waits behind a branch. */
DEVICE void find_lines(const batch &work, const place &at, const extent &own, half_inputs x,
                       workspace &shared) {
    uint32_t line = threadIdx.x % LINES;
    if (threadIdx.x < LINES) {
        uint32_t row = min(own.row_of(line), own.end_row - 1);
        const uint8_t *matrix = own.paired && line / TILE % 2 ? at.part.up : at.part.weights;
        size_t offset = (size_t)(at.group * at.part.rows + row) * at.part.row_bytes;
        shared.weight_lines[line] = {(uintptr_t)(matrix + offset)};
    } else {
        uint32_t use =
            use_of(work, at.part, own.first_use + min(own.use_index(line), own.uses - 1));
        size_t stretch = stretch_of(work, at, use);
        shared.input_lines[line] = {
            (uintptr_t)(x.halves + stretch * x.stride + own.input_fold(line) * DEPTH)};
        shared.uses[line] = use;
        shared.scales[line] = x.scales[stretch];
    }
}

/* Inputs and float weights are shared out so that neighbouring threads read neighbouring octets. */
DEVICE uint32_t octet_line(uint32_t pass) {
    return pass * PASS_LINES + threadIdx.x / LINE_OCTETS;
}

DEVICE uint32_t octet_column() {
    return threadIdx.x % LINE_OCTETS * OCTET_VALUES;
}

/* A thread's share of a step's inputs, in flight while it expands its weights. */
struct input_share {
    half_octet octets[PASSES];

    __device__ __forceinline__ void fetch(const workspace &shared, uint32_t start) {
#pragma unroll
        for (uint32_t i = 0; i < PASSES; i++) {
            auto *line = (const uint16_t *)shared.input_lines[octet_line(i)].get();
            octets[i] = load_halves(line + start + octet_column());
        }
    }

    __device__ __forceinline__ void store(workspace &shared) const {
#pragma unroll
        for (uint32_t i = 0; i < PASSES; i++)
            store_halves(&shared.staged.inputs.at[octet_line(i)][octet_column()], octets[i]);
    }
};

template <typename W, uint32_t ALIGN>
DEVICE void stage_floats(workspace &shared, const extent &own, uint32_t start, uint32_t cols) {
    half_octet halves[PASSES];
#pragma unroll
    for (uint32_t i = 0; i < PASSES; i++) {
        uint32_t column = start + own.weight_fold(i * PASS_LINES) * DEPTH + octet_column();
        octet values = load_octet<W, ALIGN>(shared.weight_lines[octet_line(i)].get(),
                                            min(column, cols - 1) / OCTET_VALUES, shared.tables);
#pragma unroll
        for (uint32_t k = 0; k < 4; k++)
            halves[i][k] = round_pair(values.at[2 * k], values.at[2 * k + 1]);
    }
#pragma unroll
    for (uint32_t i = 0; i < PASSES; i++)
        store_halves(&shared.staged.weights.at[octet_line(i)][octet_column()], halves[i]);
}

/* Each thread takes a whole unit. */
template <typename W>
DEVICE void stage_units(workspace &shared, const extent &own, uint32_t start, uint32_t cols) {
    uint32_t line = threadIdx.x / LINE_UNITS, offset = threadIdx.x % LINE_UNITS * UNIT_VALUES;
    uint32_t column = min(start + own.weight_fold(line) * DEPTH + offset, cols - 1);
    packed_unit unit = load_unit<W, LEAST_ALIGN<W>>(shared.weight_lines[line].get(),
                                                    column / UNIT_VALUES, shared.tables);
#pragma unroll
    for (uint32_t i = 0; i < UNIT_VALUES / OCTET_VALUES; i++) {
        uint32_t part = i / 2;
        float scale = GAIN * unit.d * (float)unit.sub_scales[part];
        float minimum = W::HAS_MINIMUM ? -GAIN * unit.m * (float)unit.sub_minimums[part] : 0.0f;
        store_halves(&shared.staged.weights.at[line][offset + i * OCTET_VALUES],
                     scale_codes(unit.codes[2 * i], unit.codes[2 * i + 1], round_pair(scale, scale),
                                 round_pair(minimum, minimum)));
    }
}

DEVICE void stage_weights(workspace &shared, const place &at, const planar_part &planes,
                          const extent &own, uint32_t start, uint32_t cols) {
#pragma unroll 1
    for (uint32_t i = 0; i < PASSES; i++) {
        uint32_t line = octet_line(i);
        uint32_t row = at.group * at.part.rows + min(own.row_of(line), own.end_row - 1);
        uint32_t column = start + own.weight_fold(line) * DEPTH + octet_column();
        octet values = load_planar_octet(at.part, planes, own.paired && line / TILE % 2, row,
                                         min(column, cols - OCTET_VALUES));
        half_octet halves;
#pragma unroll
        for (uint32_t k = 0; k < 4; k++)
            halves[k] = round_pair(GAIN * values.at[2 * k], GAIN * values.at[2 * k + 1]);
        store_halves(&shared.staged.weights.at[line][octet_column()], halves);
    }
}

/* Stands for planar_parts, and for one of them, where the weights are blocks. */
struct no_planes {};

DEVICE place find_place(const batch &work, no_planes, no_planes &) {
    return find_place(work);
}

DEVICE void stage_weights(workspace &shared, const place &at, no_planes, const extent &own,
                          uint32_t start, uint32_t cols) {
    const batch_part &part = at.part;
    with_weights(part.type, [&](auto type) {
        using W = decltype(type);
        if constexpr (W::QUANTISED)
            stage_units<W>(shared, own, start, cols);
        else if (LOADS_UNALIGNED || ((uintptr_t)part.weights | (uintptr_t)part.up) % BEST_ALIGN<W>)
            stage_floats<W, LEAST_ALIGN<W>>(shared, own, start, cols);
        else
            stage_floats<W, BEST_ALIGN<W>>(shared, own, start, cols);
    });
}

/* A warp's first lines in the first fold, and how many of its rows of tiles hold any result. */
struct warp_share {
    uint32_t input, weight, wanted;
};

DEVICE warp_share find_share(const extent &own) {
    uint32_t input = warp_index() / WARPS_ACROSS * WARP_INPUTS;
    uint32_t weight = warp_index() % WARPS_ACROSS * WARP_WEIGHTS, skipped = own.use_index(input);
    bool idle =
        skipped >= own.uses || own.weight_fold(weight) > 0 || own.row_of(weight) >= own.end_row;
    return {input, weight, idle ? 0 : divide_up(own.uses - skipped, WARPS_DOWN * TILE)};
}

/* Finishes one row of a warp's tiles, whose lines of inputs start at `line`, from its results. */
DEVICE void finish_tiles(const batch &work, const place &at, const extent &own, uint32_t line,
                         uint32_t weight, float gain, const workspace &shared) {
    uint32_t across = own.paired ? TILE : WARP_WEIGHTS, column = lane_index() % across;
    uint32_t row = own.row_of(weight) + column;
    uint32_t count = row < own.end_row ? min(own.uses - own.use_index(line), TILE) : 0;
#pragma unroll 1
    for (uint32_t i = lane_index() / across; i < count; i += WARP / across) {
        const float *sums = shared.results[warp_index()][i];
        float scale = shared.scales[line + i] * (1 / gain);
        finish_row(work, at, row, shared.uses[line + i], scale * sums[column],
                   scale * sums[TILE + column % TILE]);
    }
}

template <typename Planes>
__global__ void RESIDENT(THREADS, 2) matrix_kernel(half_inputs x, uint32_t folds, bool portable,
                                                   const batch work, const Planes all_planes) {
    fetch_arguments(x, folds, portable, work);
    __shared__ workspace shared;
    std::conditional_t<__is_empty(Planes), no_planes, planar_part> planes;
    place at = find_place(work, all_planes, planes);
    extent own = find_extent(at, folds);
    float gain = GAIN;
    if constexpr (__is_empty(Planes))
        with_weights(at.part.type, [&](auto type) {
            fill_tables<decltype(type), THREADS>(at.part.type, shared.tables);
            gain = decltype(type)::QUANTISED ? GAIN : 1;
        });
    await_inputs();
    find_lines(work, at, own, x, shared);
    __syncthreads();

    warp_share mine = find_share(own);
    uint32_t fold_inputs = WARP_INPUTS / folds, fold_weights = LINES / folds;
    tile sums[WARP_TILES][2] = {};
    for (uint32_t start = 0; start < work.cols; start += folds * DEPTH) {
        input_share inputs;
        inputs.fetch(shared, start);
        stage_weights(shared, at, planes, own, start, work.cols);
        inputs.store(shared);
        __syncthreads();
        uint32_t filled = mine.wanted ? min(folds, divide_up(work.cols - start, DEPTH)) : 0;
#pragma unroll 1
        for (uint32_t f = 0; f < filled; f++)
            add_products<DEPTH>(
                sums, rows_of(shared.staged.inputs).from(mine.input + f * fold_inputs, 0),
                rows_of(shared.staged.weights).from(mine.weight + f * fold_weights, 0), portable,
                mine.wanted);
        __syncthreads();
    }

    /* Results pass through shared memory, so that neighbouring lanes write neighbouring rows. */
#pragma unroll
    for (uint32_t m = 0; m < WARP_TILES; m++) {
        if (m > 0) __syncthreads();
        for_lane_rows<1>([&](uint32_t, uint32_t r) {
            for_lane_columns<2>([&](uint32_t n, uint32_t c) {
                shared.results[warp_index()][tile_row(r)][n * TILE + tile_column(c)] =
                    sums[m][n].at[r][c];
            });
        });
        __syncthreads();
        if (m < mine.wanted)
            finish_tiles(work, at, own, mine.input + m * TILE, mine.weight, gain, shared);
    }
}

/* Takes the inputs use by use, or all of them if that is less work. */
device_fault halve_inputs(const queue &on, batch work, half_inputs to) {
    uint32_t total = 0, most = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        total += work.parts[i].count;
        most = std::max(most, work.parts[i].count);
    }
    if (total >= work.inputs) {
        work.uses = nullptr;
        work.uses_per_input = work.count = 1;
        work.parts[0].first = 0;
        work.parts[0].count = most = work.inputs;
    }
    uint32_t threads = std::min(divide_up(work.cols, 2 * OCTET_VALUES * WARP) * WARP, THREADS);
    return launch(on, halve_kernel, dim3(most, work.count, work.groups), threads, to, threads,
                  work);
}

/* Returns the size of the grid. */
uint32_t fold_blocks(batch &work, uint32_t folds) {
    return assign_blocks(work, [&](const batch_part &part) {
        return divide_up(part.rows, block_rows(part, folds)) * divide_up(part.count, LINES / folds);
    });
}

/* Folding halves a block's steps, which pays as long as all the blocks still run at once. */
uint32_t choose_folds(const queue &on, batch &work) {
    uint32_t folds = 1;
    while (folds < MAX_FOLDS && fold_blocks(work, 2 * folds) <= 2 * on.processors) folds *= 2;
    return folds;
}

template <typename Planes>
device_fault multiply(const queue &on, batch &work, const Planes &planes, void *scratch) {
    uint32_t folds = choose_folds(on, work);
    uint32_t stride = divide_up(work.cols, folds * DEPTH) * folds * DEPTH;
    auto *halves = static_cast<uint16_t *>(scratch);
    half_inputs x = {halves, (float *)(halves + (size_t)work.inputs * work.groups * stride),
                     stride};
    TRY(halve_inputs(on, work, x));
    uint32_t blocks = fold_blocks(work, folds);
    /* Started early, blocks crowd onto the first processors to fall idle. */
    queue in_turn = on;
    in_turn.starts_early = false;
    return launch(in_turn, matrix_kernel<Planes>, blocks, THREADS, x, folds, on.portable_tiles,
                  work, planes);
}

} // namespace

device_fault multiply_matrices(const queue &on, batch &work, void *scratch) {
    return multiply(on, work, no_planes{}, scratch);
}

device_fault multiply_planar_matrices(const queue &on, batch &work, const planar_parts &planes,
                                      void *scratch) {
    return multiply(on, work, planes, scratch);
}
