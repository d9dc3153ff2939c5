#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <math.h>
#include <string.h>

/* A few roundings, an exponential of an argument up to 12, and a sum of up to 1,024 terms. */
static const double TOLERANCE = 4e-6;

static struct op new_route(uint32_t tokens, uint32_t experts, uint32_t top_k,
                           enum route_scoring scoring) {
    release_buffers();
    describe_case("%u tokens, top %u of %u, scoring %d", tokens, top_k, experts, scoring);
    struct op op = {.kind = OP_ROUTE};
    op.route = (struct route_op){
        .logits = random_floats((size_t)tokens * experts, 6),
        .ids = new_shared(sizeof(uint32_t) * tokens * top_k),
        .weights = new_output(sizeof(float) * tokens * top_k),
        .tokens = tokens,
        .experts = experts,
        .top_k = top_k,
        .scoring = scoring,
        .scale = 1.5f,
    };
    return op;
}

static void exact_scores(const struct route_op *op, size_t token, double *scores) {
    const float *logits = op->logits + token * op->experts;
    double total = 0;
    for (uint32_t e = 0; e < op->experts; e++) total += exp((double)logits[e]);
    for (uint32_t e = 0; e < op->experts; e++) {
        double grown = exp((double)logits[e]);
        scores[e] = op->scoring == SCORING_SOFTMAX   ? grown / total
                    : op->scoring == SCORING_SIGMOID ? grown / (1 + grown)
                                                     : sqrt(log1p(grown));
    }
}

static void assert_distinct(const struct route_op *op, const uint32_t *ids) {
    bool taken[ROUTE_MAX_EXPERTS] = {0};
    for (uint32_t k = 0; k < op->top_k; k++) {
        assert_true(ids[k] < op->experts && !taken[ids[k]]);
        taken[ids[k]] = true;
    }
}

/* Each choice is the best of those left, up to rounding. */
static void assert_best_first(const struct route_op *op, const double *scores,
                              const uint32_t *ids) {
    double keys[ROUTE_MAX_EXPERTS];
    for (uint32_t e = 0; e < op->experts; e++) keys[e] = scores[e] + (op->bias ? op->bias[e] : 0);
    for (uint32_t k = 0; k < op->top_k; k++) {
        double best = -INFINITY;
        for (uint32_t e = 0; e < op->experts; e++) best = fmax(best, keys[e]);
        assert_near(keys[ids[k]], best, TOLERANCE * (scores[ids[k]] + fabs(best)), k);
        keys[ids[k]] = -INFINITY;
    }
}

static void assert_routes_exactly(const struct op *work) {
    const struct route_op *op = &work->route;
    run_tested(work);
    for (size_t token = 0; token < op->tokens; token++) {
        size_t first = token * op->top_k;
        const uint32_t *ids = op->ids + first;
        double scores[ROUTE_MAX_EXPERTS], total = 0;
        exact_scores(op, token, scores);
        if (op->forced) {
            assert_memory_equal(ids, op->forced + first, op->top_k * sizeof *ids);
        } else {
            assert_distinct(op, ids);
            assert_best_first(op, scores, ids);
        }
        for (uint32_t k = 0; k < op->top_k; k++) total += scores[ids[k]];
        for (uint32_t k = 0; k < op->top_k; k++) {
            double weight = op->scale * scores[ids[k]] / (op->normalise ? total : 1);
            assert_near(op->weights[first + k], weight, TOLERANCE * weight, first + k);
        }
    }
}

static void routing_matches_float64(void **state) {
    (void)state;
    static const uint32_t SHAPES[][3] = {
        {1, 1, 1}, {3, 8, 8}, {19, 33, 2}, {1, 256, 6}, {2, ROUTE_MAX_EXPERTS, ROUTE_MAX_TOP_K}};
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
        for (int variant = 0; variant < 12; variant++) {
            struct op op = new_route(SHAPES[s][0], SHAPES[s][1], SHAPES[s][2], variant / 4);
            op.route.normalise = variant & 2;
            if (variant & 1) op.route.bias = random_floats(op.route.experts, 0.5f);
            assert_routes_exactly(&op);
        }
}

static void forced_experts_keep_their_own_scores(void **state) {
    (void)state;
    enum { TOKENS = 5, EXPERTS = 70, TOP_K = 6 };
    struct op op = new_route(TOKENS, EXPERTS, TOP_K, SCORING_SQRT_SOFTPLUS);
    uint32_t *forced = new_shared(sizeof *forced * TOKENS * TOP_K);
    for (int i = 0; i < TOKENS * TOP_K; i++) forced[i] = random_below(EXPERTS);
    op.route.forced = forced;
    op.route.normalise = true;
    assert_routes_exactly(&op);
}

