/* Norms, rotary positions, the KV cache and attention, against float64. */
#include "kernels/formats/floats.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <string.h>

enum { MAX_COLS = 7168, MAX_POSITIONS = 4200 };

/* Some thirty roundings of values near 1. */
static const double TOLERANCE = 2e-6;
static const float EPSILON = 1e-2f;

static void exact_norm(const float *x, const float *weight, uint32_t cols, double *out) {
    double squares = 0;
    for (uint32_t c = 0; c < cols; c++) squares += (double)x[c] * x[c];
    for (uint32_t c = 0; c < cols; c++)
        out[c] = x[c] / sqrt(squares / cols + EPSILON) * (weight ? weight[c] : 1);
}

static void norms_match_float64(void **state) {
    (void)state;
    static const uint32_t SHAPES[][2] = {{1, 8}, {37, 72}, {31, 1024}, {3, 2880}, {1, MAX_COLS}};
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
        for (int variant = 0; variant < 4; variant++) {
            uint32_t rows = SHAPES[s][0], cols = SHAPES[s][1];
            size_t count = (size_t)rows * cols;
            describe_case("%u x %u, variant %d", rows, cols, variant);
            const float *x = random_floats(count, 0.5f),
                        *weight = variant & 1 ? random_floats(cols, 2) : NULL;
            bool in_place = variant & 2;
            float *out =
                in_place ? output_from(x, count * sizeof *x) : new_output(count * sizeof *x);
            run_tested(&(struct op){
                .kind = OP_RMS_NORM,
                .rms_norm = {in_place ? out : x, weight, out, rows, cols, EPSILON, 0}});
            for (size_t first = 0; first < count; first += cols) {
                double expected[MAX_COLS];
                exact_norm(x + first, weight, cols, expected);
                for (uint32_t c = 0; c < cols; c++)
                    assert_near(out[first + c], expected[c], TOLERANCE * fabs(expected[c]),
                                first + c);
            }
        }
}

static void a_norm_leaves_gaps_between_its_rows(void **state) {
    (void)state;
    enum { ROWS = 5, COLS = 72, GAP = 40 };
    float(*dense)[COLS] = new_output(ROWS * sizeof *dense);
    float(*apart)[COLS + GAP] = new_output(ROWS * sizeof *apart);
    float *x = memcpy(new_shared(ROWS * sizeof *dense), random_floats((size_t)ROWS * COLS, 1),
                      ROWS * sizeof *dense);
    struct op op = {.kind = OP_RMS_NORM, .rms_norm = {x, NULL, *dense, ROWS, COLS, EPSILON, 0}};
    run_tested(&op);
    op.rms_norm.out = *apart;
    op.rms_norm.out_gap = GAP;
    run_tested(&op);
    for (int row = 0; row < ROWS; row++) {
        assert_same_bits(apart[row], dense[row], COLS);
        assert_true(is_poisoned(apart[row] + COLS, GAP * sizeof(float)));
    }
}

struct shape {
    uint32_t tokens, position, heads, kv_heads, head_size;
};

static void describe_shape(struct shape shape, enum tensor_type type, int variant) {
    describe_case("%u tokens at %u, %u heads over %u of %u, %s, variant %d", shape.tokens,
                  shape.position, shape.heads, shape.kv_heads, shape.head_size,
                  type_info(type)->name, variant);
}

static size_t cache_values(struct shape shape, size_t positions) {
    return positions * shape.kv_heads * shape.head_size;
}

static double cached(const struct kv_cache *cache, const void *array, size_t at) {
    return cache->type == TYPE_F16 ? float_from_half(((const uint16_t *)array)[at])
                                   : ((const float *)array)[at];
}

static void exact_turn(const struct rope_store_op *op, const float *head, const float *norm,
                       size_t token, double *out) {
    uint32_t size = op->cache.head_size;
    for (uint32_t i = 0; i < size; i++) out[i] = head[i];
    if (norm) exact_norm(head, norm, size, out);
    for (size_t i = 0; i < op->rotary; i++) out[i] *= op->magnitude;
    for (size_t i = 0; i < op->rotary / 2; i++) {
        double angle = (float)(op->position + token) * op->frequencies[i];
        double *a = op->pairing == ROPE_ADJACENT ? &out[2 * i] : &out[i];
        double *b = op->pairing == ROPE_ADJACENT ? a + 1 : a + op->rotary / 2;
        double turned = *a * cos(angle) - *b * sin(angle);
        *b = *a * sin(angle) + *b * cos(angle);
        *a = turned;
    }
}

