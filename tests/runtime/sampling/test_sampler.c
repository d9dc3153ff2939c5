#include "runtime/sampling/sampler.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { TOKENS = 5, DRAWS = 40000 };

/* Deliberately out of order. */
static const float chances[TOKENS] = {0.15f, 0.04f, 0.5f, 0.01f, 0.3f};

static ds4p_sampler *open_sampler(ds4p_sampler_options options) {
    ds4p_sampler *sampler;
    options.size = sizeof options;
    assert_int_equal(ds4p_sampler_open(TOKENS, &options, &sampler, NULL), DS4P_OK);
    return sampler;
}

static ds4p_token sample(ds4p_sampler *sampler) {
    float logits[TOKENS];
    for (int i = 0; i < TOKENS; i++) logits[i] = logf(chances[i]) + 7;
    ds4p_token token;
    assert_int_equal(ds4p_sample(sampler, logits, &token, NULL), DS4P_OK);
    assert_in_range(token, 0, TOKENS - 1);
    return token;
}

/* To four standard deviations. */
static void assert_often(double times, double draws, double chance) {
    assert_true(fabs(times - draws * chance) <= 4 * sqrt(draws * chance * (1 - chance)));
}

/* Each token is drawn in proportion to its weight. */
static void assert_draws(ds4p_sampler_options options, const float weights[TOKENS]) {
    ds4p_sampler *sampler = open_sampler(options);
    double drawn[TOKENS] = {0}, total = 0;
    for (int i = 0; i < DRAWS; i++) drawn[sample(sampler)]++;
    for (int i = 0; i < TOKENS; i++) total += weights[i];
    for (int i = 0; i < TOKENS; i++) assert_often(drawn[i], DRAWS, weights[i] / total);
    ds4p_sampler_close(sampler);
}

static void zero_temperature_takes_the_likeliest(void **state) {
    (void)state;
    assert_draws((ds4p_sampler_options){0}, (float[]){0, 0, 1, 0, 0});
}

static void draws_follow_the_distribution(void **state) {
    (void)state;
    assert_draws((ds4p_sampler_options){.temperature = 1}, chances);
}

static void half_the_temperature_squares_the_odds(void **state) {
    (void)state;
    assert_draws((ds4p_sampler_options){.temperature = 0.5f}, (float[]){225, 16, 2500, 1, 900});
}

static void each_filter_keeps_its_own_tokens(void **state) {
    (void)state;
    assert_draws((ds4p_sampler_options){.temperature = 1, .top_k = 2}, (float[]){0, 0, 5, 0, 3});
    assert_draws((ds4p_sampler_options){.temperature = 1, .top_p = 0.81f},
                 (float[]){15, 0, 50, 0, 30});
    assert_draws((ds4p_sampler_options){.temperature = 1, .min_p = 0.05f},
                 (float[]){15, 4, 50, 0, 30});
}

static void top_p_counts_only_what_top_k_left(void **state) {
    (void)state;
    assert_draws((ds4p_sampler_options){.temperature = 1, .top_k = 2, .top_p = 0.6f},
                 (float[]){0, 0, 1, 0, 0});
}

