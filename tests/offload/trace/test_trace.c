/* Reading traces, as people save them and as they go wrong. */
#include "tests/offload/testing.h"

#include <stdlib.h>

#define HEAD "# moe-trace v1 model=toy layers=2 experts=5 topk=2"

static ds4p_status read_texts(const char *const *texts, size_t count, ds4p_trace **trace,
                              ds4p_error *error) {
    char *folder = make_folder(), *paths[2];
    for (size_t i = 0; i < count; i++) paths[i] = write_text(folder, i ? "b" : "a", texts[i]);
    ds4p_status status = ds4p_trace_open((const char *const *)paths, count, trace, error);
    for (size_t i = 0; i < count; i++) free(paths[i]);
    remove_folder(folder);
    return status;
}

static void assert_is_the_toy(ds4p_trace *trace) {
    const ds4p_trace_info *info = ds4p_trace_describe(trace);
    const uint32_t routing[] = {0, 1, 1, 0, 4, 2, 3, 4};
    assert_string_equal(info->model, "toy");
    assert_true(info->layers == 2 && info->experts == 5 && info->top_k == 2 && info->tokens == 2);
    assert_memory_equal(info->routing, routing, sizeof routing);
    assert_true(info->phases[0] == DS4P_PHASE_PREFILL && info->phases[1] == DS4P_PHASE_DECODE);
    ds4p_trace_close(trace);
}

static void every_way_of_saving_reads_the_same(void **state) {
    (void)state;
    const char *const texts[] = {
        HEAD "\n# prefill\n0 1 1 0\n# decode\n4 2 3 4\n",
        HEAD "\r\n# prefill\r\n0 1 1 0\r\n\r\n# decode\r\n4 2 3 4\r\n",
        HEAD "\r# prefill\r0 1 1 0\r# decode\r4 2 3 4",
        "\xef\xbb\xbf" HEAD " \n# prefill\t\n 0  1 1 0 \t\n \n#decode\n4\t2\t3\t4\n\n\n",
        ("\n#\tmoe-trace\tv1\ttopk=2 experts=5 layers=2 new=1 model=toy\n# prefill\n0 1 1 0\n"
         "# decode\n# prefill was slow\n# ds4p unheard-of x\n#\n4 2 3 4\n"),
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        ds4p_trace *trace;
        ds4p_error error;
        assert_ok(read_texts(&texts[i], 1, &trace, &error));
        assert_is_the_toy(trace);
    }
}

static void files_of_one_shape_are_joined(void **state) {
    (void)state;
    const char *texts[] = {HEAD "\n# prefill\n0 1 1 0\n", HEAD "\n4 2 3 4\n"};
    ds4p_trace *trace;
    ds4p_error error;
    assert_ok(read_texts(texts, 2, &trace, &error));
    assert_is_the_toy(trace);
    texts[1] = "# moe-trace v1 model=toy layers=2 experts=6 topk=2\n";
    assert_int_equal(read_texts(texts, 2, &trace, &error), DS4P_BAD_FILE);
    assert_mentions(error.message, "/b, line 1: it has 2 layers choosing 2 of 6");
}

static void a_fault_is_named_with_its_line(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"", "is empty"},
        {HEAD "\n", "no tokens"},
        {"0 1 1 0\n", "line 1: this is not a trace"},
        {"# moe-trace v2 what=ever\n", "version 2"},
        {"# moe-trace v1 layers=2 experts=5\n", "line 1: the header must be"},
        {"# moe-trace v1 layers=2 experts=5 topk=6\n", "line 1: the header must be"},
        {"# moe-trace v1 layers=4000000 experts=4000000 topk=1\n", "line 1: the header must be"},
        {HEAD "\r\n\r\n0 1 1\r\n", "line 3: a token needs 4 expert ids"},
        {HEAD "\n0 1 1 0 2\n", "and this has 5"},
        {HEAD "\n0 1 1 0\n0 1 1 5\n", "line 3: \"5\" is not an expert id from 0 to 4"},
        {HEAD "\n0 1 1 -1\n", "line 2: \"-1\""},
        {HEAD "\n0 1 1 2.0\n", "line 2: \"2.0\""},
        {HEAD "\n0 1 1 18446744073709551616\n", "line 2: \"18446744073709551616\""},
        {HEAD "\n0 1 3 3\n", "line 2: layer 1 names expert 3 twice"},
        {HEAD "\n# ds4p vram 10\n", "line 2: this \"vram\" note"},
        {HEAD "\n# ds4p bytes 7\n", "line 2: this \"bytes\" note"},
        {HEAD "\n# ds4p fill\n", "line 2: this \"fill\" note"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ds4p_trace *trace;
        ds4p_error error;
        assert_int_not_equal(read_texts(&cases[i][0], 1, &trace, &error), DS4P_OK);
        assert_null(trace);
        assert_mentions(error.message, cases[i][1]);
    }
}

static void what_is_not_text_is_refused_at_once(void **state) {
    (void)state;
    const char *const cases[][2] = {
        {"/dev/zero", "binary or UTF-16"}, {"/", "directory"}, {"/no/such", "No such file"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ds4p_trace *trace;
        ds4p_error error;
        assert_int_equal(ds4p_trace_open(&cases[i][0], 1, &trace, &error), DS4P_BAD_FILE);
        assert_mentions(error.message, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_of_saving_reads_the_same),
        cmocka_unit_test(files_of_one_shape_are_joined),
        cmocka_unit_test(a_fault_is_named_with_its_line),
        cmocka_unit_test(what_is_not_text_is_refused_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
