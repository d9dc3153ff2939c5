#include "kernels/arithmetic.h"
#include "tests/kernels/exact.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <float.h>
#include <string.h>

enum { MAX_COLS = 4096, MAX_EXPERTS = EXPERTS_MAX_JOBS + 1 };

struct shape {
    enum tensor_type gate, up, down;
    uint32_t tokens, top_k, experts, width, hidden;
    float limit;
    bool misaligned;
};

static struct shape shape_of(enum tensor_type type, uint32_t tokens) {
    return (struct shape){
        type,     type, type, tokens, 2, 3, fitting_cols(type, 96), fitting_cols(type, 40),
        INFINITY, false};
}

static size_t out_count(const struct experts_op *op) {
    return (size_t)op->tokens * op->top_k * op->width;
}

/* Routes each token at random. The last expert has no job, so its rows must be left alone. */
static void add_jobs(struct experts_op *op, const struct shape *shape) {
    uint32_t total = shape->tokens * shape->top_k, listed = 0;
    uint32_t *uses = new_input(total * sizeof *uses),
             *starts = new_input(shape->tokens * sizeof *starts);
    for (uint32_t t = 0; t < shape->tokens; t++) starts[t] = random_below(shape->experts);
    for (uint32_t e = 0; e + 1 < shape->experts; e++) {
        uint32_t first = listed;
        for (uint32_t use = 0; use < total; use++)
            if ((starts[use / shape->top_k] + use % shape->top_k) % shape->experts == e)
                uses[listed++] = use;
        if (listed == first) continue;
        op->jobs[op->job_count++] = (struct expert_job){
            .gate = random_matrix(shape->gate, shape->hidden, shape->width, shape->misaligned).data,
            .up = random_matrix(shape->up, shape->hidden, shape->width, shape->misaligned).data,
            .down = random_matrix(shape->down, shape->width, shape->hidden, shape->misaligned).data,
            .first = first,
            .count = listed - first,
            .expert = e};
    }
    op->uses = uses;
}

/* Releases earlier buffers. */
static struct op new_experts(enum arithmetic arithmetic, struct shape shape) {
    release_buffers();
    describe_case(
        "%s, %s, %s, %u tokens, top %u of %u, %u x %u, limit %g, misaligned %d, arithmetic %d",
        type_info(shape.gate)->name, type_info(shape.up)->name, type_info(shape.down)->name,
        shape.tokens, shape.top_k, shape.experts, shape.width, shape.hidden, shape.limit,
        shape.misaligned, arithmetic);
    struct op op = {.kind = OP_EXPERTS, .arithmetic = arithmetic};
    op.experts = (struct experts_op){
        .x = random_floats((size_t)shape.tokens * shape.width, 2),
        .tokens = shape.tokens,
        .top_k = shape.top_k,
        .width = shape.width,
        .hidden = shape.hidden,
        .gate_type = shape.gate,
        .up_type = shape.up,
        .down_type = shape.down,
        .limit = shape.limit,
    };
    op.experts.out = new_output(out_count(&op.experts) * sizeof(float));
    add_jobs(&op.experts, &shape);
    return op;
}

/* Turns a single token's jobs into the form without a list. */
static void drop_list(struct experts_op *op) {
    for (uint32_t j = 0; j < op->job_count; j++) op->jobs[j].first = op->uses[op->jobs[j].first];
    op->uses = NULL;
}

static void decode_matches_the_reference_for_every_type(void **state) {
    (void)state;
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        struct shape shape = shape_of(weight_type(t), 1);
        struct op op = new_experts(ARITHMETIC_DECODE, shape);
        drop_list(&op.experts);
        assert_matches_reference(&op);

        shape.tokens = 2 + t % 7;
        shape.misaligned = t % 3 == 0;
        shape.limit = 0.75f;
        op = new_experts(ARITHMETIC_DECODE, shape);
        assert_matches_reference(&op);
    }
}

static void decode_matches_the_reference_with_mixed_types(void **state) {
    (void)state;
    static const struct shape SHAPES[] = {
        {TYPE_IQ2_XXS, TYPE_IQ2_XXS, TYPE_Q2_K, 1, 2, 3, 1280, 256, 10, false},
        {TYPE_IQ2_XXS, TYPE_IQ2_XS, TYPE_IQ2_XXS, 3, 1, 2, 768, 256, 10, false},
        {TYPE_Q4_K, TYPE_Q4_K, TYPE_Q6_K, 2, 1, 2, 256, 768, INFINITY, false},
        {TYPE_Q8_0, TYPE_F16, TYPE_MXFP4, 8, 2, 2, 96, 1056, 1, true},
        {TYPE_F32, TYPE_Q4_0, TYPE_BF16, 3, 2, 3, 2880, 24, 2, false},
    };
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
        struct op op = new_experts(ARITHMETIC_DECODE, SHAPES[s]);
        assert_matches_reference(&op);
    }
}

