/* What the attention kernels ask of an architecture. Its `Problem` extends attention_shape with:
 *
 *   format                    how rows are kept: fetch(row, column) starts loading eight values,
 *                             and expand(raw, column) gives them as a quad_pair; if FITS_HALVES,
 *                             halves(raw, column) gives them as a half_octet
 *   MAX_SPLITS                partial results that scratch holds for each head
 *   KEYS_ARE_VALUES           or else value_row(key_row) finds a key's value
 *   KEYS_ARE_PREFIXES         a token's keys are the first of the next token's
 *   PREPARES_QUERIES          prepared(quad, squares, token, column) changes a query before use:
 *                             it is query_factor(squares) times the quad after
 *                             turns(token, column), which reads only weights. finished() then
 *                             turns the result back
 *   key_count(token)          at least one
 *   key_row(token, group, k)  an address
 *   knows_rows()              whether key_row() reads no input
 *   prefetch_key(key_row)     sends for a key, and for its value
 *   sink(head)                a score without a value, or -INFINITY
 *   finished(quad, token, column)    the result's last step */
#pragma once

#include "kernels/gpu/primitives/collective.h"
#include "kernels/gpu/primitives/quads.h"

#include <type_traits>

struct attention_shape {
    float *q, *out; /* [tokens][heads][size]; q is written only if PREPARES_QUERIES */
    uint32_t tokens, heads, size;
    uint32_t sharing; /* consecutive heads, a group, that read the same keys */
    float scale;
};

DEVICE size_t head_index(const attention_shape &shape, uint32_t token, uint32_t head) {
    return (size_t)token * shape.heads + head;
}

/* Where a running maximum starts. Being finite, it never meets a masked score as inf - inf. */
#define LOWEST_SCORE (-0x1p127f)

struct quad_pair {
    float4 low, high;
};

struct float_format {
    using raw = quad_pair;

    __device__ raw fetch(const uint8_t *row, uint32_t column) const {
        const float *values = reinterpret_cast<const float *>(row) + column;
        return {load_quad(values), load_quad(values + 4)};
    }

    __device__ quad_pair expand(const raw &values, uint32_t) const {
        return values;
    }
};

template <typename Format>
constexpr bool FITS_HALVES = !std::is_same_v<Format, float_format>;
