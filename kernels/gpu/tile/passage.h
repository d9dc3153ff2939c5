/* Eight halves on their way from VRAM to __shared__ memory, while their thread does other work.
 * They have arrived after begin(), end() and await_passages(). NVIDIA's cards carry them without
 * registers, and may store them at any time after begin(). */
#pragma once

#include "kernels/gpu/tile/halves.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

struct passage {
    __device__ __forceinline__ void begin(uint16_t *to, const uint16_t *from) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     :
                     : "r"((uint32_t)__cvta_generic_to_shared(to)), "l"(from)
                     : "memory");
    }
    __device__ __forceinline__ void end(uint16_t *) const {}
};

DEVICE void await_passages() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

#else

struct passage {
    half_octet halves;

    __device__ __forceinline__ void begin(uint16_t *, const uint16_t *from) {
        halves = load_halves(from);
    }
    __device__ __forceinline__ void end(uint16_t *to) const {
        store_halves(to, halves);
    }
};

DEVICE void await_passages() {}

#endif
