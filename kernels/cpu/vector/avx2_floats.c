/* Products with float weights, and attention's inner loops, in AVX2. */
#include "kernels/cpu/kernels.h"

#ifdef __x86_64__
#include "kernels/cpu/vector/avx2.h"

#include <string.h>

enum { FLOAT_VECTORS = FLOAT_LANES / 8 };

/* Values 8 * v onward. */
AVX2_INLINE __m256 load_floats(enum tensor_type type, const void *values, size_t v) {
    if (type == TYPE_F32) return _mm256_loadu_ps((const float *)values + 8 * v);
    __m128i narrow = _mm_loadu_si128((const __m128i_u *)values + v);
    if (type == TYPE_F16) return _mm256_cvtph_ps(narrow);
    return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(narrow), 16);
}

AVX2_INLINE void accumulate(enum tensor_type type, const void *weights, const float *x,
                            size_t vectors, __m256 *sums) {
#pragma GCC unroll 4
    for (size_t v = 0; v < vectors; v++)
        sums[v] =
            _mm256_fmadd_ps(load_floats(type, weights, v), _mm256_loadu_ps(x + 8 * v), sums[v]);
}

/* Vector l holds the accumulators of lane l. */
AVX2_INLINE float sum_accumulators(const __m256 *a) {
    __m256 lanes[DOT_LANES / 8];
    for (int i = 0; i < DOT_LANES / 8; i++, a += 8) {
        __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(a[0], a[1]), _mm256_hadd_ps(a[2], a[3]));
        __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(a[4], a[5]), _mm256_hadd_ps(a[6], a[7]));
        lanes[i] =
            _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
    }
    return sum_tree(lanes);
}

/* `loaded` is the weights' own type, or F32 if they are dequantised first. */
AVX2_INLINE void multiply_as(enum tensor_type loaded, const struct matrix *run,
                             const struct batch *batch, float out[][RUN_ROWS]) {
    size_t row_bytes = type_bytes(run->type, run->cols),
           piece_bytes = type_bytes(run->type, FLOAT_LANES);
    const uint8_t *row = run->data;
    __m256 sums[FLOAT_BATCH_INPUTS][FLOAT_VECTORS];
    float expanded[FLOAT_LANES];
    for (uint32_t r = 0; r < run->rows; r++, row += row_bytes) {
        memset(sums, 0, batch->count * sizeof sums[0]);
        for (uint32_t first = 0; first < run->cols; first += FLOAT_LANES) {
            uint32_t count = run->cols - first < FLOAT_LANES ? run->cols - first : FLOAT_LANES;
            const void *weights = row + first / FLOAT_LANES * piece_bytes;
            prefetch_ahead(weights, piece_bytes);
            if (loaded != run->type) {
                type_info(run->type)->dequantise(weights, expanded, count);
                weights = expanded;
            }
            for (uint32_t i = 0; i < batch->count; i++)
                accumulate(loaded, weights, (const float *)batch->inputs[i] + first, count / 8,
                           sums[i]);
        }
        for (uint32_t i = 0; i < batch->count; i++) out[i][r] = sum_accumulators(sums[i]);
    }
}

/* A block's sums, its weights and one input fill the sixteen registers. */
enum { BLOCK_ROWS = 3, BLOCK_INPUTS = 4, BLOCK_SUMS = BLOCK_ROWS * BLOCK_INPUTS };

AVX2_INLINE void multiply_block(enum tensor_type type, const void *const *rows,
                                const float *const *inputs, size_t vectors, __m256 *sums) {
    for (size_t v = 0; v < vectors; v++) {
#pragma GCC unroll 12
        for (int k = 0; k < BLOCK_SUMS; k++)
            sums[k] = _mm256_fmadd_ps(load_floats(type, rows[k % BLOCK_ROWS], v),
                                      _mm256_loadu_ps(inputs[k / BLOCK_ROWS] + 8 * v), sums[k]);
    }
}

static uint32_t within(uint32_t index, uint32_t count) {
    return index < count ? index : count - 1;
}

