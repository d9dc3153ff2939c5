/* The vector kernel for dense weights, with the small operations around it in the same launch.
 * fusion.h lists them. Each has the bits that it has alone. */
#include "kernels/gpu/deepseek4_store.h"
#include "kernels/gpu/fusion.h"
#include "kernels/gpu/primitives/arrival.h"
#include "kernels/gpu/route.h"
#include "kernels/gpu/vector_block.h"

using namespace vector_block;

namespace {

static_assert(THREADS == NORM_THREADS && THREADS == FUSED_MAX_EXPERTS);

/* Where each kind of block ends, in the grid's order. The store's come last. */
struct roles {
    uint32_t routers, products; /* the first are among the second */
    uint32_t input_writer, gate_writer;
};

/* ---- Before the products ---- */

/* The thread's octet of the input. This awaits the inputs. */
DEVICE octet make_input(const fusion &with) {
    if (with.input == INPUT_MIXED)
        return v4_mix::input_octet<false>(with.mix, with.sums, 0, threadIdx.x, THREADS);
    const rms_norm_op &op = with.norm;
    octet weights = norm_weights(op.weight, threadIdx.x, op.cols);
    await_inputs();
    octet x = octet_within(op.x, threadIdx.x, op.cols);
    float squares = block_sum(add_squares(0.0f, x), THREADS);
    return normalised(x, inverse_rms(squares, op.cols, op.epsilon), weights);
}

/* For later launches, and for the host. */
DEVICE void write_input(const fusion &with, const batch &work) {
    const route_op &route = with.routes[0];
    if (with.input == INPUT_READ) {
        await_inputs();
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < work.cols / OCTET_VALUES; i += THREADS)
            write_octet(route.beside.to, i, read_octet(work.x, i));
    } else if (octet x = make_input(with); threadIdx.x * OCTET_VALUES < work.cols) {
        write_octet(const_cast<float *>(work.x), threadIdx.x, x);
        if (route.beside.count > 0) write_octet(route.beside.to, threadIdx.x, x);
    }
    if (route.moved) tell_host(route.moved);
}

/* ---- After them ---- */

/* The block's rows are a strip of y, a task for each warp, and `sum` is from multiply_share(). A
 * thread takes each quad of each of the strip's sums. */
DEVICE void merge_strip(const fusion &with, float sum) {
    constexpr uint32_t COLS = v4_mix::STRIP_COLS, QUADS = COLS / 4;
    static_assert(COLS == 2 * WARPS);
    alignas(16) __shared__ float y[COLS];
    if (threadIdx.x % WARP_TASKS == 0) y[threadIdx.x / WARP_TASKS] = sum;
    const v4_mix_op &op = with.mix;
    bool takes_part = threadIdx.x / WARP < divide_up(V4_MIX_SUMS * QUADS, WARP);
    uint32_t index = threadIdx.x / QUADS, within = threadIdx.x % QUADS * 4;
    uint32_t column = blockIdx.x * COLS + within;
    v4_mix::stream_quads weights = {};
    v4_mix::awaiting_y streams = {};
    if (takes_part) {
        v4_mix::old_streams old(op, 0, column);
        weights = op.fn.type == TYPE_F16    ? v4_mix::load_fn<TYPE_F16>(op, index - 1, column)
                  : op.fn.type == TYPE_BF16 ? v4_mix::load_fn<TYPE_BF16>(op, index - 1, column)
                                            : v4_mix::load_fn<TYPE_F32>(op, index - 1, column);
        streams = old.carry();
    }
    __syncthreads();
    if (!takes_part) return;
    v4_mix::stream_quads merged = streams.with(load_quad(y + within));
    if (index == 0) {
        v4_mix::store_streams(op, 0, column, merged);
        weights = merged;
    }
    float total = v4_mix::piece_sum<COLS>(weights, merged);
    if (within == 0 && index < V4_MIX_SUMS) with.sums.of(0, index)[blockIdx.x] = total;
}

/* Sends for the weights that the steps after the products will need. */
DEVICE void prefetch_for_later(const fusion &with) {
    if (PREFETCHES_BY_LOADING || threadIdx.x != THREADS - 1) return;
    const matrix &fn = with.mix.fn;
    const route_op &route = with.routes[0];
    if (with.merges) {
        uint32_t bytes =
            fn.rows * with.mix.count * v4_mix::STRIP_COLS * (fn.type == TYPE_F32 ? 4 : 2);
        prefetch((const uint8_t *)fn.data + (size_t)blockIdx.x * bytes, bytes);
    } else if (with.route_count && blockIdx.x == 0) {
        if (route.bias) prefetch((const uint8_t *)route.bias, route.experts * sizeof *route.bias);
        if (route.places)
            prefetch((const uint8_t *)route.places, route.experts * sizeof *route.places);
    }
}

