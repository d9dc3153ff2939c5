/* Products with one input row for each matrix: the kernel that decoding spends its time in. */
#include "kernels/gpu/type_sets.h"
#include "kernels/gpu/vector_block.h"

using namespace vector_block;

namespace {

/* Of weights that a processor prefetches. More would delay the kernel that is still running. */
constexpr uint32_t EARLY_BYTES = 32 * 1024;
/* With less than this for each processor, a second block costs more than it brings. */
constexpr size_t SLIGHT_BYTES = 80 * 1024;

/* An urgent part gets this many times its share of the blocks. */
constexpr size_t URGENCY = 4;

constexpr uint32_t BANKED_MAX_UNITS = 256;

/* Only the first of an operation's launches can be running beside the route. */
DEVICE void follow_place(batch_part &part, const detours &elsewhere) {
    if (elsewhere.matrix == PLACED_GATE) await_inputs();
    take_place(part, load_settled(elsewhere.places + part.first), elsewhere.matrix);
}

template <typename Types>
__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS)
    vector_kernel(uint32_t early_bytes, detours elsewhere, const batch work) {
    fetch_arguments(early_bytes, elsewhere, work);
    __shared__ typename Types::template input<Types::BANKED ? BANKED_MAX_UNITS : MAX_UNITS> staged;
    [[maybe_unused]] __shared__ lookup_tables tables;
    place at = find_place(work);
    bool is_guest = elsewhere.guest_x && at.part.first_block == 0;
    if (!PREFETCHES_BY_LOADING) Types::template fill<THREADS>(at.part.type, tables);
    if (elsewhere.places && !is_guest) follow_place(at.part, elsewhere);
    share mine = find_share(at);
    prefetch_share(mine, at.part.row_bytes, early_bytes);
    bool quantised = Types::ALL_QUANTISED || is_quantised(at.part.type);

    if (work.uses) await_inputs();
    uint32_t use = use_of(work, at.part, 0);
    const float *x =
        is_guest ? elsewhere.guest_x : work.x + (size_t)stretch_of(work, at, use) * work.cols;
    await_inputs();
    uint32_t touched = stage_input(x, work.cols / OCTET_VALUES, quantised, staged, mine,
                                   at.part.row_bytes, early_bytes);
    if (PREFETCHES_BY_LOADING) Types::template fill<THREADS>(at.part.type, tables);
    __syncthreads();
    keep_load(touched);

    float sum = 0;
    Types::with(at.part.type, [&](auto type) {
        sum = multiply_share<decltype(type)>(mine, work.cols, staged, tables);
    });
    finish_share(work, at, mine, use, sum);
}

uint32_t rows_in_task(const batch_part &part) {
    return part.up ? 2 : part.task_rows;
}

/* Roughly its time, counted in bytes read. A weight costs two more, or four against floats. */
size_t task_cost(const batch &work, const batch_part &part, bool is_urgent) {
    size_t row = part.row_bytes + (size_t)work.cols * (layout_of(part.type).quantised ? 2 : 4);
    return rows_in_task(part) * row * (is_urgent ? URGENCY : 1);
}

template <bool PALETTE>
auto kernel_for(const batch &work) {
    if (work.cols <= BANKED_MAX_UNITS * UNIT_VALUES) {
        if (has_only(work, TYPE_IQ2_XXS)) return vector_kernel<banked_type<banked_iq2_xxs_weights>>;
        if (has_only(work, TYPE_IQ3_XXS)) return vector_kernel<banked_type<banked_iq3_xxs_weights>>;
        if (has_only(work, TYPE_IQ3_S)) return vector_kernel<banked_type<banked_iq3_s_weights>>;
    }
    if (has_only(work, TYPE_Q4_K)) return vector_kernel<only_q4_k>;
    if (has_only(work, TYPE_Q8_0, TYPE_Q2_K)) return vector_kernel<commonest_types>;
    return vector_kernel<many_types<PALETTE>>;
}

