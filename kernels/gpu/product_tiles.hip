/* Products of any shape, alignment and arithmetic, for what the quicker kernels leave. A warp
 * applies its two rows to a tile of several uses, each summed in the order of decode arithmetic, so
 * no result depends on its neighbours. */
#include "kernels/gpu/product.h"

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / WARP;

/* Uses in a tile. Unrounded inputs need eight times the accumulators. */
template <bool ROUNDED>
constexpr uint32_t TILE = ROUNDED ? 8 : 4;

template <uint32_t USES>
struct tile {
    uint32_t count;
    uint32_t stretches[USES]; /* see stretch_of() */
    float lanes[USES][2];
};

/* Rounds piece blockIdx.z of the input of use blockIdx.x of part blockIdx.y. */
__global__ void __launch_bounds__(THREADS) round_kernel(rounded_units to, const batch work) {
    fetch_arguments(to, work);
    await_inputs();
    batch_part part = work.parts[blockIdx.y];
    read_together(part.first, part.count);
    if (blockIdx.x >= part.count) return;
    uint32_t octets = work.groups * work.cols / OCTET_VALUES,
             i = blockIdx.z * THREADS + threadIdx.x;
    size_t start = (size_t)use_of(work, part, blockIdx.x) * octets;
    round_octet(read_octet(work.x, start + min(i, octets - 1)), start + i, i < octets, to);
}

template <typename W, uint32_t USES>
DEVICE void multiply_rounded(tile<USES> &uses, const task &rows, uint32_t cols, rounded_units x,
                             const lookup_tables &tables) {
    uint32_t units = cols / UNIT_VALUES;
#pragma unroll 1
    for (uint32_t unit = threadIdx.x % WARP; unit < units; unit += WARP) {
        packed_unit first = load_unit<W, LEAST_ALIGN<W>>(rows.rows[0], unit, tables);
        packed_unit second = load_unit<W, LEAST_ALIGN<W>>(rows.rows[1], unit, tables);
#pragma unroll
        for (uint32_t i = 0; i < USES; i++) {
            if (i >= uses.count) continue;
            rounded_unit input = x[uses.stretches[i] * units + unit];
            uses.lanes[i][0] = add_unit<W>(uses.lanes[i][0], first, input);
            uses.lanes[i][1] = add_unit<W>(uses.lanes[i][1], second, input);
        }
    }
}

/* The type is chosen inside the loop, which keeps this to one copy for all of them. */
template <uint32_t USES>
DEVICE void multiply_unrounded(tile<USES> &uses, const task &rows, tensor_type type, uint32_t cols,
                               const float *x, const lookup_tables &tables) {
    octet sums[USES][2] = {};
    uint32_t octets = cols / OCTET_VALUES;
#pragma unroll 1
    for (uint32_t index = threadIdx.x % WARP; index < octets; index += WARP) {
        octet first = {}, second = {};
        with_weights(type, [&](auto weights) {
            using W = decltype(weights);
            first = load_octet<W, LEAST_ALIGN<W>>(rows.rows[0], index, tables);
            second = load_octet<W, LEAST_ALIGN<W>>(rows.rows[1], index, tables);
        });
#pragma unroll
        for (uint32_t i = 0; i < USES; i++) {
            octet input = read_octet(x, (size_t)uses.stretches[i] * octets + index);
            add_octet(sums[i][0], first, input);
            add_octet(sums[i][1], second, input);
        }
    }
#pragma unroll
    for (uint32_t i = 0; i < 2 * USES; i++) uses.lanes[i / 2][i % 2] = lane_of(sums[i / 2][i % 2]);
}

template <bool ROUNDED>
__global__ void RESIDENT(THREADS, ROUNDED ? 2 : 1)
    tile_kernel(rounded_units rounded, const batch work) {
    fetch_arguments(rounded, work);
    constexpr uint32_t USES = TILE<ROUNDED>;
    __shared__ lookup_tables tables;
    await_inputs();
    place at = find_place(work);
    with_weights(at.part.type, [&](auto weights) {
        fill_tables<decltype(weights), THREADS>(at.part.type, tables);
    });
    __syncthreads();

    /* Neighbouring blocks share their weights, which then come from VRAM only once. */
    uint32_t tiles = divide_up(at.part.count, USES), first = at.block % tiles * USES;
    uint32_t index = at.block / tiles * WARPS + threadIdx.x / WARP;
    if (index >= tasks_of(at.part)) return;
    tile<USES> uses = {min(USES, at.part.count - first), {}, {}};
#pragma unroll
    for (uint32_t i = 0; i < USES; i++)
        uses.stretches[i] =
            stretch_of(work, at, use_of(work, at.part, first + min(i, uses.count - 1)));

    task rows = find_task(at, index);
    if constexpr (ROUNDED) {
        with_weights(at.part.type, [&](auto weights) {
            using W = decltype(weights);
            if constexpr (W::QUANTISED) multiply_rounded<W>(uses, rows, work.cols, rounded, tables);
        });
    } else {
        multiply_unrounded(uses, rows, at.part.type, work.cols, work.x, tables);
    }
#pragma unroll
    for (uint32_t i = 0; i < USES; i++)
        if (i < uses.count)
            finish_task(work, at, index, use_of(work, at.part, first + i), uses.lanes[i][0],
                        uses.lanes[i][1]);
}

/* Multiplies the parts whose input is ROUNDED, or the others. */
template <bool ROUNDED>
device_fault multiply_some(const queue &on, const batch &work, bool rounds, void *scratch) {
    batch some = work;
    some.count = 0;
    for (uint32_t i = 0; i < work.count; i++)
        if ((rounds && layout_of(work.parts[i].type).quantised) == ROUNDED)
            some.parts[some.count++] = work.parts[i];
    uint32_t blocks = assign_blocks(some, [](const batch_part &part) {
        return divide_up(tasks_of(part), WARPS) * divide_up(part.count, TILE<ROUNDED>);
    });
    if (blocks == 0) return nullptr;
    rounded_units rounded = {};
    if (ROUNDED) TRY(round_inputs(on, some, scratch, rounded));
    return launch(on, tile_kernel<ROUNDED>, blocks, THREADS, rounded, some);
}

} // namespace

/* Rows that one use each reads are rounded only if that use is in the batch. */
device_fault round_inputs(const queue &on, batch work, void *scratch, rounded_units &to) {
    to = {(uint4 *)scratch, (size_t)work.inputs * work.groups * work.cols / UNIT_VALUES};
    if (work.uses_per_input > 1 || work.uses == nullptr) {
        work.uses = nullptr;
        work.count = 1;
        work.parts[0].first = 0;
        work.parts[0].count = work.inputs;
    }
    uint32_t most = 0;
    for (uint32_t i = 0; i < work.count; i++)
        if (work.parts[i].count > most) most = work.parts[i].count;
    uint32_t pieces = divide_up(work.groups * work.cols / OCTET_VALUES, THREADS);
    return launch(on, round_kernel, dim3(most, work.count, pieces), THREADS, to, work);
}

device_fault multiply_tiles(const queue &on, const batch &work, bool rounds, void *scratch) {
    TRY(multiply_some<true>(on, work, rounds, scratch));
    return multiply_some<false>(on, work, rounds, scratch);
}
