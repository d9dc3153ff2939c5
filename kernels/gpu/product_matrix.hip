/* Products under matrix arithmetic. A first kernel rounds the input to halves. In the second, a
 * block takes 128 uses and 128 rows of weights through shared memory, 64 columns at a time, and
 * expands the weights to halves on the way. The type is chosen inside that loop, so one kernel
 * serves them all. */
#include "kernels/gpu/collective.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/quads.h"
#include "kernels/gpu/tile/tile.h"

namespace {

constexpr uint32_t THREADS = 256, USES = 128, ROWS = 128, DEPTH = 64;
/* A warp has two columns of tiles, which may be the same rows of gate and of up. */
constexpr uint32_t WARP_ROWS = 2 * TILE, WARPS_ACROSS = ROWS / WARP_ROWS;
constexpr uint32_t WARPS_DOWN = THREADS / WARP / WARPS_ACROSS;
constexpr uint32_t WARP_TILES = USES / TILE / WARPS_DOWN;
constexpr uint32_t LINE_OCTETS = DEPTH / OCTET_VALUES, LINE_UNITS = DEPTH / UNIT_VALUES;
constexpr uint32_t THREAD_OCTETS = ROWS * LINE_OCTETS / THREADS, PASS_LINES = THREADS / LINE_OCTETS;
static_assert(ROWS * LINE_UNITS == THREADS && USES == ROWS);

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
__global__ void __launch_bounds__(THREADS) halve_kernel(const batch work, half_inputs to) {
    await_inputs();
    place at = {work.parts[blockIdx.y], blockIdx.z, 0};
    if (blockIdx.x >= at.part.count) return;
    size_t stretch = stretch_of(work, at, use_of(work, at.part, blockIdx.x));
    const float *x = work.x + stretch * work.cols;
    float peak = 0;
#pragma unroll 4
    for (uint32_t i = threadIdx.x * 4; i < work.cols; i += blockDim.x * 4)
        peak = fmaxf(peak, largest_magnitude(load_quad(x + i)));
    uint32_t exponent = scale_exponent(block_max(peak));
    float factor = float_from_bits((254 - exponent) << 23);
    for (uint32_t i = threadIdx.x * OCTET_VALUES; i < to.stride; i += blockDim.x * OCTET_VALUES) {
        half_octet halves = {};
        if (i < work.cols)
            halves =
                round_quads(scaled(load_quad(x + i), factor), scaled(load_quad(x + i + 4), factor));
        store_halves(to.halves + stretch * to.stride + i, halves);
    }
    if (threadIdx.x == 0) to.scales[stretch] = float_from_bits(exponent << 23);
}

struct workspace {
    staged_halves<USES, DEPTH> inputs;
    staged_halves<ROWS, DEPTH> weights;
    vram_address input_lines[USES], weight_lines[ROWS];
    lookup_tables tables;
};

/* A block's share of its part. */
struct extent {
    uint32_t first_use, uses, first_row;
};

__host__ __device__ uint32_t block_rows(const batch_part &part) {
    return part.up ? ROWS / 2 : ROWS;
}

/* Neighbouring blocks share their weights, which then come from VRAM only once. */
DEVICE extent find_extent(const place &at) {
    uint32_t runs = divide_up(at.part.count, USES), first = at.block % runs * USES;
    return {first, min(at.part.count - first, USES), at.block / runs * block_rows(at.part)};
}

/* Gate and up take turns, a tile at a time. */
DEVICE uint32_t row_of_line(const place &at, const extent &own, uint32_t line) {
    return own.first_row + (at.part.up ? line / WARP_ROWS * TILE + line % TILE : line);
}

/* Tiles of uses are dealt to the warps in turn, so that a few uses still keep them all at work. */
DEVICE uint32_t use_of_line(uint32_t line) {
    uint32_t index = line / TILE;
    return (index % WARP_TILES * WARPS_DOWN + index / WARP_TILES) * TILE + line % TILE;
}

/* Lines past the last use or row repeat it, and weights past the last column repeat that, so that
 * no load waits behind a branch. */
DEVICE void find_lines(const batch &work, const place &at, const extent &own, half_inputs x,
                       workspace &shared) {
    uint32_t line = threadIdx.x % ROWS;
    if (threadIdx.x < ROWS) {
        uint32_t row = min(row_of_line(at, own, line), at.part.rows - 1);
        const uint8_t *matrix = at.part.up && line / TILE % 2 ? at.part.up : at.part.weights;
        size_t offset = (size_t)(at.group * at.part.rows + row) * at.part.row_bytes;
        shared.weight_lines[line] = {(uintptr_t)(matrix + offset)};
    } else {
        uint32_t use = use_of(work, at.part, own.first_use + min(use_of_line(line), own.uses - 1));
        size_t offset = (size_t)stretch_of(work, at, use) * x.stride;
        shared.input_lines[line] = {(uintptr_t)(x.halves + offset)};
    }
}

/* A thread's share of one step of an operand. */
struct share {
    half_octet octets[THREAD_OCTETS];
};

/* Inputs and float weights are shared out so that neighbouring threads read neighbouring octets. */
DEVICE uint32_t octet_line(uint32_t i) {
    return i * PASS_LINES + threadIdx.x / LINE_OCTETS;
}

DEVICE uint32_t octet_column() {
    return threadIdx.x % LINE_OCTETS * OCTET_VALUES;
}

/* Of quantised weights, each thread takes a whole unit. */
DEVICE uint32_t unit_line() {
    return threadIdx.x / LINE_UNITS;
}

DEVICE uint32_t unit_column() {
    return threadIdx.x % LINE_UNITS * UNIT_VALUES;
}

DEVICE share fetch_inputs(const workspace &shared, uint32_t start) {
    share held;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
        auto *line = (const uint16_t *)shared.input_lines[octet_line(i)].get();
        held.octets[i] = load_halves(line + start + octet_column());
    }
    return held;
}

