/* Finding the likeliest token. */
#include "kernels/gpu/primitives/arrival.h"
#include "kernels/gpu/primitives/collective.h"
#include "kernels/peak_math.h"

namespace {

constexpr uint32_t THREADS = 256, THREAD_VALUES = PEAK_SLICE / THREADS;

/* The least place of the threads that hold the peak. Places are few enough to be exact floats. */
DEVICE uint32_t first_place(bool holds_peak, uint32_t place) {
    return (uint32_t)-block_max(holds_peak ? -(float)place : -INFINITY, THREADS);
}

DEVICE slice_peak scan_slice(const peak_op &op, uint32_t first) {
    float keys[THREAD_VALUES], own = -INFINITY, total = 0.0f;
    uint32_t count = op.count - first, place = threadIdx.x;
#pragma unroll
    for (uint32_t k = 0; k < THREAD_VALUES; k++) {
        uint32_t i = k * THREADS + threadIdx.x;
        keys[k] = op.logits[first + (i < count ? i : 0)];
    }
#pragma unroll
    for (uint32_t k = 0; k < THREAD_VALUES; k++) {
        if (keys[k] > own) own = keys[k], place = k * THREADS + threadIdx.x;
    }
    float peak = block_max(own, THREADS);
#pragma unroll
    for (uint32_t k = 0; k < THREAD_VALUES; k++)
        if (k * THREADS + threadIdx.x < count) total += weight_beside(peak_key(keys[k]), peak);
    total = block_sum(total, THREADS);
    return {peak, total, first + first_place(own == peak, place)};
}

DEVICE void merge_slices(const peak_op &op, const slice_peak *slices, uint32_t count) {
    slice_peak own = {-INFINITY, 0.0f, 0};
    uint32_t place = threadIdx.x;
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        slice_peak next = slices[i];
        float higher = fmaxf(own.logit, next.logit);
        own.total = own.total * weight_beside(own.logit, higher) +
                    next.total * weight_beside(next.logit, higher);
        if (next.logit > own.logit) own.logit = next.logit, own.id = next.id, place = i;
    }
    float peak = block_max(own.logit, THREADS);
    float total = block_sum(own.total * weight_beside(own.logit, peak), THREADS);
    if (place != first_place(own.logit == peak, place)) return;
    *op.id = own.id;
    *op.probability = 1.0f / total;
}

/* A block for each slice. Places past the end repeat its first logit, and so lose the tie. */
__global__ void __launch_bounds__(THREADS)
    peak_kernel(peak_op op, slice_peak *slices, uint32_t *counter) {
    fetch_arguments(op, slices, counter);
    await_inputs();
    slice_peak found = scan_slice(op, blockIdx.x * PEAK_SLICE);
    if (threadIdx.x == 0) slices[blockIdx.x] = found;
    uint32_t count = divide_up(op.count, PEAK_SLICE);
    if (arrives_last(counter, count)) merge_slices(op, slices, count);
}

} // namespace

device_fault launch_peak(const queue &on, const op &work) {
    return launch(on, peak_kernel, divide_up(work.peak.count, PEAK_SLICE), THREADS, work.peak,
                  static_cast<slice_peak *>(work.scratch), on.counters);
}
