/* DeepSeek V4's indexer, which picks the compressed rows worth attending to. */
#include "kernels/cpu/deepseek4_rows.h"
#include "kernels/cpu/operations.h"

enum { TASK_ROWS = 64 };

/* The tokens from `first` on, whose ranks are in scratch. */
struct index_tile {
    const struct v4_index_op *op;
    const struct cpu_kernels *kernels;
    uint32_t *ranks; /* [tokens][most_rows] */
    uint32_t first, tokens, most_rows;
};

static uint32_t rows_seen(const struct v4_index_op *op, uint32_t token) {
    return (op->position + token + 1) / op->ratio;
}

static float *queries_of(const struct v4_index_op *op, size_t token) {
    return op->q + token * op->heads * op->rows.size;
}

/* A query is rounded as a row is: by being stored as one. */
static void prepare_queries(void *context, uint32_t token) {
    const struct v4_index_op *op = context;
    float stored[V4_MAX_INDEX_SIZE];
    struct v4_rows one_row = op->rows;
    one_row.data = stored;
    struct v4_rotation rotation;
    v4_rotation_at(&rotation, &op->rows, op->frequencies, op->position + token);
    float *query = queries_of(op, token);
    for (uint32_t head = 0; head < op->heads; head++, query += op->rows.size) {
        v4_rotate(&rotation, V4_FORWARD, query);
        v4_store_row(&one_row, 0, query);
        v4_load_row(&one_row, 0, query);
    }
}

static float score_row(const struct index_tile *tile, size_t token, uint32_t row) {
    const struct v4_index_op *op = tile->op;
    float key[V4_MAX_INDEX_SIZE], dots[V4_MAX_INDEX_HEADS], score = 0;
    v4_load_row(&op->rows, row, key);
    struct cache_rows queries = {.data = queries_of(op, token),
                                 .stride = op->rows.size * sizeof(float),
                                 .type = TYPE_F32,
                                 .count = op->heads,
                                 .size = op->rows.size};
    tile->kernels->score(&queries, key, dots);
    for (uint32_t h = 0; h < op->heads; h++)
        score +=
            (op->weights ? op->weights[token * op->heads + h] : 1) * (dots[h] > 0 ? dots[h] : 0);
    return score;
}

static void rank_rows(void *context, uint32_t index) {
    const struct index_tile *tile = context;
    uint32_t token = index % tile->tokens, first = index / tile->tokens * TASK_ROWS;
    uint32_t *ranks = tile->ranks + (size_t)token * tile->most_rows;
    uint32_t seen = rows_seen(tile->op, tile->first + token);
    for (uint32_t row = first; row < first + TASK_ROWS && row < seen; row++)
        ranks[row] = v4_score_rank(score_row(tile, tile->first + token, row));
}

static uint32_t count_above(const uint32_t *ranks, uint32_t count, uint32_t floor) {
    uint32_t above = 0;
    for (uint32_t i = 0; i < count; i++) above += ranks[i] > floor;
    return above;
}

/* The k-th highest rank, found a bit at a time; zero if there are fewer. */
static uint32_t kth_highest(const uint32_t *ranks, uint32_t count, uint32_t k) {
    uint32_t rank = 0;
    for (uint32_t bit = 1u << 31; bit; bit >>= 1)
        if (count_above(ranks, count, (rank | bit) - 1) >= k) rank |= bit;
    return rank;
}

static void choose_rows(void *context, uint32_t token) {
    const struct index_tile *tile = context;
    const struct v4_index_op *op = tile->op;
    const uint32_t *ranks = tile->ranks + (size_t)token * tile->most_rows;
    uint32_t *chosen = op->chosen + (size_t)(tile->first + token) * op->top_k;
    uint32_t seen = rows_seen(op, tile->first + token);
    uint32_t lowest = kth_highest(ranks, seen, op->top_k);
    uint32_t ties = op->top_k - count_above(ranks, seen, lowest);
    for (uint32_t row = 0; row < seen; row++) {
        if (ranks[row] < lowest || (ranks[row] == lowest && ties == 0)) continue;
        ties -= ranks[row] == lowest;
        *chosen++ = row;
    }
}

static void bar_groups(void *context, uint32_t token) {
    const struct index_tile *tile = context;
    const struct v4_candidates *candidates = &tile->op->candidates;
    uint32_t seen = rows_seen(tile->op, tile->first + token);
    for (uint32_t group = 0; group * candidates->size < seen; group++)
        v4_bar_group(candidates, tile->first + token, tile->ranks + (size_t)token * tile->most_rows,
                     seen, group);
}

/* Once the rows are chosen, so the groups' ranks can take their place. */
static void name_groups(void *context, uint32_t token) {
    struct index_tile tile = *(const struct index_tile *)context;
    const struct v4_candidates *candidates = &tile.op->candidates;
    uint32_t *ranks = tile.ranks + (size_t)token * tile.most_rows;
    uint32_t seen = rows_seen(tile.op, tile.first + token);
    for (uint32_t group = 0; group * candidates->size < seen; group++)
        ranks[group] = v4_group_rank(candidates, ranks, seen, group);
    struct v4_index_op groups = v4_choice_of_groups(tile.op);
    tile.op = &groups;
    choose_rows(&tile, token);
}

void cpu_v4_index(struct pool *pool, const struct cpu_kernels *kernels, const struct op *op) {
    const struct v4_index_op *index = &op->v4_index;
    pool_run(pool, index->tokens, prepare_queries, (void *)index);
    struct index_tile tile = {.op = index, .kernels = kernels, .ranks = op->scratch};
    for (; tile.first < index->tokens; tile.first += tile.tokens) {
        tile.tokens = task_items(index->tokens, tile.first, V4_INDEX_TILE);
        tile.most_rows = rows_seen(index, tile.first + tile.tokens - 1);
        pool_run(pool, tile.tokens * tasks_for(tile.most_rows, TASK_ROWS), rank_rows, &tile);
        if (index->candidates.count > 0 && !index->candidates.are_named)
            pool_run(pool, tile.tokens, bar_groups, &tile);
        pool_run(pool, tile.tokens, choose_rows, &tile);
        if (index->candidates.are_named) pool_run(pool, tile.tokens, name_groups, &tile);
    }
}
