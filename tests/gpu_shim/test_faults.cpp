/* The shim shows the mistakes that it is there to show. */
#include "kernels/gpu/primitives/launch.h"

#include <setjmp.h>
#include <stdarg.h>

extern "C" {
#include <cmocka.h>
}

namespace {

constexpr uint32_t THREADS = 128;

template <typename Body>
const char *run_block(Body body) {
    hipError_t status = shim_launch(1, THREADS, nullptr, [&] {
        await_inputs();
        body(threadIdx.x);
    });
    return status == hipSuccess ? "" : hipGetErrorString(status);
}

/* How many threads miss what the thread opposite them put in shared memory. */
uint32_t stale_reads(bool with_barrier) {
    uint32_t stale = 0;
    const char *fault = run_block([&](uint32_t thread) {
        __shared__ float values[THREADS];
        values[thread] = 1.0f;
        if (with_barrier) __syncthreads();
        stale += isnan(values[THREADS - 1 - thread]);
    });
    assert_string_equal(fault, "");
    return stale;
}

void a_missing_barrier_reads_poison(void **) {
    assert_int_equal(stale_reads(true), 0);
    assert_int_equal(stale_reads(false), THREADS / 2);
}

void a_shuffle_without_a_width_spans_the_wave(void **) {
    uint32_t sources[THREADS];
    assert_string_equal(run_block([&](uint32_t thread) { sources[thread] = __shfl(thread, 0); }),
                        "");
    const char *wave = getenv("DS4P_SHIM_WAVE");
    assert_int_equal(sources[WARP], wave && strcmp(wave, "64") == 0 ? 0 : WARP);
}

void a_shuffle_by_part_of_a_warp_fails(void **) {
    const char *fault = run_block([](uint32_t thread) {
        if (thread % 2) shuffle_xor(thread, 2);
        __syncthreads();
    });
    assert_string_equal(fault, "only some lanes of a wave reached a shuffle");
}

void different_barriers_fail(void **) {
    const char *fault = run_block([](uint32_t thread) {
        if (thread < WARP) __syncthreads();
        __syncthreads();
    });
    assert_string_equal(fault, "threads wait at different barriers");
}

void a_kernel_that_does_not_await_its_inputs_fails(void **) {
    assert_string_equal(hipGetErrorString(shim_launch(1, THREADS, nullptr, [] {})),
                        "a thread never called await_inputs()");
}

void a_grid_that_no_card_accepts_fails(void **) {
    hipError_t status = shim_launch(dim3(1, UINT16_MAX + 1), 1, nullptr, await_inputs);
    assert_string_equal(hipGetErrorString(status), "no GPU accepts a launch of this shape");
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_barrier_reads_poison),
        cmocka_unit_test(a_shuffle_without_a_width_spans_the_wave),
        cmocka_unit_test(a_shuffle_by_part_of_a_warp_fails),
        cmocka_unit_test(different_barriers_fail),
        cmocka_unit_test(a_kernel_that_does_not_await_its_inputs_fails),
        cmocka_unit_test(a_grid_that_no_card_accepts_fails),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
