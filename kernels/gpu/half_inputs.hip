#include "kernels/gpu/half_inputs.h"

#include "kernels/gpu/primitives/quads.h"
#include "kernels/gpu/tile/held.h"

namespace {

constexpr uint32_t THREADS = 256;

/* The exponent byte of the power of two that brings a peak to between 2^14 and 2^15. */
DEVICE uint32_t scale_exponent(float peak) {
    return max(float_bits(peak) >> 23, 15u) - 14;
}

/* Which of a run's pairs of columns is stored as its word `word`. */
DEVICE uint32_t pair_in_order(column_order order, uint32_t word) {
    if (order == RISING_ORDER) return word;
    uint32_t pair = pair_at_depth(word);
    return order == HELD_ORDER ? pair : pair / 4 % 4 * 16 + pair / 16 * 4 + pair % 4;
}

/* The grid is (uses, parts, groups). Uses of one input write the same bits to the same place. */
__global__ void __launch_bounds__(THREADS)
    halve_kernel(half_inputs to, uint32_t threads, column_order order, const batch work) {
    fetch_arguments(to, threads, order, work);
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
        half_octet halves;
#pragma unroll
        for (uint32_t k = 0; k < 4; k++) {
            uint32_t column =
                i - i % RUN_COLUMNS + 2 * pair_in_order(order, i % RUN_COLUMNS / 2 + k);
            float2 pair = *(const float2 *)(x + min(column, work.cols - 2));
            halves[k] = column < work.cols ? round_pair(pair.x * factor, pair.y * factor) : 0;
        }
        store_halves(to.halves + stretch * to.stride + i, halves);
    }
    if (threadIdx.x == 0) to.scales[stretch] = float_from_bits(exponent << 23);
}

} // namespace

/* Takes the inputs use by use, or all of them if that is less work. */
device_fault halve_inputs(const queue &on, batch work, column_order order, void *scratch,
                          half_inputs &to) {
    to.halves = static_cast<uint16_t *>(scratch);
    to.stride = divide_up(work.cols, HALVES_PADDING) * HALVES_PADDING;
    to.scales = (float *)(to.halves + (size_t)work.inputs * work.groups * to.stride);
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
                  order, work);
}