static void the_move_beside_is_made(void **state) {
    (void)state;
    enum { COUNT = 9003 };
    struct op op = new_route(2, 40, 4, SCORING_SOFTMAX);
    struct move_op move = {random_floats(COUNT, 1), new_shared(COUNT * sizeof(float)), COUNT};
    op.route.beside = move;
    op.route.moved = new_shared(2 * sizeof *op.route.moved);
    assert_routes_exactly(&op);
    assert_true(op.route.moved[0] == 0 && op.route.moved[1] == 0);
    assert_same_bits(move.to, move.from, COUNT);
}

static void large_logits_do_not_overflow(void **state) {
    (void)state;
    for (enum route_scoring scoring = SCORING_SOFTMAX; scoring <= SCORING_SQRT_SOFTPLUS;
         scoring++) {
        struct op op = new_route(1, 40, 4, scoring);
        for (int e = 0; e < 40; e++) ((float *)op.route.logits)[e] += 200;
        assert_routes_exactly(&op);
    }
}

static void the_lowest_id_wins_a_tie(void **state) {
    (void)state;
    struct op op = new_route(1, 200, 5, SCORING_SOFTMAX);
    for (int e = 0; e < 200; e++) ((float *)op.route.logits)[e] = e % 70 == 37 ? 2 : 1;
    run_tested(&op);
    static const uint32_t EXPECTED[] = {37, 107, 177, 0, 1};
    assert_memory_equal(op.route.ids, EXPECTED, sizeof EXPECTED);
}

static void ids_stay_valid_when_logits_are_not_finite(void **state) {
    (void)state;
    enum { EXPERTS = 40, TOP_K = 8 };
    for (enum route_scoring scoring = SCORING_SOFTMAX; scoring <= SCORING_SIGMOID; scoring++) {
        struct op op = new_route(4, EXPERTS, TOP_K, scoring);
        float(*logits)[EXPERTS] = (float(*)[EXPERTS])op.route.logits;
        for (int e = 0; e < EXPERTS; e++) logits[0][e] = NAN, logits[1][e] = -INFINITY;
        logits[2][3] = NAN;
        logits[3][5] = INFINITY;
        run_tested(&op);
        for (size_t token = 0; token < 4; token++)
            assert_distinct(&op.route, op.route.ids + token * TOP_K);
    }
}

static struct op new_combine(uint32_t tokens, uint32_t top_k, uint32_t width) {
    release_buffers();
    describe_case("%u tokens, top %u, width %u", tokens, top_k, width);
    struct op op = {.kind = OP_COMBINE};
    op.combine = (struct combine_op){
        .rows = random_floats((size_t)tokens * top_k * width, 1),
        .weights = random_floats((size_t)tokens * top_k, 1),
        .out = new_output(sizeof(float) * tokens * width),
        .tokens = tokens,
        .top_k = top_k,
        .width = width,
        .scale = 0.7f,
    };
    return op;
}

static void assert_combines_exactly(const struct op *work, const float *start) {
    const struct combine_op *op = &work->combine;
    run_tested(work);
    for (size_t at = 0; at < (size_t)op->tokens * op->width; at++) {
        double sum = op->shared ? op->shared[at] : 0;
        if (op->shared_gates) sum /= 1 + exp(-(double)op->shared_gates[at / op->width]);
        for (size_t k = 0, use = at / op->width * op->top_k; k < op->top_k; k++, use++)
            sum += (double)op->weights[use] * op->rows[use * op->width + at % op->width];
        /* top_k + 3 roundings, of sums no larger than top_k + 2. */
        double tolerance = (op->top_k + 3) * (op->top_k + 2) * 0x1p-24;
        assert_near(op->out[at], (op->accumulate ? start[at] : 0) + op->scale * sum, tolerance, at);
    }
}

static void combining_matches_float64(void **state) {
    (void)state;
    static const uint32_t SHAPES[][3] = {{1, 1, 8}, {1, 6, 2880}, {19, 8, 264}};
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
        for (int variant = 0; variant < 4; variant++) {
            struct op op = new_combine(SHAPES[s][0], SHAPES[s][1], SHAPES[s][2]);
            size_t count = (size_t)op.combine.tokens * op.combine.width;
            const float *start = random_floats(count, 1);
            if (variant & 1) op.combine.shared = random_floats(count, 1);
            if (variant == 3) op.combine.shared_gates = random_floats(op.combine.tokens, 4);
            op.combine.accumulate = variant & 2;
            if (op.combine.accumulate) memcpy(op.combine.out, start, count * sizeof *start);
            assert_combines_exactly(&op, start);
        }
}

static void a_row_from_the_host_gives_the_same_bits(void **state) {
    (void)state;
    enum { TOKENS = 9, TOP_K = 8, WIDTH = 40 };
    struct op op = new_combine(TOKENS, TOP_K, WIDTH);
    run_tested(&op);
    const float *expected = op.combine.out;

    float(*rows)[WIDTH] = (float(*)[WIDTH])op.combine.rows;
    float(*host_rows)[WIDTH] = new_shared(sizeof *host_rows * TOKENS * TOP_K);
    op.combine.host_rows = *host_rows;
    op.combine.host_uses = 0x8000000100000f25;
    for (int use = 0; use < 64; use++) {
        if (!(op.combine.host_uses >> use & 1)) continue;
        memcpy(host_rows[use], rows[use], sizeof *rows);
        memset(rows[use], 0, sizeof *rows);
    }
    op.combine.out = new_output(sizeof *rows * TOKENS);
    run_tested(&op);
    assert_same_bits(op.combine.out, expected, (size_t)TOKENS * WIDTH);
}

