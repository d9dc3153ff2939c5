/* The window and the compressors, against float64. */
#include "tests/kernels/deepseek4_cases.h"

#include <string.h>

/* Means of up to 128 terms, normalised to near 1. */
static const double TOLERANCE = 1e-5;

struct shape {
    uint32_t tokens, size, index_size, rotary, ratio;
};

static const struct shape SHAPES[] = {
    {31, 512, 128, 64, 4}, {150, 96, 32, 32, 4}, {140, 512, 0, 64, 128},
    {390, 96, 0, 32, 128}, {9, 128, 0, 64, 0},
};

static struct v4_compressor random_compressor(struct shape shape, enum v4_row_format format,
                                              uint32_t size) {
    size_t inputs = shape.ratio == 4 ? 2 * size : size;
    return (struct v4_compressor){
        .values = random_floats(shape.tokens * inputs, 2),
        .gates = random_floats(shape.tokens * inputs, 4),
        .bias = random_floats(shape.ratio * inputs, 2),
        .norm = random_floats(size, 2),
        .pools = new_output(2 * sizeof(struct v4_pool) * size),
        .rows = v4_new_rows(format, size, shape.rotary, shape.tokens / shape.ratio),
        .ratio = shape.ratio,
        .overlap = shape.ratio == 4};
}

/* The same inputs on every call, with new outputs. */
static struct v4_store_op random_store(struct shape shape, bool rounded) {
    restart_random();
    describe_case("%u tokens of %u, ratio %u, rounded %d", shape.tokens, shape.size, shape.ratio,
                  rounded);
    enum v4_row_format keys = rounded ? V4_ROWS_FP8 : V4_ROWS_FLOAT;
    struct v4_store_op op = {.kv = random_floats((size_t)shape.tokens * shape.size, 1),
                             .kv_norm = random_floats(shape.size, 2),
                             .frequencies = v4_test_frequencies(shape.rotary),
                             .window = v4_new_rows(keys, shape.size, shape.rotary, shape.tokens),
                             .tokens = shape.tokens,
                             .epsilon = V4_TEST_EPSILON};
    if (shape.ratio)
        op.compressors[op.compressor_count++] = random_compressor(shape, keys, shape.size);
    if (shape.ratio && shape.index_size)
        op.compressors[op.compressor_count++] =
            random_compressor(shape, rounded ? V4_ROWS_FP4 : V4_ROWS_FLOAT, shape.index_size);
    return op;
}

static void run_part(struct v4_store_op op, size_t first, uint32_t count) {
    enum arithmetic arithmetic = v4_arithmetic(op.window.format, op.tokens);
    op.tokens = count;
    op.position += first;
    op.kv += first * op.window.size;
    for (struct v4_compressor *c = op.compressors; c < op.compressors + op.compressor_count; c++) {
        c->values += first * (1 + c->overlap) * c->rows.size;
        c->gates += first * (1 + c->overlap) * c->rows.size;
    }
    run_tested(&(struct op){.kind = OP_V4_STORE, .arithmetic = arithmetic, .v4_store = op});
}

/* Each value must lie between the roundings of `x`, moved by the tolerance either way. */
static void check_row(const struct v4_rows *rows, uint32_t row, const double *x) {
    float actual[V4_MAX_HEAD_SIZE], bounds[2][V4_MAX_HEAD_SIZE], stored[V4_MAX_HEAD_SIZE];
    struct v4_rows one_row = *rows;
    one_row.data = stored;
    for (int side = 0; side < 2; side++) {
        /* The transform gathers a shift of the first value evenly into all. */
        size_t moved = rows->format == V4_ROWS_FP4 ? 1 : rows->size;
        double shift = (side ? TOLERANCE : -TOLERANCE) * sqrt((double)rows->size / (double)moved);
        for (size_t i = 0; i < rows->size; i++)
            bounds[side][i] = (float)(x[i] + (i < moved) * shift);
        v4_store_row(&one_row, 0, bounds[side]);
        v4_load_row(&one_row, 0, bounds[side]);
    }
    v4_load_row(rows, row, actual);
    for (size_t i = 0; i < rows->size; i++) {
        double low = bounds[0][i], high = bounds[1][i];
        assert_near(actual[i], (low + high) / 2, (high - low) / 2, (size_t)row * rows->size + i);
    }
}

static void check_window(const struct v4_store_op *op) {
    for (size_t token = 0; token < op->tokens; token++) {
        double key[V4_MAX_HEAD_SIZE];
        uint32_t size = op->window.size, position = op->position + token;
        for (size_t i = 0; i < size; i++) key[i] = op->kv[token * size + i];
        v4_exact_norm(key, op->kv_norm, size);
        v4_exact_rotate(key, &op->window, op->frequencies, position);
        check_row(&op->window, position, key);
    }
}

