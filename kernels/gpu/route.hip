/* The two ends of a mixture: choosing experts, and summing what they give. */
#include "kernels/gpu/combine.h"
#include "kernels/gpu/move.h"
#include "kernels/gpu/primitives/arrival.h"
#include "kernels/gpu/route.h"

namespace {

constexpr uint32_t COMBINE_THREADS = 128;
/* Enough to move a usual row in two rounds. */
constexpr uint32_t MOVE_THREADS = 512;

/* A block for each token, with a thread for each expert. As many again make the move. */
__global__ void __launch_bounds__(ROUTE_MAX_EXPERTS)
    route_kernel(route_op op, uint32_t threads, uint32_t move_rounds) {
    fetch_arguments(op, threads, move_rounds);
    __shared__ route_workspace<ROUTE_MAX_EXPERTS> shared;
    float bias = bias_of(op);
    await_inputs();
    if (blockIdx.x < op.tokens) return choose_experts(op, blockIdx.x, bias, threads, shared);
    uint32_t share = blockIdx.x - op.tokens;
#pragma unroll 1
    for (uint32_t round = 0; round < move_rounds; round++)
        move_share(op.beside, share * move_rounds + round, threads);
    if (op.moved) tell_host(op.moved + share);
}

/* A thread for each quad of the output. */
__global__ void __launch_bounds__(COMBINE_THREADS) combine_kernel(combine_op op) {
    fetch_arguments(op);
    await_inputs();
    uint32_t token = blockIdx.x, column = (blockIdx.y * COMBINE_THREADS + threadIdx.x) * 4;
    if (column >= op.width) return;
    store_quad(op.out + (size_t)token * op.width + column, combined(op, token, column));
}

} // namespace

device_fault launch_route(const queue &on, const op &work) {
    const route_op &route = work.route;
    if (route.tokens == 0) return nullptr;
    bool moves = route.beside.count > 0 || route.moved;
    uint32_t threads = std::max(divide_up(route.experts, WARP) * WARP, moves ? MOVE_THREADS : 0);
    uint32_t rounds = divide_up(move_blocks(route.beside, threads), route.tokens);
    return launch(on, route_kernel, route.tokens * (1 + moves), threads, route, threads, rounds);
}

device_fault launch_combine(const queue &on, const op &work) {
    dim3 grid(work.combine.tokens, divide_up(work.combine.width, COMBINE_THREADS * 4));
    return launch(on, combine_kernel, grid, COMBINE_THREADS, work.combine);
}
