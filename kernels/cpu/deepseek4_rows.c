#include "kernels/cpu/deepseek4_rows.h"

#include <string.h>

void v4_rotation_at(struct v4_rotation *rotation, const struct v4_rows *like,
                    const float *frequencies, uint32_t position) {
    rotation->first = like->size - like->rotary;
    rotation->pairs = like->rotary / 2;
    for (uint32_t i = 0; i < rotation->pairs; i++)
        sincosf((float)position * frequencies[i], &rotation->sin[i], &rotation->cos[i]);
}

void v4_rotate(const struct v4_rotation *rotation, enum v4_direction direction, float *x) {
    x += rotation->first;
    for (uint32_t i = 0; i < rotation->pairs; i++, x += 2) {
        float a = x[0], b = x[1], sine = (float)direction * rotation->sin[i];
        x[0] = a * rotation->cos[i] - b * sine;
        x[1] = a * sine + b * rotation->cos[i];
    }
}

static float peak_of(const float *x, uint32_t count) {
    float peak = 0;
    for (uint32_t i = 0; i < count; i++) peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
    return peak;
}

static void hadamard(float *x, uint32_t size) {
    for (uint32_t stride = 1; stride < size; stride *= 2)
        for (uint32_t first = 0; first < size; first += 2 * stride)
            for (uint32_t i = first; i < first + stride; i++) {
                float a = x[i], b = x[i + stride];
                x[i] = a + b;
                x[i + stride] = a - b;
            }
    float scale = v4_hadamard_scale(size);
    for (uint32_t i = 0; i < size; i++) x[i] *= scale;
}

static void store_fp8(const struct v4_rows *rows, const float *x, uint8_t *codes) {
    uint32_t plain = rows->size - rows->rotary;
    uint8_t *scale = codes + v4_scales_offset(rows);
    for (uint32_t first = 0; first < plain; first += V4_FP8_GROUP, scale++) {
        *scale = v4_fp8_scale(peak_of(x + first, V4_FP8_GROUP));
        float inverse = v4_scale_inverse(*scale);
        for (uint32_t i = first; i < first + V4_FP8_GROUP; i++)
            codes[i] = v4_fp8_code(x[i] * inverse);
    }
    uint16_t *halves = (uint16_t *)(codes + plain);
    for (uint32_t i = 0; i < rows->rotary; i++) halves[i] = v4_half_code(x[plain + i]);
}

static void load_fp8(const struct v4_rows *rows, const uint8_t *codes, float *x) {
    uint32_t plain = rows->size - rows->rotary;
    const uint8_t *scales = codes + v4_scales_offset(rows);
    for (uint32_t i = 0; i < plain; i++)
        x[i] = v4_fp8_value(codes[i]) * v4_scale_value(scales[i / V4_FP8_GROUP]);
    const uint16_t *halves = (const uint16_t *)(codes + plain);
    for (uint32_t i = 0; i < rows->rotary; i++) x[plain + i] = v4_half_value(halves[i]);
}

static void store_fp4(const struct v4_rows *rows, float *x, uint8_t *codes) {
    if (rows->format == V4_ROWS_FP4) hadamard(x, rows->size);
    uint8_t *scale = codes + v4_scales_offset(rows);
    for (uint32_t first = 0; first < rows->size; first += V4_FP4_GROUP, scale++) {
        *scale = v4_fp4_scale(peak_of(x + first, V4_FP4_GROUP));
        float inverse = v4_scale_inverse(*scale);
        for (uint32_t i = first; i < first + V4_FP4_GROUP; i += 2)
            codes[i / 2] = v4_fp4_code(x[i] * inverse) | v4_fp4_code(x[i + 1] * inverse) << 4;
    }
}

static void load_fp4(const struct v4_rows *rows, const uint8_t *codes, float *x) {
    const uint8_t *scales = codes + v4_scales_offset(rows);
    for (uint32_t i = 0; i < rows->size; i += 2) {
        float scale = v4_scale_value(scales[i / V4_FP4_GROUP]);
        x[i] = v4_fp4_value(codes[i / 2] & 15) * scale;
        x[i + 1] = v4_fp4_value(codes[i / 2] >> 4) * scale;
    }
}

static void store_halves(const struct v4_rows *rows, const float *x, uint16_t *halves) {
    uint32_t group =
        rows->format == V4_ROWS_FP8_IN_HALF ? V4_FP8_IN_HALF_GROUP : V4_FP4_IN_HALF_GROUP;
    for (uint32_t first = 0; first < rows->size; first += group) {
        float peak = peak_of(x + first, group);
        for (uint32_t i = first; i < first + group; i++)
            halves[i] = v4_half_of(rows->format, x[i], peak);
    }
}

static void load_halves(const struct v4_rows *rows, const uint16_t *halves, float *x) {
    for (uint32_t i = 0; i < rows->size; i++) x[i] = v4_half_value(halves[i]);
}

void v4_store_row(const struct v4_rows *rows, uint32_t row, float *x) {
    if (rows->format == V4_ROWS_FP8)
        store_fp8(rows, x, v4_row(rows, row));
    else if (v4_is_fp4(rows))
        store_fp4(rows, x, v4_row(rows, row));
    else if (v4_is_half(rows))
        store_halves(rows, x, (uint16_t *)v4_row(rows, row));
    else
        memcpy(v4_row(rows, row), x, rows->size * sizeof *x);
}

void v4_load_row(const struct v4_rows *rows, uint32_t row, float *x) {
    if (rows->format == V4_ROWS_FP8)
        load_fp8(rows, v4_row(rows, row), x);
    else if (v4_is_fp4(rows))
        load_fp4(rows, v4_row(rows, row), x);
    else if (v4_is_half(rows))
        load_halves(rows, (const uint16_t *)v4_row(rows, row), x);
    else
        memcpy(x, v4_row(rows, row), rows->size * sizeof *x);
}