template <typename W>
DEVICE share fetch_floats(const workspace &shared, uint32_t start, uint32_t cols) {
    share held;
    uint32_t index = min(start + octet_column(), cols - 1) / OCTET_VALUES;
#pragma unroll
    for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
        const uint8_t *line = shared.weight_lines[octet_line(i)].get();
        octet values = load_octet<W, LEAST_ALIGN<W>>(line, index, shared.tables);
#pragma unroll
        for (uint32_t k = 0; k < 4; k++)
            held.octets[i][k] = round_pair(values.at[2 * k], values.at[2 * k + 1]);
    }
    return held;
}

template <typename W>
DEVICE share fetch_unit(const workspace &shared, uint32_t start, uint32_t cols) {
    share held;
    uint32_t index = min(start + unit_column(), cols - 1) / UNIT_VALUES;
    const uint8_t *line = shared.weight_lines[unit_line()].get();
    packed_unit unit = load_unit<W, LEAST_ALIGN<W>>(line, index, shared.tables);
#pragma unroll
    for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
        float scale = GAIN * unit.d * (float)unit.sub_scales[i / 2];
        float offset = W::HAS_MINIMUM ? -GAIN * unit.m * (float)unit.sub_minimums[i / 2] : 0.0f;
        held.octets[i] = scale_codes(unit.codes[2 * i], unit.codes[2 * i + 1],
                                     round_pair(scale, scale), round_pair(offset, offset));
    }
    return held;
}

DEVICE void stage(workspace &shared, const share &inputs, const share &weights, bool quantised) {
#pragma unroll
    for (uint32_t i = 0; i < THREAD_OCTETS; i++) {
        store_halves(&shared.inputs.at[octet_line(i)][octet_column()], inputs.octets[i]);
        store_halves(quantised ? &shared.weights.at[unit_line()][unit_column() + i * OCTET_VALUES]
                               : &shared.weights.at[octet_line(i)][octet_column()],
                     weights.octets[i]);
    }
}

