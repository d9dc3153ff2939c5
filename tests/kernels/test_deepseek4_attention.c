/* Attention over the window and compressed rows, against float64. */
#include "tests/kernels/deepseek4_cases.h"

/* Weighted means of values below 3, whose scores are sums of 512 terms. */
static const double TOLERANCE = 1e-5;
/* Matrix arithmetic may round the queries and the softmax's weights to halves. */
static const double HALF_TOLERANCE = 3 * 0x1p-11;

struct shape {
    uint32_t tokens, position, heads, size, rotary, span, ratio;
    uint32_t top_k; /* 0 for no list */
};

static const struct shape SHAPES[] = {
    {1, 2400, 64, 512, 64, 128, 4, 512}, {2, 131070, 4, 512, 64, 128, 128, 0},
    {9, 123, 8, 512, 64, 128, 128, 0},   {8, 0, 3, 96, 32, 5, 0, 0},
    {41, 0, 11, 128, 64, 21, 4, 6},      {5, 1000003, 2, 192, 64, 128, 0, 0},
    {9, 900, 40, 192, 64, 128, 4, 170},
};

/* Rising rows, scattered over those that each token sees. */
static const uint32_t *random_lists(struct shape shape) {
    uint32_t *lists = new_input(sizeof(uint32_t) * shape.tokens * shape.top_k);
    for (size_t token = 0; token < shape.tokens; token++) {
        uint32_t seen = (shape.position + token + 1) / shape.ratio, kept = 0;
        for (uint32_t row = 0; row < seen; row++)
            if (random_below(seen - row) < shape.top_k - kept)
                lists[token * shape.top_k + kept++] = row;
    }
    return lists;
}

static struct v4_attention_op random_attention(struct shape shape, bool rounded) {
    release_buffers();
    describe_case("%u tokens at %u, %u heads of %u, ratio %u, rounded %d", shape.tokens,
                  shape.position, shape.heads, shape.size, shape.ratio, rounded);
    enum v4_row_format format = rounded ? V4_ROWS_FP8 : V4_ROWS_FLOAT;
    struct v4_attention_op op = {
        .q = random_floats((size_t)shape.tokens * shape.heads * shape.size, 1),
        .sinks = random_floats(shape.heads, 6),
        .frequencies = v4_test_frequencies(shape.rotary),
        .chosen = shape.top_k ? random_lists(shape) : NULL,
        .window = v4_new_rows(format, shape.size, shape.rotary, shape.span + shape.tokens - 1),
        .tokens = shape.tokens,
        .position = shape.position,
        .heads = shape.heads,
        .span = shape.span,
        .ratio = shape.ratio,
        .top_k = shape.top_k,
        .epsilon = V4_TEST_EPSILON};
    uint32_t end = shape.position + shape.tokens;
    uint32_t filled = end < op.window.capacity ? end : op.window.capacity;
    v4_fill_rows(&op.window, end - filled, filled);
    if (shape.ratio) {
        op.compressed = v4_new_rows(format, shape.size, shape.rotary, end / shape.ratio + 1);
        v4_fill_rows(&op.compressed, 0, end / shape.ratio);
    }
    return op;
}

static size_t token_values(const struct v4_attention_op *op) {
    return (size_t)op->heads * op->window.size;
}

static const float *run_under(enum arithmetic arithmetic, struct v4_attention_op op, size_t first,
                              uint32_t count) {
    op.tokens = count;
    op.position += first;
    op.q = output_from(op.q + first * token_values(&op), count * token_values(&op) * sizeof(float));
    if (op.chosen) op.chosen += first * op.top_k;
    run_tested(&(struct op){.kind = OP_V4_ATTENTION, .arithmetic = arithmetic, .v4_attention = op});
    return op.q;
}

static const float *run_attention(struct v4_attention_op op, size_t first, uint32_t count) {
    return run_under(v4_arithmetic(op.window.format, op.tokens), op, first, count);
}

struct exact_head {
    double query[V4_MAX_HEAD_SIZE], sum[V4_MAX_HEAD_SIZE], total;
};

static void add_row(struct exact_head *head, const struct v4_rows *rows, uint32_t row) {
    float key[V4_MAX_HEAD_SIZE];
    v4_load_row(rows, row, key);
    double dot = 0;
    for (size_t i = 0; i < rows->size; i++) dot += head->query[i] * key[i];
    double weight = exp(dot / sqrt(rows->size));
    for (size_t i = 0; i < rows->size; i++) head->sum[i] += weight * key[i];
    head->total += weight;
}

