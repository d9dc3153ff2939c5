/* Hyper-connections, against float64. */
#include "tests/kernels/deepseek4_cases.h"
#include "tests/kernels/exact.h"

#include <string.h>

enum { MAX_WIDTH = 4096, MAX_PRODUCTS = (2 + V4_MAX_STREAMS) * V4_MAX_STREAMS };

/* Sums of up to 16,384 terms, with results near 1. */
static const double TOLERANCE = 1e-5;

struct shape {
    uint32_t tokens, width, count, iterations;
    enum tensor_type type;
};

static const struct shape SHAPES[] = {
    {1, 4096, 4, 20, TYPE_F16}, {3, 4096, 4, 2, TYPE_BF16}, {19, 72, 3, 1, TYPE_F32},
    {8, 1000, 4, 20, TYPE_F32}, {2, 8, 1, 20, TYPE_F16},    {9, 256, 2, 3, TYPE_F16},
};

static size_t gates_size(const struct v4_mix_op *op) {
    return (size_t)(1 + op->count) * op->count;
}

static struct v4_mix_op random_mix(struct shape shape, enum v4_mix_stage stage) {
    release_buffers();
    describe_case("%u tokens, %u streams of %u, stage %d", shape.tokens, shape.count, shape.width,
                  stage);
    uint32_t n = shape.count, rows = stage == V4_MIX_LAST ? n : (2 + n) * n;
    size_t values = (size_t)shape.tokens * shape.width;
    return (struct v4_mix_op){
        .y = random_floats(values, 1),
        .streams = random_floats(values * n, 1),
        .gates = random_floats((size_t)shape.tokens * (1 + n) * n, 1),
        .fn = random_matrix(shape.type, rows, n * shape.width, false),
        .base = random_floats(rows, 2),
        .scale = random_floats(stage == V4_MIX_LAST ? 1 : 3, 10 / sqrtf((float)(n * shape.width))),
        .norm = random_floats(shape.width, 1),
        .tokens = shape.tokens,
        .width = shape.width,
        .count = n,
        .sinkhorn_iterations = shape.iterations,
        .stage = stage,
        .epsilon = V4_TEST_EPSILON,
        .gate_epsilon = 1e-3f};
}

/* Runs `count` tokens from `first` on, in buffers of their own. */
static struct v4_mix_op run_mix(struct v4_mix_op op, size_t first, uint32_t count) {
    enum arithmetic arithmetic = v4_arithmetic(V4_ROWS_FP8, op.tokens);
    size_t streams = op.fn.cols, gates = gates_size(&op);
    op.tokens = count;
    op.y += first * op.width;
    op.x = new_output(sizeof(float) * count * op.width);
    op.streams = output_from(op.streams + first * streams, count * streams * sizeof(float));
    op.gates = output_from(op.gates + first * gates, count * gates * sizeof(float));
    if (op.stage == V4_MIX_FIRST) {
        memset(op.streams, 0xff, count * streams * sizeof(float));
        memset(op.gates, 0xff, count * gates * sizeof(float));
    }
    run_tested(&(struct op){.kind = OP_V4_MIX, .arithmetic = arithmetic, .v4_mix = op});
    return op;
}

static double exact_stream(const struct v4_mix_op *op, size_t token, size_t j, size_t column) {
    double y = op->y[token * op->width + column];
    if (op->stage == V4_MIX_FIRST) return y;
    const float *post = op->gates + token * gates_size(op), *c = post + op->count;
    double value = post[j] * y;
    for (size_t i = 0; i < op->count; i++)
        value += (double)c[i * op->count + j] *
                 op->streams[(token * op->count + i) * op->width + column];
    return value;
}

static void divide_by_sums(double *c, size_t n, bool rows, double epsilon) {
    double sums[V4_MAX_STREAMS] = {0};
    for (size_t k = 0; k < n * n; k++) sums[rows ? k / n : k % n] += c[k];
    for (size_t k = 0; k < n * n; k++) c[k] /= sums[rows ? k / n : k % n] + epsilon;
}

static void check_gates(const struct v4_mix_op *op, const double *logits, const float *gates) {
    size_t n = op->count;
    double c[V4_MAX_STREAMS * V4_MAX_STREAMS] = {0};
    for (size_t i = 0; i < n; i++)
        assert_near(gates[i], 2 / (1 + exp(-logits[n + i])), TOLERANCE, i);
    for (size_t k = 0; k < n * n; k++) c[k] = exp(logits[2 * n + k]);
    divide_by_sums(c, n, true, 0);
    for (size_t k = 0; k < n * n; k++) c[k] += op->gate_epsilon;
    divide_by_sums(c, n, false, op->gate_epsilon);
    for (uint32_t i = 1; i < op->sinkhorn_iterations; i++) {
        divide_by_sums(c, n, true, op->gate_epsilon);
        divide_by_sums(c, n, false, op->gate_epsilon);
    }
    for (size_t k = 0; k < n * n; k++) assert_near(gates[n + k], c[k], TOLERANCE, n + k);
}

