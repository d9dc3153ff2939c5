/* Products of planar weights under matrix arithmetic. A block passes 128 lines of inputs and 128 of
 * weights through shared memory, 64 columns a step. These weights are slow to expand, which this
 * way is done once for twice as many uses as in product_matrix.hip.
 *
 * A step is slow to come round, so work too small to fill the card is folded: with f folds a block
 * takes 128 / f uses and rows, and its lines hold f runs of 64 columns of each. Every sum still
 * meets its columns in rising order, so folding changes no bit. */
#include "kernels/gpu/half_inputs.h"
#include "kernels/gpu/planar.h"
#include "kernels/gpu/tile/tile.h"

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / WARP, LINES = 128, DEPTH = 64, MAX_FOLDS = 4;
/* A warp has two columns of tiles, which may be the same rows of gate and of up. */
constexpr uint32_t WARP_WEIGHTS = 2 * TILE, WARPS_ACROSS = LINES / WARP_WEIGHTS;
constexpr uint32_t WARPS_DOWN = WARPS / WARPS_ACROSS, WARP_INPUTS = LINES / WARPS_DOWN;
constexpr uint32_t WARP_TILES = WARP_INPUTS / TILE;
constexpr uint32_t LINE_OCTETS = DEPTH / OCTET_VALUES;
constexpr uint32_t PASS_LINES = THREADS / LINE_OCTETS, PASSES = LINES / PASS_LINES;
static_assert(HALVES_PADDING % (MAX_FOLDS * DEPTH) == 0);

struct workspace {
    union {
        struct {
            staged_halves<LINES, DEPTH> inputs, weights;
        } staged;
        float results[WARPS][TILE][WARP_WEIGHTS + 1];
    };
    vram_address input_lines[LINES];
    uint32_t uses[LINES]; /* by line of inputs, like `scales` */
    float scales[LINES];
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
    uint32_t line = threadIdx.x;
    if (line < LINES) {
        uint32_t use =
            use_of(work, at.part, own.first_use + min(own.use_index(line), own.uses - 1));
        size_t stretch = stretch_of(work, at, use);
        shared.input_lines[line] = {
            (uintptr_t)(x.halves + stretch * x.stride + own.input_fold(line) * DEPTH)};
        shared.uses[line] = use;
        shared.scales[line] = x.scales[stretch];
    }
}

/* Inputs and weights are shared out so that neighbouring threads read neighbouring octets. */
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
                         uint32_t weight, const workspace &shared) {
    uint32_t across = own.paired ? TILE : WARP_WEIGHTS, column = lane_index() % across;
    uint32_t row = own.row_of(weight) + column;
    uint32_t count = row < own.end_row ? min(own.uses - own.use_index(line), TILE) : 0;
#pragma unroll 1
    for (uint32_t i = lane_index() / across; i < count; i += WARP / across) {
        const float *sums = shared.results[warp_index()][i];
        float scale = shared.scales[line + i] * (1 / GAIN);
        finish_row(work, at, row, shared.uses[line + i], scale * sums[column],
                   scale * sums[TILE + column % TILE]);
    }
}

__global__ void RESIDENT(THREADS, 2)
    planar_matrix_kernel(half_inputs x, uint32_t folds, bool portable, const batch work,
                         const planar_parts all_planes) {
    fetch_arguments(x, folds, portable, work);
    __shared__ workspace shared;
    planar_part planes;
    place at = find_place(work, all_planes, planes);
    extent own = find_extent(at, folds);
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
            finish_tiles(work, at, own, mine.input + m * TILE, mine.weight, shared);
    }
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

} // namespace

device_fault multiply_planar_matrices(const queue &on, batch &work, const planar_parts &planes,
                                      void *scratch) {
    half_inputs x;
    TRY(halve_inputs(on, work, RISING_ORDER, scratch, x));
    uint32_t folds = choose_folds(on, work), blocks = fold_blocks(work, folds);
    /* Started early, blocks crowd onto the first processors to fall idle. */
    queue in_turn = on;
    in_turn.starts_early = false;
    return launch(in_turn, planar_matrix_kernel, blocks, THREADS, x, folds, on.portable_tiles, work,
                  planes);
}
