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

/* Those that files have outside their experts. Each costs time to compile. */
#define FUSED_TYPES(ROW)                                                                           \
    ROW(TYPE_F32, f32_weights)                                                                     \
    ROW(TYPE_F16, f16_weights)                                                                     \
    ROW(TYPE_BF16, bf16_weights)                                                                   \
    ROW(TYPE_Q8_0, q8_0_weights)                                                                   \
    ROW(TYPE_Q4_K, q4_k_weights)                                                                   \
    ROW(TYPE_Q5_K, q5_k_weights)                                                                   \
    ROW(TYPE_Q6_K, q6_k_weights)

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
    octet x = make_input(with);
    const route_op &route = with.routes[0];
    if (threadIdx.x * OCTET_VALUES < work.cols) {
        write_octet(const_cast<float *>(work.x), threadIdx.x, x);
        if (route.beside.count > 0) write_octet(route.beside.to, threadIdx.x, x);
    }
    if (route.moved) tell_host(route.moved);
}

/* ---- After them ---- */

/* A block's rows are a strip of the streams. The warps that have no task do its merge, a thread for
 * each quad of each sum, and load all but y while the others multiply. */
struct strip_merge {
    static constexpr uint32_t TASKS = v4_mix::STRIP_COLS / 2, QUADS = v4_mix::STRIP_COLS / 4;
    static constexpr uint32_t FIRST_THREAD = TASKS * WARP;
    static constexpr uint32_t END_THREAD =
        FIRST_THREAD + divide_up(V4_MIX_SUMS * QUADS, WARP) * WARP;

    v4_mix::awaiting_y streams;
    v4_mix::stream_quads weights;

    DEVICE bool takes_part() {
        return threadIdx.x >= FIRST_THREAD && threadIdx.x < END_THREAD;
    }
    DEVICE uint32_t sum() {
        return (threadIdx.x - FIRST_THREAD) / QUADS;
    }
    DEVICE uint32_t column() {
        return blockIdx.x * v4_mix::STRIP_COLS + threadIdx.x % QUADS * 4;
    }

    __device__ __forceinline__ void load(const v4_mix_op &op) {
        streams = v4_mix::old_streams(op, 0, column()).carry();
        uint32_t product = sum() - 1;
        weights = op.fn.type == TYPE_F16    ? v4_mix::load_fn<TYPE_F16>(op, product, column())
                  : op.fn.type == TYPE_BF16 ? v4_mix::load_fn<TYPE_BF16>(op, product, column())
                                            : v4_mix::load_fn<TYPE_F32>(op, product, column());
    }

    /* `y` is the strip's. */
    __device__ __forceinline__ void finish(const fusion &with, const float *y) {
        v4_mix::stream_quads merged = streams.with(load_quad(y + threadIdx.x % QUADS * 4));
        if (sum() == 0) {
            v4_mix::store_streams(with.mix, 0, column(), merged);
            weights = merged;
        }
        float total = v4_mix::piece_sum<v4_mix::STRIP_COLS>(weights, merged);
        if (threadIdx.x % QUADS == 0 && sum() < V4_MIX_SUMS)
            with.sums.of(0, sum())[blockIdx.x] = total;
    }
};

DEVICE void choose_all(const fusion &with) {
#pragma unroll 1
    for (uint32_t i = 0; i < with.route_count; i++) {
        route_op op = either(i == 0, with.routes[0], with.routes[1]);
        choose_experts<FUSED_MAX_EXPERTS>(op, 0, bias_of(op), THREADS);
        __syncthreads();
    }
}

/* ---- The kernel ---- */

DEVICE float multiply(const place &at, const share &mine, uint32_t cols, staged_input &staged) {
    __shared__ lookup_tables unused;
    switch (at.part.type) {
#define ROW(id, weights)                                                                           \
    case id:                                                                                       \
        static_assert(weights::TABLE_WORDS == 0);                                                  \
        return multiply_share<weights>(mine, cols, staged, unused);
        FUSED_TYPES(ROW)
#undef ROW
    default:
        return 0;
    }
}

DEVICE void run_products(const fusion &with, const batch &work, roles ends, uint32_t early_bytes,
                         uint32_t *counter) {
    __shared__ staged_input staged;
    alignas(16) __shared__ float y[v4_mix::STRIP_COLS];
    place at = find_place(work);
    share mine = find_share(at);
    bool routes = blockIdx.x < ends.routers, quantised = is_quantised(at.part.type);
    /* The host is waiting for a router. */
    if (routes) early_bytes = 2 * at.part.row_bytes;
    prefetch_share(mine, at.part.row_bytes, early_bytes);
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

    strip_merge merge = {};
    if (with.merges && strip_merge::takes_part()) {
        merge.load(with.mix);
    } else {
        float sum = multiply(at, mine, work.cols, staged);
        finish_share(work, at, mine, 0, sum);
        if (with.merges && threadIdx.x < strip_merge::FIRST_THREAD && threadIdx.x % WARP_TASKS == 0)
            y[threadIdx.x / WARP_TASKS] = sum;
    }
    if (with.merges) {
        __syncthreads();
        if (strip_merge::takes_part()) merge.finish(with, y);
    } else if (routes && arrives_last(counter, ends.routers)) {
        choose_all(with);
    }
}

__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS)
    fused_kernel(roles ends, uint32_t early_bytes, uint32_t *counter, const fusion with,
                 const batch work) {
    fetch_arguments(ends, early_bytes, counter, with, work);
    if (blockIdx.x < ends.products) return run_products(with, work, ends, early_bytes, counter);
    if (blockIdx.x < ends.input_writer) return write_input(with, work);
    if (blockIdx.x < ends.gate_writer) return v4_mix::write_gates(with.mix, with.sums, 0, THREADS);
    /* The window has one block, and each compressor two. */
    uint32_t block = blockIdx.x - ends.gate_writer + 1;
    v4_store::store_row(with.store, block / 2, block > 1 ? block % 2 : 0, THREADS);
}

bool is_fused_type(tensor_type type) {
#define ROW(id, weights) type == (id) ||
    return FUSED_TYPES(ROW) false;
#undef ROW
}

} // namespace

bool suits_fused_kernel(const batch &work) {
    return std::all_of(work.parts, work.parts + work.count,
                       [](const batch_part &part) { return is_fused_type(part.type); }) &&
           suits_vector_kernel(work);
}

device_fault multiply_fused(const queue &on, batch &work, const fusion &with) {
    uint32_t writes_input = with.input != INPUT_READ;
    uint32_t writes_gates = with.input == INPUT_MIXED && with.mix.stage != V4_MIX_LAST;
    uint32_t stores = with.store.tokens ? 1 + 2 * with.store.compressor_count : 0;
    uint32_t others = writes_input + writes_gates + stores;
    uint32_t blocks =
        with.merges
            ? assign_blocks(work,
                            [](const batch_part &part) { return part.rows / v4_mix::STRIP_COLS; })
            : deal_tasks(on, work, others);
    roles ends = {with.route_count ? work.end_blocks[with.router_parts - 1] : 0, blocks,
                  blocks + writes_input, blocks + writes_input + writes_gates};
    return launch(on, fused_kernel, blocks + others, THREADS, ends, early_bytes(on, work),
                  on.counters, with, work);
}
