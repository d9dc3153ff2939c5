/* How the prompt kernels deal queries to blocks. A block's queries are a rectangle of tokens and
 * heads within one group, so they all read the same keys. */
#pragma once

#include "kernels/gpu/attention/problem.h"

/* A place in the block that has no query of its own repeats a neighbour's, and writes nothing.
 * Such places come last. */
struct query {
    uint32_t token, group, head;
    bool real;
};

struct rectangle {
    uint32_t tokens, heads;
};

template <uint32_t QUERIES, typename Problem>
static __host__ __device__ rectangle block_rectangle(const Problem &p) {
    uint32_t heads = p.sharing < QUERIES ? p.sharing : QUERIES;
    return {Problem::KEYS_ARE_PREFIXES ? QUERIES / heads : 1, heads};
}

/* (runs of tokens, sets of heads) */
template <uint32_t QUERIES, typename Problem>
static dim3 query_grid(const Problem &p) {
    rectangle block = block_rectangle<QUERIES>(p);
    return dim3(divide_up(p.tokens, block.tokens),
                p.heads / p.sharing * divide_up(p.sharing, block.heads));
}

/* The last tokens have most keys, so they go first. */
template <uint32_t QUERIES, typename Problem>
DEVICE query find_query(const Problem &p, uint32_t place) {
    rectangle block = block_rectangle<QUERIES>(p);
    uint32_t sets = divide_up(p.sharing, block.heads), group = blockIdx.y / sets;
    uint32_t first = ((p.tokens - 1) / block.tokens - blockIdx.x) * block.tokens;
    uint32_t token = first + place / block.heads, end = min(first + block.tokens, p.tokens);
    uint32_t member = blockIdx.y % sets * block.heads + place % block.heads;
    return {min(token, end - 1), group, group * p.sharing + min(member, p.sharing - 1),
            token < end && member < p.sharing};
}

/* sum * inverse_total. Masked keys add zeros of either sign, which decide whether a sum of -0 stays
 * so. Here it becomes +0 in any company. */
DEVICE float normalised(float sum, float inverse_total) {
    return fmaf(sum, inverse_total, 0.0f);
}

DEVICE float4 normalised(float4 sums, float inverse_total) {
    return add_scaled(zero_quad(), inverse_total, sums);
}

/* By a whole warp, in place. */
template <typename Problem>
DEVICE void prepare_query(const Problem &p, query mine) {
    float *q = p.q + head_index(p, mine.token, mine.head) * p.size, squares = 0.0f;
    uint32_t first = threadIdx.x % WARP * 4;
#pragma unroll 4
    for (uint32_t column = first; column < p.size; column += WARP * 4)
        squares = add_dot(squares, load_quad(q + column), load_quad(q + column));
    squares = lanes_sum(squares);
    for (uint32_t column = first; column < p.size; column += WARP * 4)
        store_quad(q + column, p.prepared(load_quad(q + column), squares, mine.token, column));
}

/* Fills `places`, in shared memory, and awaits the inputs. A barrier must follow before the
 * queries' values are read. */
template <uint32_t THREADS, uint32_t QUERIES, typename Problem>
DEVICE void start_queries(const Problem &p, query (&places)[QUERIES]) {
    if (threadIdx.x < QUERIES) places[threadIdx.x] = find_query<QUERIES>(p, threadIdx.x);
    await_inputs();
    __syncthreads();
    if constexpr (Problem::PREPARES_QUERIES)
        for (uint32_t place = threadIdx.x / WARP; place < QUERIES; place += THREADS / WARP)
            if (places[place].real) prepare_query(p, places[place]);
}
