/* Gated streams and the n-gram memory, against float64. */
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <math.h>

enum { TOKENS = 3, COUNT = 4, STREAMS = TOKENS * COUNT };

static const size_t WIDTHS[] = {8, 200, 2560, 5120};
static const double TOLERANCE = 4e-6;
static const float EPSILON = 1e-2f;

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static void assert_merged(const struct stream_merge_op *op, const float *before, size_t stream) {
    size_t width = op->width, first = stream * width;
    double merged[5120], squares = 0;
    for (size_t i = 0; i < width; i++) {
        double y = op->y ? op->y[stream / COUNT * width + i] : 0;
        merged[i] = op->gates ? before[first + i] + 2 * logistic(op->gates[stream]) * y
                    : op->y   ? y
                              : before[first + i];
        squares += merged[i] * merged[i];
    }
    const float *normed = op->normed + stream * (width + op->normed_gap);
    for (size_t i = 0; i < width; i++) {
        if (op->normed != op->streams) assert_near(op->streams[first + i], merged[i], TOLERANCE, i);
        assert_near(normed[i],
                    merged[i] / sqrt(squares / (double)width + EPSILON) *
                        op->norm[stream % COUNT * width + i],
                    TOLERANCE, i);
    }
    assert_true(is_poisoned(normed + width, op->normed_gap * sizeof *normed));
}

static void merging_matches_float64(void **state) {
    (void)state;
    enum { STARTS, MERGES, ONLY_NORMALISES, IN_PLACE, FORMS };
    for (size_t c = 0; c < FORMS * COUNT_OF(WIDTHS); c++) {
        size_t width = WIDTHS[c / FORMS], form = c % FORMS, bytes = STREAMS * width * sizeof(float);
        describe_case("width %zu, form %zu", width, form);
        const float *before = random_floats(STREAMS * width, 1);
        struct stream_merge_op op = {.streams = form == STARTS ? new_output(bytes)
                                                               : output_from(before, bytes),
                                     .y = form <= MERGES ? random_floats(TOKENS * width, 1) : NULL,
                                     .gates = form == MERGES ? random_floats(STREAMS, 3) : NULL,
                                     .norm = random_floats(COUNT * width, 1),
                                     .tokens = TOKENS,
                                     .count = COUNT,
                                     .width = width,
                                     .normed_gap = form == ONLY_NORMALISES ? width : 0,
                                     .epsilon = EPSILON};
        op.normed = form == IN_PLACE ? op.streams : new_output(2 * bytes);
        run_tested(&(struct op){.kind = OP_STREAM_MERGE, .stream_merge = op});
        for (size_t stream = 0; stream < STREAMS; stream++) assert_merged(&op, before, stream);
    }
}

static void blending_matches_float64(void **state) {
    (void)state;
    for (size_t c = 0; c < COUNT_OF(WIDTHS); c++) {
        size_t width = WIDTHS[c];
        struct stream_blend_op op = {random_floats(STREAMS * width, 1),
                                     random_floats(STREAMS * width, 9),
                                     new_output(TOKENS * width * sizeof(float)),
                                     TOKENS,
                                     COUNT,
                                     width};
        run_tested(&(struct op){.kind = OP_STREAM_BLEND, .stream_blend = op});
        for (size_t i = 0; i < TOKENS * width; i++) {
            double sum = 0;
            for (size_t stream = 0; stream < COUNT; stream++) {
                size_t at = (i / width * COUNT + stream) * width + i % width;
                sum += logistic(op.gates[at]) * op.streams[at];
            }
            assert_near(op.out[i], sum / COUNT, TOLERANCE, i);
        }
    }
}

/* The first stream's score is zero. */
static void recalling_matches_float64(void **state) {
    (void)state;
    for (size_t c = 0; c < COUNT_OF(WIDTHS); c++) {
        size_t width = WIDTHS[c], count = STREAMS * width;
        float *streams = random_floats(count, 1), *keys = random_floats(count, 2);
        for (size_t i = 0; i < width; i++) keys[i] = 0;
        struct ngram_recall_op op = {output_from(streams, count * sizeof *streams),
                                     output_from(keys, count * sizeof *keys),
                                     random_floats(count, 2),
                                     random_floats(TOKENS * width, 1),
                                     TOKENS,
                                     COUNT,
                                     width};
        run_tested(&(struct op){.kind = OP_NGRAM_RECALL, .ngram_recall = op});
        for (size_t first = 0; first < count; first += width) {
            double score = 0;
            for (size_t i = first; i < first + width; i++)
                score += (double)keys[i] * op.queries[i] / sqrt((double)width);
            double gate = logistic(copysign(sqrt(fabs(score)), score));
            for (size_t i = first; i < first + width; i++) {
                double recalled = gate * op.values[first / width / COUNT * width + i - first];
                assert_near(op.keys[i], recalled, TOLERANCE, i);
                assert_near(op.streams[i], streams[i] + recalled, TOLERANCE, i);
            }
        }
    }
}

/* Rows of the ring that hold no earlier position stay poisoned. */
static void convolving_matches_float64(void **state) {
    (void)state;
    enum { CHANNELS = 264, DILATION = 3, RING = 16, LENGTH = 11 };
    static const size_t POSITIONS[] = {0, 4, 37};
    for (size_t c = 0; c < COUNT_OF(POSITIONS); c++) {
        size_t position = POSITIONS[c], count = (size_t)LENGTH * CHANNELS;
        const float *x = random_floats(position * CHANNELS + count, 1),
                    *before = random_floats(count, 1);
        float *ring = new_input(sizeof(float) * RING * CHANNELS);
        for (size_t i = 0; i < position * CHANNELS; i++) ring[i % ((size_t)RING * CHANNELS)] = x[i];
        struct ngram_convolve_op op = {x + position * CHANNELS,
                                       ring,
                                       random_floats((size_t)CHANNELS * NGRAM_TAPS, 1),
                                       output_from(before, count * sizeof *before),
                                       LENGTH,
                                       position,
                                       CHANNELS,
                                       DILATION,
                                       RING};
        run_tested(&(struct op){.kind = OP_NGRAM_CONVOLVE, .ngram_convolve = op});
        for (size_t i = 0; i < count; i++) {
            double sum = 0;
            for (size_t k = 0, back = 0; k < NGRAM_TAPS && back <= position + i / CHANNELS;
                 k++, back += DILATION)
                sum += (double)op.taps[i % CHANNELS * NGRAM_TAPS + NGRAM_TAPS - 1 - k] *
                       x[position * CHANNELS + i - back * CHANNELS];
            assert_near(op.out[i], before[i] + sum * logistic(sum), TOLERANCE, i);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(merging_matches_float64),
        KERNEL_TEST(blending_matches_float64),
        KERNEL_TEST(recalling_matches_float64),
        KERNEL_TEST(convolving_matches_float64),
    };
    return RUN_KERNEL_TESTS(tests);
}
