/* The reference: docs/arithmetic.md, step by step. */
#include "kernels/cpu/kernels.h"
#include "kernels/formats/unit.h"

#include <string.h>

struct rounded_unit {
    int8_t q[UNIT_VALUES];
    float dx;
    int16_t sums[2];
};

_Static_assert(sizeof(struct rounded_unit) == sizeof(uint32_t) * ROUNDED_WORDS,
               "it is those words");

static struct rounded_unit round_unit(const float *x) {
    struct rounded_unit unit = {0};
    float peak = 0;
    for (int i = 0; i < UNIT_VALUES; i++) {
        if (!isfinite(x[i])) return (struct rounded_unit){.dx = NAN};
        peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
    }
    if (peak < UNIT_SMALLEST_PEAK) return unit;
    unit.dx = peak / 127;
    for (int i = 0; i < UNIT_VALUES; i++) {
        unit.q[i] = (int8_t)rintf(x[i] * (127 / peak));
        unit.sums[i / 16] += unit.q[i];
    }
    return unit;
}

void scalar_round(size_t strip_units, const float *x, uint32_t cols, struct rounded_tile *tiles) {
    memset(tiles, 0, (cols + TILE_VALUES - 1) / TILE_VALUES * sizeof *tiles);
    for (size_t u = 0; u < cols / UNIT_VALUES; u++, x += UNIT_VALUES) {
        struct rounded_unit unit = round_unit(x);
        for (size_t word = 0; word < ROUNDED_WORDS; word++)
            memcpy((uint32_t *)tiles + rounded_place(strip_units, u, word),
                   (uint8_t *)&unit + 4 * word, 4);
    }
}

static void round_row(const float *x, uint32_t cols, struct rounded_tile *tiles) {
    scalar_round(TILE_UNITS, x, cols, tiles);
}

static float sum_tree(float lanes[DOT_LANES]) {
    for (int step = DOT_LANES / 2; step > 0; step /= 2)
        for (int i = 0; i < step; i++) lanes[i] += lanes[i + step];
    return lanes[0];
}

/* `first` is the rounded unit's first word. */
static float add_unit(float lane, const struct unit *unit, bool has_minimum, const uint32_t *first,
                      size_t strip_units) {
    struct rounded_unit x;
    for (size_t word = 0; word < ROUNDED_SUMS; word++)
        memcpy((uint8_t *)&x + 4 * word, first + word * strip_units, 4);
    int32_t s = 0, b = 0;
    for (int i = 0; i < UNIT_VALUES; i++) {
        s += unit->w[i] * x.q[i];
        b += unit->b[i] * x.q[i];
    }
    lane = fmaf(unit->d * x.dx, (float)s, lane);
    return has_minimum ? fmaf(-(unit->m * x.dx), (float)b, lane) : lane;
}

void scalar_multiply_rounded(size_t strip_units, const struct matrix *run,
                             const struct batch *batch, float out[][RUN_ROWS]) {
    const struct type_info *type = type_info(run->type);
    uint32_t units = run->cols / UNIT_VALUES;
    struct unit unit = {0};
    for (uint32_t r = 0; r < run->rows; r++) {
        float lanes[BATCH_INPUTS][DOT_LANES];
        memset(lanes, 0, batch->count * sizeof *lanes);
        for (uint32_t u = 0; u < units; u++) {
            type->unpack(run->data, r * units + u, &unit);
            size_t place = rounded_place(strip_units, u, 0);
            for (uint32_t i = 0; i < batch->count; i++) {
                float *lane = &lanes[i][u % DOT_LANES];
                *lane = add_unit(*lane, &unit, type->has_minimum,
                                 (const uint32_t *)batch->inputs[i] + place, strip_units);
            }
        }
        for (uint32_t i = 0; i < batch->count; i++) out[i][r] = sum_tree(lanes[i]);
    }
}

static void multiply_rounded(const struct matrix *run, const struct batch *batch,
                             float out[][RUN_ROWS]) {
    scalar_multiply_rounded(TILE_UNITS, run, batch, out);
}

static float sum_accumulators(const float *a) {
    float lanes[DOT_LANES];
    for (int l = 0; l < DOT_LANES; l++, a += 8)
        lanes[l] = ((a[0] + a[1]) + (a[2] + a[3])) + ((a[4] + a[5]) + (a[6] + a[7]));
    return sum_tree(lanes);
}

static float sum_eight(const float *a) {
    return ((a[0] + a[4]) + (a[2] + a[6])) + ((a[1] + a[5]) + (a[3] + a[7]));
}

static void multiply_floats(const struct matrix *run, const struct batch *batch,
                            float out[][RUN_ROWS]) {
    const uint8_t *blocks = run->data;
    float sums[FLOAT_BATCH_INPUTS][FLOAT_LANES], weights[FLOAT_LANES];
    uint32_t mask = (batch->eight_sums ? 8 : FLOAT_LANES) - 1;
    for (uint32_t r = 0; r < run->rows; r++) {
        memset(sums, 0, batch->count * sizeof sums[0]);
        for (uint32_t first = 0; first < run->cols; first += FLOAT_LANES) {
            uint32_t count = run->cols - first < FLOAT_LANES ? run->cols - first : FLOAT_LANES;
            type_info(run->type)->dequantise(blocks, weights, count);
            blocks += type_bytes(run->type, count);
            for (uint32_t i = 0; i < batch->count; i++) {
                const float *x = (const float *)batch->inputs[i] + first;
                for (uint32_t c = 0; c < count; c++)
                    sums[i][c & mask] = fmaf(weights[c], x[c], sums[i][c & mask]);
            }
        }
        for (uint32_t i = 0; i < batch->count; i++)
            out[i][r] = batch->eight_sums ? sum_eight(sums[i]) : sum_accumulators(sums[i]);
    }
}

static void activate(enum activation activation, const float *gate, const float *up, float limit,
                     uint32_t count, float *out) {
    for (uint32_t i = 0; i < count; i++) out[i] = activated(activation, gate[i], up[i], limit);
}

static float cached_value(const struct cache_rows *rows, uint32_t r, uint32_t i) {
    const void *row = (const uint8_t *)rows->data + r * rows->stride;
    return rows->type == TYPE_F16 ? float_from_half(((const uint16_t *)row)[i])
                                  : ((const float *)row)[i];
}

static void score(const struct cache_rows *rows, const float *query, float *scores) {
    for (uint32_t r = 0; r < rows->count; r++) {
        float a[8] = {0};
        for (uint32_t i = 0; i < rows->size; i++)
            a[i % 8] = fmaf(cached_value(rows, r, i), query[i], a[i % 8]);
        scores[r] = sum_eight(a);
    }
}

static void blend(const struct cache_rows *rows, const float *weights, float *sum) {
    for (uint32_t r = 0; r < rows->count; r++)
        for (uint32_t i = 0; i < rows->size; i++)
            sum[i] = fmaf(weights[r], cached_value(rows, r, i), sum[i]);
}

const struct cpu_kernels SCALAR_KERNELS = {
    .name = "scalar",
    .round = round_row,
    .multiply_rounded = multiply_rounded,
    .multiply_floats = multiply_floats,
    .activate = activate,
    .score = score,
    .blend = blend,
};
