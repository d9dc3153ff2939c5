/* The part of HIP's kernel language that kernels/gpu/ uses, for the host's compiler. */
#pragma once

#include "hip/hip_runtime_api.h"

#include <algorithm>
#include <math.h>
#include <string.h>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local

using std::max;
using std::min;

#define SHIM_VECTORS(name, type)                                                                   \
    struct alignas(8) name##2 {                                                                    \
        type x, y;                                                                                 \
    };                                                                                             \
    struct alignas(16) name##4 {                                                                   \
        type x, y, z, w;                                                                           \
    };                                                                                             \
    inline name##2 make_##name##2(type x, type y) {                                                \
        return {x, y};                                                                             \
    }                                                                                              \
    inline name##4 make_##name##4(type x, type y, type z, type w) {                                \
        return {x, y, z, w};                                                                       \
    }
SHIM_VECTORS(float, float)
SHIM_VECTORS(int, int32_t)
SHIM_VECTORS(uint, uint32_t)

inline void __syncthreads(int line = __builtin_LINE()) {
    shim::barrier(line);
}

template <typename T>
T __shfl(T value, int source, int width = shim::wave_size, int line = __builtin_LINE()) {
    static_assert(sizeof value <= sizeof(uint64_t));
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    int lane = (shim::lane() & -width) + (source & (width - 1));
    memcpy(&value, &shim::exchange(bits, line)[lane], sizeof value);
    return value;
}

template <typename T>
T __shfl_xor(T value, int mask, int width = shim::wave_size, int line = __builtin_LINE()) {
    return __shfl(value, shim::lane() ^ mask, width, line);
}

/* Fibers never interrupt each other. */
inline uint32_t atomicAdd(uint32_t *total, uint32_t step) {
    return (*total += step) - step;
}

inline void sincospif(float half_turns, float *sine, float *cosine) {
    *sine = static_cast<float>(sin(M_PI * half_turns));
    *cosine = static_cast<float>(cos(M_PI * half_turns));
}

inline uint32_t __popc(uint32_t bits) {
    return __builtin_popcount(bits);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t bits) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (bits & 31));
}

inline uint32_t __funnelshift_rc(uint32_t low, uint32_t high, uint32_t bits) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> min(bits, 32u));
}

/* For selectors below 8. */
inline uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t selectors) {
    uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t result = 0;
    for (int shift = 0; shift < 32; shift += 8)
        result |= static_cast<uint32_t>(bytes >> (selectors >> shift & 7) * 8 & 0xff) << shift;
    return result;
}

/* Time passes in no stream, since each launch has finished when it returns. */
void shim_sleep_microsecond();

inline void __builtin_amdgcn_s_sleep(int) {
    shim_sleep_microsecond();
}