static void check_token(const struct v4_mix_op *op, const struct v4_mix_op *result, size_t token) {
    static double streams[V4_MAX_STREAMS * MAX_WIDTH], normed[V4_MAX_STREAMS * MAX_WIDTH];
    for (size_t i = 0; i < op->fn.cols; i++) {
        normed[i] = streams[i] = exact_stream(op, token, i / op->width, i % op->width);
        assert_near(result->streams[token * op->fn.cols + i], streams[i], TOLERANCE, i);
    }
    v4_exact_norm(normed, NULL, op->fn.cols);
    double logits[MAX_PRODUCTS] = {0}, x[MAX_WIDTH] = {0};
    for (uint32_t r = 0; r < op->fn.rows; r++) {
        float scale = op->scale[r < 2 * op->count ? r / op->count : 2];
        logits[r] = scale * exact_dot(&op->fn, r, normed).value + op->base[r];
    }
    for (size_t i = 0; i < op->fn.cols; i++)
        x[i % op->width] += (1 / (1 + exp(-logits[i / op->width])) + op->gate_epsilon) * streams[i];
    if (op->norm) v4_exact_norm(x, op->norm, op->width);
    for (size_t i = 0; i < op->width; i++)
        assert_near(result->x[token * op->width + i], x[i], TOLERANCE, i);

    size_t gates = token * gates_size(op);
    if (op->stage == V4_MIX_LAST)
        assert_same_bits(result->gates + gates, op->gates + gates, gates_size(op));
    else
        check_gates(op, logits, result->gates + gates);
}

static void every_stage_matches_float64(void **state) {
    (void)state;
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
        for (enum v4_mix_stage stage = V4_MIX_FIRST; stage <= V4_MIX_LAST; stage++) {
            struct v4_mix_op op = random_mix(SHAPES[s], stage), result = run_mix(op, 0, op.tokens);
            for (size_t token = 0; token < op.tokens; token++) check_token(&op, &result, token);
        }
}

static void without_a_norm_x_is_the_sum(void **state) {
    (void)state;
    for (size_t s = 2; s < COUNT_OF(SHAPES); s++) {
        struct v4_mix_op op = random_mix(SHAPES[s], V4_MIX_LAST);
        op.norm = NULL;
        struct v4_mix_op result = run_mix(op, 0, op.tokens);
        for (size_t token = 0; token < op.tokens; token++) check_token(&op, &result, token);
    }
}

static void the_mean_of_the_streams_fills_only_its_columns(void **state) {
    (void)state;
    for (const struct shape *shape = SHAPES; shape < SHAPES + COUNT_OF(SHAPES); shape++) {
        release_buffers();
        struct v4_mean_op op = {.tokens = shape->tokens,
                                .width = shape->width,
                                .count = shape->count,
                                .out_stride = shape->width + 12};
        size_t values = (size_t)op.tokens * op.out_stride;
        const float *before = random_floats(values, 1);
        op.streams = random_floats((size_t)op.tokens * op.count * op.width, 1);
        op.out = output_from(before, values * sizeof(float));
        run_tested(&(struct op){.kind = OP_V4_MEAN, .v4_mean = op});
        for (size_t i = 0; i < values; i++) {
            size_t token = i / op.out_stride, column = i % op.out_stride;
            double sum = 0;
            for (size_t j = 0; j < op.count && column < op.width; j++)
                sum += op.streams[(token * op.count + j) * op.width + column];
            assert_near(op.out[i], column < op.width ? sum / op.count : before[i], TOLERANCE, i);
        }
    }
}

static void a_token_has_the_same_bits_alone(void **state) {
    (void)state;
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
        struct v4_mix_op op = random_mix(SHAPES[s], V4_MIX_MIDDLE);
        size_t last = op.tokens - 1;
        struct v4_mix_op all = run_mix(op, 0, op.tokens), alone = run_mix(op, last, 1);
        assert_same_bits(alone.x, all.x + last * op.width, op.width);
        assert_same_bits(alone.streams, all.streams + last * op.fn.cols, op.fn.cols);
        assert_same_bits(alone.gates, all.gates + last * gates_size(&op), gates_size(&op));
    }
}

static void a_mixture_gives_the_same_bits_as_its_own_launch(void **state) {
    (void)state;
    enum { TOP_K = 3 };
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
        struct v4_mix_op op = random_mix(SHAPES[s], V4_MIX_MIDDLE);
        size_t values = (size_t)op.tokens * op.width;
        struct combine_op mixture = {.rows = random_floats(values * TOP_K, 1),
                                     .weights = random_floats((size_t)op.tokens * TOP_K, 1),
                                     .shared = random_floats(values, 1),
                                     .out = new_output(values * sizeof(float)),
                                     .tokens = op.tokens,
                                     .top_k = TOP_K,
                                     .width = op.width,
                                     .scale = 1};
        run_tested(&(struct op){.kind = OP_COMBINE, .combine = mixture});
        op.y = mixture.out;
        struct v4_mix_op apart = run_mix(op, 0, op.tokens);

        op.y = mixture.out = new_output(values * sizeof(float));
        op.mixture = mixture;
        struct v4_mix_op fused = run_mix(op, 0, op.tokens);
        assert_same_bits(fused.x, apart.x, values);
        assert_same_bits(fused.streams, apart.streams, values * op.count);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(every_stage_matches_float64),
        KERNEL_TEST(without_a_norm_x_is_the_sum),
        KERNEL_TEST(the_mean_of_the_streams_fills_only_its_columns),
        KERNEL_TEST(a_token_has_the_same_bits_alone),
        KERNEL_TEST(a_mixture_gives_the_same_bits_as_its_own_launch),
    };
    return RUN_KERNEL_TESTS(tests);
}
