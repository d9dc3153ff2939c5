/* Products with planar weights, outside matrix arithmetic. A warp applies its two rows to one use.
 */
#include "kernels/gpu/planar.h"

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / WARP;

/* A round is an octet for each lane. The usual formats have loops of their own, without a branch,
 * in which this many rounds are in flight at once. */
constexpr uint32_t QUICK_ROUNDS = 4, ROUND_COLS = WARP * OCTET_VALUES;

/* A lane's way along its two rows. */
struct progress {
    uint32_t rows[2], col;
    octet sums[2];
};

template <uint32_t ROUNDS>
DEVICE void add_rounds(progress &done, const batch_part &part, const planar_part &planes,
                       const float *x, uint32_t cols) {
#pragma unroll 1
    for (; done.col + (ROUNDS - 1) * ROUND_COLS < cols; done.col += ROUNDS * ROUND_COLS) {
#pragma unroll
        for (uint32_t round = 0; round < ROUNDS; round++) {
            octet input = read_octet(x + done.col, (size_t)round * WARP);
#pragma unroll
            for (uint32_t i = 0; i < 2; i++)
                add_octet(done.sums[i],
                          load_planar_octet(part, planes, i && part.up, done.rows[i], done.col,
                                            round * ROUND_COLS),
                          input);
        }
    }
}

/* Does nothing for other formats. */
template <number_format VALUES, number_format SCALES>
DEVICE void add_quickly(progress &done, const batch_part &part, planar_part planes, const float *x,
                        uint32_t cols) {
    if (planes.form.values != VALUES || planes.form.scales != SCALES) return;
    planes.form.values = VALUES, planes.form.scales = SCALES, planes.form.col_step = 1;
    add_rounds<QUICK_ROUNDS>(done, part, planes, x, cols);
}

__global__ void __launch_bounds__(THREADS)
    planar_kernel(const batch work, const planar_parts all_planes) {
    fetch_arguments(work);
    await_inputs();
    planar_part planes;
    place at = find_place(work, all_planes, planes);
    /* Neighbouring blocks share their weights, which then come from VRAM only once. */
    uint32_t index = at.block / at.part.count * WARPS + threadIdx.x / WARP;
    if (index >= tasks_of(at.part)) return;
    uint32_t use = use_of(work, at.part, at.block % at.part.count);
    uint32_t row = index * at.part.task_rows, top = at.group * at.part.rows;
    uint32_t other = min(row + at.part.task_rows - 1, at.part.rows - 1);
    const float *x = work.x + (size_t)stretch_of(work, at, use) * work.cols;

    progress done = {{top + row, top + other}, threadIdx.x % WARP * OCTET_VALUES, {}};
    add_quickly<NUMBER_E4M3, NUMBER_NONE>(done, at.part, planes, x, work.cols);
    add_quickly<NUMBER_E4M3, NUMBER_F32>(done, at.part, planes, x, work.cols);
    add_quickly<NUMBER_E4M3, NUMBER_BF16>(done, at.part, planes, x, work.cols);
    add_quickly<NUMBER_E2M1, NUMBER_E8M0>(done, at.part, planes, x, work.cols);
    add_quickly<NUMBER_E2M1, NUMBER_E4M3>(done, at.part, planes, x, work.cols);
    add_quickly<NUMBER_MXFP8, NUMBER_NONE>(done, at.part, planes, x, work.cols);
    add_rounds<1>(done, at.part, planes, x, work.cols);
    finish_task(work, at, index, use, lane_of(done.sums[0]), lane_of(done.sums[1]));
}

} // namespace

device_fault multiply_planar(const queue &on, batch &work, const planar_parts &planes) {
    uint32_t blocks = assign_blocks(
        work, [](const batch_part &part) { return divide_up(tasks_of(part), WARPS) * part.count; });
    return launch(on, planar_kernel, blocks, THREADS, work, planes);
}
