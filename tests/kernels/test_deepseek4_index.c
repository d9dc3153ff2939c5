/* The indexer's choice of rows, against float64. */
#include "tests/kernels/deepseek4_cases.h"

#include <string.h>

enum { RATIO = 4 };

/* Scores are some tens, and sums of thousands of terms. */
static const double TOLERANCE = 1e-3;

struct shape {
    uint32_t tokens, position, heads, size, rotary, top_k;
};

static const struct shape SHAPES[] = {
    {3, 2050, 64, 128, 64, 512},          /* as published, where it first drops a row */
    {V4_INDEX_TILE + 9, 0, 5, 32, 32, 7}, /* from no rows at all, over two tiles */
    {18, 700, 64, 128, 64, 50},           {11, 1001, 24, 64, 32, 1}, {1, 20000, 3, 64, 64, 1500},
};

static uint32_t rows_seen(const struct v4_index_op *op, size_t token) {
    return (op->position + token + 1) / RATIO;
}

static struct v4_index_op random_index(struct shape shape, bool rounded) {
    release_buffers();
    describe_case("%u tokens at %u, %u heads of %u, top %u, rounded %d", shape.tokens,
                  shape.position, shape.heads, shape.size, shape.top_k, rounded);
    uint32_t rows = (shape.position + shape.tokens) / RATIO;
    struct v4_index_op op = {.q = random_floats((size_t)shape.tokens * shape.heads * shape.size, 1),
                             .weights = random_floats((size_t)shape.tokens * shape.heads, 1),
                             .frequencies = v4_test_frequencies(shape.rotary),
                             .rows = v4_new_rows(rounded ? V4_ROWS_FP4 : V4_ROWS_FLOAT, shape.size,
                                                 shape.rotary, rows + 1),
                             .tokens = shape.tokens,
                             .position = shape.position,
                             .heads = shape.heads,
                             .ratio = RATIO,
                             .top_k = shape.top_k};
    v4_fill_rows(&op.rows, 0, rows);
    return op;
}

static const uint32_t *run_index(struct v4_index_op op, size_t first, uint32_t count) {
    enum arithmetic arithmetic = v4_arithmetic(op.rows.format, op.tokens);
    size_t queries = (size_t)op.heads * op.rows.size;
    op.tokens = count;
    op.position += first;
    op.q = output_from(op.q + first * queries, count * queries * sizeof(float));
    op.weights = output_from(op.weights + first * op.heads, sizeof(float) * count * op.heads);
    op.chosen = new_output(sizeof(uint32_t) * count * op.top_k);
    run_tested(&(struct op){.kind = OP_V4_INDEX, .arithmetic = arithmetic, .v4_index = op});
    return op.chosen;
}

static void exact_query(const struct v4_index_op *op, size_t token, size_t head, float *query) {
    double x[V4_MAX_INDEX_SIZE];
    float stored[V4_MAX_INDEX_SIZE];
    struct v4_rows one_row = op->rows;
    one_row.data = stored;
    for (size_t i = 0; i < one_row.size; i++)
        x[i] = op->q[(token * op->heads + head) * one_row.size + i];
    v4_exact_rotate(x, &one_row, op->frequencies, (int64_t)(op->position + token));
    for (size_t i = 0; i < one_row.size; i++) query[i] = (float)x[i];
    v4_store_row(&one_row, 0, query);
    v4_load_row(&one_row, 0, query);
}

static double exact_score(const struct v4_index_op *op, size_t token,
                          float queries[][V4_MAX_INDEX_SIZE], uint32_t row) {
    float key[V4_MAX_INDEX_SIZE];
    v4_load_row(&op->rows, row, key);
    double score = 0;
    for (size_t h = 0; h < op->heads; h++) {
        double dot = 0;
        for (size_t i = 0; i < op->rows.size; i++) dot += (double)queries[h][i] * key[i];
        score += op->weights[token * op->heads + h] * fmax(dot, 0);
    }
    return score;
}

static void check_token(const struct v4_index_op *op, size_t token, const uint32_t *chosen) {
    static float queries[V4_MAX_INDEX_HEADS][V4_MAX_INDEX_SIZE];
    for (size_t h = 0; h < op->heads; h++) exact_query(op, token, h, queries[h]);
    uint32_t seen = rows_seen(op, token), kept = 0;
    double worst_kept = INFINITY, best_dropped = -INFINITY;
    for (uint32_t row = 0; row < seen; row++) {
        double score = exact_score(op, token, queries, row);
        if (kept < op->top_k && chosen[kept] == row) {
            worst_kept = fmin(worst_kept, score);
            kept++;
        } else {
            best_dropped = fmax(best_dropped, score);
        }
    }
    assert_near(kept, fmin(seen, op->top_k), 0, token);
    assert_near(fmax(best_dropped - worst_kept, 0), 0, TOLERANCE, token);
    assert_true(is_poisoned(chosen + kept, (op->top_k - kept) * sizeof *chosen));
}

static void the_best_rows_are_listed_in_order_at_any_step_size(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        struct v4_index_op op = random_index(SHAPES[i / 2], i % 2);
        const uint32_t *chosen = run_index(op, 0, op.tokens);
        for (size_t token = 0; token < op.tokens; token++)
            check_token(&op, token, chosen + token * op.top_k);
        size_t last = op.tokens - 1;
        assert_memory_equal(run_index(op, last, 1), chosen + last * op.top_k,
                            op.top_k * sizeof *chosen);
    }
}

/* Every row but the last is zero. */
static void the_lowest_rows_win_ties(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        struct v4_index_op op = random_index((struct shape){1, 9999, 16, 64, 32, 700}, variant & 1);
        uint32_t last = rows_seen(&op, 0) - 1, bytes = v4_row_bytes(&op.rows);
        bool last_wins = variant & 2;
        for (uint32_t row = 0; row < last; row++) memset(v4_row(&op.rows, row), 0, bytes);
        for (uint32_t h = 0; h < op.heads; h++) ((float *)op.weights)[h] = last_wins ? 1 : -1;
        const uint32_t *chosen = run_index(op, 0, 1);
        for (uint32_t i = 0; i < op.top_k; i++)
            assert_int_equal(chosen[i], last_wins && i == op.top_k - 1 ? last : i);
    }
}

static void scores_of_nan_still_give_rows_that_exist(void **state) {
    (void)state;
    struct v4_index_op op = random_index((struct shape){1, 400, 4, 32, 32, 9}, true);
    ((float *)op.weights)[2] = NAN;
    const uint32_t *chosen = run_index(op, 0, 1);
    for (uint32_t i = 0; i < op.top_k; i++) assert_int_equal(chosen[i], i);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TILE_TEST(the_best_rows_are_listed_in_order_at_any_step_size),
        KERNEL_TEST(the_lowest_rows_win_ties),
        KERNEL_TEST(scores_of_nan_still_give_rows_that_exist),
    };
    return RUN_KERNEL_TESTS(tests);
}
