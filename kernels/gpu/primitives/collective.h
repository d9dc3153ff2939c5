/* Sums and maxima over threads, each in a fixed order. Every thread gets the same bits. */
#pragma once

#include "kernels/gpu/primitives/launch.h"

enum { MAX_BLOCK_THREADS = 1024 };

/* Over aligned groups of LANES lanes. */
template <uint32_t LANES = WARP>
DEVICE float lanes_sum(float value) {
#pragma unroll
    for (uint32_t step = LANES / 2; step > 0; step /= 2) value += shuffle_xor(value, step);
    return value;
}

/* COUNT sums for little more than the price of one. Each LANES / COUNT lanes in turn get one of
 * them. `values` is destroyed. */
template <uint32_t LANES, uint32_t COUNT>
DEVICE float lanes_sums(float *values) {
    if constexpr (COUNT == 1) {
        return lanes_sum<LANES>(values[0]);
    } else {
        bool upper = threadIdx.x & LANES / 2;
#pragma unroll
        for (uint32_t i = 0; i < COUNT / 2; i++) {
            float low = values[i], high = values[i + COUNT / 2];
            values[i] = (upper ? high : low) + shuffle_xor(upper ? low : high, LANES / 2);
        }
        return lanes_sums<LANES / 2, COUNT / 2>(values);
    }
}

template <uint32_t LANES = WARP>
DEVICE float lanes_max(float value) {
#pragma unroll
    for (uint32_t step = LANES / 2; step > 0; step /= 2)
        value = fmaxf(value, shuffle_xor(value, step));
    return value;
}

/* Trades a value for each warp: lane i gets warp i's, or `absent` if the block has no such warp.
 * Here and below, `threads` is the block's size. */
template <typename T>
DEVICE T across_warps(T value, T absent, uint32_t threads) {
    __shared__ T values[MAX_BLOCK_THREADS / WARP];
    uint32_t lane = threadIdx.x % WARP;
    __syncthreads(); /* the previous call's readers */
    if (lane == WARP - 1) values[threadIdx.x / WARP] = value;
    __syncthreads();
    return lane < threads / WARP ? values[lane] : absent;
}

DEVICE float block_sum(float value, uint32_t threads) {
    return lanes_sum(across_warps(lanes_sum(value), 0.0f, threads));
}

DEVICE float block_max(float value, uint32_t threads) {
    return lanes_max(across_warps(lanes_max(value), -INFINITY, threads));
}

/* The sum over this lane and those before it. */
DEVICE uint32_t lanes_running_sum(uint32_t value) {
    uint32_t lane = threadIdx.x % WARP;
#pragma unroll
    for (uint32_t step = 1; step < WARP; step *= 2) {
        uint32_t earlier = shuffle(value, (lane - step) % WARP);
        if (lane >= step) value += earlier;
    }
    return value;
}

struct tally {
    uint32_t before, total; /* over the threads before this one, and over the block */
};

DEVICE tally block_tally(uint32_t count, uint32_t threads) {
    uint32_t in_warp = lanes_running_sum(count);
    uint32_t warp_count = across_warps(in_warp, 0u, threads);
    uint32_t running = lanes_running_sum(warp_count);
    return {shuffle(running - warp_count, threadIdx.x / WARP) + in_warp - count,
            shuffle(running, WARP - 1)};
}
