/* Direct reads align their offset, length and address to a block. */
#pragma once

#include <stdint.h>

enum { DISK_BLOCK = 4096 };

static inline uint64_t block_floor(uint64_t offset) {
    return offset / DISK_BLOCK * DISK_BLOCK;
}

static inline uint64_t block_ceiling(uint64_t offset) {
    return block_floor(offset + DISK_BLOCK - 1);
}
