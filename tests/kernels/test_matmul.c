#include "kernels/formats/unit.h"
#include "tests/kernels/exact.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <float.h>
#include <string.h>

enum { MAX_COLS = 8192 };

/* No term of decode arithmetic passes through more than 64 roundings at these widths. */
static const double SUM_TOLERANCE = 64 * 0x1p-24;
/* Matrix arithmetic may round a weight to a half twice, and an activation once. */
static const double HALF_TOLERANCE = 3 * 0x1p-11;

static struct op new_matmul(enum arithmetic arithmetic, uint32_t tokens, uint32_t groups,
                            uint32_t cols) {
    struct op op = {.kind = OP_MATMUL, .arithmetic = arithmetic};
    op.matmul = (struct matmul_op){random_floats((size_t)tokens * groups * cols, 2), tokens, groups,
                                   .scale = 1};
    return op;
}

static float *add_product(struct op *op, struct matrix weights) {
    struct matmul_op *matmul = &op->matmul;
    size_t count = (size_t)matmul->tokens * weights.rows;
    float *out = new_output(count * sizeof *out);
    for (size_t i = 0; matmul->accumulate && i < count; i++) out[i] = random_between(-1, 1);
    matmul->products[matmul->count++] = (struct product){weights, out};
    describe_case("%s %u x %u at %u mod 32, %u tokens, %u groups, %u products, arithmetic %d",
                  type_info(weights.type)->name, weights.rows, weights.cols,
                  (unsigned)((uintptr_t)weights.data % 32), matmul->tokens, matmul->groups,
                  matmul->count, op->arithmetic);
    return out;
}

/* Releases earlier buffers. */
static struct op single_product(enum arithmetic arithmetic, enum tensor_type type, uint32_t tokens,
                                uint32_t rows, uint32_t cols, bool misaligned) {
    release_buffers();
    cols = fitting_cols(type, cols);
    struct op op = new_matmul(arithmetic, tokens, 1, cols);
    add_product(&op, random_matrix(type, rows, cols, misaligned));
    return op;
}

static void decode_matches_the_reference_at_every_token_count(void **state) {
    (void)state;
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++)
        for (uint32_t tokens = 1; tokens <= DECODE_MAX_TOKENS; tokens++) {
            struct op op = single_product(ARITHMETIC_DECODE, weight_type(t), tokens, 5, 1280,
                                          tokens == 1 || tokens == 7);
            assert_matches_reference(&op);
        }
}

/* The longer the rows, the fewer tokens a GPU's block can hold, down to none. */
static void decode_matches_the_reference_on_long_rows(void **state) {
    (void)state;
    static const struct {
        enum tensor_type type;
        uint32_t tokens, cols;
    } CASES[] = {{TYPE_Q8_0, 8, 4096},  {TYPE_Q8_0, 7, 8224}, {TYPE_IQ4_NL, 5, 10272},
                 {TYPE_Q4_0, 2, 32800}, {TYPE_F16, 3, 5120},  {TYPE_F32, 2, 10248}};
    for (size_t c = 0; c < COUNT_OF(CASES); c++) {
        struct op op = single_product(ARITHMETIC_DECODE, CASES[c].type, CASES[c].tokens, 7,
                                      CASES[c].cols, false);
        assert_matches_reference(&op);
    }
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        uint32_t cols = type_info(weight_type(t))->unpack ? 16640 : 5128;
        struct op op = single_product(ARITHMETIC_DECODE, weight_type(t), 2, 3, cols, false);
        assert_matches_reference(&op);
    }
}

static void decode_matches_the_reference_on_awkward_shapes(void **state) {
    (void)state;
    static const uint32_t SHAPES[][2] = {{1, 8},    {67, 96},  {33, 520}, {7, 768},
                                         {9, 1024}, {5, 2880}, {3, 4096}, {2, MAX_COLS}};
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++)
        for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
            for (int misaligned = 0; misaligned < 2; misaligned++) {
                struct op op =
                    single_product(ARITHMETIC_DECODE, weight_type(t), misaligned && s % 2 ? 3 : 1,
                                   SHAPES[s][0], SHAPES[s][1], misaligned);
                assert_matches_reference(&op);
            }
}

