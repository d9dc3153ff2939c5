/* The mean of DeepSeek V4's streams. */
#include "kernels/gpu/primitives/launch.h"
#include "kernels/gpu/primitives/quads.h"

namespace {

constexpr uint32_t THREADS = 128;

/* The grid is (tokens, runs of quads). */
__global__ void __launch_bounds__(THREADS) mean_kernel(v4_mean_op op, float share) {
    fetch_arguments(op, share);
    size_t token = blockIdx.x;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * 4;
    await_inputs();
    if (column >= op.width) return;
    const float *streams = op.streams + token * op.count * op.width + column;
    float4 sum = zero_quad();
    /* Streams that do not exist repeat the last, so that all the loads go out together. */
#pragma unroll
    for (uint32_t i = 0; i < V4_MAX_STREAMS; i++)
        sum = add_scaled(sum, i < op.count ? share : 0.0f,
                         load_quad(streams + (size_t)min(i, op.count - 1) * op.width));
    store_quad(op.out + token * op.out_stride + column, sum);
}

} // namespace

device_fault launch_v4_mean(const queue &on, const op &work) {
    const v4_mean_op &mean = work.v4_mean;
    dim3 grid(mean.tokens, divide_up(mean.width, THREADS * 4));
    return launch(on, mean_kernel, grid, THREADS, mean, 1.0f / (float)mean.count);
}
