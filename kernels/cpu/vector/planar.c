#include "kernels/cpu/planar.h"

#include "kernels/formats/planar.h"

#include <string.h>

/* As many as the batched product takes at once. */
enum { EXPANDED_ROWS = 3 };

typedef void expander(const struct matrix *matrix, uint32_t row, float *weights);

static void expand(const struct matrix *matrix, uint32_t row, float *weights) {
    struct planar form = matrix->planar;
    for (uint32_t col = 0; col < matrix->cols; col += 8) {
        float scale = planar_scale(form, matrix->scaling, row, col);
        for (uint32_t c = col; c < col + 8; c++)
            weights[c] =
                planar_number(form.values, matrix->data, planar_index(form, row, c)) * scale;
    }
}

#ifdef __x86_64__
#include "kernels/cpu/vector/avx2.h"

/* Moved into a half, an E4M3 is 256 times too small. */
AVX2_INLINE __m256 eight_e4m3(const uint8_t *bytes) {
    __m128i codes = _mm_cvtepi8_epi16(_mm_loadl_epi64((const __m128i_u *)bytes));
    __m128i halves = _mm_slli_epi16(codes, 7) & _mm_set1_epi16((int16_t)0xbf80);
    __m128i nans = _mm_cmpeq_epi16(codes & _mm_set1_epi16(0x7f), _mm_set1_epi16(0x7f));
    return _mm256_cvtph_ps(halves | nans) * 256;
}

AVX2_INLINE __m256 eight_e2m1(const uint8_t *bytes) {
    int32_t word;
    memcpy(&word, bytes, sizeof word);
    __m256i codes =
        _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    __m256 sizes = _mm256_permutevar8x32_ps(_mm256_setr_ps(0, 0.5f, 1, 1.5f, 2, 3, 4, 6), codes);
    return (__m256)((__m256i)sizes | _mm256_slli_epi32(_mm256_srli_epi32(codes, 3), 31));
}

__attribute__((flatten)) AVX2 static void expand_avx2(const struct matrix *matrix, uint32_t row,
                                                      float *weights) {
    const struct planar form = matrix->planar;
    const struct scaling scaling = matrix->scaling;
    const uint8_t *bytes = matrix->data;
    uint32_t cols = matrix->cols, span = form.scales ? 1u << form.col_shift : cols;
    size_t start = planar_index(form, row, 0);
    for (uint32_t col = 0; col < cols;) {
        float scale = planar_scale(form, scaling, row, col);
        for (uint32_t end = cols - col < span ? cols : col + span; col < end; col += 8) {
            __m256 values = form.values == NUMBER_E4M3 ? eight_e4m3(bytes + start + col)
                                                       : eight_e2m1(bytes + (start + col) / 2);
            _mm256_storeu_ps(weights + col, values * scale);
        }
    }
}
#endif

static expander *choose_expander(const struct cpu_kernels *kernels, enum number_format values) {
    if (kernels == &SCALAR_KERNELS || (values != NUMBER_E4M3 && values != NUMBER_E2M1))
        return expand;
#ifdef __x86_64__
    return expand_avx2;
#else
    return expand;
#endif
}

void multiply_planar(const struct cpu_kernels *kernels, const struct matrix *matrix, uint32_t first,
                     uint32_t rows, const struct batch *batch, float out[][RUN_ROWS]) {
    expander *expand_row = choose_expander(kernels, matrix->planar.values);
    alignas(32) float weights[EXPANDED_ROWS * PLANAR_MAX_COLS];
    struct matrix expanded = {.data = weights, .type = TYPE_F32, .cols = matrix->cols};
    for (uint32_t done = 0; done < rows; done += EXPANDED_ROWS) {
        expanded.rows = rows - done < EXPANDED_ROWS ? rows - done : EXPANDED_ROWS;
        for (uint32_t r = 0; r < expanded.rows; r++)
            expand_row(matrix, first + done + r, weights + (size_t)r * matrix->cols);
        float dots[FLOAT_BATCH_INPUTS][RUN_ROWS];
        kernels->multiply_floats(&expanded, batch, dots);
        for (uint32_t i = 0; i < batch->count; i++)
            memcpy(&out[i][done], dots[i], expanded.rows * sizeof(float));
    }
}
