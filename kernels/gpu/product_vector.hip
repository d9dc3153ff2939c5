/* Products with one input row for each matrix: the kernel that decoding spends its time in.
 *
 * Most launches last a few microseconds, so latency counts as much as bandwidth. Each block sends
 * for its first weights, and meanwhile prepares its own copy of the input in __shared__ memory
 * instead of waiting for another launch to do so. Where kernels start early, it sends for them
 * while the previous one is still running. */
#include "kernels/gpu/vector_rows.h"

namespace {

constexpr uint32_t THREADS = 512, WARPS = THREADS / WARP, RESIDENT_BLOCKS = 2;

/* A warp keeps the sums of its tasks, one in each lane, until it has done them all. */
constexpr uint32_t WARP_TASKS = WARP / 2;
/* Of weights that a processor prefetches. More would delay the kernel that is still running. */
constexpr uint32_t EARLY_BYTES = 32 * 1024;
/* With less than this for each processor, a second block costs more than it brings. */
constexpr size_t SLIGHT_BYTES = 80 * 1024;

struct schedule {
    uint32_t block_tasks;
    uint32_t early_bytes; /* of a warp's first task */
};

/* The octets of the input that a thread has in flight at once. Its warp's begin at `start`. */
struct input_share {
    static constexpr uint32_t AT_ONCE = 2, BLOCK_OCTETS = AT_ONCE * THREADS;
    octet values[AT_ONCE];

    DEVICE uint32_t index_of(uint32_t start, uint32_t i) {
        return start + i * THREADS + threadIdx.x % WARP;
    }

    __device__ __forceinline__ void fetch(const float *x, uint32_t start, uint32_t octets) {
        for (uint32_t i = 0; i < AT_ONCE; i++)
            values[i] = read_octet(x, min(index_of(start, i), octets - 1));
    }

    __device__ __forceinline__ void round(uint32_t start, uint32_t octets,
                                          staged_input &staged) const {
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = index_of(start, i);
            if (start + i * THREADS < octets)
                round_octet(values[i], index, index < octets, {staged.rounded, MAX_UNITS});
        }
    }

    __device__ __forceinline__ void store(uint32_t start, uint32_t octets,
                                          staged_input &staged) const {
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = index_of(start, i);
            const float *at = values[i].at;
            if (index >= octets) continue;
            staged.floats[0][index] = make_float4(at[0], at[1], at[2], at[3]);
            staged.floats[1][index] = make_float4(at[4], at[5], at[6], at[7]);
        }
    }
};

DEVICE uint32_t warp_start() {
    return threadIdx.x - threadIdx.x % WARP;
}

/* These two stage the octets from `first` on. */
DEVICE void stage_rounded(const float *x, uint32_t first, uint32_t octets, staged_input &staged) {
    for (uint32_t start = first + warp_start(); start < octets;
         start += input_share::BLOCK_OCTETS) {
        input_share mine;
        mine.fetch(x, start, octets);
        mine.round(start, octets, staged);
    }
}

DEVICE void stage_floats(const float *x, uint32_t first, uint32_t octets, staged_input &staged) {
#pragma unroll 1
    for (uint32_t i = first + threadIdx.x; i < octets; i += THREADS) {
        float4 front = ((const float4 *)x)[2 * i], back = ((const float4 *)x)[2 * i + 1];
        staged.floats[0][i] = front;
        staged.floats[1][i] = back;
    }
}

/* A block's tasks, which its warps take in turn. */
struct share {
    uint32_t first, count;
    task rows;       /* of the first */
    uint32_t stride; /* in bytes */
    uint32_t pairs;  /* the tasks before the one, if any, that an odd row has to itself */

    __device__ __forceinline__ task operator[](uint32_t index) const {
        uint32_t offset = index * stride;
        return {{rows.rows[0] + offset, (index < pairs ? rows.rows[1] : rows.rows[0]) + offset}};
    }
};

DEVICE share find_share(const place &at, uint32_t block_tasks) {
    const batch_part &part = at.part;
    uint32_t first = at.block * block_tasks;
    return {first, min(block_tasks, tasks_of(part) - first), find_task(at, first),
            part.task_rows * part.row_bytes,
            (part.task_rows == 2 ? part.rows / 2 : part.rows) - first};
}

