/* Everything that differs between vendors. The rest of kernels/gpu is plain HIP plus the functions
 * below, and builds unchanged for AMD, for NVIDIA and for the tests' stand-in on the host. */
#pragma once

#if defined(__CUDACC__)
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define VENDOR_KIND DEVICE_CUDA
#define VENDOR_ID "cuda"
#define VENDOR_RUNTIME "CUDA"

#define hipDeviceGetPCIBusId cudaDeviceGetPCIBusId
#define hipDeviceProp_t cudaDeviceProp
#define hipError_t cudaError_t
#define hipErrorInsufficientDriver cudaErrorInsufficientDriver
#define hipErrorInvalidDeviceFunction cudaErrorInvalidDeviceFunction
#define hipErrorNoBinaryForGpu cudaErrorNoKernelImageForDevice
#define hipErrorNoDevice cudaErrorNoDevice
#define hipErrorNotReady cudaErrorNotReady
#define hipEvent_t cudaEvent_t
#define hipEventCreateWithFlags cudaEventCreateWithFlags
#define hipEventDefault cudaEventDefault
#define hipEventDestroy cudaEventDestroy
#define hipEventDisableTiming cudaEventDisableTiming
#define hipEventElapsedTime cudaEventElapsedTime
#define hipEventQuery cudaEventQuery
#define hipEventRecord cudaEventRecord
#define hipEventSynchronize cudaEventSynchronize
#define hipFree cudaFree
#define hipFuncAttributes cudaFuncAttributes
#define hipFuncGetAttributes cudaFuncGetAttributes
#define hipGetDeviceCount cudaGetDeviceCount
#define hipGetDeviceProperties cudaGetDeviceProperties
#define hipGetErrorString cudaGetErrorString
#define hipGetLastError cudaGetLastError
#define hipHostFree cudaFreeHost
#define hipHostMalloc cudaHostAlloc
#define hipHostMallocCoherent 0
#define hipHostMallocMapped cudaHostAllocMapped
#define hipHostMallocPortable cudaHostAllocPortable
#define hipHostRegister cudaHostRegister
#define hipHostRegisterPortable cudaHostRegisterPortable
#define hipHostUnregister cudaHostUnregister
#define hipMalloc cudaMalloc
#define hipMemcpyAsync cudaMemcpyAsync
#define hipMemcpyDeviceToDevice cudaMemcpyDeviceToDevice
#define hipMemcpyDeviceToHost cudaMemcpyDeviceToHost
#define hipMemcpyHostToDevice cudaMemcpyHostToDevice
#define hipMemcpyKind cudaMemcpyKind
#define hipMemGetInfo cudaMemGetInfo
#define hipMemsetAsync cudaMemsetAsync
#define hipRuntimeGetVersion cudaRuntimeGetVersion
#define hipSetDevice cudaSetDevice
#define hipStream_t cudaStream_t
#define hipStreamCreateWithFlags cudaStreamCreateWithFlags
#define hipStreamDestroy cudaStreamDestroy
#define hipStreamNonBlocking cudaStreamNonBlocking
#define hipStreamSynchronize cudaStreamSynchronize
#define hipStreamWaitEvent cudaStreamWaitEvent
#define hipSuccess cudaSuccess
#else
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>

#define VENDOR_KIND DEVICE_HIP
#define VENDOR_ID "hip"
#define VENDOR_RUNTIME "HIP"
#endif

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define DEVICE static __device__ __forceinline__

/* Whether a wide load may start at any address. */
#if defined(__HIPCC__)
constexpr bool LOADS_UNALIGNED = true;
#else
constexpr bool LOADS_UNALIGNED = false;
#endif

/* Keeps a kernel's registers few enough for `blocks` of it to share a processor. AMD's larger
 * register file needs no such limit. */
#if defined(__CUDACC__)
#define RESIDENT(threads, blocks) __launch_bounds__(threads, blocks)
#else
#define RESIDENT(threads, blocks) __launch_bounds__(threads)
#endif