static void check_head(const struct v4_attention_op *op, const float *result, size_t token,
                       size_t h) {
    uint32_t size = op->window.size, position = op->position + token;
    size_t at = token * token_values(op) + h * size;
    struct exact_head head = {.total = exp((double)op->sinks[h])};
    for (size_t i = 0; i < size; i++) head.query[i] = op->q[at + i];
    v4_exact_norm(head.query, NULL, size);
    v4_exact_rotate(head.query, &op->window, op->frequencies, position);

    uint32_t last = op->is_block ? op->position + op->tokens - 1 : position;
    for (uint32_t back = 0; back < op->span && back <= last; back++)
        add_row(&head, &op->window, last - back);
    uint32_t seen = op->ratio ? (position + 1) / op->ratio : 0;
    for (uint32_t i = 0; i < seen && (!op->chosen || i < op->top_k); i++)
        add_row(&head, &op->compressed, op->chosen ? op->chosen[token * op->top_k + i] : i);

    v4_exact_rotate(head.sum, &op->window, op->frequencies, -(int64_t)position);
    bool halves = v4_arithmetic(op->window.format, op->tokens) == ARITHMETIC_MATRIX;
    for (size_t i = 0; i < size; i++)
        assert_near(result[at + i], head.sum[i] / head.total, halves ? HALF_TOLERANCE : TOLERANCE,
                    at + i);
}

static void heads_match_float64_and_keep_their_bits_alone(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        struct v4_attention_op op = random_attention(SHAPES[i / 2], i % 2);
        const float *result = run_attention(op, 0, op.tokens);
        for (size_t token = 0; token < op.tokens; token++)
            for (size_t h = 0; h < op.heads; h++) check_head(&op, result, token, h);
        size_t middle = (op.tokens - 1) / 2, values = token_values(&op);
        if (op.tokens > 1)
            assert_same_bits(run_attention(op, middle, 1), result + middle * values, values);
    }
}

/* The runtime pairs float rows with float arithmetic, but the operation takes any pair. */
static void either_format_suits_the_other_arithmetic(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        if (SHAPES[i / 2].tokens > DECODE_MAX_TOKENS) continue;
        bool rounded = i % 2;
        struct v4_attention_op op = random_attention(SHAPES[i / 2], rounded);
        const float *result =
            run_under(rounded ? ARITHMETIC_FLOAT : ARITHMETIC_DECODE, op, 0, op.tokens);
        for (size_t token = 0; token < op.tokens; token++)
            for (size_t h = 0; h < op.heads; h++) check_head(&op, result, token, h);
    }
}

static void every_token_of_a_block_sees_what_the_last_does(void **state) {
    (void)state;
    static const struct shape blocks[] = {{5, 700, 4, 512, 64, 133, 0, 0},
                                          {7, 2, 3, 96, 32, 12, 0, 0},
                                          {9, 30, 2, 128, 64, 21, 4, 0}};
    for (size_t i = 0; i < 2 * COUNT_OF(blocks); i++) {
        struct v4_attention_op op = random_attention(blocks[i / 2], i % 2);
        op.is_block = true;
        const float *result = run_attention(op, 0, op.tokens);
        for (size_t token = 0; token < op.tokens; token++)
            for (size_t h = 0; h < op.heads; h++) check_head(&op, result, token, h);
    }
}

static void a_list_of_every_row_changes_no_bit(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        struct shape shape = {variant & 2 ? 9 : 2, 301, 4, 128, 64, 16, 4, 100};
        struct v4_attention_op op = random_attention(shape, variant & 1);
        const float *listed = run_attention(op, 0, op.tokens);
        op.chosen = NULL;
        assert_same_bits(run_attention(op, 0, op.tokens), listed, op.tokens * token_values(&op));
    }
}

static void extreme_sinks_do_not_overflow(void **state) {
    (void)state;
    for (uint32_t tokens = 1; tokens < 10; tokens += 8) {
        struct v4_attention_op op =
            random_attention((struct shape){tokens, 0, 2, 96, 32, 8, 4, 0}, true);
        float *sinks = (float *)op.sinks;
        sinks[0] = 300;
        sinks[1] = -300;
        const float *result = run_attention(op, 0, tokens);
        for (size_t h = 0; h < op.heads; h++) check_head(&op, result, tokens - 1, h);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TILE_TEST(heads_match_float64_and_keep_their_bits_alone),
        KERNEL_TEST(either_format_suits_the_other_arithmetic),
        KERNEL_TEST(every_token_of_a_block_sees_what_the_last_does),
        KERNEL_TEST(a_list_of_every_row_changes_no_bit),
        KERNEL_TEST(extreme_sinks_do_not_overflow),
    };
    return RUN_KERNEL_TESTS(tests);
}
