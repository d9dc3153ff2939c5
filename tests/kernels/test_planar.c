/* Products of planar weights under decode arithmetic. */
#include "kernels/formats/planar.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/random.h"

#include <string.h>

enum { WHOLE_ROW = 14 }; /* as a col_shift */

static const struct planar FORMS[] = {
    {.values = NUMBER_E4M3},
    {.values = NUMBER_E4M3, .scales = NUMBER_F32, .row_shift = 1, .col_shift = 7},
    {.values = NUMBER_E4M3, .scales = NUMBER_BF16, .col_shift = WHOLE_ROW},
    {.values = NUMBER_E4M3, .scales = NUMBER_E8M0, .row_shift = 2, .col_shift = 3},
    {.values = NUMBER_E2M1, .scales = NUMBER_E8M0, .col_shift = 5},
    {.values = NUMBER_E2M1, .scales = NUMBER_E4M3, .col_shift = 4},
    {.values = NUMBER_MXFP8},
    {.values = NUMBER_BF16},
};

static size_t number_bytes(uint32_t format, size_t count) {
    if (format == NUMBER_MXFP8) return type_bytes(TYPE_MXFP8, count);
    if (format == NUMBER_E2M1) return count / 2;
    return count * (format == NUMBER_F32 ? 4 : format == NUMBER_BF16 ? 2 : 1);
}

/* Numbers of moderate size, from `skew` bytes past a boundary. */
static uint8_t *random_numbers(uint32_t format, size_t count, size_t skew) {
    size_t bytes = number_bytes(format, count);
    uint8_t *array = (uint8_t *)new_input(skew + bytes) + skew;
    for (size_t i = 0; i < bytes; i++) {
        array[i] = (uint8_t)random_below(256);
        if (format == NUMBER_E8M0 || (format == NUMBER_MXFP8 && i % (1 + MXFP8_VALUES) == 0))
            array[i] = 120 + array[i] % 8;
        else if (format == NUMBER_F32 || format == NUMBER_BF16)
            array[i] = (array[i] & 0x83) | 0x3c;
        else if (format != NUMBER_E2M1 && (array[i] & 0x7f) == 0x7f)
            array[i]--;
    }
    return array;
}

/* Releases earlier buffers. */
static struct op planar_product(struct planar form, uint32_t tokens, uint32_t rows, uint32_t cols,
                                size_t skew) {
    release_buffers();
    describe_case("values %d, scales %d, %u x %u at %zu, %u tokens", form.values, form.scales, rows,
                  cols, skew, tokens);
    form.row_step = cols;
    form.col_step = 1;
    form.scale_step = ((cols - 1) >> form.col_shift) + 1;
    size_t scales =
        form.scales ? (size_t)(((rows - 1) >> form.row_shift) + 1) * form.scale_step : 0;
    struct matrix weights = {
        random_numbers(form.values, (size_t)rows * cols, skew), TYPE_F32, rows, cols, form,
        {random_numbers(form.scales, scales, skew), 0.3f}};
    struct op op = {.kind = OP_MATMUL, .arithmetic = ARITHMETIC_DECODE};
    op.matmul = (struct matmul_op){random_floats((size_t)tokens * cols, 2), tokens, 1, .scale = 1,
                                   .count = 1};
    op.matmul.products[0] = (struct product){weights, new_output(sizeof(float) * tokens * rows)};
    return op;
}

static void every_form_matches_the_reference_at_any_address(void **state) {
    (void)state;
    static const uint32_t WIDTHS[] = {96, 800, 2048, 2880};
    for (size_t f = 0; f < COUNT_OF(FORMS); f++)
        for (uint32_t w = 0; w < COUNT_OF(WIDTHS); w++) {
            struct op op = planar_product(FORMS[f], 1 + w % 2, 5, WIDTHS[w], (f + w) % 4);
            assert_matches_reference(&op);
        }
}

/* Row r has byte r once among zeros, so that no sum hides a denormal and no NaN its neighbours. */
static void every_code_has_its_value_in_every_place(void **state) {
    (void)state;
    enum { ROWS = 256, COLS = 32, PLACES = 4 };
    static const struct planar BARE[] = {{.values = NUMBER_E4M3}, {.values = NUMBER_E2M1}};
    for (size_t f = 0; f < COUNT_OF(BARE); f++)
        for (size_t place = 0; place < PLACES; place++) {
            struct op op = planar_product(BARE[f], 1, ROWS, COLS, 0);
            size_t row_bytes = number_bytes(BARE[f].values, COLS);
            uint8_t *values =
                memset((void *)op.matmul.products[0].weights.data, 0, ROWS * row_bytes);
            for (size_t r = 0; r < ROWS; r++) values[r * row_bytes + place] = (uint8_t)r;
            assert_matches_reference(&op);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(every_form_matches_the_reference_at_any_address),
        KERNEL_TEST(every_code_has_its_value_in_every_place),
    };
    return RUN_KERNEL_TESTS(tests);
}