/* A short block repeats its last row or input. */
AVX2_INLINE void multiply_in_blocks(enum tensor_type type, const struct matrix *run,
                                    const struct batch *batch, float out[][RUN_ROWS]) {
    size_t row_bytes = type_bytes(type, run->cols);
    for (uint32_t r = 0; r < run->rows; r += BLOCK_ROWS)
        for (uint32_t i = 0; i < batch->count; i += BLOCK_INPUTS) {
            const void *rows[BLOCK_ROWS];
            const float *inputs[BLOCK_INPUTS];
            __m256 sums[BLOCK_SUMS] = {0};
            for (uint32_t k = 0; k < BLOCK_ROWS; k++)
                rows[k] = (const uint8_t *)run->data + within(r + k, run->rows) * row_bytes;
            for (uint32_t k = 0; k < BLOCK_INPUTS; k++)
                inputs[k] = batch->inputs[within(i + k, batch->count)];
            multiply_block(type, rows, inputs, run->cols / 8, sums);
#pragma GCC unroll 12
            for (uint32_t k = 0; k < BLOCK_SUMS; k++) {
                float *results = out[within(i + k / BLOCK_ROWS, batch->count)];
                results[within(r + k % BLOCK_ROWS, run->rows)] = sum_of_eight(sums[k]);
            }
        }
}

AVX2_INLINE void multiply_either_way(enum tensor_type loaded, const struct matrix *run,
                                     const struct batch *batch, float out[][RUN_ROWS]) {
    if (batch->eight_sums && loaded == run->type)
        multiply_in_blocks(loaded, run, batch, out);
    else
        multiply_as(loaded, run, batch, out);
}

AVX2 void avx2_multiply_floats(const struct matrix *run, const struct batch *batch,
                               float out[][RUN_ROWS]) {
    if (run->type == TYPE_F16)
        multiply_either_way(TYPE_F16, run, batch, out);
    else if (run->type == TYPE_BF16)
        multiply_either_way(TYPE_BF16, run, batch, out);
    else
        multiply_either_way(TYPE_F32, run, batch, out);
}

AVX2_INLINE void score_as(enum tensor_type type, struct cache_rows rows, const float *query,
                          float *scores) {
    enum { TOGETHER = 4 };
    for (uint32_t r = 0; r < rows.count; r += TOGETHER) {
        const uint8_t *row[TOGETHER];
        __m256 sums[TOGETHER] = {0};
        for (uint32_t k = 0; k < TOGETHER; k++)
            row[k] = (const uint8_t *)rows.data + within(r + k, rows.count) * rows.stride;
        for (size_t v = 0; v < rows.size / 8; v++)
            for (size_t k = 0; k < TOGETHER; k++)
                sums[k] = _mm256_fmadd_ps(load_floats(type, row[k], v),
                                          _mm256_loadu_ps(query + 8 * v), sums[k]);
        __m128 four = sums_of_eights(sums);
        if (rows.count - r >= TOGETHER)
            _mm_storeu_ps(scores + r, four);
        else
            for (uint32_t k = 0; k < rows.count - r; k++) scores[r + k] = four[k];
    }
}

AVX2 void avx2_score(const struct cache_rows *rows, const float *query, float *scores) {
    if (rows->type == TYPE_F16)
        score_as(TYPE_F16, *rows, query, scores);
    else
        score_as(TYPE_F32, *rows, query, scores);
}

/* Keeps `vectors` of the sum in registers while it passes over the rows. */
AVX2_INLINE void blend_vectors(enum tensor_type type, struct cache_rows rows, const float *weights,
                               size_t first, size_t vectors, float *sum) {
    __m256 held[8];
    for (size_t v = 0; v < vectors; v++) held[v] = _mm256_loadu_ps(sum + 8 * (first + v));
    for (size_t r = 0; r < rows.count; r++) {
        const uint8_t *row = (const uint8_t *)rows.data + r * rows.stride;
        for (size_t v = 0; v < vectors; v++)
            held[v] = _mm256_fmadd_ps(_mm256_set1_ps(weights[r]), load_floats(type, row, first + v),
                                      held[v]);
    }
    for (size_t v = 0; v < vectors; v++) _mm256_storeu_ps(sum + 8 * (first + v), held[v]);
}

AVX2_INLINE void blend_as(enum tensor_type type, struct cache_rows rows, const float *weights,
                          float *sum) {
    size_t v = 0;
    for (; v + 8 <= rows.size / 8; v += 8) blend_vectors(type, rows, weights, v, 8, sum);
    for (; v < rows.size / 8; v++) blend_vectors(type, rows, weights, v, 1, sum);
}

AVX2 void avx2_blend(const struct cache_rows *rows, const float *weights, float *sum) {
    if (rows->type == TYPE_F16)
        blend_as(TYPE_F16, *rows, weights, sum);
    else
        blend_as(TYPE_F32, *rows, weights, sum);
}
#endif
