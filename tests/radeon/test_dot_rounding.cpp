/* Each rule of arithmetic/dot.h, at a value worked out from its description. */
#include "tests/radeon/arithmetic/dot.h"

#include <csetjmp>
#include <cstdarg>
extern "C" {
#include <cmocka.h>
}

using namespace radeon;

#define assert_bits(actual, expected)                                                              \
    assert_int_equal(cast_bits<uint32_t>(actual), cast_bits<uint32_t>(expected))

namespace {

float rdna4_dot2(float a0, float b0, float a1, float b1, float sum) {
    return rdna4_dot({a0, b0, a1, b1}, {}, sum);
}

void small_whole_numbers_add_exactly(void **) {
    assert_bits(rdna3_dot2(2, 3, 4, 5, 7), 33.0f);
    assert_bits(rdna3_dot2(-2, 3, -4, 5, -7), -33.0f);
    assert_bits(rdna4_dot2(2, -3, 4, 5, 7), 21.0f);
    assert_bits(rdna4_dot({2, 3, 4, 5}, {-1, 1, 8, 8}, -7), 82.0f);
}

/* The grid is 2^-24, on which the sum's only bit does not fit. IEEE would keep it. */
void a_term_below_the_grid_is_lost(void **) {
    assert_bits(rdna4_dot2(1, 1, -1, 1, 0x1p-25f), 0.0f);
    assert_bits(rdna3_dot2(1, 1, 0x1p-13f, 0x1.8p-12f, 0x1.8p-25f), 1.0f);
}

void rdna3_counts_an_opposite_term_one_unit_low(void **) {
    assert_bits(rdna3_dot2(1, 1, -1, 1, 0), -0x1p-24f);
}

void the_sign_of_a_zero_product_matters_on_rdna3_alone(void **) {
    assert_bits(rdna3_dot2(1, 1, 0, 5, 0), 1.0f);
    assert_bits(rdna3_dot2(1, 1, 0, -5, 0), 1 - 0x1p-24f);
    assert_bits(rdna4_dot2(1, 1, 0, -5, 0), 1.0f);
}

void two_zero_products_leave_a_normal_sum_alone(void **) {
    for (float sum : {0x1.000002p0f, -0x1.fffffep40f, 0x1p-126f}) {
        assert_bits(rdna3_dot2(0, -5, 0, -5, sum), sum);
        assert_bits(rdna4_dot2(0, -5, 0, -5, sum), sum);
    }
}

void rdna4_floors_a_negative_product(void **) {
    assert_bits(rdna4_dot2(1, 1, -0x1p-14f, 0x1p-14f, 0), 1 - 0x1p-24f);
}

void only_rdna3_flushes_a_denormal_sum(void **) {
    assert_bits(rdna3_dot2(0, 0, 0, 0, 0x1p-130f), 0.0f);
    assert_bits(rdna4_dot2(0, 0, 0, 0, 0x1p-130f), 0x1p-130f);
}

void infinities_and_nans_pass_through(void **) {
    assert_bits(rdna3_dot2(INFINITY, -1, 1, 1, 0), -INFINITY);
    assert_true(std::isnan(rdna3_dot2(INFINITY, 0, 1, 1, 0)));
    assert_true(std::isnan(rdna4_dot2(INFINITY, 1, 1, 1, -INFINITY)));
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(small_whole_numbers_add_exactly),
        cmocka_unit_test(a_term_below_the_grid_is_lost),
        cmocka_unit_test(rdna3_counts_an_opposite_term_one_unit_low),
        cmocka_unit_test(the_sign_of_a_zero_product_matters_on_rdna3_alone),
        cmocka_unit_test(two_zero_products_leave_a_normal_sum_alone),
        cmocka_unit_test(rdna4_floors_a_negative_product),
        cmocka_unit_test(only_rdna3_flushes_a_denormal_sum),
        cmocka_unit_test(infinities_and_nans_pass_through),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
