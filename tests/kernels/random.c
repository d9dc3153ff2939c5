#include "tests/kernels/random.h"

#include "kernels/formats/iq1_m.h"
#include "kernels/formats/q2_k.h"
#include "kernels/formats/q3_k.h"
#include "kernels/formats/q6_k.h"
#include "tests/kernels/harness.h"

#include <string.h>

static const struct recipe {
    enum tensor_type type;
    uint32_t alignment;
    float largest_code; /* the weight that a scale of 1 can give */
    size_t scale_at;    /* a minimum follows the scale */
} RECIPES[WEIGHT_TYPE_COUNT] = {
    {TYPE_F32, 4, 1, 0},
    {TYPE_F16, 2, 1, 0},
    {TYPE_BF16, 2, 1, 0},
    {TYPE_Q8_0, 2, 128, 0},
    {TYPE_Q4_0, 2, 8, 0},
    {TYPE_Q5_0, 2, 16, 0},
    {TYPE_Q2_K, 2, 15 * 3, offsetof(struct block_q2_k, scale)},
    {TYPE_Q3_K, 2, 32 * 4, offsetof(struct block_q3_k, scale)},
    {TYPE_Q4_K, 2, 63 * 15, 0},
    {TYPE_Q5_K, 2, 63 * 31, 0},
    {TYPE_Q6_K, 2, 128 * 32, offsetof(struct block_q6_k, scale)},
    {TYPE_IQ2_XXS, 2, 31 * 43 / 8.0f, 0},
    {TYPE_MXFP4, 1, 12, 0},
    {TYPE_Q4_1, 2, 15, 0},
    {TYPE_Q5_1, 2, 31, 0},
    {TYPE_IQ1_S, 2, 15 * 9 / 8.0f, 0},
    {TYPE_IQ1_M, 2, 15 * 9 / 8.0f, offsetof(struct block_iq1_m, subs)},
    {TYPE_IQ2_XS, 2, 31 * 43 / 8.0f, 0},
    {TYPE_IQ2_S, 2, 31 * 43 / 8.0f, 0},
    {TYPE_IQ3_XXS, 2, 31 * 62 / 4.0f, 0},
    {TYPE_IQ3_S, 2, 31 * 15, 0},
    {TYPE_IQ4_NL, 2, 127, 0},
    {TYPE_IQ4_XS, 2, 32 * 127, 0},
    {TYPE_Q2_0, 2, 2, 0},
};

static uint64_t state;

enum tensor_type weight_type(uint32_t index) {
    return RECIPES[index % WEIGHT_TYPE_COUNT].type;
}

void restart_random(void) {
    state = 1;
}

static uint32_t random_bits(void) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

uint32_t random_below(uint32_t limit) {
    return (uint32_t)((uint64_t)random_bits() * limit >> 32);
}

float random_between(float low, float high) {
    return (float)(low + (high - low) * (random_bits() * 0x1p-32));
}

float *random_floats(size_t count, float amplitude) {
    float *values = new_input(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = amplitude * random_between(-1, 1);
    return values;
}

static void put_half(uint8_t *at, float value) {
    memcpy(at, &(uint16_t){half_from_float(value)}, sizeof(uint16_t));
}

/* In the top nibbles of four 16-bit words. */
static void scatter_half(uint8_t *at, float value) {
    for (uint32_t i = 0; i < 4; i++)
        at[2 * i + 1] =
            (uint8_t)(at[2 * i + 1] % 16 | word_field(half_from_float(value), i, 4) << 4);
}

static void fill_block(const struct recipe *recipe, const struct type_info *info, uint8_t *block) {
    float value = random_between(-0.25f, 0.25f), scale = value / recipe->largest_code;
    if (info->unpack)
        for (uint32_t i = 0; i < info->block_bytes; i++) block[i] = (uint8_t)random_below(256);
    if (recipe->type == TYPE_F32)
        memcpy(block, &value, sizeof value);
    else if (recipe->type == TYPE_BF16)
        memcpy(block, &(uint16_t){float_bits(value) >> 16}, sizeof(uint16_t));
    else if (recipe->type == TYPE_MXFP4)
        block[0] = (uint8_t)(120 + random_below(3));
    else if (recipe->type == TYPE_IQ1_M)
        scatter_half(block + recipe->scale_at, scale);
    else
        put_half(block + recipe->scale_at, scale);
    if (info->has_minimum) put_half(block + recipe->scale_at + 2, scale * random_between(0, 4));
}

struct matrix random_matrix(enum tensor_type type, uint32_t rows, uint32_t cols, bool misaligned) {
    const struct recipe *recipe = RECIPES;
    while (recipe->type != type) recipe++;
    const struct type_info *info = type_info(type);
    size_t bytes = rows * type_bytes(type, cols), offset = misaligned ? recipe->alignment : 32;
    uint8_t *data = (uint8_t *)new_input(offset + bytes) + offset;
    for (size_t at = 0; at < bytes; at += info->block_bytes) fill_block(recipe, info, data + at);
    return (struct matrix){.data = data, .type = type, .rows = rows, .cols = cols};
}

uint32_t fitting_cols(enum tensor_type type, uint32_t cols) {
    uint32_t step = type_info(type)->unpack ? type_info(type)->block_values : 8;
    return (cols + step - 1) / step * step;
}