static void assert_stored_exactly(const struct rope_store_op *op, struct shape shape) {
    const struct kv_cache *cache = &op->cache;
    size_t first = cache_values(shape, op->position);
    double rounding = cache->type == TYPE_F16 ? 0x1p-11 : 0, key[ATTENTION_MAX_HEAD_SIZE] = {0};
    for (size_t at = 0; at < cache_values(shape, op->tokens); at++) {
        size_t i = at % shape.head_size;
        if (i == 0) exact_turn(op, op->k + at, op->k_norm, at / cache_values(shape, 1), key);
        assert_near(cached(cache, cache->keys, first + at), key[i],
                    TOLERANCE + rounding * fabs(key[i]), at);
        float value = rounding > 0 ? float_from_half(half_from_float(op->v[at])) : op->v[at];
        assert_near(cached(cache, cache->values, first + at), value, 0, at);
    }
    assert_true(is_poisoned(cache->keys, type_bytes(cache->type, first)));
    assert_true(is_poisoned(cache->values, type_bytes(cache->type, first)));
}

static void check_rope_store(struct shape shape, int variant) {
    release_buffers();
    enum tensor_type type = variant & 1 ? TYPE_F16 : TYPE_F32;
    describe_shape(shape, type, variant);
    size_t token_values = (size_t)shape.heads * shape.head_size,
           count = shape.tokens * token_values;
    size_t cache_bytes = type_bytes(type, cache_values(shape, shape.position + shape.tokens));
    bool gated = variant & 8;
    const float *q = random_floats(gated ? 2 * count : count, 1);
    float *frequencies = new_input(shape.head_size / 2 * sizeof *frequencies);
    for (uint32_t i = 0; i < shape.head_size / 2; i++)
        frequencies[i] = powf(1e4f, -2.0f * i / shape.head_size);
    struct rope_store_op op = {
        .q = gated ? new_output(count * sizeof *q) : output_from(q, count * sizeof *q),
        .gated_q = gated ? q : NULL,
        .k = random_floats(cache_values(shape, shape.tokens), 1),
        .v = random_floats(cache_values(shape, shape.tokens), 1),
        .q_norm = variant & 2 ? random_floats(shape.head_size, 1) : NULL,
        .k_norm = variant & 2 ? random_floats(shape.head_size, 1) : NULL,
        .frequencies = frequencies,
        .cache = {new_output(cache_bytes), new_output(cache_bytes), type, shape.kv_heads,
                  shape.head_size, .ring = 0},
        .tokens = shape.tokens,
        .position = shape.position,
        .heads = shape.heads,
        .rotary = gated ? shape.head_size / 4 : shape.head_size,
        .magnitude = gated ? 0.8f : 1,
        .pairing = variant & 4 ? ROPE_HALVES : ROPE_ADJACENT,
        .epsilon = EPSILON,
    };
    run_tested(&(struct op){.kind = OP_ROPE_STORE, .rope_store = op});
    for (size_t first = 0; first < count; first += shape.head_size) {
        double expected[ATTENTION_MAX_HEAD_SIZE];
        exact_turn(&op, q + (gated ? 2 * first : first), op.q_norm, first / token_values, expected);
        for (uint32_t i = 0; i < shape.head_size; i++)
            assert_near(op.q[first + i], expected[i], TOLERANCE, first + i);
    }
    assert_stored_exactly(&op, shape);
}

static void rotation_and_storing_match_float64(void **state) {
    (void)state;
    static const struct shape SHAPES[] = {
        {11, 0, 6, 2, 72}, {1, 7, 4, 4, 128}, {3, 30, 3, 1, 256}, {2, 40000, 1, 1, 8}};
    for (size_t s = 0; s < COUNT_OF(SHAPES); s++)
        for (int variant = 0; variant < 16; variant++) check_rope_store(SHAPES[s], variant);
}