/* The same tokens far apart, behind a crowd that is together as likely as they are. */
static void a_crowd_of_unlikely_tokens_counts(void **state) {
    (void)state;
    enum { VOCABULARY = 1003, GAP = 200, CROWD = TOKENS, FEW_DRAWS = 4000 };
    static const struct {
        ds4p_sampler_options options;
        double chances[TOKENS + 1];
    } cases[] = {
        {{.temperature = 1}, {0.075, 0.02, 0.25, 0.005, 0.15, 0.5}},
        {{.temperature = 1, .top_k = 2}, {0, 0, 0.625, 0, 0.375, 0}},
        {{.temperature = 1, .top_p = 0.39f}, {0, 0, 0.625, 0, 0.375, 0}},
        {{.temperature = 1, .min_p = 0.5f}, {0, 0, 0.625, 0, 0.375, 0}},
    };
    float logits[VOCABULARY];
    for (int i = 0; i < VOCABULARY; i++)
        logits[i] =
            logf(i > 0 && i % GAP == 0 ? chances[i / GAP - 1] : 1.0f / (VOCABULARY - TOKENS));
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        ds4p_sampler_options options = cases[c].options;
        options.size = sizeof options;
        ds4p_sampler *sampler;
        assert_int_equal(ds4p_sampler_open(VOCABULARY, &options, &sampler, NULL), DS4P_OK);
        double drawn[TOKENS + 1] = {0};
        for (int i = 0; i < FEW_DRAWS; i++) {
            ds4p_token token;
            assert_int_equal(ds4p_sample(sampler, logits, &token, NULL), DS4P_OK);
            drawn[token > 0 && token % GAP == 0 ? token / GAP - 1 : CROWD]++;
        }
        for (int i = 0; i <= CROWD; i++) assert_often(drawn[i], FEW_DRAWS, cases[c].chances[i]);
        ds4p_sampler_close(sampler);
    }
}

static bool all_but(void *refused, ds4p_token token) {
    return token != *(const ds4p_token *)refused;
}

/* The refused token is the model's first choice, by so much that it is always drawn first. */
static void a_filter_leaves_the_distribution_of_the_rest(void **state) {
    (void)state;
    static const struct {
        ds4p_sampler_options options;
        float favour, weights[TOKENS];
    } cases[] = {
        {{.temperature = 0}, 99, {0, 0, 0, 0, 1}},
        {{.temperature = 1}, 0, {15, 4, 0, 1, 30}},
        {{.temperature = 1}, 99, {15, 4, 0, 1, 30}},
        {{.temperature = 0.5f}, 99, {225, 16, 0, 1, 900}},
        {{.temperature = 1, .min_p = 0.1f}, 99, {15, 4, 0, 0, 30}},
        {{.temperature = 1, .top_k = 1}, 99, {0, 0, 0, 0, 1}},
        {{.temperature = 1, .top_k = 2}, 99, {15, 0, 0, 0, 30}},
        {{.temperature = 1, .top_p = 0.95f}, 99, {15, 4, 0, 0, 30}},
        {{.temperature = 1, .top_p = 0.59f}, 99, {0, 0, 0, 0, 1}},
        {{.temperature = 1, .top_p = 0.61f}, 99, {15, 0, 0, 0, 30}},
        {{.temperature = 1, .top_p = 0.99f, .min_p = 0.2f}, 99, {15, 0, 0, 0, 30}},
        {{.temperature = 4, .top_p = 0.89f}, 999, {1.968f, 0, 0, 0, 2.340f}},
    };
    ds4p_token refused = 2, token;
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        ds4p_sampler *sampler = open_sampler(cases[c].options);
        float logits[TOKENS];
        double drawn[TOKENS] = {0}, total = 0;
        for (int i = 0; i < TOKENS; i++) logits[i] = logf(chances[i]);
        logits[refused] += cases[c].favour;
        for (int i = 0; i < DRAWS; i++) {
            struct token_filter filter = {all_but, &refused};
            assert_int_equal(sample_allowed(sampler, logits, filter, &token, NULL), DS4P_OK);
            drawn[token]++;
        }
        for (int i = 0; i < TOKENS; i++) total += cases[c].weights[i];
        for (int i = 0; i < TOKENS; i++) assert_often(drawn[i], DRAWS, cases[c].weights[i] / total);
        ds4p_sampler_close(sampler);
    }
}

static bool even_only(void *asked, ds4p_token token) {
    ++*(size_t *)asked;
    return token % 2 == 0;
}

/* Of the allowed mass, tokens 0 and 2 hold 0.5 and 0.3, and a crowd far below holds the rest. As
 * large a crowd is refused. */
