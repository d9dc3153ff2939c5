/* Matrices as safetensors checkpoints keep them, and GGUF its FP8: values in one array and scales
 * in another, at any address. Weight (r, c) is value * (scale * factor), and is multiplied as a
 * float weight. */
#pragma once

#include <stdint.h>

enum number_format {
    NUMBER_NONE,
    NUMBER_F32,
    NUMBER_F16,
    NUMBER_BF16,
    NUMBER_E4M3,
    NUMBER_E2M1, /* two in a byte, the first low */
    NUMBER_E8M0,
    NUMBER_MXFP8, /* blocks of an E8M0 scale and then MXFP8_VALUES of E4M3 */
};

enum { PLANAR_MAX_COLS = 16384, MXFP8_VALUES = 32 };

/* All zero for a matrix of blocks. */
struct planar {
    uint8_t values, scales; /* their number formats */
    /* The scale is number (r >> row_shift) * scale_step + (c >> col_shift). It serves at least
     * eight columns. */
    uint8_t row_shift, col_shift;
    uint32_t scale_step;
    /* The value is number r * row_step + c * col_step. Rows of E4M3 and E2M1 have no gaps, and
     * start on a byte. */
    uint32_t row_step, col_step;
};

struct scaling {
    const void *scales;
    float factor;
};
