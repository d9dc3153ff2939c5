/* How operations reach their kernels. */
#pragma once

#include "kernels/device.h"
#include "kernels/gpu/primitives/arguments.h"

#include <algorithm>

enum { WARP = 32, QUEUE_COUNTERS = 1024 };

/* A stream, and what a launcher may know of its card. */
struct queue {
    hipStream_t stream;
    uint32_t processors;
    bool starts_early;                     /* see await_inputs() */
    bool portable_tiles, portable_vectors; /* as in struct device */
    uint64_t *launches;                    /* likewise */
    uint32_t *counters; /* QUEUE_COUNTERS in VRAM, for arrives_last(); zero between launches */
};

/* NULL for hipSuccess, else "`doing` failed: " and the runtime's reason. */
device_fault check(hipError_t status, const char *doing);

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (device_fault fault_ = (call)) return fault_;                                           \
    } while (0)

/* Keeps a parameter out of template deduction, so that arguments convert as in a plain call. */
template <typename T>
struct exactly {
    using type = T;
};

/* Queues a kernel. An empty grid does nothing. */
template <typename... Parameters>
static device_fault launch(const queue &on, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                           const typename exactly<Parameters>::type &...arguments) {
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) return nullptr;
    __atomic_fetch_add(on.launches, 1, __ATOMIC_RELAXED);
    return check(start_kernel(kernel, grid, block, on.stream, on.starts_early, arguments...),
                 "launching a kernel");
}

static __host__ __device__ constexpr uint32_t divide_up(uint32_t count, uint32_t step) {
    return (count + step - 1) / step;
}

/* Any one kernel, by which to ask the runtime whether it has code for a card. */
const void *sample_kernel();

device_fault launch_op(const queue &on, const op &work);
device_fault launch_chain(const queue &on, const op *chain, uint32_t count);
device_fault launch_matmul(const queue &on, const op &work);
device_fault launch_experts(const queue &on, const op &work);
device_fault launch_route(const queue &on, const op &work);
device_fault launch_combine(const queue &on, const op &work);
device_fault launch_rms_norm(const queue &on, const op &work);
device_fault launch_rope_store(const queue &on, const op &work);
device_fault launch_attention(const queue &on, const op &work);
device_fault launch_gate(const queue &on, const op &work);
device_fault launch_delta_net(const queue &on, const op &work);
device_fault launch_move(const queue &on, const op &work);
device_fault launch_peak(const queue &on, const op &work);
device_fault launch_delay(const queue &on, const op &work);
device_fault launch_stream_merge(const queue &on, const op &work);
device_fault launch_stream_blend(const queue &on, const op &work);
device_fault launch_ngram_recall(const queue &on, const op &work);
device_fault launch_ngram_convolve(const queue &on, const op &work);
device_fault launch_v4_key(const queue &on, const op &work);
device_fault launch_block_pool(const queue &on, const op &work);
device_fault launch_v4_mix(const queue &on, const op &work);
device_fault launch_v4_mean(const queue &on, const op &work);
device_fault launch_v4_store(const queue &on, const op &work);
device_fault launch_v4_index(const queue &on, const op &work);
device_fault launch_v4_attention(const queue &on, const op &work);