static void top_p_counts_the_allowed_crowd_and_asks_about_it_only_in_doubt(void **state) {
    (void)state;
    enum { CROWD = 200, VOCABULARY = 4 + 2 * CROWD, FEW_DRAWS = 2000 };
    float logits[VOCABULARY] = {logf(0.5f), 99, logf(0.3f), -99};
    for (int i = 4; i < VOCABULARY; i++) logits[i] = logf(0.2f / CROWD);
    static const struct {
        float top_p;
        double second;
        int most_asked;
    } cases[] = {{0.49f, 0, 2 * VOCABULARY}, {0.51f, 0.375, 2 * VOCABULARY}, {0.79f, 0.375, CROWD}};
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        ds4p_sampler_options options = {
            .size = sizeof options, .temperature = 1, .top_p = cases[c].top_p};
        ds4p_sampler *sampler;
        assert_int_equal(ds4p_sampler_open(VOCABULARY, &options, &sampler, NULL), DS4P_OK);
        size_t asked = 0, seconds = 0;
        for (int i = 0; i < FEW_DRAWS; i++) {
            ds4p_token token;
            struct token_filter filter = {even_only, &asked};
            assert_int_equal(sample_allowed(sampler, logits, filter, &token, NULL), DS4P_OK);
            assert_true(token == 0 || token == 2);
            seconds += token == 2;
        }
        assert_often((double)seconds, FEW_DRAWS, cases[c].second);
        assert_in_range(asked / FEW_DRAWS, 1, cases[c].most_asked);
        ds4p_sampler_close(sampler);
    }
}

static void large_logits_leave_the_top_k_after_a_refusal_as_they_are(void **state) {
    (void)state;
    enum { VOCABULARY = 32, FEW_DRAWS = 2000 };
    for (int peak = 87; peak <= 90; peak++) {
        float logits[VOCABULARY];
        for (int i = 0; i < VOCABULARY; i++)
            logits[i] = (float)peak - (i % 2 ? -5 : i < 20 ? 9 : 0.1f);
        logits[0] = (float)peak;
        logits[20] = logits[22] = (float)peak - 0.05f;
        ds4p_sampler_options options = {.size = sizeof options, .temperature = 1, .top_k = 3};
        ds4p_sampler *sampler;
        assert_int_equal(ds4p_sampler_open(VOCABULARY, &options, &sampler, NULL), DS4P_OK);
        size_t asked = 0, firsts = 0;
        for (int i = 0; i < FEW_DRAWS; i++) {
            ds4p_token token;
            struct token_filter filter = {even_only, &asked};
            assert_int_equal(sample_allowed(sampler, logits, filter, &token, NULL), DS4P_OK);
            firsts += token == 0;
        }
        assert_often((double)firsts, FEW_DRAWS, 1 / (1 + 2 * exp(-0.05)));
        ds4p_sampler_close(sampler);
    }
}

/* With top-k the tokens are listed, and without it they are weighed where they are. */
static void a_top_k_of_all_tokens_changes_no_draw(void **state) {
    (void)state;
    enum { VOCABULARY = 1003 };
    for (int c = 0; c < 4; c++) {
        ds4p_sampler_options options = {
            .size = sizeof options, .temperature = c % 2 ? 1 : 1.7f, .top_p = c / 2 ? 0.95f : 1};
        ds4p_sampler *samplers[2];
        for (int i = 0; i < 2; i++, options.top_k = VOCABULARY)
            assert_int_equal(ds4p_sampler_open(VOCABULARY, &options, &samplers[i], NULL), DS4P_OK);
        for (int round = 1; round < 300; round++) {
            float logits[VOCABULARY];
            for (int i = 0; i < VOCABULARY; i++)
                logits[i] = i % round == 1 || i / round == 2 ? -99 : 3 * sinf((float)(i * round));
            ds4p_token tokens[2];
            for (int i = 0; i < 2; i++)
                assert_int_equal(ds4p_sample(samplers[i], logits, &tokens[i], NULL), DS4P_OK);
            assert_int_equal(tokens[0], tokens[1]);
        }
        for (int i = 0; i < 2; i++) ds4p_sampler_close(samplers[i]);
    }
}

