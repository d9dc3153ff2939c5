/* A block's part in products with one input row for each matrix.
 *
 * Most launches last a few microseconds, so latency counts as much as bandwidth. Each block sends
 * for its first weights, and meanwhile prepares its own copy of the input in __shared__ memory
 * instead of waiting for another launch to do so. Where kernels start early, it sends for them
 * while the previous one is still running. */
#pragma once

#include "kernels/gpu/vector_rows.h"

namespace vector_block {

constexpr uint32_t THREADS = 512, WARPS = THREADS / WARP, RESIDENT_BLOCKS = 2;

/* A warp keeps the sums of its tasks, one in each lane, until it has done them all. */
constexpr uint32_t WARP_TASKS = WARP / 2;

/* The whole warp calls this, with consecutive indices that may pass the end. */
DEVICE void stage_octet(const octet &x, uint32_t index, uint32_t octets, bool quantised,
                        staged_input &staged) {
    if (quantised)
        staged.round(x, index, index < octets);
    else if (index < octets)
        staged.set_floats(x, index);
}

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

    template <typename Staged>
    __device__ __forceinline__ void round(uint32_t start, uint32_t octets, Staged &staged) const {
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint32_t index = index_of(start, i);
            if (start + i * THREADS < octets) staged.round(values[i], index, index < octets);
        }
    }

    __device__ __forceinline__ void store(uint32_t start, uint32_t octets,
                                          staged_input &staged) const {
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++)
            stage_octet(values[i], index_of(start, i), octets, false, staged);
    }
};

DEVICE uint32_t warp_start() {
    return threadIdx.x - threadIdx.x % WARP;
}

/* These two stage the octets from `first` on. */
template <typename Staged>
DEVICE void stage_rounded(const float *x, uint32_t first, uint32_t octets, Staged &staged) {
    for (uint32_t start = first + warp_start(); start < octets;
         start += input_share::BLOCK_OCTETS) {
        input_share mine;
        mine.fetch(x, start, octets);
        mine.round(start, octets, staged);
    }
}

DEVICE void stage_floats(const float *x, uint32_t first, uint32_t octets, staged_input &staged) {
#pragma unroll 1
    for (uint32_t i = first + threadIdx.x; i < octets; i += THREADS)
        stage_octet(read_octet(x, i), i, octets, false, staged);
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

DEVICE share find_share(const place &at) {
    const batch_part &part = at.part;
    uint32_t tasks = part.task_rows == 2 ? divide_up(part.rows, 2) : part.rows;
    uint32_t block_tasks = divide_up(tasks, part.group_blocks);
    uint32_t first = at.block * block_tasks;
    return {first, min(block_tasks, tasks - first), find_task(at, first),
            part.task_rows * part.row_bytes,
            (part.task_rows == 2 ? part.rows / 2 : part.rows) - first};
}

/* Lane i gets the sum of the first row of the warp's i-th task, and lane WARP_TASKS + i that of its
 * second. */
template <typename W>
DEVICE float multiply_quantised(share mine, uint32_t cols, rounded_units x,
                                const lookup_tables &tables) {
    float kept = 0;
    for (const uint8_t *&row : mine.rows.rows) row += unit_pair<W>::offset();
#pragma unroll 1
    for (uint32_t i = threadIdx.x / WARP; i < mine.count; i += WARPS) {
        float2 lanes = multiply_rounded<W>(mine[i], cols, x, tables);
        float sum = sum_two_rows(lanes.x, lanes.y);
        if (threadIdx.x % WARP_TASKS == i / WARPS) kept = sum;
    }
    return kept;
}

/* The same for any type. */
template <typename W, typename Staged>
DEVICE float multiply_share(const share &mine, uint32_t cols, Staged &staged,
                            const lookup_tables &tables) {
    float kept = 0;
    if constexpr (W::QUANTISED) {
        kept = multiply_quantised<W>(mine, cols, staged.units(), tables);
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

/* Among gates and ups, a part without `up` is a plain product. */
DEVICE void finish_share(const batch &work, const place &at, const share &mine, uint32_t use,
                         float sum) {
    float up = shuffle_xor(sum, WARP_TASKS);
    uint32_t i = threadIdx.x / WARP + threadIdx.x % WARP_TASKS * WARPS;
    uint32_t which = threadIdx.x % WARP / WARP_TASKS;
    uint32_t row = (mine.first + i) * at.part.task_rows + which;
    bool plain = work.finishing == FINISH_GATE_UP && !at.part.up;
    if (i < mine.count && which < at.part.task_rows && row < at.part.rows)
        finish_row(work, plain ? FINISH_STORE : work.finishing, at, row, use, sum, up);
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

/* These two send for each warp's first weights. On any one card, one of them does nothing. */
DEVICE void prefetch_share(const share &mine, uint32_t row_bytes, uint32_t budget) {
    if (!PREFETCHES_BY_LOADING && threadIdx.x % WARP == 0 && threadIdx.x / WARP < mine.count)
        prefetch_task(mine[threadIdx.x / WARP], row_bytes, budget);
}

/* The result is for keep_load(). */
DEVICE uint32_t touch_share(const share &mine, uint32_t row_bytes, uint32_t budget) {
    if (!PREFETCHES_BY_LOADING) return 0;
    hold_order();
    uint32_t word = touch_task(mine[min(threadIdx.x / WARP, mine.count - 1)], row_bytes, budget);
    hold_order();
    return word;
}

/* Returns what touch_share() does. A barrier must follow. */
template <typename Staged>
DEVICE uint32_t stage_input(const float *x, uint32_t octets, bool quantised, Staged &staged,
                            const share &mine, uint32_t row_bytes, uint32_t budget) {
    uint32_t staged_octets = 0, touched = 0;
    if (PREFETCHES_BY_LOADING) {
        /* Loads return in order. The input's go first, to be rounded while the weights come. */
        input_share first;
        first.fetch(x, warp_start(), octets);
        touched = touch_share(mine, row_bytes, budget);
        if (quantised)
            first.round(warp_start(), octets, staged);
        else if constexpr (Staged::TAKES_FLOATS)
            first.store(warp_start(), octets, staged);
        staged_octets = input_share::BLOCK_OCTETS;
    }
    if (quantised)
        stage_rounded(x, staged_octets, octets, staged);
    else if constexpr (Staged::TAKES_FLOATS)
        stage_floats(x, staged_octets, octets, staged);
    return touched;
}

/* Gives each part its blocks, of which a processor holds `resident`, leaving room for `others`, and
 * returns their number. The first `urgent` parts get enough to finish well before the rest. */
uint32_t deal_tasks(const queue &on, batch &work, uint32_t resident, uint32_t others,
                    uint32_t urgent);

/* What a warp prefetches of its first task, once the blocks are dealt. */
uint32_t early_bytes(const queue &on, const batch &work);

} // namespace vector_block
