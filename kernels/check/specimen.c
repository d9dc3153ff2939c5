#include "kernels/check/specimen.h"

#include "kernels/cpu/deepseek4_rows.h"
#include "kernels/formats/floats.h"

#include <assert.h>
#include <string.h>

enum {
    MARGIN_BYTES = 256, /* kernels may read a little past either end of a buffer */
    MAX_BLOCK_VALUES = 256,
    DISTINCT_BLOCKS = 29,
    MAX_DRAWS = 1 << 16,
};

/* ---- Inputs ---- */

static uint32_t random_bits(struct specimen *specimen) {
    specimen->random = specimen->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(specimen->random >> 32);
}

static float random_between(struct specimen *specimen, float low, float high) {
    return low + (high - low) * (float)(random_bits(specimen) >> 8) * 0x1p-24f;
}

static size_t offset_of(const struct specimen *specimen, const void *memory) {
    return (size_t)((const uint8_t *)memory - specimen->base);
}

static void *contents(const struct specimen *specimen, const void *memory) {
    return specimen->image + offset_of(specimen, memory);
}

void *specimen_blank(struct specimen *specimen, size_t bytes) {
    size_t start = specimen->used + MARGIN_BYTES;
    size_t end = start + (bytes / MARGIN_BYTES + 2) * MARGIN_BYTES;
    assert(end <= SPECIMEN_BYTES);
    memset(specimen->image + specimen->used, 0xff, end - specimen->used);
    specimen->used = end;
    return specimen->base + start;
}

float *specimen_floats(struct specimen *specimen, size_t count, float low, float high) {
    float *memory = specimen_blank(specimen, count * sizeof *memory);
    float *values = contents(specimen, memory);
    for (size_t i = 0; i < count; i++) values[i] = random_between(specimen, low, high);
    return memory;
}

uint32_t *specimen_ids(struct specimen *specimen, size_t count, uint32_t first, uint32_t step) {
    uint32_t *memory = specimen_blank(specimen, count * sizeof *memory);
    uint32_t *ids = contents(specimen, memory);
    for (uint32_t i = 0; i < count; i++) ids[i] = first + i * step;
    return memory;
}

static bool is_ordinary(const struct type_info *info, const void *block) {
    float values[MAX_BLOCK_VALUES], low = INFINITY, high = -INFINITY;
    assert(info->block_values <= MAX_BLOCK_VALUES);
    info->dequantise(block, values, info->block_values);
    for (uint32_t i = 0; i < info->block_values; i++) {
        if (!(fabsf(values[i]) <= 1)) return false;
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    return high >= 0.25f || low <= -0.25f;
}

/* Drawing bytes until their values are ordinary needs no knowledge of the format. */
static void draw_block(struct specimen *specimen, const struct type_info *info, uint8_t *block) {
    for (int draws = 0; draws < MAX_DRAWS; draws++) {
        for (uint32_t i = 0; i < info->block_bytes; i++) block[i] = random_bits(specimen) >> 24;
        if (is_ordinary(info, block)) return;
    }
}

struct matrix specimen_matrix(struct specimen *specimen, enum tensor_type type, uint32_t rows,
                              uint32_t cols) {
    const struct type_info *info = type_info(type);
    size_t size = info->block_bytes, bytes = rows * type_bytes(type, cols);
    void *memory = specimen_blank(specimen, bytes);
    uint8_t *blocks = contents(specimen, memory);
    for (size_t i = 0; i < bytes / size; i++)
        if (i < DISTINCT_BLOCKS)
            draw_block(specimen, info, blocks + i * size);
        else
            memcpy(blocks + i * size, blocks + random_bits(specimen) % DISTINCT_BLOCKS * size,
                   size);
    return (struct matrix){.data = memory, .type = type, .rows = rows, .cols = cols};
}

struct v4_rows specimen_rows(struct specimen *specimen, struct v4_rows like) {
    like.data = specimen_blank(specimen, (size_t)like.capacity * v4_row_bytes(&like));
    struct v4_rows here = like;
    here.data = contents(specimen, like.data);
    for (uint32_t row = 0; row < like.capacity; row++) {
        float values[V4_MAX_HEAD_SIZE];
        for (uint32_t i = 0; i < like.size; i++) values[i] = random_between(specimen, -2, 2);
        v4_store_row(&here, row, values);
    }
    return like;
}

void *specimen_scratch(struct specimen *specimen, size_t bytes) {
    assert(bytes <= SPECIMEN_BYTES - specimen->used);
    (void)bytes;
    return specimen->base + specimen->used;
}

/* ---- Outputs ---- */

void *specimen_expect(struct specimen *specimen, void *memory, enum output_form form,
                      size_t count) {
    assert(specimen->output_count < SPECIMEN_OUTPUTS);
    specimen->outputs[specimen->output_count++] = (struct specimen_output){
        .form = form, .offset = offset_of(specimen, memory), .count = count};
    return memory;
}

float *specimen_output(struct specimen *specimen, size_t count) {
    return specimen_expect(specimen, specimen_blank(specimen, count * sizeof(float)), OUTPUT_FLOATS,
                           count);
}

struct v4_rows specimen_output_rows(struct specimen *specimen, struct v4_rows like) {
    like = specimen_rows(specimen, like);
    specimen_expect(specimen, like.data, OUTPUT_V4_ROWS, like.capacity);
    specimen->outputs[specimen->output_count - 1].rows = like;
    return like;
}

static float value_at(const struct specimen_output *output, const void *data, size_t index) {
    return output->form == OUTPUT_HALVES ? float_from_half(((const uint16_t *)data)[index])
                                         : ((const float *)data)[index];
}

static double values_distance(const struct specimen_output *output, const void *tested,
                              const void *reference) {
    double worst = 0, peak = 0;
    for (size_t i = 0; i < output->count; i++) {
        double expected = value_at(output, reference, i);
        double gap = fabs(value_at(output, tested, i) - expected);
        if (isnan(gap)) return INFINITY;
        worst = fmax(worst, gap);
        peak = fmax(peak, fabs(expected));
    }
    return worst / peak;
}

/* By root mean square, as a last bit may rightly tip one value over to its next code. */
static double rows_distance(const struct specimen_output *output, void *tested, void *reference) {
    struct v4_rows ours = output->rows, theirs = output->rows;
    ours.data = tested;
    theirs.data = reference;
    double gaps = 0, squares = 0;
    for (uint32_t row = 0; row < output->count; row++) {
        float found[V4_MAX_HEAD_SIZE], expected[V4_MAX_HEAD_SIZE];
        v4_load_row(&ours, row, found);
        v4_load_row(&theirs, row, expected);
        for (uint32_t i = 0; i < ours.size; i++) {
            gaps += (double)(found[i] - expected[i]) * (found[i] - expected[i]);
            squares += (double)expected[i] * expected[i];
        }
    }
    return sqrt(gaps / squares);
}

double specimen_distance(const struct specimen *tested, const struct specimen *reference) {
    double worst = 0;
    for (uint32_t i = 0; i < reference->output_count; i++) {
        const struct specimen_output *output = &reference->outputs[i];
        uint8_t *found = tested->image + output->offset;
        uint8_t *expected = reference->image + output->offset;
        double distance;
        if (output->form == OUTPUT_IDS)
            distance =
                memcmp(found, expected, output->count * sizeof(uint32_t)) != 0 ? INFINITY : 0;
        else if (output->form == OUTPUT_V4_ROWS)
            distance = rows_distance(output, found, expected);
        else
            distance = values_distance(output, found, expected);
        worst = isnan(distance) ? INFINITY : fmax(worst, distance);
    }
    return worst;
}
