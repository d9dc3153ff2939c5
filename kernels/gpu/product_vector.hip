/* Products with one input row for each matrix: the kernel that decoding spends its time in.
 *
 * Most launches last a few microseconds, so latency counts as much as bandwidth. Each block sends
 * for its first weights while the previous kernel is still running, and then prepares its own copy
 * of the input in __shared__ memory instead of waiting for another launch to do so. */
#include "kernels/gpu/product.h"

namespace {

constexpr uint32_t THREADS = 512, WARPS = THREADS / WARP, RESIDENT_BLOCKS = 2;
constexpr uint32_t MAX_UNITS = 512;
constexpr uint32_t STAGED_BYTES = MAX_UNITS * ROUNDED_UNIT_BYTES;
constexpr uint32_t MAX_OCTETS = STAGED_BYTES / sizeof(octet);

struct schedule {
    uint32_t block_tasks;
    uint32_t early_bytes; /* of weights that a warp prefetches before the input is ready */
    uint32_t rolling;
};

/* The input: rounded_units, or the front and back halves of float octets as two arrays. */
union staged_input {
    uint4 rounded[STAGED_BYTES / sizeof(uint4)];
    float4 floats[2][MAX_OCTETS];
};

DEVICE void stage_rounded(const float *x, uint32_t octets, staged_input &staged) {
    constexpr uint32_t AT_ONCE = 2;
    uint32_t lane = threadIdx.x % WARP;
    for (uint32_t start = threadIdx.x - lane; start < octets; start += AT_ONCE * THREADS) {
        octet values[AT_ONCE];
        for (uint32_t i = 0; i < AT_ONCE; i++)
            values[i] = read_octet(x, min(start + i * THREADS + lane, octets - 1));
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = start + i * THREADS + lane;
            if (index - lane < octets)
                round_octet(values[i], index, index < octets, {staged.rounded, MAX_UNITS});
        }
    }
}

DEVICE void stage_floats(const float *x, uint32_t octets, staged_input &staged) {
    for (uint32_t i = threadIdx.x; i < octets; i += THREADS) {
        float4 front = ((const float4 *)x)[2 * i], back = ((const float4 *)x)[2 * i + 1];
        staged.floats[0][i] = front;
        staged.floats[1][i] = back;
    }
}

/* Each of these loads all its weights before it uses any. */
template <typename W, uint32_t ROUNDS>
DEVICE void add_units(float2 &lanes, const task &rows, uint32_t unit, staged_input &staged,
                      const lookup_tables &tables) {
    packed_unit weights[ROUNDS][2];
#pragma unroll
    for (uint32_t i = 0; i < 2 * ROUNDS; i++)
        weights[i / 2][i % 2] =
            load_unit<W, BEST_ALIGN<W>>(rows.rows[i % 2], unit + i / 2 * WARP, tables);
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++) {
        rounded_unit x = rounded_units{staged.rounded, MAX_UNITS}[unit + i * WARP];
        lanes.x = add_unit<W>(lanes.x, weights[i][0], x);
        lanes.y = add_unit<W>(lanes.y, weights[i][1], x);
    }
}

template <typename W, uint32_t ROUNDS>
DEVICE void add_octets(octet &sums, const uint8_t *row, uint32_t index, const staged_input &staged,
                       const lookup_tables &tables) {
    octet weights[ROUNDS];
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++)
        weights[i] = load_octet<W, BEST_ALIGN<W>>(row, index + i * WARP, tables);
#pragma unroll
    for (uint32_t i = 0; i < ROUNDS; i++, index += WARP)
        add_octet(sums, weights[i], octet_of(staged.floats[0][index], staged.floats[1][index]));
}

template <typename W>
DEVICE float2 multiply_rounded(const task &rows, uint32_t cols, staged_input &staged,
                               const lookup_tables &tables) {
    constexpr uint32_t ROUNDS = 2;
    float2 lanes = make_float2(0, 0);
    uint32_t units = cols / UNIT_VALUES, unit = threadIdx.x % WARP;
    if constexpr (ROUNDS > 1)
#pragma unroll 1
        for (; unit + (ROUNDS - 1) * WARP < units; unit += ROUNDS * WARP)
            add_units<W, ROUNDS>(lanes, rows, unit, staged, tables);
#pragma unroll 1
    for (; unit < units; unit += WARP) add_units<W, 1>(lanes, rows, unit, staged, tables);
    return lanes;
}