/* Multiplies the parts in a PALETTE format, or the others. */
template <bool PALETTE>
device_fault multiply_some(const queue &on, const batch &all, detours elsewhere) {
    batch work = all;
    work.count = 0;
    for (uint32_t i = 0; i < all.count; i++)
        if (layout_of(all.parts[i].type).palette == PALETTE)
            work.parts[work.count++] = all.parts[i];
    if (work.count == 0) return nullptr;
    if (layout_of(all.parts[0].type).palette != PALETTE) elsewhere.guest_x = nullptr;
    uint32_t blocks = deal_tasks(on, work, RESIDENT_BLOCKS, 0, 0);
    return launch(on, kernel_for<PALETTE>(work), blocks, THREADS, early_bytes(on, work), elsewhere,
                  work);
}

} // namespace

uint32_t vector_block::deal_tasks(const queue &on, batch &work, uint32_t resident, uint32_t others,
                                  uint32_t urgent) {
    constexpr uint32_t MOST_TASKS = WARPS * WARP_TASKS;
    uint32_t tasks = 0;
    size_t costs[EXPERTS_MAX_JOBS], bytes = 0, cost = 0, least = SIZE_MAX, greatest = 0;
    for (uint32_t i = 0; i < work.count; i++) {
        batch_part &part = work.parts[i];
        /* One row of floats is as much to read as two of bytes. */
        if (!layout_of(part.type).quantised) part.task_rows = 1;
        size_t own = (size_t)tasks_of(part) * work.groups;
        size_t each = costs[i] = task_cost(work, part, i < urgent);
        tasks += own;
        bytes += own * rows_in_task(part) * part.row_bytes;
        cost += own * each;
        least = std::min(least, each);
        greatest = std::max(greatest, each);
    }
    /* Every processor gets the same number of blocks, and if it can, all at once. Only filling
     * every place makes sure of that, since a block that starts early takes any that is free. */
    bool slight = tasks <= on.processors * WARPS && bytes < on.processors * SLIGHT_BYTES;
    uint32_t room = on.processors * (slight ? 1 : resident);
    room *= divide_up(tasks, room * MOST_TASKS);
    if (room > 2 * others) room -= others;
    /* A block's cost rises by a task of the cheapest part, until the blocks fit. */
    for (size_t budget = (cost + room * least - 1) / (room * least) * least;; budget += least) {
        uint32_t blocks = assign_blocks(work, [&](const batch_part &part) {
            size_t each = costs[&part - work.parts];
            return divide_up(tasks_of(part),
                             std::clamp<size_t>((budget + each / 2) / each, 1, MOST_TASKS));
        });
        if (blocks <= room || work.count * work.groups > room / 2 ||
            budget >= MOST_TASKS * greatest)
            return blocks;
    }
}

uint32_t vector_block::early_bytes(const queue &on, const batch &work) {
    uint32_t warps = 0;
    for (const batch_part *part = work.parts; part < work.parts + work.count; part++)
        warps += std::min(tasks_of(*part), part->group_blocks * WARPS) * work.groups;
    return on.processors * EARLY_BYTES / std::max(warps, 1u);
}

bool suits_vector_kernel(const batch &work) {
    for (uint32_t i = 0; i < work.count; i++) {
        const batch_part &part = work.parts[i];
        weight_layout layout = layout_of(part.type);
        if (layout.best_align == 0) return false;
        uint32_t max_cols = layout.quantised ? MAX_UNITS * UNIT_VALUES : MAX_OCTETS * OCTET_VALUES;
        bool aligned = ((uintptr_t)part.weights | (uintptr_t)part.up) % layout.best_align == 0;
        if (part.count != 1 || work.cols > max_cols || !aligned) return false;
    }
    return true;
}

device_fault multiply_vectors(const queue &on, batch &work, detours elsewhere) {
    TRY(multiply_some<false>(on, work, elsewhere));
    return multiply_some<true>(on, work, elsewhere);
}
