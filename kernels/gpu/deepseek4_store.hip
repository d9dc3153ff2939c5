/* A v4_store_op in a launch of its own. */
#include "kernels/gpu/deepseek4_store.h"

namespace {

constexpr uint32_t THREADS = V4_MAX_HEAD_SIZE / 4;

__global__ void __launch_bounds__(THREADS) store_kernel(v4_store_op op) {
    fetch_arguments(op);
    v4_store::store_row<4>(op, blockIdx.y, blockIdx.x, THREADS);
}

} // namespace

device_fault launch_v4_store(const queue &on, const op &work) {
    const v4_store_op &store = work.v4_store;
    dim3 grid(std::max(store.tokens, 2u), 1 + store.compressor_count);
    return launch(on, store_kernel, grid, THREADS, store);
}