/* Lane i gets the sum of the first row of the warp's i-th task, and lane WARP_TASKS + i that of its
 * second. */
template <typename W>
DEVICE float multiply_share(const share &mine, uint32_t cols, staged_input &staged,
                            const lookup_tables &tables) {
    float kept = 0;
    if constexpr (W::QUANTISED) {
#pragma unroll 1
        for (uint32_t i = threadIdx.x / WARP; i < mine.count; i += WARPS) {
            float2 lanes = multiply_rounded<W>(mine[i], cols, staged, tables);
            float sum = sum_two_rows(lanes.x, lanes.y);
            if (threadIdx.x % WARP_TASKS == i / WARPS) kept = sum;
        }
    } else {
#pragma unroll 1
        for (uint32_t which = 0; which < (mine.rows.rows[0] == mine.rows.rows[1] ? 1 : 2);
             which++) {
            const uint8_t *first = which ? mine.rows.rows[1] : mine.rows.rows[0];
#pragma unroll 1
            for (uint32_t i = threadIdx.x / WARP; i < mine.count; i += WARPS) {
                float lane = multiply_floats<W>(first + i * mine.stride, cols, staged, tables);
                float sum = lanes_sum(lane);
                /* The first pass serves for both rows, in case they are one. */
                bool own = threadIdx.x % WARP_TASKS == i / WARPS;
                if (own && threadIdx.x % WARP >= which * WARP_TASKS) kept = sum;
            }
        }
    }
    return kept;
}

DEVICE void finish_share(const batch &work, const place &at, const share &mine, uint32_t use,
                         float sum) {
    float up = shuffle_xor(sum, WARP_TASKS);
    uint32_t i = threadIdx.x / WARP + threadIdx.x % WARP_TASKS * WARPS;
    uint32_t which = threadIdx.x % WARP / WARP_TASKS;
    uint32_t row = (mine.first + i) * at.part.task_rows + which;
    if (i < mine.count && which < at.part.task_rows && row < at.part.rows)
        finish_row(work, at, row, use, sum, up);
}

DEVICE void prefetch_task(const task &rows, uint32_t row_bytes, uint32_t budget) {
    bool two = rows.rows[1] != rows.rows[0];
    uint32_t bytes = min(two ? budget / 2 : budget, row_bytes);
    prefetch(rows.rows[0], bytes);
    if (two) prefetch(rows.rows[1], bytes);
}

/* The same with a plain load, of a word from each of the first cache lines. The whole warp calls
 * this. It has no branch, so the compiler can wait for earlier loads without waiting for this. */
DEVICE uint32_t touch_task(const task &rows, uint32_t row_bytes, uint32_t budget) {
    constexpr uint32_t LINE_BYTES = 64;
    uint32_t two = rows.rows[1] != rows.rows[0], lane = threadIdx.x % WARP;
    uint32_t offset = (lane >> two) * LINE_BYTES;
    const uint8_t *row = lane % 2 ? +rows.rows[1] : +rows.rows[0];
    bool wanted = offset + sizeof(uint32_t) <= min(budget >> two, row_bytes);
    return read_words<sizeof(uint32_t), 1>(row + (wanted ? offset : 0))[0];
}

/* The palette formats have a kernel to themselves, since the others' has no register to spare. */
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
DEVICE void fill_own_tables(tensor_type type, lookup_tables &tables) {
    with_own_weights<PALETTE>(
        type, [&](auto weights) { fill_tables<decltype(weights), THREADS>(type, tables); });
}