template <typename W>
DEVICE float2 multiply_floats(const task &rows, uint32_t cols, const staged_input &staged,
                              const lookup_tables &tables) {
    constexpr uint32_t ROUNDS = 128 / sizeof(typename W::block);
    float2 lanes = make_float2(0, 0);
    uint32_t octets = cols / OCTET_VALUES;
#pragma unroll 1
    for (const uint8_t *row = rows.rows[0];; row = rows.rows[1]) {
        octet sums = {};
        uint32_t index = threadIdx.x % WARP;
#pragma unroll 1
        for (; index + (ROUNDS - 1) * WARP < octets; index += ROUNDS * WARP)
            add_octets<W, ROUNDS>(sums, row, index, staged, tables);
#pragma unroll 1
        for (; index < octets; index += WARP) add_octets<W, 1>(sums, row, index, staged, tables);
        lanes.y = lane_of(sums);
        if (row == rows.rows[0]) lanes.x = lanes.y;
        if (row == rows.rows[1]) return lanes;
    }
}

DEVICE void prefetch_task(const place &at, uint32_t index, uint32_t bytes) {
    if (threadIdx.x % WARP != 0) return;
    task rows = find_task(at, index);
    prefetch(rows.rows[0], bytes);
    if (rows.rows[1] != rows.rows[0]) prefetch(rows.rows[1], bytes);
}

DEVICE void prefetch_early(const place &at, uint32_t first, uint32_t end, uint32_t budget) {
    if (at.part.task_rows == 2 || at.part.up) budget /= 2;
    for (uint32_t index = first; index < end && budget > 0; index += WARPS) {
        uint32_t bytes = min(budget, at.part.row_bytes);
        prefetch_task(at, index, bytes);
        budget -= bytes;
    }
}

__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS) vector_kernel(const batch work, schedule plan) {
    __shared__ staged_input staged;
    __shared__ lookup_tables tables;
    place at = find_place(work);
    uint32_t first = at.block * plan.block_tasks + threadIdx.x / WARP;
    uint32_t end = min((at.block + 1) * plan.block_tasks, tasks_of(at.part));
    prefetch_early(at, first, end, plan.early_bytes);
    bool quantised = false;
    with_weights(at.part.type, [&](auto type) {
        fill_tables<decltype(type)>(tables);
        quantised = decltype(type)::QUANTISED;
    });

    await_inputs();
    uint32_t use = use_of(work, at.part, 0);
    const float *x = work.x + (size_t)stretch_of(work, at, use) * work.cols;
    if (quantised)
        stage_rounded(x, work.cols / OCTET_VALUES, staged);
    else
        stage_floats(x, work.cols / OCTET_VALUES, staged);
    __syncthreads();

    with_weights(at.part.type, [&](auto type) {
        using W = decltype(type);
        for (uint32_t index = first; index < end; index += WARPS) {
            if (at.part.row_bytes <= plan.rolling && index + WARPS < end)
                prefetch_task(at, index + WARPS, at.part.row_bytes);
            task rows = find_task(at, index);
            float2 lanes;
            if constexpr (W::QUANTISED)
                lanes = multiply_rounded<W>(rows, work.cols, staged, tables);
            else
                lanes = multiply_floats<W>(rows, work.cols, staged, tables);
            finish_task(work, at, index, use, lanes.x, lanes.y);
        }
    });
}

/* Returns the size of the grid. */
uint32_t assign_blocks(batch &work, uint32_t block_tasks) {
    uint32_t blocks = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        batch_part &part = work.parts[i];
        part.first_block = blocks;
        part.group_blocks = divide_up(tasks_of(part), block_tasks);
        blocks += part.group_blocks * work.groups;
    }
    return blocks;
}

} // namespace

bool suits_vector_kernel(const batch &work) {
    for (uint32_t i = 0; i < work.count; i++) {
        const batch_part &part = work.parts[i];
        weight_layout layout = layout_of(part.type);
        uint32_t max_cols = layout.quantised ? MAX_UNITS * UNIT_VALUES : MAX_OCTETS * OCTET_VALUES;
        bool aligned = ((uintptr_t)part.weights | (uintptr_t)part.up) % layout.best_align == 0;
        if (part.count != 1 || work.cols > max_cols || !aligned) return false;
    }
    return true;
}

device_fault multiply_vectors(const queue &on, batch &work) {
    uint32_t tasks = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        batch_part &part = work.parts[i];
        /* One row of floats is as much to read as two of bytes. */
        if (!layout_of(part.type).quantised) part.task_rows = 1;
        tasks += tasks_of(part) * work.groups;
    }
    /* All blocks run at once, with the same number on each processor. */
    uint32_t depth = divide_up(tasks, on.processors * WARPS);
    uint32_t room = on.processors * (depth < RESIDENT_BLOCKS ? depth : RESIDENT_BLOCKS);
    schedule plan = {divide_up(tasks, room), 0, 2500};
    uint32_t blocks = assign_blocks(work, plan.block_tasks);
    while (blocks > room && work.count * work.groups <= room / 2)
        blocks = assign_blocks(work, ++plan.block_tasks);
    plan.early_bytes = on.processors * 128 * 1024 /
                       (blocks * (plan.block_tasks < WARPS ? plan.block_tasks : WARPS));
    return launch(on, vector_kernel, blocks, THREADS, work, plan);
}
