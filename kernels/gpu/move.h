/* A move_op, with a thread for each quad. */
#pragma once

#include "kernels/gpu/primitives/quads.h"

static inline uint32_t move_blocks(const move_op &op, size_t threads) {
    return (uint32_t)((op.count + threads * 4 - 1) / (threads * 4));
}

DEVICE void move_share(const move_op &op, uint32_t block, uint32_t threads) {
    size_t first = ((size_t)block * threads + threadIdx.x) * 4;
    if (first + 4 <= op.count)
        store_quad(op.to + first, load_quad(op.from + first));
    else
        for (size_t i = first; i < op.count; i++) op.to[i] = op.from[i];
}