static void decode_matches_the_reference_at_a_real_size(void **state) {
    (void)state;
    if (device_is_emulated()) skip();
    struct op op =
        new_experts(ARITHMETIC_DECODE, (struct shape){TYPE_IQ2_XXS, TYPE_IQ2_XXS, TYPE_Q2_K, 1, 2,
                                                      2, 4096, 2048, 10, false});
    drop_list(&op.experts);
    assert_matches_reference(&op);
}

static void decode_matches_the_reference_with_the_most_jobs(void **state) {
    (void)state;
    struct op op = new_experts(ARITHMETIC_DECODE,
                               (struct shape){TYPE_Q8_0, TYPE_Q8_0, TYPE_Q5_0, DECODE_MAX_TOKENS,
                                              24, MAX_EXPERTS, 32, 32, 3, false});
    assert_int_equal(op.experts.job_count, EXPERTS_MAX_JOBS);
    assert_matches_reference(&op);
}

/* A short prompt: first jobs of a use or two, then of more than a GPU's block takes. */
static void decode_matches_the_reference_with_many_tokens(void **state) {
    (void)state;
    static const struct shape SHAPES[] = {
        {TYPE_IQ2_XXS, TYPE_IQ2_XXS, TYPE_Q8_0, 20, 2, MAX_EXPERTS, 256, 32, 10, false},
        {TYPE_Q8_0, TYPE_Q8_0, TYPE_MXFP4, 128, 2, 2, 32, 32, INFINITY, false},
        {TYPE_Q4_K, TYPE_Q4_K, TYPE_IQ4_NL, 37, 2, 7, 256, 32, 2, false},
        {TYPE_BF16, TYPE_BF16, TYPE_F32, 67, 2, 9, 40, 24, 2, false},
        {TYPE_Q4_0, TYPE_F16, TYPE_Q8_0, 19, 1, 2, 32, 32, 2, false},
        {TYPE_Q8_0, TYPE_Q8_0, TYPE_F16, 19, 1, 2, 32, 24, 2, true},
    };
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
        struct op op = new_experts(ARITHMETIC_DECODE, SHAPES[s]);
        assert_matches_reference(&op);
    }
}

static void decode_matches_the_reference_on_extreme_activations(void **state) {
    (void)state;
    static const float SIZES[DECODE_MAX_TOKENS] = {0,   0x1p-135f, 0x1p-60f,    0x1p-50f,
                                                   100, 0x1p70f,   FLT_MAX / 2, NAN};
    static const enum tensor_type TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q2_K};
    for (size_t i = 0; i < 2 * COUNT_OF(TYPES); i++) {
        struct shape shape = shape_of(TYPES[i / 2], DECODE_MAX_TOKENS);
        shape.experts = 2;
        shape.limit = i % 2 ? 7 : INFINITY;
        struct op op = new_experts(ARITHMETIC_DECODE, shape);
        for (uint32_t c = 0; c < shape.tokens * shape.width; c++)
            ((float *)op.experts.x)[c] *= SIZES[c / shape.width];
        assert_matches_reference(&op);
    }
}

static double bias_at(const float *table, const struct expert_job *job, size_t rows, size_t row) {
    return table ? table[job->expert * rows + row] : 0;
}

/* The length of a row's error, relative to the length of the unrounded result. */
static double error_of_use(const struct experts_op *op, const struct expert_job *job, size_t use) {
    struct matrix gate = gate_of(op, job);
    struct matrix up = up_of(op, job);
    struct matrix down = down_of(op, job);
    double x[MAX_COLS], h[MAX_COLS], error = 0, length = 0;
    exact_inputs(op->x + use / op->top_k * op->width, op->width, false, x);
    for (uint32_t r = 0; r < op->hidden; r++) {
        double g = exact_dot(&gate, r, x).value + bias_at(op->biases.gate, job, op->hidden, r);
        double u = exact_dot(&up, r, x).value + bias_at(op->biases.up, job, op->hidden, r);
        g = fmin(g, op->limit);
        u = fmax(fmin(u, op->limit), -op->limit);
        h[r] = op->activation == ACTIVATION_SWIGLU ? g / (1 + exp(-g)) * u
                                                   : g / (1 + exp(-1.702 * g)) * (u + 1);
    }
    for (uint32_t r = 0; r < op->width; r++) {
        double y = exact_dot(&down, r, h).value + bias_at(op->biases.down, job, op->width, r);
        error = hypot(error, op->out[use * op->width + r] - y);
        length = hypot(length, y);
    }
    return error / length;
}