/* The cache ends at the last token, so that reading further meets poison. */
static struct op new_attention(enum arithmetic arithmetic, struct shape shape,
                               enum tensor_type type) {
    release_buffers();
    describe_shape(shape, type, arithmetic);
    uint32_t positions = shape.position + shape.tokens, cols = cache_values(shape, 1);
    size_t count = (size_t)shape.tokens * shape.heads * shape.head_size;
    struct op op = {.kind = OP_ATTENTION, .arithmetic = arithmetic};
    op.attention = (struct attention_op){
        .q = random_floats(count, 4),
        .out = new_output(count * sizeof(float)),
        .cache = {(void *)random_matrix(type, positions, cols, false).data,
                  (void *)random_matrix(type, positions, cols, false).data, type, shape.kv_heads,
                  shape.head_size, .ring = 0},
        .tokens = shape.tokens,
        .position = shape.position,
        .heads = shape.heads,
        .scale = 6 / sqrtf(shape.head_size), /* scores have a deviation of 2 */
    };
    return op;
}

static bool is_visible(const struct attention_op *op, size_t token, size_t p) {
    const struct chosen_blocks *blocks = &op->blocks;
    if (!blocks->lists) return !op->window || p + op->window > op->position + token;
    for (size_t i = 0; i < blocks->count; i++)
        if (blocks->lists[token * blocks->count + i] == p / blocks->size) return true;
    return p / blocks->size == (op->position + token + 1) / blocks->size;
}

static void assert_head_is_exact(const struct attention_op *op, size_t token, size_t head,
                                 double tolerance) {
    const struct kv_cache *cache = &op->cache;
    size_t size = cache->head_size, first = (token * op->heads + head) * size;
    double sum[ATTENTION_MAX_HEAD_SIZE] = {0}, total = op->sinks ? exp((double)op->sinks[head]) : 0;
    for (size_t p = 0; p <= op->position + token; p++) {
        if (!is_visible(op, token, p)) continue;
        size_t place = cache->ring ? p % cache->ring : p;
        size_t at = (place * cache->kv_heads + head / (op->heads / cache->kv_heads)) * size;
        double score = 0;
        for (size_t i = 0; i < size; i++)
            score += op->q[first + i] * cached(cache, cache->keys, at + i);
        double weight = exp(op->scale * score);
        total += weight;
        for (size_t i = 0; i < size; i++) sum[i] += weight * cached(cache, cache->values, at + i);
    }
    for (size_t i = 0; i < size; i++)
        assert_near(op->out[first + i], sum[i] / total, tolerance, first + i);
}

static void assert_attends_exactly(const struct op *op, double sharpness) {
    /* Matrix arithmetic may round q and the softmax's weights to halves. */
    double tolerance = sharpness * (op->arithmetic == ARITHMETIC_MATRIX ? 0x1p-11 : TOLERANCE);
    run_tested(op);
    for (size_t token = 0; token < op->attention.tokens; token++)
        for (size_t head = 0; head < op->attention.heads; head++)
            assert_head_is_exact(&op->attention, token, head, tolerance);
}

static void attention_matches_float64(void **state) {
    (void)state;
    static const struct shape SHAPES[] = {{1, 0, 2, 2, 8},
                                          {8, 60, 6, 2, 72},
                                          {1, 300, 8, 1, 128},
                                          {2, 33, 2, 1, 256},
                                          {1, MAX_POSITIONS, 2, 1, 16},
                                          {70, 0, 2, 1, 64},
                                          {19, 250, 3, 3, 40},
                                          {9, 190, 5, 1, 200},
                                          {2, 130, 70, 1, 24},
                                          {2, 40, 131, 131, 8}};
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (size_t s = 0; s < 2 * COUNT_OF(SHAPES); s++) {
            if (arithmetic == ARITHMETIC_DECODE && SHAPES[s / 2].tokens > DECODE_MAX_TOKENS)
                continue;
            struct op op = new_attention(arithmetic, SHAPES[s / 2], s % 2 ? TYPE_F16 : TYPE_F32);
            assert_attends_exactly(&op, 1);
        }
}

static void windows_and_sinks_match_float64(void **state) {
    (void)state;
    static const struct {
        struct shape shape;
        uint32_t window, ring;
    } CASES[] = {{{1, 0, 2, 1, 64}, 128, 0},     {{8, 124, 8, 1, 64}, 128, 0},
                 {{3, 530, 4, 2, 64}, 128, 512}, {{21, 45, 3, 1, 136}, 12, 32},
                 {{5, 9, 2, 2, 8}, 1, 0},        {{40, 100, 2, 1, 64}, 0, 0},
                 {{2, 400, 3, 1, 256}, 300, 0}};
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (size_t c = 0; c < 2 * COUNT_OF(CASES); c++) {
            struct shape shape = CASES[c / 2].shape;
            if (arithmetic == ARITHMETIC_DECODE && shape.tokens > DECODE_MAX_TOKENS) continue;
            struct op op = new_attention(arithmetic, shape, c % 2 ? TYPE_F16 : TYPE_F32);
            op.attention.window = CASES[c / 2].window;
            op.attention.cache.ring = CASES[c / 2].ring;
            op.attention.sinks = random_floats(shape.heads, 6);
            assert_attends_exactly(&op, 1);
        }
}

