/* Kernels for .ci/inspect_kernels.py to judge. Each has the flaw that it is named for, and those in
 * `sound` do the same work without it. None is ever run. */
#include "kernels/gpu/primitives/arguments.h"

constexpr uint32_t THREADS = 512;

template <uint32_t LINES>
struct lines {
    float *out;
    uint32_t words[LINES * ARGUMENT_LINE_BYTES / sizeof(uint32_t) - 2];
};

template <>
inline constexpr size_t FETCHED_BYTES<lines<32>> = ARGUMENT_LINE_BYTES;

/* Reads a second line only when the first has come. */
DEVICE void read_in_turn(const lines<4> &given) {
    if (blockIdx.x < given.words[0]) given.out[threadIdx.x] = (float)given.words[50];
}

/* Leaves a pointer in shared memory, for another thread to read through. */
template <typename Address, typename Follow>
DEVICE void pass_address(Address address, float *out, Follow follow) {
    __shared__ Address addresses[THREADS];
    addresses[threadIdx.x] = address;
    __syncthreads();
    out[threadIdx.x] = *follow(addresses[THREADS - 1 - threadIdx.x]);
}

/* Stages the input, and multiplies it by weights that are asked for early on PATHS_EARLY of two
 * paths. */
template <uint32_t PATHS_EARLY>
DEVICE void multiply(const float *x, const uint32_t *weights, float *out) {
    __shared__ float staged[THREADS];
    uint32_t touched = 0;
    float input = x[threadIdx.x];
    if (PATHS_EARLY == 2 || (PATHS_EARLY == 1 && blockIdx.x % 2)) touched = weights[threadIdx.x];
    hold_order();
    staged[threadIdx.x] = input;
    __syncthreads();
    keep_load(touched);
    out[threadIdx.x] = staged[THREADS - 1 - threadIdx.x] * (float)weights[threadIdx.x + 1];
}

__global__ void reads_lines_in_turn(lines<4> given) {
    read_in_turn(given);
}

/* As a batch's parts once were searched. */
__global__ void walks_its_arguments(lines<32> given) {
    fetch_arguments(given);
    size_t index = 0;
    while (given.words[index] <= blockIdx.x) index += 16;
    given.out[threadIdx.x] = (float)index;
}

__global__ void indexes_arguments_by_thread(lines<4> given) {
    fetch_arguments(given);
    given.out[threadIdx.x] = (float)given.words[threadIdx.x % 32];
}

__global__ void reads_block_size(float *out) {
    out[blockIdx.x * blockDim.x + threadIdx.x] = 1;
}

__global__ void has_large_arguments(lines<65> given) {
    *given.out = 1;
}

__global__ void loads_flat(const uint8_t *from, float *out) {
    pass_address(from + threadIdx.x, out, [](const uint8_t *address) { return address; });
}

__global__ void __attribute__((amdgpu_num_vgpr(24))) spills(float *values) {
    constexpr uint32_t COUNT = 128;
    float held[COUNT];
#pragma unroll
    for (uint32_t i = 0; i < COUNT; i++) held[i] = values[i * THREADS + threadIdx.x];
    asm volatile("" ::: "memory");
#pragma unroll
    for (uint32_t i = 0; i < COUNT; i++) values[i * THREADS + threadIdx.x] = held[COUNT - 1 - i];
}

__global__ void indexes_an_array(uint32_t *values) {
    constexpr uint32_t COUNT = 1024;
    uint32_t own[COUNT];
#pragma unroll 1
    for (uint32_t i = 0; i < COUNT; i++) own[i] = values[i];
    values[threadIdx.x] = own[values[threadIdx.x] % COUNT];
}

__device__ __noinline__ uint32_t count_nodes(const uint32_t *tree, uint32_t at) {
    return at ? count_nodes(tree, tree[at]) * count_nodes(tree, tree[at + 1]) + 1 : 1;
}

__global__ void recurses(uint32_t *tree) {
    tree[0] = count_nodes(tree, threadIdx.x);
}

__global__ void prints() {
    printf("%u\n", threadIdx.x);
}

namespace late {
__global__ void __launch_bounds__(THREADS)
    vector_kernel(const float *x, const uint32_t *weights, float *out) {
    multiply<0>(x, weights, out);
}
} // namespace late

namespace sometimes_late {
__global__ void __launch_bounds__(THREADS)
    vector_kernel(const float *x, const uint32_t *weights, float *out) {
    multiply<1>(x, weights, out);
}
} // namespace sometimes_late

namespace with_193_registers {
__global__ void __launch_bounds__(THREADS)
    vector_kernel(const float *x, const uint32_t *weights, float *out) {
    asm volatile("" ::: "v192");
    multiply<2>(x, weights, out);
}
} // namespace with_193_registers

namespace with_192_registers {
__global__ void __launch_bounds__(THREADS)
    vector_kernel(const float *x, const uint32_t *weights, float *out) {
    asm volatile("" ::: "v191");
    multiply<2>(x, weights, out);
}
} // namespace with_192_registers

/* No more than a compiler allows, so the test adds to it afterwards. */
namespace with_all_lds {
__global__ void __launch_bounds__(256) matrix_kernel(float *out) {
    constexpr uint32_t COUNT = 65536 / sizeof(float);
    __shared__ float staged[COUNT];
    staged[threadIdx.x] = out[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = staged[(uint32_t)out[0] % COUNT];
}
} // namespace with_all_lds

namespace sound {

__global__ void fetches_lines_together(lines<4> given) {
    fetch_arguments(given);
    read_in_turn(given);
}

__global__ void fetches_its_own_part(lines<32> given) {
    fetch_arguments(given);
    given.out[threadIdx.x] = (float)given.words[given.words[0]];
}

__global__ void loads_from_vram(const uint8_t *from, float *out) {
    pass_address(vram_address{(uintptr_t)(from + threadIdx.x)}, out,
                 [](vram_address address) { return address.get(); });
}

__global__ void __launch_bounds__(THREADS)
    vector_kernel(const float *x, const uint32_t *weights, float *out) {
    multiply<2>(x, weights, out);
}

} // namespace sound