/* Where a warp's tiles start, in lines of each operand. */
struct corner {
    uint32_t input, weight;
};

DEVICE corner find_corner() {
    return {warp_index() / WARPS_ACROSS * WARP_TILES * TILE,
            warp_index() % WARPS_ACROSS * WARP_ROWS};
}

/* The rows of a warp's tiles that hold any result. */
DEVICE uint32_t wanted_tiles(const place &at, const extent &own, corner from) {
    uint32_t skipped = use_of_line(from.input);
    if (skipped >= own.uses || row_of_line(at, own, from.weight) >= at.part.rows) return 0;
    return divide_up(own.uses - skipped, WARPS_DOWN * TILE);
}

DEVICE void finish_tiles(const batch &work, const place &at, const extent &own, const float *scales,
                         float gain, const tile (&sums)[WARP_TILES][2]) {
    corner from = find_corner();
    for_lane_rows<WARP_TILES>([&](uint32_t m, uint32_t r) {
        uint32_t index = use_of_line(from.input + m * TILE + tile_row(r));
        if (index >= own.uses) return;
        uint32_t use = use_of(work, at.part, own.first_use + index);
        float scale = scales[stretch_of(work, at, use)] / gain;
        for_lane_columns<2>([&](uint32_t n, uint32_t c) {
            uint32_t row = row_of_line(at, own, from.weight + n * TILE + tile_column(c));
            if (row < at.part.rows && !(n == 1 && at.part.up))
                finish_row(work, at, row, use, scale * sums[m][n].at[r][c],
                           scale * sums[m][1].at[r][c]);
        });
    });
}

__global__ void RESIDENT(THREADS, 2) matrix_kernel(const batch work, half_inputs x, bool portable) {
    __shared__ workspace shared;
    place at = find_place(work);
    extent own = find_extent(at);
    bool quantised = false;
    with_weights(at.part.type, [&](auto type) {
        fill_tables<decltype(type)>(shared.tables);
        quantised = decltype(type)::QUANTISED;
    });
    await_inputs();
    find_lines(work, at, own, x, shared);
    __syncthreads();

    corner from = find_corner();
    uint32_t wanted = wanted_tiles(at, own, from);
    tile sums[WARP_TILES][2] = {};
    share inputs = fetch_inputs(shared, 0);
    for (uint32_t start = 0; start < work.cols; start += DEPTH) {
        share weights = {};
        with_weights(at.part.type, [&](auto type) {
            using W = decltype(type);
            if constexpr (W::QUANTISED)
                weights = fetch_unit<W>(shared, start, work.cols);
            else
                weights = fetch_floats<W>(shared, start, work.cols);
        });
        __syncthreads(); /* the previous step's readers */
        stage(shared, inputs, weights, quantised);
        __syncthreads();
        inputs = fetch_inputs(shared, min(start + DEPTH, x.stride - DEPTH));
        if (wanted > 0)
            add_products<DEPTH>(sums, rows_of(shared.inputs).from(from.input, 0),
                                rows_of(shared.weights).from(from.weight, 0), portable, wanted);
    }
    finish_tiles(work, at, own, x.scales, quantised ? GAIN : 1, sums);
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
    return launch(on, halve_kernel, dim3(most, work.count, work.groups), threads, work, to);
}

} // namespace

device_fault multiply_matrices(const queue &on, batch &work, void *scratch) {
    auto *halves = static_cast<uint16_t *>(scratch);
    uint32_t stride = divide_up(work.cols, DEPTH) * DEPTH;
    half_inputs x = {halves, (float *)(halves + (size_t)work.inputs * work.groups * stride),
                     stride};
    TRY(halve_inputs(on, work, x));
    uint32_t blocks = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        batch_part &part = work.parts[i];
        part.first_block = blocks;
        part.group_blocks = divide_up(part.rows, block_rows(part)) * divide_up(part.count, USES);
        blocks += part.group_blocks * work.groups;
    }
    return launch(on, matrix_kernel, blocks, THREADS, work, x, on.portable_tiles);
}