static void a_seed_fixes_the_draws(void **state) {
    (void)state;
    ds4p_token draws[3][64];
    for (int run = 0; run < 3; run++) {
        ds4p_sampler *sampler =
            open_sampler((ds4p_sampler_options){.temperature = 1, .seed = run / 2});
        for (int i = 0; i < 64; i++) draws[run][i] = sample(sampler);
        ds4p_sampler_close(sampler);
    }
    assert_memory_equal(draws[0], draws[1], sizeof draws[0]);
    assert_memory_not_equal(draws[0], draws[2], sizeof draws[0]);
}

static void logits_that_are_not_numbers_are_reported(void **state) {
    (void)state;
    ds4p_sampler *sampler = open_sampler((ds4p_sampler_options){0});
    ds4p_token token;
    ds4p_error error;
    assert_int_equal(ds4p_sample(sampler, (float[]){9, 1, 2, 3, NAN}, &token, &error),
                     DS4P_INVALID);
    assert_non_null(strstr(error.message, "damaged"));
    ds4p_sampler_close(sampler);
}

static void senseless_options_are_refused(void **state) {
    (void)state;
    const ds4p_sampler_options cases[] = {{.size = sizeof cases[0], .temperature = -1},
                                          {.size = sizeof cases[0], .top_p = 1.5f},
                                          {.size = sizeof cases[0], .min_p = NAN},
                                          {.size = 0}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        ds4p_sampler *sampler;
        assert_int_equal(ds4p_sampler_open(TOKENS, &cases[i], &sampler, NULL), DS4P_INVALID);
    }
}

/* The logits are 5.10, 3.78, 6.31, 2.39 and 5.80. */
static void assert_greedy_run(ds4p_sampler_options options, const char *expected) {
    ds4p_sampler *sampler = open_sampler(options);
    for (; *expected; expected++) assert_int_equal(sample(sampler), *expected - '0');
    ds4p_sampler_close(sampler);
}

static void penalties_and_biases_move_the_logits(void **state) {
    (void)state;
    assert_greedy_run((ds4p_sampler_options){.presence_penalty = 1}, "24222");
    assert_greedy_run((ds4p_sampler_options){.frequency_penalty = 1}, "24204");
    assert_greedy_run((ds4p_sampler_options){.repeat_penalty = 2}, "240122");
    ds4p_bias biases[] = {{2, -INFINITY}, {3, 3.5f}};
    assert_greedy_run((ds4p_sampler_options){.biases = biases, .bias_count = 2}, "33");
}

static void penalties_count_earlier_tokens_within_their_window(void **state) {
    (void)state;
    ds4p_token earlier[] = {2};
    ds4p_sampler_options options = {.presence_penalty = 9, .earlier = earlier, .earlier_count = 1};
    assert_greedy_run(options, "401");
    options.penalty_window = 1;
    assert_greedy_run(options, "4242");
    options.penalty_window = 2;
    assert_greedy_run(options, "402402");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(zero_temperature_takes_the_likeliest),
        cmocka_unit_test(draws_follow_the_distribution),
        cmocka_unit_test(half_the_temperature_squares_the_odds),
        cmocka_unit_test(each_filter_keeps_its_own_tokens),
        cmocka_unit_test(top_p_counts_only_what_top_k_left),
        cmocka_unit_test(a_crowd_of_unlikely_tokens_counts),
        cmocka_unit_test(penalties_and_biases_move_the_logits),
        cmocka_unit_test(penalties_count_earlier_tokens_within_their_window),
        cmocka_unit_test(a_filter_leaves_the_distribution_of_the_rest),
        cmocka_unit_test(top_p_counts_the_allowed_crowd_and_asks_about_it_only_in_doubt),
        cmocka_unit_test(large_logits_leave_the_top_k_after_a_refusal_as_they_are),
        cmocka_unit_test(a_top_k_of_all_tokens_changes_no_draw),
        cmocka_unit_test(a_seed_fixes_the_draws),
        cmocka_unit_test(logits_that_are_not_numbers_are_reported),
        cmocka_unit_test(senseless_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
