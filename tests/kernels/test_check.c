/* The check that `doctor` and start-up make. */
#include "kernels/check/cases.h"
#include "kernels/check/check.h"
#include "tests/kernels/harness.h"

struct count {
    uint32_t cases, failures;
    bool tells;
};

static void on_result(void *user, const struct check_result *result) {
    struct count *count = user;
    count->cases++;
    count->failures += !result->passed;
    if (count->tells && !result->passed) print_error("%s: %s\n", result->name, result->flaw);
}

static struct count check(struct device *device, uint64_t types, bool quick, bool tells) {
    struct count count = {.tells = tells};
    assert_no_fault(check_kernels(
        device, &(struct check_scope){
                    .types = types, .quick = quick, .on_result = on_result, .user = &count}));
    return count;
}

static void sound_kernels_pass(void **state) {
    (void)state;
    struct device *device = tested_device();
    uint64_t few = 1U << TYPE_F16 | 1U << TYPE_Q2_K;
    assert_int_equal(check(device, device_is_emulated() ? few : UINT64_MAX, false, true).failures,
                     0);
    assert_int_equal(check(device, UINT64_MAX, true, true).failures, 0);
    device->portable_vectors = device->portable_tiles = true;
    struct count portable = check(device, few, true, true);
    device->portable_vectors = device->portable_tiles = false;
    assert_true(portable.cases > 0 && portable.failures == 0);
}

static device_fault do_nothing(struct device *device, struct stream *stream, const struct op *op) {
    (void)device, (void)stream, (void)op;
    return NULL;
}

static void every_case_notices_a_kernel_that_does_nothing(void **state) {
    (void)state;
    struct device *device = tested_device();
    const struct backend *real = device->backend;
    struct backend idle = *real;
    idle.launch = do_nothing;
    idle.launch_chain = NULL;
    device->backend = &idle;
    struct count count = check(device, 1U << TYPE_Q8_0, false, false);
    device->backend = real;
    assert_true(count.cases > CHECK_CASE_COUNT);
    assert_int_equal(count.failures, count.cases);
}

static void every_operation_that_computes_has_a_case(void **state) {
    (void)state;
    uint64_t kinds = UINT64_C(1) << OP_DELAY;
    for (size_t i = 0; i < CHECK_CASE_COUNT; i++) kinds |= UINT64_C(1) << CHECK_CASES[i].kind;
    assert_int_equal(kinds & (kinds + 1), 0); /* no gap */
    assert_true(kinds >> OP_PEAK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(sound_kernels_pass),
        KERNEL_TEST(every_case_notices_a_kernel_that_does_nothing),
        KERNEL_TEST(every_operation_that_computes_has_a_case),
    };
    return RUN_KERNEL_TESTS(tests);
}
