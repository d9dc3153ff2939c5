/* The rows kernel for dense weights, with the small operations around it in the same launch.
 * fusion.h lists them. Each has the bits that it has alone. */
#include "kernels/gpu/deepseek4_store.h"
#include "kernels/gpu/fusion.h"
#include "kernels/gpu/primitives/arrival.h"
#include "kernels/gpu/route.h"
#include "kernels/gpu/rows_block.h"

using namespace rows_block;

namespace {

static_assert(THREADS == FUSED_MAX_EXPERTS);

/* Where each kind of block ends, in the grid's order. The compressors' come last. */
struct roles {
    uint32_t routers, products; /* the first are among the second */
    uint32_t movers, gate_writers, window_writers;
};

union workspace {
    staged_tile<fused_types> staged;
    route_workspace<FUSED_MAX_EXPERTS> routing;
};

/* Each token has whole warps, as in the norm's own kernel. This awaits the inputs. */
DEVICE void stage_normed(const rms_norm_op &op, const share &mine, bool quantised, bool writes,
                         workspace &shared) {
    constexpr uint32_t TURNS = FUSED_NORM_WARPS / WARPS;
    __shared__ float squares[FUSED_NORM_WARPS];
    uint32_t lane = threadIdx.x % WARP, octets = op.cols / OCTET_VALUES;
    uint32_t warps = divide_up(octets, WARP), nths[TURNS], indices[TURNS], tokens[TURNS];
    octet weights[TURNS], x[TURNS];
#pragma unroll
    for (uint32_t i = 0; i < TURNS; i++) {
        uint32_t warp = i * WARPS + threadIdx.x / WARP;
        nths[i] = warp / warps;
        indices[i] = warp % warps * WARP + lane;
        tokens[i] = shuffle(mine.use, nths[i]);
        weights[i] = norm_weights(op.weight, indices[i], op.cols);
    }
    await_inputs();
#pragma unroll
    for (uint32_t i = 0; i < TURNS; i++)
        x[i] = octet_within(op.x + (size_t)tokens[i] * op.cols, indices[i], op.cols);
#pragma unroll
    for (uint32_t i = 0; i < TURNS; i++) {
        float sum = lanes_sum(add_squares(0.0f, x[i]));
        if (lane == 0) squares[i * WARPS + threadIdx.x / WARP] = sum;
    }
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < TURNS; i++) {
        if (nths[i] >= mine.uses) break;
        float sum = lanes_sum(lane < warps ? squares[nths[i] * warps + lane] : 0.0f);
        octet normed = normalised(x[i], inverse_rms(sum, op.cols, op.epsilon), weights[i]);
        bool wanted = indices[i] < octets;
        stage_octet(normed, nths[i] * octets + indices[i], wanted, quantised, shared.staged);
        if (writes && wanted) write_octet(op.out + (size_t)tokens[i] * op.cols, indices[i], normed);
    }
}

/* The host is waiting for the first route. */
DEVICE void choose_all(const fusion &with, const share &mine, workspace &shared) {
#pragma unroll 1
    for (uint32_t i = 0; i < with.route_count * mine.uses; i++) {
        const route_op &op = either(i < mine.uses, with.routes[0], with.routes[1]);
        choose_experts(op, uniform(mine.use) + i % mine.uses, bias_of(op), THREADS, shared.routing);
        __syncthreads();
    }
}

/* The routers have the same tiles. The last block to finish one makes its tokens' choices. */
DEVICE void run_products(const fusion &with, const batch &work, roles ends, uint32_t *counters) {
    __shared__ workspace shared;
    [[maybe_unused]] __shared__ lookup_tables unused;
    place at = find_place(work);
    bool quantised = is_quantised(at.part.type);
    uint32_t most_uses = tile_uses(at.part.type, quantised, work.cols, TILE_UNITS);
    share mine = find_share(at, most_uses);
    prefetch_first_tasks(at, mine);
    if (with.input == INPUT_NORMED) {
        stage_normed(with.norm, mine, quantised, at.part.first_block == 0 && mine.first_task == 0,
                     shared);
    } else {
        await_inputs();
        stage_inputs(work.x, work.cols, mine.uses, mine.use, quantised, shared.staged);
    }
    multiply_share<fused_types, false>(work, at, mine, shared.staged, unused);
    if (blockIdx.x < ends.routers &&
        arrives_last(counters + mine.tile, ends.routers / divide_up(work.inputs, most_uses)))
        choose_all(with, mine, shared);
}

/* A token's row of the input. */
DEVICE void send_to_host(const route_op &route, uint32_t token, uint32_t cols) {
    await_inputs();
    size_t start = (size_t)token * cols;
#pragma unroll 2
    for (uint32_t i = threadIdx.x * 4; route.beside.count > 0 && i < cols; i += THREADS * 4)
        store_quad(route.beside.to + start + i, load_quad(route.beside.from + start + i));
    if (route.moved) tell_host(route.moved + token);
}

__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS)
    fused_rows_kernel(roles ends, uint32_t *counters, const fusion with, const batch work) {
    fetch_arguments(ends, counters, with, work);
    if (blockIdx.x < ends.products) return run_products(with, work, ends, counters);
    if (blockIdx.x < ends.movers)
        return send_to_host(with.routes[0], blockIdx.x - ends.products, work.cols);
    if (blockIdx.x < ends.gate_writers)
        return v4_mix::write_gates(with.mix, with.sums, blockIdx.x - ends.movers, THREADS);
    uint32_t place = 0, index = blockIdx.x - ends.gate_writers;
    if (blockIdx.x >= ends.window_writers) {
        place = 1 + (blockIdx.x - ends.window_writers) % with.store.compressor_count;
        index = (blockIdx.x - ends.window_writers) / with.store.compressor_count;
    }
    v4_store::store_row<1>(with.store, place, index, THREADS);
}

/* The rows that any compressor finishes, or the two that may wait in its pools. */
uint32_t compressed_rows(const v4_store_op &store) {
    uint32_t rows = 2;
    for (uint32_t i = 0; i < store.compressor_count; i++)
        rows = std::max(rows, divide_up(store.tokens, store.compressors[i].ratio));
    return rows;
}

} // namespace

device_fault multiply_fused_rows(const queue &on, batch &work, const fusion &with) {
    const route_op &route = with.routes[0];
    uint32_t movers = route.beside.count > 0 || route.moved ? work.inputs : 0;
    uint32_t gate_writers = with.input == INPUT_MIXED ? work.inputs : 0;
    uint32_t others = movers + gate_writers + with.store.tokens +
                      with.store.compressor_count * compressed_rows(with.store);
    uint32_t places = on.processors * RESIDENT_BLOCKS,
             routers = with.route_count ? with.router_parts : 0;
    uint32_t blocks = deal_tasks(work, TILE_UNITS, places > 2 * others ? places - others : places);
    roles ends = {routers ? work.end_blocks[routers - 1] : 0, blocks, blocks + movers,
                  blocks + movers + gate_writers,
                  blocks + movers + gate_writers + with.store.tokens};
    return launch(on, fused_rows_kernel, blocks + others, THREADS, ends, on.counters, with, work);
}
