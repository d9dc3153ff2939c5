/* The memory of one case. A case is built twice from one seed: for the host and for the device. */
#pragma once

#include "kernels/ops.h"

enum { SPECIMEN_BYTES = 4 << 20, SPECIMEN_OUTPUTS = 8 };

enum output_form { OUTPUT_FLOATS, OUTPUT_HALVES, OUTPUT_IDS, OUTPUT_V4_ROWS };

struct specimen {
    uint8_t *image; /* SPECIMEN_BYTES of host memory, where the contents are written */
    uint8_t *base;  /* where the operation will find them; the functions below point there */
    size_t used;
    uint64_t random;
    uint32_t output_count;
    struct specimen_output {
        enum output_form form;
        size_t offset, count;
        struct v4_rows rows;
    } outputs[SPECIMEN_OUTPUTS];
};

/* Bytes of 0xff, which as floats or halves are NaN. */
void *specimen_blank(struct specimen *, size_t bytes);
float *specimen_floats(struct specimen *, size_t count, float low, float high);
/* first, first + step, ... */
uint32_t *specimen_ids(struct specimen *, size_t count, uint32_t first, uint32_t step);
/* Weights of any type, of up to 1 in size. `cols` is a multiple of the type's block. */
struct matrix specimen_matrix(struct specimen *, enum tensor_type, uint32_t rows, uint32_t cols);
/* Fills `like` with rows that hold values. */
struct v4_rows specimen_rows(struct specimen *, struct v4_rows like);

/* Comes last, and is never copied. */
void *specimen_scratch(struct specimen *, size_t bytes);

/* These mark what the operation writes, all of which is compared. */
void *specimen_expect(struct specimen *, void *memory, enum output_form, size_t count);
float *specimen_output(struct specimen *, size_t count);
struct v4_rows specimen_output_rows(struct specimen *, struct v4_rows like);

/* The largest difference between the two's outputs, as a part of the output's size. Different ids,
 * and any NaN, make it infinite. */
double specimen_distance(const struct specimen *tested, const struct specimen *reference);