static void decode_matches_the_reference_on_tall_matrices(void **state) {
    (void)state;
    uint32_t rows = device_is_emulated()                       ? 131
                    : tested_device()->info.kind == DEVICE_CPU ? 523
                                                               : 20011;
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        struct op op =
            single_product(ARITHMETIC_DECODE, weight_type(t), 1 + t % 2, rows, 256, false);
        assert_matches_reference(&op);
    }
}

/* More rows than a GPU's processors take at once, and an odd number. */
static void decode_matches_the_reference_on_a_vocabulary_of_rows(void **state) {
    (void)state;
    static const enum tensor_type TYPES[] = {TYPE_Q8_0, TYPE_F16};
    for (size_t t = 0; t < COUNT_OF(TYPES); t++)
        for (uint32_t each = 1020; each <= 1030; each += 10) {
            uint32_t rows = each * tested_device()->info.processors | 1;
            struct op op = single_product(ARITHMETIC_DECODE, TYPES[t], 1, rows, 32, false);
            assert_matches_reference(&op);
        }
    uint32_t rows = 200 * tested_device()->info.processors | 1;
    struct op op = single_product(ARITHMETIC_DECODE, TYPE_Q8_0, 5, rows, 32, false);
    assert_matches_reference(&op);
}

/* Three groups of rows in as many products as fit, each of another type, some biased. */
static struct op mixed_products(enum arithmetic arithmetic, uint32_t tokens, uint32_t first_type,
                                bool accumulate, bool aligned) {
    release_buffers();
    struct op op = new_matmul(arithmetic, tokens, 3, 512);
    op.matmul.scale = 0.3f;
    op.matmul.accumulate = accumulate;
    for (uint32_t p = 0; p < MATMUL_MAX_PRODUCTS; p++)
        add_product(&op, random_matrix(weight_type(first_type + p), 3 * (p == 2 ? 35 : p + 1), 512,
                                       p % 2 && !aligned));
    for (uint32_t p = 2; p < MATMUL_MAX_PRODUCTS; p += 3)
        op.matmul.biases[p] = random_floats(op.matmul.products[p].weights.rows, 1);
    return op;
}

static void decode_matches_the_reference_with_groups_and_mixed_types(void **state) {
    (void)state;
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t += 3) {
        struct op op = mixed_products(ARITHMETIC_DECODE, 1 + t % 4, t, t % 2, false);
        assert_matches_reference(&op);
        op = mixed_products(ARITHMETIC_DECODE, 2 + t % 7, t, t % 2, true);
        assert_matches_reference(&op);
    }
}

static void decode_matches_the_reference_on_extreme_activations(void **state) {
    (void)state;
    static const float SIZES[DECODE_MAX_TOKENS] = {0,           0x1p-135f, 0x1p-101f, 0x1.02p-101f,
                                                   FLT_MAX / 2, 1,         1,         1};
    enum { COLS = 768, ROWS = 3 };
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        struct op op =
            single_product(ARITHMETIC_DECODE, weight_type(t), DECODE_MAX_TOKENS, ROWS, COLS, false);
        float(*x)[COLS] = (float(*)[COLS])op.matmul.x;
        for (int token = 0; token < DECODE_MAX_TOKENS; token++)
            for (int c = 0; c < COLS; c++) x[token][c] *= SIZES[token];
        /* With a peak of 127, every other value of token 5 is a tie. */
        for (int c = 0; c < COLS; c++)
            x[5][c] = c % UNIT_VALUES ? (float)random_below(254) - 126.5f : 127;
        x[6][COLS - 1] = NAN;
        x[7][40] = -INFINITY;
        assert_matches_reference(&op);
        float(*out)[ROWS] = (float(*)[ROWS])op.matmul.products[0].out;
        for (int r = 0; r < ROWS; r++)
            assert_true(out[0][r] == 0 && isfinite(out[5][r]) && isnan(out[6][r]) &&
                        !isfinite(out[7][r]));
    }
}

/* Blocks of one repeated byte hold the largest codes and scales, where narrow sums would overflow,
 * and the smallest, which are denormal. */