static void assert_matches_float64(const struct op *work) {
    /* Rounding to int8 adds noise of under 1% to x, which enters twice, and 1% to h. */
    double tolerance = work->arithmetic == ARITHMETIC_FLOAT ? 1e-5 : 0.04;
    const struct experts_op *op = &work->experts;
    run_tested(work);
    size_t untouched = (size_t)op->tokens * op->top_k;
    for (const struct expert_job *job = op->jobs; job < op->jobs + op->job_count; job++)
        for (uint32_t i = job->first; i < job->first + job->count; i++, untouched--) {
            size_t use = op->uses ? op->uses[i] : i;
            assert_near(error_of_use(op, job, use), 0, tolerance, use);
        }
    for (size_t at = 0; at < out_count(op); at += op->width)
        untouched -= is_poisoned(op->out + at, op->width * sizeof(float));
    assert_int_equal(untouched, 0);
}

static void every_arithmetic_matches_float64(void **state) {
    (void)state;
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++) {
        for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
            struct shape shape = shape_of(weight_type(t), 1 + t % 2);
            shape.limit = t % 3 ? INFINITY : 1;
            shape.misaligned = t % 2;
            struct op op = new_experts(arithmetic, shape);
            assert_matches_float64(&op);
        }
        uint32_t tokens = arithmetic == ARITHMETIC_DECODE ? DECODE_MAX_TOKENS : 139;
        struct op op = new_experts(arithmetic, (struct shape){TYPE_Q8_0, TYPE_F16, TYPE_Q4_0,
                                                              tokens, 2, 3, 64, 96, 1, false});
        assert_matches_float64(&op);

        op = new_experts(arithmetic, (struct shape){TYPE_Q8_0, TYPE_Q8_0, TYPE_Q4_0, tokens, 1, 5,
                                                    160, 96, 1, false});
        assert_matches_float64(&op);

        /* A shared expert: one job over a range of tokens. */
        op = new_experts(arithmetic, (struct shape){TYPE_Q8_0, TYPE_Q8_0, TYPE_Q8_0, tokens, 1, 2,
                                                    64, 96, INFINITY, false});
        op.experts.uses = NULL;
        op.experts.jobs[0].first = 1;
        op.experts.jobs[0].count = tokens - 1;
        assert_matches_float64(&op);
    }
}

static void biases_and_the_shifted_activation_match(void **state) {
    (void)state;
    static const struct shape SHAPES[] = {
        {TYPE_MXFP4, TYPE_MXFP4, TYPE_MXFP4, 1, 3, 4, 96, 160, 2, false},
        {TYPE_BF16, TYPE_BF16, TYPE_F16, 1, 2, 3, 72, 40, 2, false},
        {TYPE_Q8_0, TYPE_F16, TYPE_MXFP4, 7, 2, 4, 64, 96, 2, true},
    };
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
            size_t experts = SHAPES[s].experts;
            struct op op = new_experts(arithmetic, SHAPES[s]);
            op.experts.activation = ACTIVATION_SHIFTED_GEGLU;
            op.experts.biases = (struct expert_biases){random_floats(experts * SHAPES[s].hidden, 2),
                                                       random_floats(experts * SHAPES[s].hidden, 2),
                                                       random_floats(experts * SHAPES[s].width, 2)};
            assert_matches_float64(&op);
            if (arithmetic == ARITHMETIC_DECODE) assert_matches_reference(&op);
        }
}

static void a_use_gets_the_same_bits_in_any_company(void **state) {
    (void)state;
    static const enum tensor_type TYPES[] = {TYPE_F16, TYPE_Q8_0, TYPE_Q4_K};
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (size_t t = 0; t < COUNT_OF(TYPES); t++) {
            uint32_t tokens = arithmetic == ARITHMETIC_DECODE ? DECODE_MAX_TOKENS : 27;
            struct op whole = new_experts(arithmetic, shape_of(TYPES[t], tokens)), alone = whole;
            run_tested(&whole);

            struct experts_op *op = &alone.experts;
            struct expert_job job = op->jobs[op->job_count - 1];
            size_t use = op->uses[job.first + job.count - 1];
            op->x += use / op->top_k * op->width;
            op->out = new_output(op->width * sizeof(float));
            op->uses = NULL;
            op->tokens = op->top_k = op->job_count = 1;
            op->jobs[0] = job;
            op->jobs[0].first = 0;
            op->jobs[0].count = 1;
            run_tested(&alone);
            assert_true(isfinite(op->out[0]));
            assert_same_bits(op->out, whole.experts.out + use * op->width, op->width);
        }
}

