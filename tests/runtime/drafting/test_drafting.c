/* Lookup and the choice of depth, against a simulated engine with a clock. */
#include "runtime/drafting/drafting.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

enum { TEXT = 6000, FILE_TOKENS = 1000 };

static ds4p_token text[TEXT];

static void write_random(uint32_t vocabulary) {
    unsigned seed = 1;
    for (uint32_t i = 0; i < TEXT; i++)
        text[i] = (ds4p_token)((uint32_t)rand_r(&seed) % vocabulary);
}

/* A file, and then copies of it with a change in every hundred tokens. */
static void write_edits(void) {
    write_random(50000);
    for (uint32_t i = FILE_TOKENS; i < TEXT; i++)
        if (i % 100) text[i] = text[i - FILE_TOKENS];
}

/* Over plain decoding, of the text after the file. A pass takes 1, and so much for each draft. */
static double speed(ds4p_switch mode, double row_seconds) {
    struct drafting drafting;
    drafting_init(&drafting, mode);
    double seconds = 0;
    for (uint32_t at = FILE_TOKENS; at < TEXT; at++) {
        if (drafting_keeps(&drafting, text[at])) continue;
        drafting_reject_rest(&drafting);
        double pass = 1 + row_seconds * drafting_propose(&drafting, text, at + 1, MOST_DRAFTS);
        drafting_note_pass(&drafting, pass);
        seconds += pass;
    }
    return (TEXT - FILE_TOKENS) / seconds;
}

static void cheap_rows_speed_an_edit_up(void **state) {
    (void)state;
    write_edits();
    assert_true(speed(DS4P_SWITCH_AUTO, 0.2) > 0.95 * speed(DS4P_SWITCH_ON, 0.2));
    assert_true(speed(DS4P_SWITCH_AUTO, 0.2) > 2.5);
}

static void drafting_stops_when_a_row_costs_more_than_a_pass(void **state) {
    (void)state;
    write_edits();
    assert_true(speed(DS4P_SWITCH_ON, 1.3) < 0.8);
    assert_true(speed(DS4P_SWITCH_AUTO, 1.3) > 0.97);
}

static void drafts_that_are_mostly_wrong_cost_next_to_nothing(void **state) {
    (void)state;
    write_random(20);
    assert_true(speed(DS4P_SWITCH_ON, 0.2) < 0.5);
    assert_true(speed(DS4P_SWITCH_AUTO, 0.2) > 0.97);
}

static struct draft draft_after(const ds4p_token *tokens, uint32_t length) {
    struct lookup lookup;
    struct draft draft;
    lookup_init(&lookup);
    lookup.drafter.propose(&lookup.drafter, tokens, length, &draft);
    return draft;
}

static void lookup_follows_the_longest_match_and_then_the_latest(void **state) {
    (void)state;
    assert_int_equal(draft_after((const ds4p_token[]){1, 2, 3, 7, 2, 3, 8, 1, 2, 3}, 10).tokens[0],
                     7);
    assert_int_equal(draft_after((const ds4p_token[]){1, 2, 3, 7, 2, 3, 8, 9, 2, 3}, 10).tokens[0],
                     8);
    assert_int_equal(draft_after((const ds4p_token[]){1, 2, 3, 4, 2}, 5).count, 0);
    assert_int_equal(draft_after((const ds4p_token[]){1}, 1).count, 0);
    struct draft loop = draft_after((const ds4p_token[]){4, 5, 4, 5}, 4);
    assert_memory_equal(loop.tokens, ((const ds4p_token[]){4, 5, 4, 5, 4, 5, 4}),
                        sizeof loop.tokens);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cheap_rows_speed_an_edit_up),
        cmocka_unit_test(drafting_stops_when_a_row_costs_more_than_a_pass),
        cmocka_unit_test(drafts_that_are_mostly_wrong_cost_next_to_nothing),
        cmocka_unit_test(lookup_follows_the_longest_match_and_then_the_latest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