static void decode_matches_the_reference_on_extreme_weights(void **state) {
    (void)state;
    static const uint8_t FILLS[] = {0x00, 0x01, 0x02, 0x77, 0x7b, 0x7f,
                                    0x80, 0x81, 0xf7, 0xfb, 0xff};
    enum { COLS = 1280 };
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        struct op op =
            single_product(ARITHMETIC_DECODE, weight_type(t), 3, COUNT_OF(FILLS), COLS, false);
        size_t row_bytes = type_bytes(weight_type(t), COLS);
        for (size_t r = 0; r < COUNT_OF(FILLS); r++)
            memset((uint8_t *)op.matmul.products[0].weights.data + r * row_bytes, FILLS[r],
                   row_bytes);
        float(*x)[COLS] = (float(*)[COLS])op.matmul.x;
        for (int c = 0; c < COLS; c++) x[0][c] = 1, x[1][c] = -0x1p-40f;
        assert_matches_reference(&op);
    }
}

static void assert_row_is_exact(const struct op *op, const struct product *product,
                                const float *before, uint32_t token, uint32_t row) {
    const struct matmul_op *matmul = &op->matmul;
    const struct matrix *weights = &product->weights;
    size_t group = row / (weights->rows / matmul->groups), at = (size_t)token * weights->rows + row;
    const float *x = matmul->x + ((size_t)token * matmul->groups + group) * weights->cols;
    double start = matmul->accumulate ? before[at] : 0, inputs[MAX_COLS];
    const float *bias = matmul->biases[product - matmul->products];
    if (bias) start += (double)matmul->scale * bias[row];

    bool rounded = op->arithmetic != ARITHMETIC_FLOAT && type_info(weights->type)->unpack;
    exact_inputs(x, weights->cols, rounded, inputs);
    struct exact_dot dot = exact_dot(weights, row, inputs);
    double relative = op->arithmetic == ARITHMETIC_MATRIX ? HALF_TOLERANCE : SUM_TOLERANCE;
    double tolerance = relative * dot.magnitude * matmul->scale + 0x1p-23 * fabs(start);
    double expected = start + matmul->scale * dot.value;
    if (op->arithmetic == ARITHMETIC_MATRIX && fabs(product->out[at] - expected) > tolerance) {
        /* The backend may have chosen halves over int8. */
        exact_inputs(x, weights->cols, false, inputs);
        expected = start + matmul->scale * exact_dot(weights, row, inputs).value;
    }
    assert_near(product->out[at], expected, tolerance, at);
}

static void assert_matches_float64(const struct op *op) {
    const struct matmul_op *matmul = &op->matmul;
    const float *before[MATMUL_MAX_PRODUCTS] = {0};
    for (uint32_t p = 0; p < matmul->count; p++) {
        size_t bytes = sizeof(float) * matmul->tokens * matmul->products[p].weights.rows;
        before[p] = memcpy(new_input(bytes), matmul->products[p].out, bytes);
    }
    run_tested(op);
    for (uint32_t p = 0; p < matmul->count; p++)
        for (uint32_t token = 0; token < matmul->tokens; token++)
            for (uint32_t row = 0; row < matmul->products[p].weights.rows; row++)
                assert_row_is_exact(op, &matmul->products[p], before[p], token, row);
}

static void check_arithmetic(enum arithmetic arithmetic, uint32_t few_tokens,
                             uint32_t many_tokens) {
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        struct op op = single_product(arithmetic, weight_type(t), few_tokens, 3, 2880, true);
        assert_matches_float64(&op);
        op = single_product(arithmetic, weight_type(t), many_tokens, 5, 88, false);
        assert_matches_float64(&op);
        op = single_product(arithmetic, weight_type(t), few_tokens, 131, 96, false);
        assert_matches_float64(&op);
    }
    for (uint32_t accumulate = 0; accumulate < 2; accumulate++) {
        struct op op =
            mixed_products(arithmetic, few_tokens, 7 * accumulate, accumulate, accumulate);
        assert_matches_float64(&op);
    }
}

static void decode_arithmetic_matches_float64(void **state) {
    (void)state;
    check_arithmetic(ARITHMETIC_DECODE, 1, DECODE_MAX_TOKENS);
}

static void matrix_arithmetic_matches_float64(void **state) {
    (void)state;
    check_arithmetic(ARITHMETIC_MATRIX, 3, 200);
    struct op op = single_product(ARITHMETIC_MATRIX, TYPE_Q4_0, 147, 150, 160, true);
    assert_matches_float64(&op);
}

