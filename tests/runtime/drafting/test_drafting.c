/* Lookup and the choice of depth, against a simulated engine with a clock. */
#include "runtime/drafting/drafting.h"
#include "runtime/drafting/lookup.h"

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

/* Stands for a trained drafter, which takes so long and is right so often. */
struct oracle {
    double seconds, spent, accuracy;
    bool knows_when_wrong;
    unsigned seed;
    double unread_seconds, reading; /* it takes 10 at a time to catch up */
};

static ds4p_status consult(void *user, const ds4p_token *so_far, uint32_t length,
                           struct draft *draft, ds4p_error *error) {
    (void)error;
    struct oracle *oracle = user;
    if (oracle->unread_seconds > 0) {
        oracle->reading = draft->may_read ? 10 : 0;
        oracle->unread_seconds -= oracle->reading;
        return DS4P_OK;
    }
    oracle->spent += oracle->seconds;
    for (bool more = true; more && length < TEXT; length++) {
        bool is_right = rand_r(&oracle->seed) < oracle->accuracy * RAND_MAX;
        more = draft_add(draft, so_far[length] + !is_right,
                         oracle->knows_when_wrong && !is_right ? 0.2F : 0.9F);
    }
    return DS4P_OK;
}

static bool is_disturbed;
static double disk_share;

/* Other programs halve the speed and more, by turns, and now and then hold a pass up. */
static double disturbed(double seconds, uint32_t at) {
    static unsigned seed = 1;
    if (!is_disturbed) return seconds;
    return seconds * (at / 150 % 2 ? 4 : 1) + (rand_r(&seed) % 40 == 0 ? 60 : 0);
}

/* Over plain decoding, of the text after the file. A pass takes 1, and so much for each draft. */
static double speed_with(ds4p_switch mode, double row_seconds, struct oracle oracle) {
    struct drafting drafting = {.mode = mode};
    if (oracle.seconds > 0)
        drafting.trained = (struct drafter){.propose = consult, .user = &oracle};
    double seconds = 0;
    for (uint32_t at = FILE_TOKENS; at < TEXT; at++) {
        if (drafting_keeps(&drafting, text[at])) continue;
        drafting_reject_rest(&drafting);
        oracle.spent = oracle.reading = 0;
        assert_int_equal(drafting_propose(&drafting, text, at + 1, MOST_DRAFTS, NULL), DS4P_OK);
        drafting_note_reading(&drafting, oracle.reading);
        double pass = disturbed(1 + row_seconds * drafting.tried, at);
        drafting_note_pass(&drafting, oracle.spent, pass, disk_share * pass);
        seconds += oracle.spent + oracle.reading + pass;
    }
    return (TEXT - FILE_TOKENS) / seconds;
}

static double speed(ds4p_switch mode, double row_seconds) {
    return speed_with(mode, row_seconds, (struct oracle){0});
}

static void cheap_rows_speed_an_edit_up(void **state) {
    (void)state;
    write_edits();
    assert_true(speed(DS4P_SWITCH_AUTO, 0.2) > 0.95 * speed(DS4P_SWITCH_ON, 0.2));
    assert_true(speed(DS4P_SWITCH_AUTO, 0.2) > 2.5);
}