static void large_scores_do_not_overflow(void **state) {
    (void)state;
    enum { SHARPNESS = 40 };
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++) {
        struct op op = new_attention(arithmetic, (struct shape){2, 400, 2, 1, 64}, TYPE_F16);
        op.attention.scale *= SHARPNESS;
        assert_attends_exactly(&op, SHARPNESS);
    }
}

/* Gives every key the score `score`, and every value `value`, from position `first` on. The queries
 * must be those of with_plain_queries(). */
static void fill_cache(const struct attention_op *op, size_t first, float score, float value) {
    const struct kv_cache *cache = &op->cache;
    size_t cols = (size_t)cache->kv_heads * cache->head_size;
    for (size_t at = first * cols; at < (op->position + op->tokens) * cols; at++) {
        ((uint16_t *)cache->keys)[at] = half_from_float(at % cache->head_size ? 0 : score);
        ((uint16_t *)cache->values)[at] = half_from_float(value);
    }
}

/* A key's score is then its first value. */
static struct op with_plain_queries(struct op op) {
    struct attention_op *step = &op.attention;
    for (size_t at = 0; at < (size_t)step->tokens * step->heads * step->cache.head_size; at++)
        ((float *)step->q)[at] = at % step->cache.head_size == 0;
    step->scale = 1;
    return op;
}

/* The first key has all but 2^-16 of the weight, as in real models, and a value of zero. */
static void faint_keys_behind_a_peak_all_count(void **state) {
    (void)state;
    enum { HEADS = 2, SIZE = 64, TOKENS = 2, FAINT_KEYS = 1000, LEAD = 18, VALUE = 3 };
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++) {
        struct op op = with_plain_queries(new_attention(
            arithmetic, (struct shape){TOKENS, FAINT_KEYS, HEADS, 1, SIZE}, TYPE_F16));
        fill_cache(&op.attention, 0, LEAD, 0);
        fill_cache(&op.attention, 1, 0, VALUE);
        double result = VALUE * FAINT_KEYS * exp(-LEAD);
        run_tested(&op);
        for (size_t token = 0; token < TOKENS; token++)
            for (size_t head = 0; head < HEADS; head++)
                assert_head_is_exact(&op.attention, token, head, 0x1p-11 * result);
    }
}

static void assert_chunks_change_no_bit(const struct op *whole, size_t chunk) {
    size_t tokens = whole->attention.tokens;
    size_t values = (size_t)whole->attention.heads * whole->attention.cache.head_size;
    float *out = new_output(tokens * values * sizeof *out);
    for (size_t first = 0; first < tokens; first += chunk) {
        struct op part = *whole;
        part.attention.q += first * values;
        part.attention.out = out + first * values;
        part.attention.tokens = tokens - first < chunk ? tokens - first : chunk;
        part.attention.position += first;
        if (part.attention.blocks.lists)
            part.attention.blocks.lists += first * part.attention.blocks.count;
        run_tested(&part);
    }
    assert_same_bits(out, whole->attention.out, tokens * values);
}

/* A token's unfinished block may be longer than a later token's. */
static void chosen_blocks_match_float64_in_any_company(void **state) {
    (void)state;
    static const struct {
        struct shape shape;
        uint32_t count, size;
    } CASES[] = {
        {{6, 298, 12, 1, 256}, 32, 4}, {{13, 11, 4, 2, 80}, 4, 3}, {{3, 40, 2, 2, 64}, 1, 1}};
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (size_t c = 0; c < COUNT_OF(CASES); c++) {
            struct shape shape = CASES[c].shape;
            if (arithmetic == ARITHMETIC_DECODE && shape.tokens > DECODE_MAX_TOKENS) continue;
            struct op op = new_attention(arithmetic, shape,
                                         arithmetic == ARITHMETIC_FLOAT ? TYPE_F32 : TYPE_F16);
            size_t count = CASES[c].count;
            uint32_t *lists = new_input(shape.tokens * count * sizeof *lists);
            for (size_t i = 0; i < shape.tokens * count; i++) {
                uint32_t spacing = (shape.position + i / count + 1) / CASES[c].size / count;
                lists[i] = i % count * spacing + random_below(spacing);
            }
            op.attention.blocks = (struct chosen_blocks){lists, count, CASES[c].size};
            assert_attends_exactly(&op, 1);
            assert_chunks_change_no_bit(&op, 2);
        }
}