static void matrix_arithmetic_has_the_same_bits_on_every_cpu(void **state) {
    (void)state;
    if (tested_device()->info.kind != DEVICE_CPU) skip();
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        struct op op = single_product(ARITHMETIC_MATRIX, weight_type(t), 9 + t, 7 + t, 520, true);
        assert_matches_reference(&op);
    }
}

/* Halves end at 65504 and fade below 2^-14. Tokens must not, nor share their neighbours' faults. */
static void matrix_arithmetic_takes_activations_of_any_size(void **state) {
    (void)state;
    static const float SIZES[] = {0, 0x1p-80f, 0x1p-20f, 1, 0x1p20f, 0x1p100f};
    enum { COLS = 256, ROWS = 3, SOUND = COUNT_OF(SIZES) };
    static const enum tensor_type TYPES[] = {TYPE_F16, TYPE_Q2_K};
    for (size_t t = 0; t < COUNT_OF(TYPES); t++) {
        struct op op = single_product(ARITHMETIC_MATRIX, TYPES[t], SOUND + 2, ROWS, COLS, false);
        float(*x)[COLS] = (float(*)[COLS])op.matmul.x;
        for (int token = 0; token < SOUND; token++)
            for (int c = 0; c < COLS; c++) x[token][c] *= SIZES[token];
        x[SOUND][COLS - 1] = NAN;
        x[SOUND + 1][40] = INFINITY;
        run_tested(&op);
        const struct product *product = &op.matmul.products[0];
        for (uint32_t at = 0; at < op.matmul.tokens * ROWS; at++) {
            if (at / ROWS < SOUND)
                assert_row_is_exact(&op, product, NULL, at / ROWS, at % ROWS);
            else
                assert_false(isfinite(product->out[at]));
        }
    }
}

static void float_arithmetic_matches_float64(void **state) {
    (void)state;
    check_arithmetic(ARITHMETIC_FLOAT, 2, 67);
}

/* Runs the last `count` tokens by themselves, and compares every product. */
static void assert_last_are_alike(const struct op *whole, size_t count) {
    const struct matmul_op *all = &whole->matmul;
    size_t skipped = all->tokens - count;
    struct op part = *whole;
    part.matmul.tokens = count;
    part.matmul.x += skipped * all->groups * all->products[0].weights.cols;
    part.matmul.count = 0;
    for (uint32_t p = 0; p < all->count; p++) add_product(&part, all->products[p].weights);
    run_tested(&part);
    for (uint32_t p = 0; p < all->count; p++) {
        size_t rows = all->products[p].weights.rows;
        assert_same_bits(part.matmul.products[p].out, all->products[p].out + skipped * rows,
                         count * rows);
    }
}

static void a_token_gets_the_same_bits_in_any_company(void **state) {
    (void)state;
    enum { ROWS = 5, COLS = 768 };
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
            uint32_t tokens = arithmetic == ARITHMETIC_DECODE ? DECODE_MAX_TOKENS : 150;
            struct op whole = single_product(arithmetic, weight_type(t), tokens, ROWS, COLS, false);
            run_tested(&whole);
            for (size_t count = 1; count < tokens; count *= 5) assert_last_are_alike(&whole, count);
        }
}

/* A product's first group, for the last token, from a copy of the weights at another alignment. */
static void assert_first_group_is_alike(const struct op *whole, uint32_t index, bool misaligned) {
    const struct matmul_op *all = &whole->matmul;
    const struct product *product = &all->products[index];
    struct matrix weights =
        random_matrix(product->weights.type, product->weights.rows / all->groups,
                      product->weights.cols, misaligned);
    memcpy((void *)weights.data, product->weights.data,
           type_bytes(weights.type, (size_t)weights.rows * weights.cols));
    size_t last = all->tokens - 1;
    struct op part = {.kind = OP_MATMUL, .arithmetic = whole->arithmetic};
    part.matmul = (struct matmul_op){all->x + last * all->groups * weights.cols, 1, 1, .scale = 1};
    float *out = add_product(&part, weights);
    run_tested(&part);
    assert_same_bits(out, product->out + last * product->weights.rows, weights.rows);
}

/* A GPU shapes its blocks by the count of tokens, by whether they fill the card, and by the
 * alignment of the weights. There are just enough groups to fill it, even without Q2_K, which
 * has a launch to itself, and so a last batch to itself here. */