/* How many blocks of 512 threads share a processor if they take all the registers that they like.
 */
#if defined(__CUDACC__)
constexpr uint32_t UNLIMITED_BLOCKS = 1;
#else
constexpr uint32_t UNLIMITED_BLOCKS = 2;
#endif

/* sum + the dot product of four signed bytes with four signed bytes. */
DEVICE int32_t dot4(uint32_t a, uint32_t b, int32_t sum) {
#if defined(__CUDACC__)
    return __dp4a((int32_t)a, (int32_t)b, sum);
#elif defined(__GFX11__) || defined(__GFX12__)
    return __builtin_amdgcn_sudot4(true, (int32_t)a, true, (int32_t)b, sum, false);
#elif defined(__HIP_DEVICE_COMPILE__) && __has_builtin(__builtin_amdgcn_sdot4)
    return __builtin_amdgcn_sdot4((int32_t)a, (int32_t)b, sum, false);
#else
    for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
#endif
}

#if defined(__CUDACC__)
/* __byte_perm() without its extra instruction to mask the selectors. */
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t picks) {
    uint32_t bytes;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(picks));
    return bytes;
}
#endif

/* Looks up every nibble of `picks`, each below 8, in a table of eight bytes. The low nibbles' bytes
 * come back in x, and the high nibbles' in y. */
DEVICE uint2 look_up_in_8(uint2 table, uint32_t picks) {
#if defined(__CUDACC__)
    uint32_t front = permute(table.x, table.y, picks);
    uint32_t back = permute(table.x, table.y, picks >> 16);
    return make_uint2(permute(front, back, 0x6420), permute(front, back, 0x7531));
#else
    return make_uint2(__builtin_amdgcn_perm(table.y, table.x, picks & 0x07070707),
                      __builtin_amdgcn_perm(table.y, table.x, picks >> 4 & 0x07070707));
#endif
}

/* The same for any nibbles and sixteen bytes. */
DEVICE uint2 look_up_in_16(uint4 table, uint32_t picks) {
#if defined(__CUDACC__)
    auto four = [&](uint32_t within, uint32_t side) {
        return permute(permute(table.x, table.y, within), permute(table.z, table.w, within), side);
    };
    uint32_t within = picks & 0x77777777, side = (picks >> 1 & 0x44444444) | 0x32103210;
    uint32_t front = four(within, side), back = four(within >> 16, side >> 16);
    return make_uint2(permute(front, back, 0x6420), permute(front, back, 0x7531));
#else
    auto four = [&](uint32_t nibbles) {
        uint32_t within = nibbles & 0x07070707, side = (nibbles >> 1 & 0x04040404) | 0x03020100;
        return __builtin_amdgcn_perm(__builtin_amdgcn_perm(table.w, table.z, within),
                                     __builtin_amdgcn_perm(table.y, table.x, within), side);
    };
    return make_uint2(four(picks), four(picks >> 4));
#endif
}

/* Weights pass once, and must not push activations and code out of NVIDIA's L2 cache. This is
 * cuda::access_property::streaming; unlike the result of createpolicy, it takes no register. */
#define EVICT_FIRST 0x12f0000000000000ull

/* Loads weights: memory that no kernel writes. */
template <typename T>
DEVICE T load_constant(const T *from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    T value;
    if constexpr (sizeof(T) == 16)
        asm("ld.global.nc.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
            : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
            : "l"(from), "l"(EVICT_FIRST));
    else if constexpr (sizeof(T) == 8)
        asm("ld.global.nc.L2::cache_hint.v2.u32 {%0, %1}, [%2], %3;"
            : "=r"(value.x), "=r"(value.y)
            : "l"(from), "l"(EVICT_FIRST));
    else if constexpr (sizeof(T) == 4)
        asm("ld.global.nc.L2::cache_hint.u32 %0, [%1], %2;"
            : "=r"(value)
            : "l"(from), "l"(EVICT_FIRST));
    else if constexpr (sizeof(T) == 2)
        asm("ld.global.nc.L2::cache_hint.u16 %0, [%1], %2;"
            : "=h"(value)
            : "l"(from), "l"(EVICT_FIRST));
    else
        value = __ldg(from);
    return value;
#elif defined(__CUDACC__)
    return __ldg(from);
#else
    return *from;
#endif
}

