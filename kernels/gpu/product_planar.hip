/* Products with planar weights, outside matrix arithmetic. A warp applies its two rows to one use.
 */
#include "kernels/gpu/planar.h"

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / WARP;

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

    octet first = {}, second = {};
#pragma unroll 1
    for (uint32_t i = threadIdx.x % WARP; i < work.cols / OCTET_VALUES; i += WARP) {
        octet input = read_octet(x, i);
        uint32_t col = i * OCTET_VALUES;
        add_octet(first, load_planar_octet(at.part, planes, false, top + row, col), input);
        add_octet(second, load_planar_octet(at.part, planes, at.part.up, top + other, col), input);
    }
    finish_task(work, at, index, use, lane_of(first), lane_of(second));
}

} // namespace

device_fault multiply_planar(const queue &on, batch &work, const planar_parts &planes) {
    uint32_t blocks = assign_blocks(
        work, [](const batch_part &part) { return divide_up(tasks_of(part), WARPS) * part.count; });
    return launch(on, planar_kernel, blocks, THREADS, work, planes);
}