static void the_shape_of_a_block_changes_no_bit(void **state) {
    (void)state;
    enum { TOKENS = 51, SOME_TOKENS = 19, ROWS = 3, COLS = 256 };
    uint32_t groups = tested_device()->info.processors / (MATMUL_MAX_PRODUCTS - 1) + 1;
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT + MATMUL_MAX_PRODUCTS; t += MATMUL_MAX_PRODUCTS) {
        release_buffers();
        struct op whole = new_matmul(ARITHMETIC_MATRIX, TOKENS, groups, COLS);
        for (uint32_t p = 0; p < MATMUL_MAX_PRODUCTS; p++)
            add_product(&whole,
                        random_matrix(t < WEIGHT_TYPE_COUNT ? weight_type(t + p) : TYPE_Q2_K,
                                      groups * ROWS, COLS, false));
        assert_matches_float64(&whole);
        assert_last_are_alike(&whole, SOME_TOKENS);
        for (uint32_t i = 0; i < 2 * MATMUL_MAX_PRODUCTS; i++)
            assert_first_group_is_alike(&whole, i / 2, i % 2);
    }
}

/* A GPU pads a row to whole steps, which are longer the fewer the tokens. There are just enough
 * rows for these counts of tokens to get both lengths. */
static void padded_columns_change_no_bit(void **state) {
    (void)state;
    enum { TOKENS = 130, SOME_TOKENS = 40, PROCESSOR_ROWS = 64 };
    static const struct {
        enum tensor_type type;
        uint32_t cols;
    } CASES[] = {{TYPE_F16, 72}, {TYPE_Q8_0, 96}};
    uint32_t rows = PROCESSOR_ROWS * tested_device()->info.processors;
    for (size_t c = 0; c < COUNT_OF(CASES); c++) {
        struct op whole =
            single_product(ARITHMETIC_MATRIX, CASES[c].type, TOKENS, rows, CASES[c].cols, false);
        run_tested(&whole);
        assert_last_are_alike(&whole, SOME_TOKENS);
        assert_last_are_alike(&whole, 1);
    }
}

/* Planar weights have a kernel of their own on a GPU, whose steps have three lengths. */
static void planar_weights_give_the_same_bits_in_any_company(void **state) {
    (void)state;
    enum { TOKENS = 130, SOME_TOKENS = 40, PROCESSOR_ROWS = 64, COLS = 72 };
    uint32_t rows = PROCESSOR_ROWS * tested_device()->info.processors;
    struct matrix weights = random_matrix(TYPE_F16, rows, COLS, false);
    weights.type = TYPE_F32;
    weights.planar = (struct planar){.values = NUMBER_F16, .row_step = 1, .col_step = rows};
    weights.scaling.factor = 1;
    struct op whole = new_matmul(ARITHMETIC_MATRIX, TOKENS, 1, COLS);
    float *out = add_product(&whole, weights);
    run_tested(&whole);
    assert_true(isfinite(out[0]) && out[0] != 0);
    assert_last_are_alike(&whole, SOME_TOKENS);
    assert_last_are_alike(&whole, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(decode_matches_the_reference_at_every_token_count),
        KERNEL_TEST(decode_matches_the_reference_on_awkward_shapes),
        KERNEL_TEST(decode_matches_the_reference_on_long_rows),
        KERNEL_TEST(decode_matches_the_reference_on_tall_matrices),
        KERNEL_TEST(decode_matches_the_reference_on_a_vocabulary_of_rows),
        KERNEL_TEST(decode_matches_the_reference_with_groups_and_mixed_types),
        KERNEL_TEST(decode_matches_the_reference_on_extreme_activations),
        KERNEL_TEST(decode_matches_the_reference_on_extreme_weights),
        KERNEL_TEST(decode_arithmetic_matches_float64),
        TILE_TEST(matrix_arithmetic_matches_float64),
        TILE_TEST(matrix_arithmetic_takes_activations_of_any_size),
        KERNEL_TEST(matrix_arithmetic_has_the_same_bits_on_every_cpu),
        KERNEL_TEST(float_arithmetic_matches_float64),
        TILE_TEST(a_token_gets_the_same_bits_in_any_company),
        TILE_TEST(the_shape_of_a_block_changes_no_bit),
        TILE_TEST(padded_columns_change_no_bit),
        TILE_TEST(planar_weights_give_the_same_bits_in_any_company),
    };
    return RUN_KERNEL_TESTS(tests);
}
