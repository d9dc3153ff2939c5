/* What DeepSeek V4.1 and GLM-5.3 add to V4's operations. The models' tests compare the CPU's with
 * other implementations; these take awkward shapes to every backend. */
#include "kernels/deepseek4_math.h"
#include "kernels/delta_net_math.h"
#include "tests/kernels/deepseek4_cases.h"
#include "tests/kernels/random.h"

#include <math.h>
#include <string.h>

static const double TOLERANCE = 2e-5;

static void assert_all_near(const float *actual, const float *expected, size_t count,
                            double tolerance) {
    for (size_t i = 0; i < count; i++) assert_near(actual[i], expected[i], tolerance, i);
}

/* Without a norm or a rotation, every backend rounds the same values. */
static void every_format_is_rounded_as_on_the_host(void **state) {
    (void)state;
    static const enum v4_row_format formats[] = {V4_ROWS_PLAIN_FP4, V4_ROWS_HALF,
                                                 V4_ROWS_FP8_IN_HALF, V4_ROWS_FP4_IN_HALF};
    enum { ROWS = 6 };
    for (size_t c = 0; c < 2 * COUNT_OF(formats); c++) {
        enum v4_row_format format = formats[c / 2];
        uint32_t size = c % 2 ? 96 : format == V4_ROWS_PLAIN_FP4 ? 128 : 512;
        describe_case("format %d, size %u", format, size);
        float *x = random_floats((size_t)ROWS * size, 1);
        for (uint32_t i = 0; i < ROWS * size; i++)
            x[i] *= i < size ? 0 : ldexpf(1, (int)(i / 16 % 17) - 11);
        struct v4_key_op op = {
            .x = x, .rows = v4_new_rows(format, size, 0, ROWS), .first = 4, .count = ROWS};
        run_tested(&(struct op){.kind = OP_V4_KEY, .v4_key = op});
        for (size_t row = 0; row < ROWS; row++) {
            float actual[V4_MAX_HEAD_SIZE], expected[V4_MAX_HEAD_SIZE], stored[V4_MAX_HEAD_SIZE];
            struct v4_rows one = {stored, format, size, 0, 1};
            memcpy(expected, x + row * size, size * sizeof *x);
            v4_store_row(&one, 0, expected);
            v4_load_row(&one, 0, expected);
            v4_load_row(&op.rows, op.first + row, actual);
            assert_all_near(actual, expected, size, 0);
        }
    }
}

static void a_layer_norm_in_place_matches_float64(void **state) {
    (void)state;
    enum { SIZE = 96, ROWS = 3, ALL = SIZE * ROWS };
    float *x = random_floats(ALL, 1);
    for (size_t i = 0; i < ALL; i++) x[i] += 2;
    struct v4_key_op op = {.norm = random_floats(SIZE, 1),
                           .bias = random_floats(SIZE, 1),
                           .rows = {output_from(x, ALL * sizeof *x), V4_ROWS_FLOAT, SIZE, 0, ROWS},
                           .count = ROWS,
                           .epsilon = 0.01f};
    op.x = op.rows.data;
    run_tested(&(struct op){.kind = OP_V4_KEY, .v4_key = op});
    for (size_t first = 0; first < ALL; first += SIZE) {
        double mean = 0, variance = op.epsilon;
        for (size_t i = 0; i < SIZE; i++) mean += x[first + i] / (double)SIZE;
        for (size_t i = 0; i < SIZE; i++) variance += pow(x[first + i] - mean, 2) / SIZE;
        for (size_t i = 0; i < SIZE; i++)
            assert_near(op.x[first + i],
                        (x[first + i] - mean) / sqrt(variance) * op.norm[i] + op.bias[i], TOLERANCE,
                        i);
    }
}

