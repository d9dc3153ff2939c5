/* The gated delta net and the gating of heads, against float64. */
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <math.h>
#include <string.h>

enum { MAX_SIZE = DELTA_MAX_HEAD_SIZE };

/* Results are below 1, and the state forgets its rounding errors as it does everything else. */
static const double TOLERANCE = 2e-6;

struct shape {
    uint32_t tokens, key_heads, value_heads, size;
};

static size_t channels_of(const struct delta_net_op *op) {
    return (2 * (size_t)op->key_heads + op->value_heads) * op->size;
}

static size_t out_width(const struct delta_net_op *op) {
    return (size_t)op->value_heads * op->size;
}

/* The state starts poisoned, which position 0 must ignore. */
static struct delta_net_op new_delta_net(struct shape shape) {
    release_buffers();
    describe_case("%u tokens, %u heads over %u of %u", shape.tokens, shape.value_heads,
                  shape.key_heads, shape.size);
    struct delta_net_op op = {.tokens = shape.tokens,
                              .key_heads = shape.key_heads,
                              .value_heads = shape.value_heads,
                              .size = shape.size};
    float *rates = random_floats(shape.value_heads, 0.3f);
    for (uint32_t h = 0; h < shape.value_heads; h++) rates[h] = -fabsf(rates[h]);
    op.decay_rates = rates;
    op.alpha_bias = random_floats(shape.value_heads, 1);
    op.mixed = random_floats(shape.tokens * channels_of(&op), 2);
    op.alpha = random_floats((size_t)shape.tokens * shape.value_heads, 3);
    op.beta = random_floats((size_t)shape.tokens * shape.value_heads, 3);
    op.taps = random_floats(channels_of(&op) * DELTA_TAPS, 1);
    op.history = new_output((DELTA_TAPS - 1) * channels_of(&op) * sizeof(float));
    op.state = new_output(out_width(&op) * shape.size * sizeof(float));
    op.out = new_output(shape.tokens * out_width(&op) * sizeof(float));
    return op;
}

static void run_delta_net(struct delta_net_op op) {
    run_tested(&(struct op){.kind = OP_DELTA_NET, .delta_net = op});
}

/* Scales the head to `length`, unless that is zero. */
static void exact_head(const struct delta_net_op *op, size_t token, size_t head, double length,
                       double *out) {
    double squares = 0;
    for (size_t i = 0, channel = head * op->size; i < op->size; i++, channel++) {
        double sum = 0;
        for (size_t back = 0; back < DELTA_TAPS && back <= token; back++)
            sum += (double)op->taps[(channel + 1) * DELTA_TAPS - 1 - back] *
                   op->mixed[(token - back) * channels_of(op) + channel];
        out[i] = sum / (1 + exp(-sum));
        squares += out[i] * out[i];
    }
    for (size_t i = 0; i < op->size && length > 0; i++) out[i] *= length / sqrt(squares + 1e-6);
}

static void assert_head_is_exact(const struct delta_net_op *op, size_t head) {
    static double state[MAX_SIZE][MAX_SIZE];
    memset(state, 0, sizeof state);
    for (size_t token = 0; token < op->tokens; token++) {
        double q[MAX_SIZE], k[MAX_SIZE], v[MAX_SIZE];
        exact_head(op, token, head % op->key_heads, 1 / sqrt(op->size), q);
        exact_head(op, token, op->key_heads + head % op->key_heads, 1, k);
        exact_head(op, token, 2 * (size_t)op->key_heads + head, 0, v);
        size_t at = token * op->value_heads + head;
        double kept =
            pow(1 + exp((double)op->alpha[at] + op->alpha_bias[head]), op->decay_rates[head]);
        for (size_t j = 0; j < op->size; j++) {
            double recalled = 0, result = 0;
            for (size_t i = 0; i < op->size; i++) recalled += k[i] * (state[j][i] *= kept);
            double change = (v[j] - recalled) / (1 + exp(-(double)op->beta[at]));
            for (size_t i = 0; i < op->size; i++) result += q[i] * (state[j][i] += k[i] * change);
            assert_near(op->out[at * op->size + j], result, TOLERANCE, at * op->size + j);
        }
    }
}

static void the_delta_net_matches_float64(void **state) {
    (void)state;
    static const struct shape SHAPES[] = {{1, 1, 1, 16}, {35, 2, 6, 48}, {18, 1, 2, MAX_SIZE}};
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++) {
        struct delta_net_op op = new_delta_net(SHAPES[s]);
        run_delta_net(op);
        for (size_t head = 0; head < op.value_heads; head++) assert_head_is_exact(&op, head);
    }
}

static void chunks_change_no_bit(void **state) {
    (void)state;
    static const uint32_t CHUNKS[] = {1, 1, 2, 3, 17, 4, 16, 1};
    struct delta_net_op whole = new_delta_net((struct shape){45, 1, 3, 32}), part = whole;
    run_delta_net(whole);
    for (size_t c = 0; c < COUNT_OF(CHUNKS); c++) {
        size_t first = part.position, count = CHUNKS[c] * out_width(&whole);
        part.mixed = whole.mixed + first * channels_of(&whole);
        part.alpha = whole.alpha + first * whole.value_heads;
        part.beta = whole.beta + first * whole.value_heads;
        part.out = new_output(count * sizeof(float));
        part.tokens = CHUNKS[c];
        run_delta_net(part);
        assert_same_bits(part.out, whole.out + first * out_width(&whole), count);
        part.position += CHUNKS[c];
    }
}

static void check_gate(uint32_t heads, uint32_t size, enum gate_curve curve) {
    describe_case("%u heads of %u, curve %d", heads, size, curve);
    size_t stride = curve == GATE_SIGMOID ? 2 * size : size;
    const float *x = random_floats((size_t)heads * size, 1);
    struct gate_op op = {.x = output_from(x, sizeof *x * heads * size),
                         .gates = random_floats(heads * stride, 5),
                         .norm = curve == GATE_SILU ? random_floats(size, 2) : NULL,
                         .heads = heads,
                         .head_size = size,
                         .gate_stride = stride,
                         .curve = curve,
                         .epsilon = 0.01f};
    run_tested(&(struct op){.kind = OP_GATE, .gate = op});
    for (size_t head = 0, at = 0; head < heads; head++) {
        double squares = 0;
        for (size_t i = 0; i < size; i++) squares += (double)x[at + i] * x[at + i];
        for (size_t i = 0; i < size; i++, at++) {
            double gate = op.gates[head * stride + i];
            double expected = x[at] * (curve == GATE_SILU ? gate : 1) / (1 + exp(-gate));
            if (op.norm) expected *= op.norm[i] / sqrt(squares / size + op.epsilon);
            assert_near(op.x[at], expected, TOLERANCE * fabs(expected), at);
        }
    }
}

static void gates_match_float64(void **state) {
    (void)state;
    for (enum gate_curve curve = GATE_SIGMOID; curve <= GATE_SILU; curve++) {
        check_gate(1, ATTENTION_MAX_HEAD_SIZE, curve);
        check_gate(19, 40, curve);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(the_delta_net_matches_float64),
        KERNEL_TEST(chunks_change_no_bit),
        KERNEL_TEST(gates_match_float64),
    };
    return RUN_KERNEL_TESTS(tests);
}