static void a_busy_machine_is_not_blamed_on_the_drafts(void **state) {
    (void)state;
    write_edits();
    is_disturbed = true;
    double steered = speed(DS4P_SWITCH_AUTO, 0.4), forced = speed(DS4P_SWITCH_ON, 0.4);
    is_disturbed = false;
    assert_true(steered > 0.8 * forced);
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

static void a_drafter_that_does_not_pay_is_soon_left_to_rest(void **state) {
    (void)state;
    write_random(50000);
    struct oracle wrong = {.seconds = 0.3}, slow = {.seconds = 4, .accuracy = 0.8};
    assert_true(speed_with(DS4P_SWITCH_ON, 0.3, wrong) < 0.4);
    assert_true(speed_with(DS4P_SWITCH_AUTO, 0.3, wrong) > 0.98);
    assert_true(speed_with(DS4P_SWITCH_AUTO, 0.3, slow) > 0.98);
}

static void a_drafter_that_is_behind_reads_for_a_fifth_of_the_time(void **state) {
    (void)state;
    write_random(50000);
    struct oracle oracle = {.seconds = 0.1, .accuracy = 0.95, .unread_seconds = 1e6};
    double never_done = speed_with(DS4P_SWITCH_AUTO, 0.2, oracle);
    assert_true(never_done > 0.79 && never_done < 0.81);
    oracle.unread_seconds = 100;
    assert_true(speed_with(DS4P_SWITCH_AUTO, 0.2, oracle) > 1.7);
}

static void only_the_rows_that_a_drafter_is_sure_of_are_tried(void **state) {
    (void)state;
    write_random(50000);
    struct oracle blind = {.seconds = 0.2, .accuracy = 0.75}, sure = blind;
    sure.knows_when_wrong = true;
    double steered = speed_with(DS4P_SWITCH_AUTO, 0.4, blind);
    assert_true(steered > 1.15 * speed_with(DS4P_SWITCH_ON, 0.4, blind));
    assert_true(speed_with(DS4P_SWITCH_AUTO, 0.4, sure) > 1.25 * steered);
}

static void a_trained_drafter_rests_while_the_disk_is_the_limit(void **state) {
    (void)state;
    write_random(50000);
    struct oracle good = {.seconds = 0.1, .accuracy = 0.9};
    disk_share = 0.5;
    double steered = speed_with(DS4P_SWITCH_AUTO, 0.5, good);
    double forced = speed_with(DS4P_SWITCH_ON, 0.5, good);
    disk_share = 0.25;
    double with_less = speed_with(DS4P_SWITCH_AUTO, 0.5, good);
    disk_share = 0;
    assert_true(steered > 0.99 && steered < 1.01 && forced > 1.1 && with_less > 1.1);
}

static void a_cold_start_does_not_flatter_drafts_for_long(void **state) {
    (void)state;
    struct depth depth = {0};
    depth_observe(&depth, 0, 4);
    for (int pass = 0; pass < 24; pass++) {
        uint32_t drafts = depth_wants_single(&depth) ? 0 : 2;
        depth_observe(&depth, drafts, 1 + 0.6 * drafts);
    }
    assert_true(depth.single_seconds < 1.3);
}

static struct draft draft_after(const ds4p_token *tokens, uint32_t length) {
    static struct calibration calibration;
    struct draft draft = {.most = MOST_DRAFTS, .calibration = &calibration};
    lookup_propose(tokens, length, &draft);
    return draft;
}

/* As on an H200, whose first passes got quicker too slowly to count as a fall. */
static void nor_does_one_that_eases_off(void **state) {
    (void)state;
    const double first[] = {2.7, 2.1, 2.0, 1.7, 1.5, 1.3, 1.2, 1.1};
    struct depth depth = {0};
    for (size_t pass = 0; pass < 24; pass++) {
        uint32_t drafts = pass < 3 || depth_wants_single(&depth) ? 0 : 2;
        double single = pass < sizeof first / sizeof *first ? first[pass] : 1;
        depth_observe(&depth, drafts, single * (1 + 0.5 * drafts));
    }
    assert_true(depth.single_seconds < 1.15);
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
        cmocka_unit_test(a_busy_machine_is_not_blamed_on_the_drafts),
        cmocka_unit_test(drafting_stops_when_a_row_costs_more_than_a_pass),
        cmocka_unit_test(drafts_that_are_mostly_wrong_cost_next_to_nothing),
        cmocka_unit_test(a_drafter_that_does_not_pay_is_soon_left_to_rest),
        cmocka_unit_test(a_trained_drafter_rests_while_the_disk_is_the_limit),
        cmocka_unit_test(a_cold_start_does_not_flatter_drafts_for_long),
        cmocka_unit_test(nor_does_one_that_eases_off),
        cmocka_unit_test(a_drafter_that_is_behind_reads_for_a_fifth_of_the_time),
        cmocka_unit_test(only_the_rows_that_a_drafter_is_sure_of_are_tried),
        cmocka_unit_test(lookup_follows_the_longest_match_and_then_the_latest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
