/* Stands in for versions of PCRE2 that lay out their workspace in other ways. */
#include "runtime/text/grammar/string_terms.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <dlfcn.h>
#include <pcre2.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* Two numbers trade places: of the header, or of each of the first paths. */
static struct layout {
    size_t one, other, paths;
} layout;

static void rearrange(int *workspace) {
    for (size_t i = 0; i < layout.paths; i++, workspace += 3) {
        int moved = workspace[layout.one];
        workspace[layout.one] = workspace[layout.other];
        workspace[layout.other] = moved;
    }
}

int pcre2_dfa_match(const pcre2_code *code, PCRE2_SPTR text, PCRE2_SIZE length, PCRE2_SIZE start,
                    uint32_t options, pcre2_match_data *match, pcre2_match_context *context,
                    int *workspace, PCRE2_SIZE size) {
    __typeof__(pcre2_dfa_match) *real = dlsym(RTLD_NEXT, "pcre2_dfa_match_8");
    rearrange(workspace);
    int result = real(code, text, length, start, options, match, context, workspace, size);
    rearrange(workspace);
    return result;
}

static const char *complaint_with(struct layout tried) {
    static const char pattern[] = "^[a-c]{2,4}$";
    struct grammar grammar;
    const char *complaint = NULL;
    layout = tried;
    assert_true(grammar_init(&grammar));
    string_set set = strings_matching(&grammar, pattern, strlen(pattern), &complaint);
    for (size_t length = 0; !complaint && length <= 5; length++)
        assert_int_equal(strings_include(&grammar, set, "abcab", length),
                         length >= 2 && length <= 4);
    grammar_free(&grammar);
    return complaint;
}

static void the_installed_layout_is_understood(void **state) {
    (void)state;
    assert_null(complaint_with((struct layout){0}));
}

static void another_layout_is_refused(void **state) {
    (void)state;
    static const struct layout others[] = {{0, 1, 1}, {2, 3, 16}, {2, 4, 16}, {3, 4, 16}};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++) {
        const char *complaint = complaint_with(others[i]);
        assert_non_null(complaint);
        assert_non_null(strstr(complaint, "the installed PCRE2"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_installed_layout_is_understood),
        cmocka_unit_test(another_layout_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