static void any_use_may_come_from_the_host(void **state) {
    (void)state;
    enum { TOKENS = 13, TOP_K = 11, USES = TOKENS * TOP_K, WIDTH = 40 };
    struct op op = new_combine(TOKENS, TOP_K, WIDTH);
    run_tested(&op);
    const float *expected = op.combine.out;

    float(*rows)[WIDTH] = (float(*)[WIDTH])op.combine.rows;
    float(*host_rows)[WIDTH] = new_shared(sizeof *host_rows * USES);
    uint8_t *on_host = new_shared(USES);
    op.combine.host_rows = *host_rows;
    op.combine.on_host = on_host;
    for (int use = 0; use < USES; use++) {
        on_host[use] = use % 3 == 1 ? (uint8_t)use : 0;
        if (!on_host[use]) continue;
        memcpy(host_rows[use], rows[use], sizeof *rows);
        memset(rows[use], 0, sizeof *rows);
    }
    op.combine.out = new_output(sizeof *rows * TOKENS);
    run_tested(&op);
    assert_same_bits(op.combine.out, expected, (size_t)TOKENS * WIDTH);
}

static struct op new_peak(uint32_t count, float size) {
    release_buffers();
    describe_case("%u logits", count);
    struct op op = {.kind = OP_PEAK};
    op.peak = (struct peak_op){.logits = random_floats((size_t)count + 1, size) + 1,
                               .count = count,
                               .id = new_shared(sizeof(uint32_t)),
                               .probability = new_shared(sizeof(float))};
    return op;
}

static void assert_peak(const struct op *op, uint32_t id, double probability) {
    run_tested(op);
    assert_int_equal(*op->peak.id, id);
    assert_near(*op->peak.probability, probability, TOLERANCE * probability, id);
}

/* The last has more slices than a GPU's block has threads. */
static void the_peak_matches_float64(void **state) {
    (void)state;
    static const uint32_t COUNTS[] = {1, 33, 4096, 4097, 13001, 1060001};
    for (size_t c = 0; c < COUNT_OF(COUNTS); c++) {
        struct op op = new_peak(COUNTS[c], 6);
        float *logits = (float *)op.peak.logits;
        if (c % 2) logits[COUNTS[c] - 1] = 7;
        uint32_t best = 0;
        double total = 0;
        for (uint32_t i = 0; i < COUNTS[c]; i++) best = logits[i] > logits[best] ? i : best;
        for (uint32_t i = 0; i < COUNTS[c]; i++) total += exp((double)logits[i] - logits[best]);
        assert_peak(&op, best, 1 / total);
    }
}

static void the_first_of_equal_peaks_wins(void **state) {
    (void)state;
    static const uint32_t TIES[][2] = {{255, 256}, {7, 263}, {4095, 4096}, {4396, 8197}, {0, 8999}};
    for (size_t t = 0; t < COUNT_OF(TIES); t++) {
        struct op op = new_peak(9000, 1);
        float *logits = (float *)op.peak.logits;
        logits[TIES[t][0]] = logits[TIES[t][1]] = t % 2 ? 300 : INFINITY;
        assert_peak(&op, TIES[t][0], 0.5);
    }
}

static void a_logit_that_is_not_a_number_is_the_least_likely(void **state) {
    (void)state;
    enum { COUNT = 5000 };
    struct op op = new_peak(COUNT, 1);
    float *logits = (float *)op.peak.logits;
    for (int i = 0; i < COUNT; i++) logits[i] = i % 3 == 1 ? -INFINITY : NAN;
    assert_peak(&op, 0, 1.0 / COUNT);
    logits[4500] = -200;
    assert_peak(&op, 4500, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(routing_matches_float64),
        KERNEL_TEST(forced_experts_keep_their_own_scores),
        KERNEL_TEST(the_move_beside_is_made),
        KERNEL_TEST(large_logits_do_not_overflow),
        KERNEL_TEST(the_lowest_id_wins_a_tie),
        KERNEL_TEST(ids_stay_valid_when_logits_are_not_finite),
        KERNEL_TEST(combining_matches_float64),
        KERNEL_TEST(a_row_from_the_host_gives_the_same_bits),
        KERNEL_TEST(any_use_may_come_from_the_host),
        KERNEL_TEST(the_peak_matches_float64),
        KERNEL_TEST(the_first_of_equal_peaks_wins),
        KERNEL_TEST(a_logit_that_is_not_a_number_is_the_least_likely),
    };
    return RUN_KERNEL_TESTS(tests);
}