/* Enough rows and jobs to fill a GPU, with few uses each and with many. A job alone does not. */
static void a_job_gets_the_same_bits_among_many(void **state) {
    (void)state;
    uint32_t processors = tested_device()->info.processors;
    uint32_t jobs = processors < EXPERTS_MAX_JOBS ? processors : EXPERTS_MAX_JOBS;
    uint32_t hidden = (processors + jobs - 1) / jobs * 64 - 32;
    for (uint32_t tokens = 3; tokens < 40; tokens += 32) {
        struct shape shape = {TYPE_Q4_0, TYPE_Q4_0, TYPE_Q8_0, tokens, jobs + 1,
                              jobs + 1,  32,        hidden,    2,      false};
        struct op many = new_experts(ARITHMETIC_MATRIX, shape), alone = many;
        run_tested(&many);

        struct experts_op *op = &alone.experts;
        op->out = new_output(out_count(op) * sizeof(float));
        op->jobs[0] = op->jobs[op->job_count - 1];
        op->job_count = 1;
        run_tested(&alone);
        for (uint32_t i = 0; i < op->jobs[0].count; i++) {
            size_t at = (size_t)op->uses[op->jobs[0].first + i] * op->width;
            assert_true(isfinite(op->out[at]));
            assert_same_bits(op->out + at, many.experts.out + at, op->width);
        }
    }
}

/* One token's first expert, with the last rows of its gate and up and then the first. */
static float *hidden_in_two_parts(struct op part, uint32_t first_rows) {
    struct experts_op *op = &part.experts;
    uint32_t hidden = op->hidden;
    float *values = op->out = new_output(hidden * sizeof(float));
    op->ends_at_hidden = true;
    op->uses = NULL;
    op->top_k = op->job_count = 1;
    op->jobs[0].first = 0;
    op->jobs[0].down = NULL;
    op->hidden = first_rows;
    run_tested(&part);
    op->hidden = hidden - first_rows;
    op->out += first_rows;
    op->jobs[0].gate =
        (const char *)op->jobs[0].gate + first_rows * type_bytes(op->gate_type, op->width);
    op->jobs[0].up = (const char *)op->jobs[0].up + first_rows * type_bytes(op->up_type, op->width);
    run_tested(&part);
    return values;
}

static void an_expert_split_by_rows_keeps_its_bits(void **state) {
    (void)state;
    static const enum tensor_type TYPES[][2] = {
        {TYPE_F16, TYPE_F16}, {TYPE_IQ2_XXS, TYPE_IQ2_XXS}, {TYPE_Q4_K, TYPE_Q8_0}};
    for (size_t t = 0; t < COUNT_OF(TYPES); t++) {
        struct shape shape = shape_of(TYPES[t][0], 1);
        shape.up = TYPES[t][1];
        struct op whole = new_experts(ARITHMETIC_DECODE, shape);
        run_tested(&whole);

        const struct experts_op *op = &whole.experts;
        float *out = new_output(op->width * sizeof(float));
        run_tested(&(struct op){.kind = OP_MATMUL,
                                .matmul = {.x = hidden_in_two_parts(whole, 16),
                                           .tokens = 1,
                                           .groups = 1,
                                           .scale = 1,
                                           .count = 1,
                                           .products = {{down_of(op, op->jobs), out}}}});
        assert_true(isfinite(out[0]));
        assert_same_bits(out, op->out + (size_t)op->uses[op->jobs[0].first] * op->width, op->width);
    }
}

static void fixed_exp_is_within_two_units_of_the_last_place(void **state) {
    (void)state;
    for (size_t i = 0; i < 100000; i++) {
        float x = random_between(-87, 88);
        assert_near(fixed_exp(x), exp((double)x), 0x1p-22 * exp((double)x), i);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(decode_matches_the_reference_for_every_type),
        KERNEL_TEST(decode_matches_the_reference_with_mixed_types),
        KERNEL_TEST(decode_matches_the_reference_at_a_real_size),
        KERNEL_TEST(decode_matches_the_reference_with_the_most_jobs),
        KERNEL_TEST(decode_matches_the_reference_with_many_tokens),
        KERNEL_TEST(decode_matches_the_reference_on_extreme_activations),
        TILE_TEST(every_arithmetic_matches_float64),
        TILE_TEST(biases_and_the_shifted_activation_match),
        TILE_TEST(a_use_gets_the_same_bits_in_any_company),
        TILE_TEST(a_job_gets_the_same_bits_among_many),
        KERNEL_TEST(an_expert_split_by_rows_keeps_its_bits),
        KERNEL_TEST(fixed_exp_is_within_two_units_of_the_last_place),
    };
    return RUN_KERNEL_TESTS(tests);
}
