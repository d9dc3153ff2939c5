/* Finds a weight's values, scales and factor, under any of the names that quantisers give them. */
#pragma once

#include "runtime/file/checkpoint/reader.h"

/* One matrix, or one for each expert. */
struct stack {
    struct planar planar; /* with no values if the checkpoint lacks the weight */
    uint32_t rows, cols;
    struct stored_matrix first;
    uint64_t values_stride, scales_stride; /* bytes from one matrix to the next */
};

ds4p_status stack_find(struct reader *reader, const char *name, bool of_experts,
                       struct stack *stack);

struct stored_matrix stack_matrix(const struct stack *stack, uint32_t index);

uint32_t format_bits(enum number_format format);

static inline bool is_float(enum number_format format) {
    return format == NUMBER_F32 || format == NUMBER_F16 || format == NUMBER_BF16;
}