/* Loads, before await_inputs(), what a kernel before the predecessor wrote. The processor's own
 * cache may hold an older value. If every warp went past it, they would queue for microseconds at
 * one line of the next, so a block should load each word only once. */
DEVICE uint64_t load_settled_word(const uint64_t *from) {
#if defined(__CUDACC__)
    uint64_t word;
    asm volatile("ld.global.cg.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
#else
    return *from;
#endif
}

/* The same for a record. The whole block calls this. */
template <typename Record>
DEVICE Record load_settled(const Record *from) {
#if defined(__CUDACC__)
    __shared__ Record copy;
    if (threadIdx.x < sizeof copy / sizeof(uint64_t))
        ((uint64_t *)&copy)[threadIdx.x] = load_settled_word((const uint64_t *)from + threadIdx.x);
    __syncthreads();
    return copy;
#else
    return *from;
#endif
}

/* An address in VRAM, to keep in __shared__ memory. A plain pointer would come back as one that may
 * lead anywhere, and on AMD every read of shared memory would then wait for the loads through it.
 */
struct vram_address {
    uintptr_t bits;

    __device__ __forceinline__ const uint8_t *get() const {
#if defined(__HIP_DEVICE_COMPILE__)
        return (const uint8_t *)(const __attribute__((address_space(1))) uint8_t *)bits;
#else
        return (const uint8_t *)bits; // NOLINT(performance-no-int-to-ptr)
#endif
    }
};

/* Keeps AMD's compiler from moving loads across this point, which it does until registers spill. */
DEVICE void hold_order() {
#if defined(__HIP_DEVICE_COMPILE__)
    __builtin_amdgcn_sched_barrier(0);
#endif
}

/* Makes sure that a value is loaded, though nothing else uses it. */
DEVICE void keep_load([[maybe_unused]] uint32_t value) {
#if defined(__HIP_DEVICE_COMPILE__)
    asm volatile("" : : "v"(value));
#elif defined(DS4P_SHIM)
    asm volatile("" : : "r"(value));
#endif
}

/* Whether a plain load is the only way to send for weights. */
#if defined(__CUDACC__)
constexpr bool PREFETCHES_BY_LOADING = false;
#else
constexpr bool PREFETCHES_BY_LOADING = true;
#endif

/* Starts a span of weights on its way to the L2 cache, where the hardware can. */
DEVICE void prefetch([[maybe_unused]] const uint8_t *from, [[maybe_unused]] uint32_t bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;"
                 :
                 : "l"((uintptr_t)from & ~15ull), "r"((bytes + 15) & ~15u), "l"(EVICT_FIRST));
#endif
}

/* The low word of high:low shifted right by `bits` mod 32. */
DEVICE uint32_t funnel_shift(uint32_t low, uint32_t high, uint32_t bits) {
    return __funnelshift_r(low, high, bits);
}

/* 1 / value within a unit in the last place, for a normal value with a normal inverse. */
DEVICE float rough_inverse(float value) {
#if defined(__CUDACC__)
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __builtin_amdgcn_rcpf(value);
#else
    return 1.0f / value;
#endif
}

/* 1 / sqrt(value) within two units in the last place, for a normal value. */
DEVICE float rough_inverse_root(float value) {
#if defined(__CUDACC__)
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __builtin_amdgcn_rsqf(value);
#else
    return 1.0f / sqrtf(value);
#endif
}

/* exp(value), for a value of at most 0, within 2^-22. Small results are less exact in proportion.
 */
DEVICE float rough_exp(float value) {
    value *= 0x1.715476p+0f;
#if defined(__CUDACC__)
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __builtin_amdgcn_exp2f(value);
#else
    return exp2f(value);
#endif
}