/* The ring starts poisoned, and is as short as it may be. */
static void pools_match_float64_wherever_steps_end(void **state) {
    (void)state;
    enum { SIZE = 160, RATIO = 4, TOKENS = 24 };
    static const uint32_t steps[] = {1, 1, 1, 2, 13, 1, 5};
    const float *values = random_floats((size_t)TOKENS * SIZE, 1),
                *gates = random_floats((size_t)TOKENS * SIZE, 3);
    float *out = new_output(sizeof(float) * TOKENS / RATIO * SIZE);
    struct block_pool_op op = {.bias = random_floats((size_t)RATIO * SIZE, 1),
                               .ring = new_output(sizeof(float) * (RATIO - 1) * 2 * SIZE),
                               .size = SIZE,
                               .ratio = RATIO,
                               .ring_rows = RATIO - 1};
    for (size_t i = 0; i < COUNT_OF(steps); op.position += steps[i++]) {
        op.tokens = steps[i];
        op.values = values + (size_t)op.position * SIZE;
        op.gates = gates + (size_t)op.position * SIZE;
        op.out = out + (size_t)op.position / RATIO * SIZE;
        run_tested(&(struct op){.kind = OP_BLOCK_POOL, .block_pool = op});
    }
    for (size_t i = 0; i < (size_t)TOKENS / RATIO * SIZE; i++) {
        double sum = 0, total = 0;
        for (size_t t = 0; t < RATIO; t++) {
            size_t at = (i / SIZE * RATIO + t) * SIZE + i % SIZE;
            double weight = exp((double)gates[at] + op.bias[t * SIZE + i % SIZE]);
            sum += weight * values[at];
            total += weight;
        }
        assert_near(out[i], sum / total, TOLERANCE, i);
    }
}

static void decay_by_channel_matches_the_reference(void **state) {
    (void)state;
    enum { HEADS = 3, TOKENS = 19 };
    for (uint32_t size = 48; size <= DELTA_MAX_HEAD_SIZE; size += 80) {
        size_t inner = (size_t)HEADS * size, history = 3 * inner * (DELTA_TAPS - 1);
        struct op op = {.kind = OP_DELTA_NET,
                        .delta_net = {.mixed = random_floats(TOKENS * inner, 1),
                                      .keys = random_floats(TOKENS * inner, 1),
                                      .values = random_floats(TOKENS * inner, 1),
                                      .alpha = random_floats(TOKENS * inner, 4),
                                      .beta = random_floats((size_t)TOKENS * HEADS, 1),
                                      .taps = random_floats(inner * DELTA_TAPS, 1),
                                      .key_taps = random_floats(inner * DELTA_TAPS, 1),
                                      .value_taps = random_floats(inner * DELTA_TAPS, 1),
                                      .decay_rates = random_floats(HEADS, 2),
                                      .alpha_bias = random_floats(inner, 1),
                                      .key_heads = HEADS,
                                      .value_heads = HEADS,
                                      .size = size,
                                      .decay_floor = -5}};
        struct delta_net_op *net = &op.delta_net;
        float *outs[2];
        for (int tested = 0; tested < 2; tested++) {
            net->history = new_output(history * sizeof(float));
            net->state = new_output(inner * size * sizeof(float));
            outs[tested] = net->out = new_output(TOKENS * inner * sizeof(float));
            net->tokens = TOKENS;
            /* The second time, the same inputs follow themselves. */
            for (net->position = 0; net->position <= TOKENS; net->position += TOKENS)
                (tested ? run_tested : run_reference)(&op);
        }
        assert_all_near(outs[1], outs[0], TOKENS * inner, TOLERANCE);
    }
}

/* Heads are few, so that each backend's sums come in one order. */
static struct op choice_of(enum v4_row_format format, uint32_t position, uint32_t tokens) {
    enum { SIZE = 64, HEADS = 2, TOP_K = 7 };
    struct op op = {.kind = OP_V4_INDEX,
                    .arithmetic = v4_arithmetic(format, tokens),
                    .v4_index = {.weights = random_floats((size_t)tokens * HEADS, 1),
                                 .rows = v4_new_rows(format, SIZE, 0, position + tokens),
                                 .tokens = tokens,
                                 .position = position,
                                 .heads = HEADS,
                                 .ratio = 1,
                                 .top_k = TOP_K,
                                 .candidates = {.count = 4, .size = 3}}};
    v4_fill_rows(&op.v4_index.rows, 0, position + tokens);
    return op;
}

static void choose(void (*run)(const struct op *), struct op *op, const float *queries) {
    struct v4_index_op *index = &op->v4_index;
    size_t tokens = index->tokens;
    index->q = output_from(queries, tokens * index->heads * index->rows.size * sizeof *queries);
    index->chosen = new_output(tokens * index->top_k * sizeof *index->chosen);
    if (index->candidates.are_named)
        index->candidates.lists = new_output(tokens * index->candidates.count * sizeof(uint32_t));
    run(op);
}

static void assert_chosen_among_candidates(const struct v4_index_op *op) {
    const struct v4_candidates *candidates = &op->candidates;
    for (size_t token = 0; token < op->tokens; token++) {
        const uint32_t *groups = candidates->lists + token * candidates->count;
        if (op->position + token < (size_t)candidates->count * candidates->size) continue;
        assert_int_equal(groups[candidates->count - 1], (op->position + token) / candidates->size);
        for (size_t i = 0, at = 0; i < op->top_k; i++) {
            uint32_t group = op->chosen[token * op->top_k + i] / candidates->size;
            while (at + 1 < candidates->count && groups[at] < group) at++;
            assert_int_equal(groups[at], group);
        }
    }
}

