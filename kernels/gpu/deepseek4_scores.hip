/* The scores of DeepSeek V4's indexer, on the matrix units. FP4 values are exact as halves.
 *
 * A block keeps 128 rows in shared memory, and passes the heads of several tokens by them. A warp
 * has 16 rows against all the heads, so it sums over heads by itself. */
#include "kernels/gpu/deepseek4_scores.h"

#include "kernels/gpu/tile/tile.h"
#include "kernels/gpu/weights/mxfp4.h"

namespace {

constexpr uint32_t THREADS = 256, ROWS = THREADS / WARP * TILE, RESIDENT_BLOCKS = 3;
constexpr uint32_t HEADS = V4_MAX_INDEX_HEADS, HEAD_TILES = HEADS / TILE, DEPTH = 64;
constexpr uint32_t PIECE_VALUES = 16, HEAD_PIECES = DEPTH / PIECE_VALUES;
constexpr uint32_t ROW_PIECES = V4_MAX_INDEX_SIZE / PIECE_VALUES;
static_assert(HEADS * HEAD_PIECES == THREADS);

struct workspace {
    staged_halves<ROWS, V4_MAX_INDEX_SIZE> rows;
    staged_halves<HEADS, DEPTH> heads;
    float weights[HEADS];
};

/* Sixteen values of a rounded row or head. Past its end they are zero. */
struct piece {
    uint2 codes;
    uint8_t scale;
};

DEVICE piece fetch_piece(const v4_rows &rows, const uint8_t *row, uint32_t column) {
    if (column >= rows.size) return {};
    return {*reinterpret_cast<const uint2 *>(row + column / 2),
            row[v4_scales_offset(&rows) + column / V4_FP4_GROUP]};
}

/* Leaves the values in another order, the same for rows and heads. */
DEVICE void store_piece(uint16_t *to, const piece &from) {
    /* MXFP4's codes are these, and its table holds them doubled. */
    uint4 doubled = make_uint4(mxfp4_word(0), mxfp4_word(4), mxfp4_word(8), mxfp4_word(12));
    float scale = v4_scale_value(from.scale) * 0.5f;
#pragma unroll
    for (uint32_t i = 0; i < 2; i++) {
        uint2 bytes = look_up_in_16(doubled, i ? from.codes.y : from.codes.x);
        store_halves(to + 8 * i, scale_codes(bytes.x, bytes.y, round_pair(scale, scale), 0));
    }
}

DEVICE void stage_rows(const v4_rows &rows, uint32_t first, uint32_t end, workspace &shared) {
    uint32_t column = threadIdx.x % ROW_PIECES * PIECE_VALUES;
#pragma unroll
    for (uint32_t pass = 0; pass < ROWS; pass += THREADS / ROW_PIECES) {
        uint32_t line = pass + threadIdx.x / ROW_PIECES;
        store_piece(&shared.rows.at[line][column],
                    fetch_piece(rows, v4_row(&rows, min(first + line, end - 1)), column));
    }
}

/* A thread's share of DEPTH columns of a token's heads. Heads that do not exist are zero. */
struct head_share {
    piece values;
    float weight;

    DEVICE uint32_t head() {
        return threadIdx.x / HEAD_PIECES;
    }

    DEVICE uint32_t offset() {
        return threadIdx.x % HEAD_PIECES * PIECE_VALUES;
    }

    DEVICE head_share fetch(const v4_index_op &op, uint32_t token, uint32_t column) {
        if (head() >= op.heads) return {};
        auto *row = reinterpret_cast<const uint8_t *>(find_head(op, token, head()));
        return {fetch_piece(op.rows, row, column + offset()),
                op.weights[(size_t)token * op.heads + head()]};
    }

    __device__ __forceinline__ void store(workspace &shared) const {
        store_piece(&shared.heads.at[head()][offset()], values);
        if (offset() == 0) shared.weights[head()] = weight;
    }
};

DEVICE void write_ranks(const tile (&dots)[1][HEAD_TILES], const workspace &shared, uint32_t *ranks,
                        uint32_t first_row, uint32_t end) {
    for_lane_rows<1>([&](uint32_t, uint32_t r) {
        float score = 0.0f;
        for_lane_columns<HEAD_TILES>([&](uint32_t n, uint32_t c) {
            score = fmaf(shared.weights[n * TILE + tile_column(c)],
                         fmaxf(dots[0][n].at[r][c], 0.0f), score);
        });
        score = row_sum(score);
        uint32_t row = first_row + tile_row(r);
        if (tile_column(0) == 0 && row < end) ranks[row] = v4_score_rank(score);
    });
}

/* The grid is (runs of rows, runs of tokens). */
__global__ void RESIDENT(THREADS, RESIDENT_BLOCKS)
    score_kernel(v4_index_op op, rank_tile to, uint32_t block_tokens, bool portable) {
    fetch_arguments(op, to, block_tokens, portable);
    __shared__ workspace shared;
    await_inputs();
    uint32_t begin = blockIdx.y * block_tokens, end = min(begin + block_tokens, to.tokens);
    uint32_t first_row = blockIdx.x * ROWS, visible = visible_rows(op, to.first_token + end - 1);
    if (first_row >= visible) return;
    stage_rows(op.rows, first_row, visible, shared);

    uint32_t line = warp_index() * TILE;
    head_share next = head_share::fetch(op, to.first_token + begin, 0);
    for (uint32_t t = begin; t < end; t++) {
        tile dots[1][HEAD_TILES] = {};
        for (uint32_t column = 0; column < op.rows.size; column += DEPTH) {
            __syncthreads(); /* the previous step's readers */
            next.store(shared);
            __syncthreads();
            bool last = column + DEPTH >= op.rows.size;
            next = head_share::fetch(op, to.first_token + min(t + last, end - 1),
                                     last ? 0 : column + DEPTH);
            if (first_row + line < visible)
                add_products<DEPTH>(dots, rows_of(shared.rows).from(line, column),
                                    rows_of(shared.heads), portable);
        }
        write_ranks(dots, shared, to.ranks + (size_t)t * to.stride, first_row + line, visible);
    }
}

} // namespace

device_fault score_by_matrices(const queue &on, const v4_index_op &op, const rank_tile &tile) {
    /* Enough runs of tokens to fill the card twice, or as many as still repay staging the rows. */
    uint32_t across = divide_up(tile.stride, ROWS), room = 2 * RESIDENT_BLOCKS * on.processors;
    uint32_t block_tokens = std::max(divide_up(tile.tokens, std::max(room / across, 1u)), 2u);
    return launch(on, score_kernel, dim3(across, divide_up(tile.tokens, block_tokens)), THREADS, op,
                  tile, block_tokens, on.portable_tiles);
}