static void a_token_attends_alike_in_any_company(void **state) {
    (void)state;
    enum { HEADS = 2, SIZE = 64 };
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++) {
        uint32_t tokens = arithmetic == ARITHMETIC_DECODE ? DECODE_MAX_TOKENS : 41;
        struct op whole =
            new_attention(arithmetic, (struct shape){tokens, 252, HEADS, 1, SIZE}, TYPE_F16);
        run_tested(&whole);
        for (size_t first = 0, count = 1; first + count <= tokens; first += count, count *= 2) {
            struct op part = whole;
            part.attention.q += first * HEADS * SIZE;
            part.attention.out = new_output(count * HEADS * SIZE * sizeof(float));
            part.attention.tokens = count;
            part.attention.position += first;
            run_tested(&part);
            assert_same_bits(part.attention.out, whole.attention.out + first * HEADS * SIZE,
                             count * HEADS * SIZE);
        }
    }
}

/* Each token's values are of the other sign than the last one's, and far larger. */
static void masked_values_change_no_bit(void **state) {
    (void)state;
    enum { TOKENS = 6 };
    static const struct {
        struct shape shape;
        uint32_t window;
    } CASES[] = {{{TOKENS, 0, 8, 1, 128}, 0},
                 {{TOKENS, 125, 8, 2, 72}, 0},
                 {{TOKENS, 61, 4, 1, 200}, 0},
                 {{TOKENS, 9, 4, 1, 64}, 11}};
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++)
        for (size_t c = 0; c < COUNT_OF(CASES); c++) {
            struct shape shape = CASES[c].shape;
            struct op whole = new_attention(arithmetic, shape, TYPE_F16);
            whole.attention.window = CASES[c].window;
            uint16_t *values = whole.attention.cache.values;
            for (size_t token = 0; token < TOKENS; token++)
                for (size_t i = 0; i < cache_values(shape, 1); i++)
                    values[cache_values(shape, shape.position + token) + i] =
                        half_from_float(random_between(0.5f, 1) * powf(-9, (float)token));
            run_tested(&whole);
            assert_chunks_change_no_bit(&whole, 1);
            assert_chunks_change_no_bit(&whole, 3);
        }
}

/* A late peak scales a negative sum down to -0, and adds -0 to it. A later key's value is
 * positive. */
static void a_result_of_zero_has_one_sign(void **state) {
    (void)state;
    enum { PEAK_AT = 128, LEAD = 200 };
    for (enum arithmetic arithmetic = ARITHMETIC_DECODE; arithmetic <= ARITHMETIC_FLOAT;
         arithmetic++) {
        struct op whole = with_plain_queries(
            new_attention(arithmetic, (struct shape){3, PEAK_AT, 2, 1, 64}, TYPE_F16));
        fill_cache(&whole.attention, 0, 0, -1);
        fill_cache(&whole.attention, PEAK_AT, LEAD, -0.0f);
        fill_cache(&whole.attention, PEAK_AT + 2, 0, 1);
        run_tested(&whole);
        assert_chunks_change_no_bit(&whole, 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(norms_match_float64),
        KERNEL_TEST(a_norm_leaves_gaps_between_its_rows),
        KERNEL_TEST(rotation_and_storing_match_float64),
        TILE_TEST(attention_matches_float64),
        TILE_TEST(windows_and_sinks_match_float64),
        TILE_TEST(chosen_blocks_match_float64_in_any_company),
        TILE_TEST(large_scores_do_not_overflow),
        TILE_TEST(a_token_attends_alike_in_any_company),
        TILE_TEST(faint_keys_behind_a_peak_all_count),
        TILE_TEST(masked_values_change_no_bit),
        TILE_TEST(a_result_of_zero_has_one_sign),
    };
    return RUN_KERNEL_TESTS(tests);
}