static void candidates_are_named_and_kept_to(void **state) {
    (void)state;
    static const uint32_t spans[][2] = {{3, 20}, {9, 8}, {700, 1}};
    for (size_t c = 0; c < 2 * COUNT_OF(spans); c++) {
        describe_case("case %zu", c);
        struct op ours =
            choice_of(c % 2 ? V4_ROWS_PLAIN_FP4 : V4_ROWS_FLOAT, spans[c / 2][0], spans[c / 2][1]);
        struct op theirs = ours;
        const struct v4_index_op *a = &ours.v4_index, *b = &theirs.v4_index;
        for (int names = 1; names >= 0; names--) {
            const float *queries = random_floats((size_t)a->tokens * a->heads * a->rows.size, 1);
            ours.v4_index.candidates.are_named = theirs.v4_index.candidates.are_named = names;
            choose(run_tested, &ours, queries);
            choose(run_reference, &theirs, queries);
            assert_memory_equal(a->chosen, b->chosen, sizeof(uint32_t) * a->tokens * a->top_k);
        }
        assert_memory_equal(a->candidates.lists, b->candidates.lists,
                            sizeof(uint32_t) * a->tokens * a->candidates.count);
        assert_chosen_among_candidates(a);
    }
}

/* Rows that no token may see stay poisoned. */
static void attention_over_runs_matches_float64(void **state) {
    (void)state;
    enum { SIZE = 160, HEADS = 3, RUN = 4, TOP_K = 2, POSITION = 22 };
    for (uint32_t c = 0; c < 3; c++) {
        uint32_t tokens = c == 2 ? 11 : 5, *lists = new_input(sizeof *lists * tokens * TOP_K);
        enum v4_row_format format = c == 0 ? V4_ROWS_FLOAT : V4_ROWS_HALF;
        describe_case("format %d, %u tokens", format, tokens);
        struct v4_rows rows = v4_new_rows(format, SIZE, 0, POSITION + tokens);
        v4_fill_rows(&rows, RUN, POSITION + tokens);
        for (uint32_t i = 0; i < tokens * TOP_K; i++) lists[i] = i % TOP_K ? 4 : 1 + i / TOP_K % 3;
        const float *q = random_floats((size_t)tokens * HEADS * SIZE, 1);
        struct v4_attention_op op = {.q = output_from(q, sizeof *q * tokens * HEADS * SIZE),
                                     .chosen = lists,
                                     .window = rows,
                                     .compressed = rows,
                                     .tokens = tokens,
                                     .position = POSITION,
                                     .heads = HEADS,
                                     .ratio = 1,
                                     .top_k = TOP_K,
                                     .keeps_lengths = true,
                                     .scale = 0.2f,
                                     .run = RUN};
        run_tested(&(struct op){.kind = OP_V4_ATTENTION,
                                .arithmetic = v4_arithmetic(format, tokens),
                                .v4_attention = op});
        for (size_t head = 0; head < (size_t)tokens * HEADS; head++) {
            size_t token = head / HEADS, end = POSITION + token + 1;
            double sums[SIZE] = {0}, total = 0;
            for (uint32_t row = 0; row < end; row++) {
                if (row / RUN != lists[token * TOP_K] && row / RUN != 4 && row < end / RUN * RUN)
                    continue;
                float key[SIZE];
                v4_load_row(&rows, row, key);
                double score = 0;
                for (size_t i = 0; i < SIZE; i++)
                    score += (double)op.scale * q[head * SIZE + i] * key[i];
                total += exp(score);
                for (size_t i = 0; i < SIZE; i++) sums[i] += exp(score) * key[i];
            }
            /* The matrix units take halves. */
            for (size_t i = 0; i < SIZE; i++)
                assert_near(op.q[head * SIZE + i], sums[i] / total, c == 2 ? 5e-3 : TOLERANCE, i);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(every_format_is_rounded_as_on_the_host),
        KERNEL_TEST(a_layer_norm_in_place_matches_float64),
        KERNEL_TEST(pools_match_float64_wherever_steps_end),
        KERNEL_TEST(decay_by_channel_matches_the_reference),
        TILE_TEST(candidates_are_named_and_kept_to),
        TILE_TEST(attention_over_runs_matches_float64),
    };
    return RUN_KERNEL_TESTS(tests);
}