static double exact_mean(const struct v4_compressor *c, size_t row, size_t channel) {
    size_t stride = (size_t)(1 + c->overlap) * c->rows.size;
    double sum = 0, total = 0;
    for (size_t back = 0; back <= c->overlap && back <= row; back++)
        for (size_t k = 0; k < c->ratio; k++) {
            size_t column = (c->overlap - back) * c->rows.size + channel;
            size_t at = ((row - back) * c->ratio + k) * stride + column;
            double weight = exp((double)c->gates[at] + c->bias[k * stride + column]);
            sum += weight * c->values[at];
            total += weight;
        }
    return sum / total;
}

static void check_compressor(const struct v4_store_op *op, const struct v4_compressor *c) {
    for (uint32_t row = 0; row < c->rows.capacity; row++) {
        double key[V4_MAX_HEAD_SIZE];
        for (size_t i = 0; i < c->rows.size; i++) key[i] = exact_mean(c, row, i);
        v4_exact_norm(key, c->norm, c->rows.size);
        v4_exact_rotate(key, &c->rows, op->frequencies, (int64_t)row * c->ratio);
        check_row(&c->rows, row, key);
    }
}

static void rows_match_float64(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        release_buffers();
        struct v4_store_op op = random_store(SHAPES[i / 2], i % 2);
        run_part(op, 0, op.tokens);
        check_window(&op);
        for (uint32_t c = 0; c < op.compressor_count; c++)
            check_compressor(&op, &op.compressors[c]);
    }
}

static void assert_same_rows(const struct v4_rows *actual, const struct v4_rows *expected) {
    for (uint32_t row = 0; row < expected->capacity; row++) {
        float a[V4_MAX_HEAD_SIZE], b[V4_MAX_HEAD_SIZE];
        v4_load_row(actual, row, a);
        v4_load_row(expected, row, b);
        assert_same_bits(a, b, expected->size);
    }
}

static void steps_may_end_anywhere(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * COUNT_OF(SHAPES); i++) {
        release_buffers();
        struct v4_store_op whole = random_store(SHAPES[i / 2], i % 2);
        run_part(whole, 0, whole.tokens);
        struct v4_store_op pieces = random_store(SHAPES[i / 2], i % 2);
        for (uint32_t n = 0, first = 0, count; first < pieces.tokens; n++, first += count)
            run_part(pieces, first, count = v4_piece(n, pieces.tokens - first));
        assert_same_rows(&pieces.window, &whole.window);
        for (uint32_t c = 0; c < whole.compressor_count; c++)
            assert_same_rows(&pieces.compressors[c].rows, &whole.compressors[c].rows);
    }
}

static void the_window_wraps_at_distant_positions(void **state) {
    (void)state;
    for (int rounded = 0; rounded < 2; rounded++) {
        struct v4_store_op op = random_store((struct shape){7, 512, 0, 64, 0}, rounded);
        op.position = 1000003;
        run_part(op, 0, op.tokens);
        check_window(&op);
    }
}

/* Values of few bits, of which many are ties and many subnormal once scaled. */
static float awkward_value(int exponent, uint32_t bits) {
    float value = ldexpf((float)random_below(1u << bits), exponent - (int)random_below(16));
    return random_below(2) ? value : -value;
}

/* Ones pass through N() unchanged and position 0 turns nothing, so the norm's weights are what is
 * rounded. */
static void rounding_has_the_bits_of_the_reference(void **state) {
    (void)state;
    for (int exponent = -40; exponent <= 8; exponent += 3) {
        release_buffers();
        struct v4_store_op op = random_store((struct shape){4, 512, 128, 64, 4}, true);
        describe_case("values near 2^%d", exponent);
        struct v4_compressor *indexer = &op.compressors[1];
        float *kv = (float *)op.kv, *kv_norm = (float *)op.kv_norm, key[V4_MAX_HEAD_SIZE];
        float *values = (float *)indexer->values, *norm = (float *)indexer->norm;
        op.epsilon = 0;
        for (int i = 0; i < 512; i++) kv[i] = 1;
        for (int i = 0; i < 512; i++) kv_norm[i] = awkward_value(exponent, i < 448 ? 5 : 12);
        for (int i = 0; i < 4 * 256; i++) values[i] = 1;
        for (int i = 0; i < 128; i++) norm[i] = awkward_value(exponent, 5);
        run_part(op, 0, op.tokens);

        const struct v4_rows *stored[] = {&op.window, &indexer->rows};
        for (int r = 0; r < 2; r++) {
            struct v4_rows expected = v4_new_rows(stored[r]->format, stored[r]->size, 64, 1);
            v4_store_row(&expected, 0,
                         memcpy(key, r ? norm : kv_norm, expected.size * sizeof *key));
            float ours[V4_MAX_HEAD_SIZE];
            v4_load_row(stored[r], 0, ours);
            v4_load_row(&expected, 0, key);
            for (size_t i = 0; i < expected.size; i++) assert_near(ours[i], key[i], 0, i);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(rows_match_float64),
        KERNEL_TEST(steps_may_end_anywhere),
        KERNEL_TEST(the_window_wraps_at_distant_positions),
        KERNEL_TEST(rounding_has_the_bits_of_the_reference),
    };
    return RUN_KERNEL_TESTS(tests);
}