DEVICE void choose_all(const fusion &with) {
    __shared__ route_workspace<FUSED_MAX_EXPERTS> shared;
#pragma unroll 1
    for (uint32_t i = 0; i < with.route_count; i++) {
        const route_op &op = either(i == 0, with.routes[0], with.routes[1]);
        choose_experts(op, 0, bias_of(op), THREADS, shared);
        __syncthreads();
    }
}

/* ---- The kernel ---- */

DEVICE void run_products(const fusion &with, const batch &work, roles ends, uint32_t early_bytes,
                         uint32_t *counter) {
    __shared__ staged_input staged;
    place at = find_place(work);
    share mine = find_share(at);
    bool routes = blockIdx.x < ends.routers, quantised = is_quantised(at.part.type);
    /* The host is waiting for a router. */
    if (routes) early_bytes = 2 * at.part.row_bytes;
    prefetch_share(mine, at.part.row_bytes, early_bytes);
    prefetch_for_later(with);
    uint32_t touched = 0, octets = work.cols / OCTET_VALUES;
    if (with.input == INPUT_READ) {
        await_inputs();
        touched =
            stage_input(work.x, octets, quantised, staged, mine, at.part.row_bytes, early_bytes);
    } else {
        touched = touch_share(mine, at.part.row_bytes, early_bytes);
        stage_octet(make_input(with), threadIdx.x, octets, quantised, staged);
    }
    __syncthreads();
    keep_load(touched);

    [[maybe_unused]] __shared__ lookup_tables unused;
    float sum = 0;
    fused_types::with(at.part.type, [&](auto type) {
        sum = multiply_share<decltype(type)>(mine, work.cols, staged, unused);
    });
    finish_share(work, at, mine, 0, sum);
    if (with.merges)
        merge_strip(with, sum);
    else if (routes && arrives_last(counter, ends.routers))
        choose_all(with);
}

template <uint32_t BLOCKS>
__global__ void RESIDENT(THREADS, BLOCKS)
    fused_kernel(roles ends, uint32_t early_bytes, uint32_t *counter, const fusion with,
                 const batch work) {
    fetch_arguments(ends, early_bytes, counter, with, work);
    if (blockIdx.x < ends.products) return run_products(with, work, ends, early_bytes, counter);
    if (blockIdx.x < ends.input_writer) return write_input(with, work);
    if (blockIdx.x < ends.gate_writer) return v4_mix::write_gates(with.mix, with.sums, 0, THREADS);
    /* The window has one block, and each compressor two. */
    uint32_t block = blockIdx.x - ends.gate_writer + 1;
    v4_store::store_row<1>(with.store, block / 2, block > 1 ? block % 2 : 0, THREADS);
}

} // namespace

device_fault multiply_fused(const queue &on, batch &work, const fusion &with) {
    uint32_t writes_input = with.input != INPUT_READ || with.routes[0].beside.count > 0;
    uint32_t writes_gates = with.input == INPUT_MIXED && with.mix.stage != V4_MIX_LAST;
    uint32_t stores = with.store.tokens ? 1 + 2 * with.store.compressor_count : 0;
    uint32_t others = writes_input + writes_gates + stores;
    /* A hyper-connection needs many registers, and each block of a processor would repeat its gate.
     */
    bool mixes = with.input == INPUT_MIXED || with.merges;
    /* NOLINTBEGIN(misc-redundant-expression): on a Radeon the two are the same */
    auto *kernel = mixes ? fused_kernel<UNLIMITED_BLOCKS> : fused_kernel<RESIDENT_BLOCKS>;
    uint32_t resident = mixes ? UNLIMITED_BLOCKS : RESIDENT_BLOCKS;
    /* NOLINTEND(misc-redundant-expression) */
    uint32_t blocks =
        with.merges
            ? assign_blocks(work,
                            [](const batch_part &part) { return part.rows / v4_mix::STRIP_COLS; })
            : deal_tasks(on, work, resident, others, with.route_count ? with.router_parts : 0);
    roles ends = {with.route_count ? work.end_blocks[with.router_parts - 1] : 0, blocks,
                  blocks + writes_input, blocks + writes_input + writes_gates};
    return launch(on, kernel, blocks + others, THREADS, ends, early_bytes(on, work), on.counters,
                  with, work);
}
