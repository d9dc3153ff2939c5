/* Decode arithmetic for parts with several uses: drafts, batches and short prompts. */
#include "kernels/gpu/placed_tiles.h"

using namespace rows_block;

namespace {

/* A block rounds this many values of input sooner than another launch could. */
constexpr uint32_t MOST_OWN_VALUES = 16384;
/* Fewer tasks are not worth staging a block's inputs for. */
constexpr uint32_t LEAST_TASKS = 4;

template <typename Types>
union workspace {
    staged_tile<Types> staged;
    placed_sorting sorting;
};

/* Moves `at` to the tile's expert. */
DEVICE share take_tile(place &at, const placed_tile &tile, placed_matrix matrix,
                       const placed_sorting &sorting) {
    take_place(at.part, place_of(tile, sorting), matrix);
    share mine = {0, tile.uses, 0, 0,
                  tile.list >> 8 * min(threadIdx.x % WARP, tile.uses - 1) & 255};
    mine.take_tasks(at.part, tile.block, tile.blocks);
    return mine;
}

template <typename Staged>
DEVICE void stage_rounded(rounded_units rounded, uint32_t cols, uint32_t uses, uint32_t stretch,
                          Staged &staged) {
    stage(
        uses, stretch, cols / UNIT_VALUES, [rounded](size_t unit) { return rounded[unit]; },
        [&](uint32_t index, const rounded_unit &unit, bool wanted) {
            if (wanted) staged.units().set(index, unit);
        });
}

/* `rounded` is empty if each block rounds for itself. `grid` is for placed experts. */
template <typename Types>
__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS)
    rows_kernel(rounded_units rounded, detours elsewhere, placed_grid grid, const batch work) {
    fetch_arguments(rounded, elsewhere, grid, work);
    __shared__ workspace<Types> shared;
    [[maybe_unused]] __shared__ lookup_tables tables;
    /* A banked table does not depend on the part. */
    if (Types::BANKED) Types::template fill<THREADS>({}, tables);

    /* Only the first of an operation's launches can be running beside the route. */
    if (elsewhere.places && elsewhere.matrix == PLACED_GATE) await_inputs();
    placed_tile tile = {};
    if (elsewhere.places) tile = find_placed_tile(elsewhere.places, grid, shared.sorting);
    bool is_guest = elsewhere.places && tile.uses == 0;
    place at = place_in_part(work, !elsewhere.places ? find_part(work)
                                   : is_guest        ? 0
                                                     : work.count - 1);
    if (is_guest) at.block = tile.block, at.part.group_blocks = tile.blocks;
    bool quantised = Types::ALL_QUANTISED || is_quantised(at.part.type);
    share mine = tile.uses > 0
                     ? take_tile(at, tile, elsewhere.matrix, shared.sorting)
                     : find_share(at, tile_uses(at.part.type, quantised, work.cols, ROOM<Types>));
    prefetch_first_tasks(at, mine);
    if (!Types::BANKED) Types::template fill<THREADS>(at.part.type, tables);
    if (elsewhere.places) __syncthreads(); /* the inputs take the sorting's place */

    await_inputs();
    mine.use = use_of(work, at.part, mine.use);
    uint32_t stretch = stretch_of(work, at, mine.use);
    if (!Types::BANKED && quantised && rounded.capacity > 0)
        stage_rounded(rounded, work.cols, mine.uses, stretch, shared.staged);
    else
        stage_inputs(is_guest ? +elsewhere.guest_x : +work.x, work.cols, mine.uses, stretch,
                     quantised, shared.staged);
    multiply_share<Types, true>(work, at, mine, shared.staged, tables);
}

struct build {
    decltype(&rows_kernel<commonest_types>) kernel;
    uint32_t room;
};

template <typename Types>
constexpr build BUILD = {rows_kernel<Types>, ROOM<Types>};

/* All the parts are in palette formats, or none. */
build build_for(const batch &work, bool rounds_for_itself) {
    if (rounds_for_itself && 2 * work.cols <= BANKED_TILE_UNITS * UNIT_VALUES &&
        has_only(work, TYPE_IQ2_XXS))
        return BUILD<banked_type<banked_iq2_xxs_weights>>;
    if (has_only(work, TYPE_Q8_0, TYPE_Q2_K)) return BUILD<commonest_types>;
    return layout_of(work.parts[0].type).palette ? BUILD<many_types<true>>
                                                 : BUILD<many_types<false>>;
}

