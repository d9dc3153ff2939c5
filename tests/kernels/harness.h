/* Runs operations on the backend that $DS4P_TEST_DEVICE names, and on the scalar reference.
 *
 * A test builds an operation from the host buffers below. Running it copies them to the device,
 * points the operation at the copies, gives it poisoned scratch, and brings the results back. It
 * fails if any byte outside the outputs changed. */
#pragma once

#include "kernels/device.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* A test's main(). On the CPU it runs the tests once for each instruction set. */
#define RUN_KERNEL_TESTS(tests) run_kernel_tests(tests, COUNT_OF(tests))
#define KERNEL_TEST(function) cmocka_unit_test_setup(function, start_kernel_test)
/* On a GPU, real or interpreted, this runs twice: on the matrix units, and in the portable form. */
#define TILE_TEST(function)                                                                        \
    {                                                                                              \
        #function, run_in_each_tile_form, start_kernel_test, NULL, &(CMUnitTestFunction) {         \
            function                                                                               \
        }                                                                                          \
    }
void run_in_each_tile_form(void **state);
int run_kernel_tests(const struct CMUnitTest *tests, size_t count);
int start_kernel_test(void **state);

struct device *tested_device(void);

/* Whether it is GPU source running on the host, where large shapes would take minutes. */
bool device_is_emulated(void);

#define assert_no_fault(call) check_no_fault(call, __FILE__, __LINE__)
void check_no_fault(device_fault fault, const char *file, int line);

/* Buffers start on a 256-byte boundary, poisoned: as floats or halves they are NaN. They last
 * until the next test or release_buffers(). */
void *new_input(size_t bytes);
void *new_output(size_t bytes);
void *new_shared(size_t bytes);    /* an output or input in shared memory */
void *new_addresses(size_t bytes); /* likewise in device memory, with pointers to other buffers */
void release_buffers(void);

/* An output that starts with the given content. */
void *output_from(const void *content, size_t bytes);

bool is_poisoned(const void *memory, size_t bytes);

/* Names the case in any failure that follows. */
__attribute__((format(printf, 1, 2))) void describe_case(const char *format, ...);

void run_tested(const struct op *);
void run_reference(const struct op *);

/* Runs both from the same state, and compares all outputs as assert_same_bits() does. */
void assert_matches_reference(const struct op *);

/* Likewise runs them one by one, and then as a chain. Returns the chain's count of launches. */
uint64_t assert_chain_matches_its_operations(const struct op *chain, uint32_t count);

/* Any NaN equals any other. */
void assert_same_bits(const float *actual, const float *expected, size_t count);

/* NaN fails. `index` only labels a failure. */
void assert_near(double actual, double expected, double tolerance, size_t index);