template <bool PALETTE>
__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS) vector_kernel(schedule plan, const batch work) {
    fetch_arguments(plan, work);
    __shared__ staged_input staged;
    [[maybe_unused]] __shared__ lookup_tables tables;
    place at = find_place(work);
    share mine = find_share(at, plan.block_tasks);
    if (!PREFETCHES_BY_LOADING) {
        if (threadIdx.x % WARP == 0 && threadIdx.x / WARP < mine.count)
            prefetch_task(mine[threadIdx.x / WARP], at.part.row_bytes, plan.early_bytes);
        fill_own_tables<PALETTE>(at.part.type, tables);
    }
    bool quantised = PALETTE || is_quantised(at.part.type);

    await_inputs();
    uint32_t use = use_of(work, at.part, 0), octets = work.cols / OCTET_VALUES;
    const float *x = work.x + (size_t)stretch_of(work, at, use) * work.cols;
    uint32_t staged_octets = 0, touched = 0;
    if (PREFETCHES_BY_LOADING) {
        /* Loads return in order. The input's go first, to be rounded while the weights come. */
        input_share first;
        first.fetch(x, warp_start(), octets);
        hold_order();
        touched = touch_task(mine[min(threadIdx.x / WARP, mine.count - 1)], at.part.row_bytes,
                             plan.early_bytes);
        hold_order();
        if (quantised)
            first.round(warp_start(), octets, staged);
        else
            first.store(warp_start(), octets, staged);
        staged_octets = input_share::BLOCK_OCTETS;
        fill_own_tables<PALETTE>(at.part.type, tables);
    }
    if (quantised)
        stage_rounded(x, staged_octets, octets, staged);
    else
        stage_floats(x, staged_octets, octets, staged);
    __syncthreads();
    keep_load(touched);

    float sum = 0;
    with_own_weights<PALETTE>(at.part.type, [&](auto type) {
        sum = multiply_share<decltype(type)>(mine, work.cols, staged, tables);
    });
    finish_share(work, at, mine, use, sum);
}

/* Returns the size of the grid. */
uint32_t deal_tasks(batch &work, uint32_t block_tasks) {
    return assign_blocks(
        work, [&](const batch_part &part) { return divide_up(tasks_of(part), block_tasks); });
}

/* Multiplies the parts in a PALETTE format, or the others. */
template <bool PALETTE>
device_fault multiply_some(const queue &on, const batch &all) {
    batch work = all;
    work.count = 0;
    for (uint32_t i = 0; i < all.count; i++)
        if (layout_of(all.parts[i].type).palette == PALETTE)
            work.parts[work.count++] = all.parts[i];
    if (work.count == 0) return nullptr;

    uint32_t tasks = 0;
    size_t bytes = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        batch_part &part = work.parts[i];
        /* One row of floats is as much to read as two of bytes. */
        if (!layout_of(part.type).quantised) part.task_rows = 1;
        tasks += tasks_of(part) * work.groups;
        bytes += (size_t)part.rows * work.groups * part.row_bytes * (part.up ? 2 : 1);
    }
    /* Every processor gets the same number of blocks, and if it can, all at once. Only filling
     * every place makes sure of that, since a block that starts early takes any that is free. */
    bool slight = tasks <= on.processors * WARPS && bytes < on.processors * SLIGHT_BYTES;
    uint32_t room = on.processors * (slight ? 1 : RESIDENT_BLOCKS);
    room *= divide_up(tasks, room * WARPS * WARP_TASKS);
    schedule plan = {divide_up(tasks, room), 0};
    uint32_t blocks = deal_tasks(work, plan.block_tasks);
    while (blocks > room && work.count * work.groups <= room / 2 &&
           plan.block_tasks < WARPS * WARP_TASKS)
        blocks = deal_tasks(work, ++plan.block_tasks);
    plan.early_bytes = on.processors * EARLY_BYTES / (blocks * std::min(plan.block_tasks, WARPS));
    return launch(on, vector_kernel<PALETTE>, blocks, THREADS, plan, work);
}

} // namespace

bool suits_vector_kernel(const batch &work) {
    for (uint32_t i = 0; i < work.count; i++) {
        const batch_part &part = work.parts[i];
        weight_layout layout = layout_of(part.type);
        if (layout.best_align == 0) return false;
        uint32_t max_cols = layout.quantised ? MAX_UNITS * UNIT_VALUES : MAX_OCTETS * OCTET_VALUES;
        bool aligned = ((uintptr_t)part.weights | (uintptr_t)part.up) % layout.best_align == 0;
        if (part.count != 1 || work.cols > max_cols || !aligned) return false;
    }
    return true;
}

device_fault multiply_vectors(const queue &on, batch &work) {
    TRY(multiply_some<false>(on, work));
    return multiply_some<true>(on, work);
}