uint32_t most_uses(const batch &work, const batch_part &part, uint32_t room) {
    return tile_uses(part.type, layout_of(part.type).quantised, work.cols, room);
}

uint32_t tiles_of(const batch &work, const batch_part &part, uint32_t room) {
    return divide_up(part.count, most_uses(work, part, room));
}

/* Of a task on one of the part's tiles. */
uint32_t task_cost(const batch_part &part, uint32_t tiles) {
    constexpr uint32_t FLOAT_ROW = 8;
    if (!layout_of(part.type).quantised) return part.up ? 2 * FLOAT_ROW : FLOAT_ROW;
    return quantised_cost(divide_up(part.count, tiles));
}

/* One row of floats is as much to read as two of bytes. */
void unpair_floats(batch &work) {
    for (batch_part *part = work.parts; part < work.parts + work.count; part++)
        if (!layout_of(part->type).quantised) part->task_rows = 1;
}

/* Multiplies the parts in a palette format, or the others. */
device_fault multiply_some(const queue &on, const batch &all, bool palette, rounded_units rounded) {
    batch work = all;
    work.count = 0;
    for (uint32_t i = 0; i < all.count; i++)
        if (layout_of(all.parts[i].type).palette == palette)
            work.parts[work.count++] = all.parts[i];
    if (work.count == 0) return nullptr;
    build own = build_for(work, rounded.capacity == 0);
    uint32_t blocks = deal_tasks(work, own.room, on.processors * RESIDENT_BLOCKS);
    return launch(on, own.kernel, blocks, THREADS, rounded, {}, {}, work);
}

bool is_worth_rounding_once(const batch &work) {
    uint64_t uses = 0, tiles = 0;
    for (const batch_part *part = work.parts; part < work.parts + work.count; part++) {
        if (!layout_of(part->type).quantised) continue;
        uses += part->count;
        tiles += tiles_of(work, *part, TILE_UNITS);
    }
    return uses * work.cols > tiles * MOST_OWN_VALUES;
}

} // namespace

uint32_t rows_block::deal_tasks(batch &work, uint32_t room, uint32_t places) {
    unpair_floats(work);
    uint32_t costs[EXPERTS_MAX_JOBS], tiles[EXPERTS_MAX_JOBS];
    uint64_t total = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        tiles[i] = tiles_of(work, work.parts[i], room);
        costs[i] = task_cost(work.parts[i], tiles[i]);
        total += (uint64_t)costs[i] * tiles[i] * tasks_of(work.parts[i]) * work.groups;
    }
    for (uint64_t each = total / places + 1;; each += each / 64 + 1) {
        uint32_t blocks = assign_blocks(work, [&](const batch_part &part) {
            size_t i = &part - work.parts;
            uint32_t tasks = std::max((uint32_t)(each / costs[i]), LEAST_TASKS);
            return std::max((tasks_of(part) + tasks / 2) / tasks, 1u) * tiles[i];
        });
        if (blocks <= places || each > 2 * total / places) return blocks;
    }
}

bool suits_rows_kernel(const batch &work) {
    for (const batch_part *part = work.parts; part < work.parts + work.count; part++)
        if (most_uses(work, *part, TILE_UNITS) == 0) return false;
    return is_well_aligned(work);
}

device_fault multiply_rows(const queue &on, const batch &work, void *scratch) {
    rounded_units rounded = {};
    if (is_worth_rounding_once(work)) TRY(round_inputs(on, work, scratch, rounded));
    TRY(multiply_some(on, work, false, rounded));
    return multiply_some(on, work, true, rounded);
}

device_fault multiply_placed_rows(const queue &on, const batch &work, detours elsewhere) {
    batch placed = work;
    unpair_floats(placed);
    build own = build_for(placed, true);
    const batch_part &guest = placed.parts[0], &routed = placed.parts[placed.count - 1];
    placed_grid grid = {0, routed.count, std::min(most_uses(placed, routed, own.room), USUAL_USES),
                        0, 0};
    if (elsewhere.guest_x) {
        grid.guest_tiles = tiles_of(placed, guest, own.room);
        uint64_t cost =
            (uint64_t)task_cost(guest, grid.guest_tiles) * grid.guest_tiles * tasks_of(guest);
        grid.guest_cost = (uint32_t)std::min<uint64_t>(cost / tasks_of(routed), ONE_TILE);
    }
    grid.blocks = std::max(on.processors * RESIDENT_BLOCKS, grid.uses + grid.guest_tiles);
    return launch(on, own.kernel, grid.blocks, THREADS, {}, elsewhere, grid, placed);
}
