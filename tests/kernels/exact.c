#include "tests/kernels/exact.h"

#include "kernels/formats/unit.h"

struct exact_dot exact_dot(const struct matrix *weights, uint32_t row, const double *x) {
    const struct type_info *info = type_info(weights->type);
    const uint8_t *block =
        (const uint8_t *)weights->data + row * type_bytes(weights->type, weights->cols);
    struct exact_dot dot = {0};
    for (uint32_t c = 0; c < weights->cols; block += info->block_bytes) {
        float values[SUPER_VALUES];
        struct unit unit = {0};
        info->dequantise(block, values, info->block_values);
        for (uint32_t i = 0; i < info->block_values; i++, c++) {
            /* A weight with a minimum is the difference of two terms, which may be larger. */
            if (info->has_minimum && i % UNIT_VALUES == 0)
                info->unpack(block, i / UNIT_VALUES, &unit);
            double minimum = (double)unit.m * unit.b[i % UNIT_VALUES];
            dot.value += values[i] * x[c];
            dot.magnitude += (fabs(values[i] + minimum) + fabs(minimum)) * fabs(x[c]);
        }
    }
    return dot;
}

void exact_inputs(const float *x, uint32_t cols, bool rounded, double *out) {
    for (uint32_t c = 0; c < cols; c++) out[c] = x[c];
    for (uint32_t first = 0; rounded && first < cols; first += UNIT_VALUES) {
        float peak = 0;
        for (uint32_t c = first; c < first + UNIT_VALUES; c++) peak = fmaxf(peak, fabsf(x[c]));
        for (uint32_t c = first; c < first + UNIT_VALUES; c++)
            out[c] = peak > 0 ? rintf(x[c] * (127 / peak)) * (peak / 127.0) : 0;
    }
}
