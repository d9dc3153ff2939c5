#include "runtime/experts/guesses.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const uint32_t CHOSEN[] = {1, 2, 3};
static const struct standing STANDINGS[] = {
    {.tier = DS4P_TIER_VRAM}, {.tier = DS4P_TIER_RAM}, {.tier = DS4P_TIER_DISK}};

static void guess(struct guesses *guesses, uint32_t id, int layers) {
    while (layers-- > 0) {
        guesses->count = 1;
        guesses->ids[0] = id;
        guesses->tiers[0] = DS4P_TIER_RAM;
        guesses_score(guesses, CHOSEN, STANDINGS, 3);
    }
}

static void recall_is_counted_on_misses_only(void **state) {
    (void)state;
    struct guesses guesses = {0};
    guess(&guesses, 2, 3);
    guess(&guesses, 9, 2);
    assert_int_equal(guesses.right, 3);
    assert_int_equal(guesses.wrong, 2);
    assert_int_equal(guesses.missed, 3 * 1 + 2 * 2);
}

static void a_wrong_guess_costs_only_if_it_holds_up_the_link(void **state) {
    (void)state;
    struct guesses guesses = {0};
    guess(&guesses, 2, 10);
    guess(&guesses, 9, 30);
    struct fetch_costs in_time = {.transfer = 1, .lead = 2, .miss = 1};
    struct fetch_costs late = {.transfer = 4, .lead = 2, .miss = 4};
    assert_true(guesses_gain(&guesses, DS4P_TIER_RAM, in_time) > 0);
    assert_true(guesses_gain(&guesses, DS4P_TIER_RAM, late) < 0);
    assert_true(guesses_gain(&guesses, DS4P_TIER_DISK, in_time) == 0);
}

static void a_good_record_fades(void **state) {
    (void)state;
    struct guesses guesses = {0};
    struct fetch_costs late = {.transfer = 4, .lead = 2, .miss = 4};
    guess(&guesses, 2, 100000);
    assert_true(guesses_gain(&guesses, DS4P_TIER_RAM, late) > 0);
    guess(&guesses, 9, 2000);
    assert_true(guesses_gain(&guesses, DS4P_TIER_RAM, late) < 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recall_is_counted_on_misses_only),
        cmocka_unit_test(a_wrong_guess_costs_only_if_it_holds_up_the_link),
        cmocka_unit_test(a_good_record_fades),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
