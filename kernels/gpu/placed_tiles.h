/* Divides a launch among placed experts. The host does not know which uses share an expert, so
 * every block sorts them into tiles, deals out the grid by the tiles' costs, and keeps its own. */
#pragma once

#include "kernels/gpu/rows_block.h"

namespace rows_block {

static_assert(PLACED_MAX_USES == 2 * WARP && USUAL_USES == sizeof(uint32_t));

struct placed_grid {
    uint32_t blocks;          /* at least one for each use, and for each of the guest's tiles */
    uint32_t uses, most_uses; /* in all, and in a tile */
    uint32_t guest_tiles;     /* or zero */
    uint32_t guest_cost;      /* of them all, like quantised_cost() */
};

/* A block's lot. */
struct placed_tile {
    uint32_t uses; /* zero for the guest */
    uint32_t list; /* a byte for each */
    uint32_t block, blocks;
};

/* In __shared__ memory. */
struct placed_sorting {
    static constexpr uint32_t PLACE_WORDS = sizeof(expert_place) / sizeof(uint64_t);
    union {
        expert_place places[PLACED_MAX_USES];
        uint64_t words[PLACED_MAX_USES * PLACE_WORDS];
    };
    uint32_t warp_sums[2];
    placed_tile found;
};

/* The tile that begins with the thread's use. It has no uses if none does. */
DEVICE placed_tile tile_led_by(const placed_sorting &shared, const placed_grid &grid) {
    auto own = (uint32_t)shared.places[threadIdx.x].expert;
    uint32_t earlier = 0, later = 0, list = 0;
#pragma unroll 4
    for (uint32_t use = grid.uses; use-- > 0;) {
        bool same = (uint32_t)shared.places[use].expert == own;
        earlier += same && use < threadIdx.x;
        later += same && use >= threadIdx.x;
        list = same && use >= threadIdx.x ? list << 8 | use : list;
    }
    return {earlier % grid.most_uses == 0 ? min(later, grid.most_uses) : 0, list, 0, 0};
}

/* Tiles and their costs are summed in the halves of one word. */
constexpr uint32_t ONE_TILE = 1 << 16;

/* Every tile gets a block, and the spare ones go by cost. The guest's come first. */
DEVICE void claim_block(placed_sorting &shared, const placed_grid &grid, placed_tile own,
                        uint32_t before, uint32_t through) {
    uint32_t all = shared.warp_sums[0] + shared.warp_sums[1], cost = all % ONE_TILE;
    uint32_t spare = grid.blocks - all / ONE_TILE - grid.guest_tiles;
    uint32_t more =
        spare * grid.guest_cost / ((cost + grid.guest_cost) * max(grid.guest_tiles, 1u));
    uint32_t guests = grid.guest_tiles * (1 + more);
    spare -= grid.guest_tiles * more;
    auto border = [&](uint32_t sum) {
        return guests + sum / ONE_TILE + sum % ONE_TILE * spare / cost;
    };
    uint32_t first = border(before), end = border(through);
    if (blockIdx.x >= first && blockIdx.x < end)
        shared.found = {own.uses, own.list, blockIdx.x - first, end - first};
    if (blockIdx.x < guests && threadIdx.x == 0) shared.found = {0, 0, blockIdx.x, guests};
}

/* The whole block calls this. The places may be read as by load_settled(). */
DEVICE placed_tile find_placed_tile(const expert_place *places, const placed_grid &grid,
                                    placed_sorting &shared) {
    if (threadIdx.x < grid.uses * shared.PLACE_WORDS)
        shared.words[threadIdx.x] = load_settled_word((const uint64_t *)places + threadIdx.x);
    __syncthreads();
    placed_tile own = {};
    uint32_t amount = 0, through = 0;
    if (threadIdx.x < PLACED_MAX_USES) {
        if (threadIdx.x < grid.uses) own = tile_led_by(shared, grid);
        amount = own.uses ? ONE_TILE + quantised_cost(own.uses) : 0;
        through = lanes_running_sum(amount);
        if (threadIdx.x % WARP == WARP - 1) shared.warp_sums[threadIdx.x / WARP] = through;
    }
    __syncthreads();
    if (threadIdx.x >= WARP) through += shared.warp_sums[0];
    if (threadIdx.x < PLACED_MAX_USES) claim_block(shared, grid, own, through - amount, through);
    __syncthreads();
    placed_tile found = shared.found;
    return {uniform(found.uses), uniform(found.list), uniform(found.block), uniform(found.blocks)};
}

DEVICE expert_place place_of(const placed_tile &tile, const placed_sorting &shared) {
    const uint64_t *words = &shared.words[(size_t)(tile.list & 255) * shared.PLACE_WORDS];
    auto word = [&](uint32_t i) {
        return (uint64_t)uniform((uint32_t)(words[i] >> 32)) << 32 | uniform((uint32_t)words[i]);
    };
    return {vram_address{word(0)}.get(), vram_address{word(1)}.get(), vram_address{word(2)}.get(),
            word(3)};
}

} // namespace rows_block
