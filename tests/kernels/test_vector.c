/* Products of one token, for which a GPU chooses among several kernels by types and by width. */
#include "kernels/formats/unit.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

enum { ROWS = 3 };

/* A matrix of each type, at an address that the quickest kernels take. */
static void assert_products_match(const enum tensor_type *types, uint32_t count, uint32_t cols) {
    release_buffers();
    describe_case("%u products from %s on, %u wide", count, type_info(types[0])->name, cols);
    struct op op = {.kind = OP_MATMUL, .arithmetic = ARITHMETIC_DECODE};
    op.matmul = (struct matmul_op){random_floats(cols, 2), 1, 1, .scale = 1, .count = count};
    for (uint32_t i = 0; i < count; i++)
        op.matmul.products[i] = (struct product){random_matrix(types[i], ROWS, cols, false),
                                                 new_output(ROWS * sizeof(float))};
    assert_matches_reference(&op);
}

/* Past the width that leaves room for a codebook in every bank, by a round and part of another. */
static void wide_rows_match_the_reference(void **state) {
    (void)state;
    for (uint32_t t = 0; t < WEIGHT_TYPE_COUNT; t++) {
        enum tensor_type type = weight_type(t);
        if (type_info(type)->unpack) assert_products_match(&type, 1, 8192 + 1024 + SUPER_VALUES);
    }
}

static void types_share_a_launch_with_their_like_and_with_others(void **state) {
    (void)state;
    static const enum tensor_type PAIRS[][2] = {
        {TYPE_IQ2_XXS, TYPE_IQ2_XXS}, {TYPE_IQ2_XXS, TYPE_Q2_K}, {TYPE_IQ3_S, TYPE_IQ3_XXS},
        {TYPE_IQ3_XXS, TYPE_IQ1_S},   {TYPE_Q6_K, TYPE_IQ3_S},   {TYPE_Q8_0, TYPE_Q2_K},
        {TYPE_Q8_0, TYPE_Q3_K},       {TYPE_Q4_K, TYPE_Q6_K}};
    for (size_t p = 0; p < COUNT_OF(PAIRS); p++)
        assert_products_match(PAIRS[p], 2, 7 * 1024 + SUPER_VALUES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(wide_rows_match_the_reference),
        KERNEL_TEST(types_share_a_launch_with_their_like_and_with_others),
    };
    return RUN_KERNEL_TESTS(tests);
}
