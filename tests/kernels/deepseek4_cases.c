#include "tests/kernels/deepseek4_cases.h"

const float *v4_test_frequencies(uint32_t rotary) {
    float *frequencies = new_input(rotary / 2 * sizeof(float));
    for (uint32_t i = 0; i < rotary / 2; i++)
        frequencies[i] = powf(1e4f, -2.0f * (float)i / (float)rotary);
    return frequencies;
}

struct v4_rows v4_new_rows(enum v4_row_format format, uint32_t size, uint32_t rotary,
                           uint32_t capacity) {
    struct v4_rows rows = {NULL, format, size, rotary, capacity};
    rows.data = new_output((size_t)capacity * v4_row_bytes(&rows));
    return rows;
}

void v4_fill_rows(const struct v4_rows *rows, uint32_t first, uint32_t count) {
    for (uint32_t row = first; row < first + count; row++) {
        float x[V4_MAX_HEAD_SIZE], amplitude = 0;
        for (uint32_t i = 0; i < rows->size; i++) {
            if (i % V4_FP4_GROUP == 0) amplitude = random_between(0.3f, 3);
            x[i] = random_between(-amplitude, amplitude);
        }
        v4_store_row(rows, row, x);
    }
}

enum arithmetic v4_arithmetic(enum v4_row_format format, uint32_t tokens) {
    if (format == V4_ROWS_FLOAT) return ARITHMETIC_FLOAT;
    return tokens > DECODE_MAX_TOKENS ? ARITHMETIC_MATRIX : ARITHMETIC_DECODE;
}

uint32_t v4_piece(uint32_t i, uint32_t left) {
    static const uint32_t SIZES[] = {1, 2, 1, 7, 13, 4, 100, 1, 3, 129};
    uint32_t size = SIZES[i % COUNT_OF(SIZES)];
    return size < left ? size : left;
}

void v4_exact_norm(double *x, const float *weight, uint32_t size) {
    double squares = 0;
    for (uint32_t i = 0; i < size; i++) squares += x[i] * x[i];
    double rms = sqrt(squares / size + V4_TEST_EPSILON);
    for (uint32_t i = 0; i < size; i++) x[i] *= (weight ? weight[i] : 1) / rms;
}

void v4_exact_rotate(double *x, const struct v4_rows *like, const float *frequencies,
                     int64_t position) {
    x += like->size - like->rotary;
    for (uint32_t i = 0; i < like->rotary / 2; i++, x += 2) {
        double angle = (float)position * frequencies[i], u = x[0], v = x[1];
        x[0] = u * cos(angle) - v * sin(angle);
        x[1] = u * sin(angle) + v * cos(angle);
    }
}
