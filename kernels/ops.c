#include "kernels/ops.h"

#include "kernels/delta_net_math.h"
#include "kernels/peak_math.h"
#include "kernels/rounded_tile.h"

/* Room for a backend to align and pad the arrays that it keeps in scratch. */
enum { SCRATCH_SLACK = 4096 };

/* Activations rounded to int8 with their scales and sums, or to halves with a scale for each row.
 * The CPU pads each row to whole tiles, and a GPU to 256 halves. */
static size_t rounded_bytes(size_t rows, size_t cols) {
    size_t tiled = (cols + TILE_VALUES - 1) / TILE_VALUES * sizeof(struct rounded_tile);
    size_t halves = (cols + 255) / 256 * 256 * sizeof(uint16_t) + sizeof(float);
    return rows * (halves > tiled ? halves : tiled) + SCRATCH_SLACK;
}

static size_t experts_scratch_bytes(const struct experts_op *op) {
    size_t uses = (size_t)op->tokens * op->top_k;
    return rounded_bytes(op->tokens, op->width) + uses * op->hidden * sizeof(float) +
           rounded_bytes(uses, op->hidden);
}

static size_t at_most(size_t value, size_t limit) {
    return value < limit ? value : limit;
}

/* A tile of scores, each token's padded to 64 rows, and as much again for its groups'. */
static size_t v4_index_scratch_bytes(const struct v4_index_op *op) {
    size_t rows = ((size_t)op->position + op->tokens) / op->ratio + 64;
    if (op->candidates.count > 0) rows *= 2;
    return at_most(op->tokens, V4_INDEX_TILE) * rows * sizeof(float) + SCRATCH_SLACK;
}

/* Each split's sum, with room for its peak and total. */
static size_t split_bytes(size_t tokens, size_t heads, size_t splits, size_t head_size) {
    return at_most(tokens, DECODE_MAX_TOKENS) * heads * splits * (head_size + 4) * sizeof(float);
}

static size_t v4_mix_scratch_bytes(const struct v4_mix_op *op) {
    size_t slices = (op->width + V4_MIX_SLICE - 1) / V4_MIX_SLICE;
    size_t pieces = op->tokens > V4_MIX_STRIPS ? op->tokens : V4_MIX_STRIPS;
    return pieces * slices * V4_MIX_SUMS * sizeof(float);
}

size_t op_scratch_bytes(const struct op *op) {
    switch (op->kind) {
    case OP_MATMUL:
        return rounded_bytes((size_t)op->matmul.tokens * op->matmul.groups,
                             op->matmul.products[0].weights.cols);
    case OP_EXPERTS:
        return experts_scratch_bytes(&op->experts);
    case OP_ATTENTION:
        return split_bytes(op->attention.tokens, op->attention.heads, ATTENTION_SPLITS,
                           op->attention.cache.head_size);
    case OP_DELTA_NET:
        return delta_scratch_bytes(&op->delta_net);
    case OP_V4_MIX:
        return v4_mix_scratch_bytes(&op->v4_mix);
    case OP_V4_INDEX:
        return v4_index_scratch_bytes(&op->v4_index);
    case OP_V4_ATTENTION:
        return split_bytes(op->v4_attention.tokens, op->v4_attention.heads, V4_ATTENTION_SPLITS,
                           op->v4_attention.window.size);
    case OP_PEAK:
        return (op->peak.count / PEAK_SLICE + 1) * sizeof(struct slice_peak);
    default:
        return 0;
    }
}