DEVICE float half_to_float(uint16_t bits) {
    return __half2float(__ushort_as_half(bits));
}

DEVICE uint16_t float_to_half(float value) {
    return __half_as_ushort(__float2half_rn(value));
}

/* Shuffles stay inside a warp: 32 consecutive threads, whatever the hardware's wave. All 32 must
 * take part. */
template <typename T>
DEVICE T shuffle(T value, uint32_t lane) {
#if defined(__CUDACC__)
    return __shfl_sync(~0u, value, (int)lane, 32);
#else
    return __shfl(value, (int)lane, 32);
#endif
}

template <typename T>
DEVICE T shuffle_xor(T value, uint32_t mask) {
#if defined(__CUDACC__)
    return __shfl_xor_sync(~0u, value, (int)mask, 32);
#else
    return __shfl_xor(value, (int)mask, 32);
#endif
}

/* Adds one to a counter in VRAM, and returns what it held. Each caller sees what the earlier ones
 * wrote before their calls. */
DEVICE uint32_t count_in_order(uint32_t *counter) {
#if defined(__CUDACC__)
    uint32_t before;
    asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
    return before;
#elif defined(__HIP_DEVICE_COMPILE__)
    return __hip_atomic_fetch_add(counter, 1u, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
#else
    return (*counter)++;
#endif
}

/* What was written before this reaches the host before what is written after. */
DEVICE void release_to_host() {
#if defined(__CUDACC__)
    asm volatile("fence.acq_rel.sys;" ::: "memory");
#elif defined(__HIP_DEVICE_COMPILE__)
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
#else
    __atomic_thread_fence(__ATOMIC_RELEASE);
#endif
}

/* Roughly. */
DEVICE void sleep_microsecond() {
#if defined(__CUDACC__)
    __nanosleep(1000);
#else
    __builtin_amdgcn_s_sleep(40); /* times 64 cycles */
#endif
}

/* Where the hardware allows, a kernel starts before its predecessor has finished. So every thread
 * of every kernel calls this first; until then it may read weights, and use load_settled(), and
 * touch nothing else. Pointers to activations must not be __restrict__, or their loads may be moved
 * above the call. */
DEVICE void await_inputs() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#elif defined(DS4P_SHIM)
    shim_await_inputs();
#endif
}

/* Whether this build of a kernel has a real await_inputs(). */
static inline bool can_start_early([[maybe_unused]] const hipFuncAttributes &kernel) {
#if defined(__CUDACC__)
    return kernel.ptxVersion >= 90;
#else
    return false;
#endif
}

template <typename... Parameters>
static hipError_t start_kernel(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                               hipStream_t stream, [[maybe_unused]] bool early,
                               const Parameters &...arguments) {
    [[maybe_unused]] void *addresses[] = {(void *)&arguments..., nullptr};
#if defined(__CUDACC__)
    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {grid, block, 0, stream, &overlap, early ? 1u : 0u};
    return cudaLaunchKernelExC(&config, (const void *)kernel, addresses);
#elif defined(DS4P_SHIM)
    return shim_launch(grid, block, stream, [&] { kernel(arguments...); }, (const void *)kernel);
#else
    return hipLaunchKernel((const void *)kernel, grid, block, addresses, 0, stream);
#endif
}

/* "gfx1100" or "sm_90". */
static inline void name_architecture(const hipDeviceProp_t &card, char *name, size_t size) {
#if defined(__CUDACC__)
    snprintf(name, size, "sm_%d%d", card.major, card.minor);
#else
    snprintf(name, size, "%.*s", (int)strcspn(card.gcnArchName, ":"), card.gcnArchName);
#endif
}

/* "HIP 6.3.42134" or "CUDA 13.0". */
static inline void name_runtime(int version, char *name, size_t size) {
#if defined(__CUDACC__)
    snprintf(name, size, "CUDA %d.%d", version / 1000, version % 1000 / 10);
#else
    snprintf(name, size, "HIP %d.%d.%d", version / 10000000, version / 100000 % 100,
             version % 100000);
#endif
}
