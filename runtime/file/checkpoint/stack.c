#include "runtime/file/checkpoint/stack.h"

#include "kernels/formats/planar.h"

enum { MAX_SIDE = 1 << 24, WHOLE_SHIFT = 24, OCTET_SHIFT = 3 };

uint32_t format_bits(enum number_format format) {
    if (format == NUMBER_E2M1) return 4;
    return format == NUMBER_F32 ? 32 : is_float(format) ? 16 : 8;
}

static ds4p_status refuse_form(struct reader *reader, const char *name, const char *flaw) {
    return refuse(reader, DS4P_UNSUPPORTED, "%s %s, which is not supported. " SUPPORTED_WEIGHTS,
                  name, flaw);
}

static const struct stored *take_any(struct reader *reader, const char *name,
                                     const char *const suffixes[3]) {
    const struct stored *found = NULL;
    for (int i = 0; i < 3 && !found; i++) found = take_stored(reader, name, suffixes[i]);
    return found;
}

/* A file that is cut short is only being looked at, and may lack the number. */
static ds4p_status read_scalar(struct reader *reader, const struct stored *scalar, float *value) {
    if (scalar->count != 1 || !is_float(scalar->format))
        return refuse_form(reader, scalar->name, "is not one float");
    const struct gguf_file *file = &reader->file->files[scalar->range.file];
    if (file->missing_bytes) return DS4P_OK;
    uint8_t bytes[sizeof(float)] = {0};
    TRY(gguf_file_read(file, scalar->range.offset, scalar->range.bytes, bytes, reader->error));
    *value = planar_number(scalar->format, bytes, 0);
    return DS4P_OK;
}

/* The power of two that cuts `length` into `blocks`, of which the last may be short. */
static bool find_shift(uint32_t length, uint64_t blocks, uint8_t *shift) {
    for (int bits = WHOLE_SHIFT; bits >= 0; bits--) {
        *shift = (uint8_t)bits;
        if (((length - 1) >> bits) + 1 == blocks) return true;
    }
    return false;
}

/* Model Optimizer multiplies by the second scale of NVFP4, and compressed-tensors divides. */
static ds4p_status find_factor(struct reader *reader, const char *name, float *factor,
                               bool *found) {
    const struct stored *multiplier = take_stored(reader, name, "_scale_2");
    const struct stored *divisor = multiplier ? NULL : take_stored(reader, name, "_global_scale");
    *found = multiplier || divisor;
    if (*found) TRY(read_scalar(reader, multiplier ? multiplier : divisor, factor));
    if (divisor) *factor = 1 / *factor;
    return DS4P_OK;
}

static ds4p_status find_scales(struct reader *reader, const char *name, bool of_experts,
                               struct stack *stack) {
    const struct stored *scales =
        take_any(reader, name, (const char *[]){"_scale_inv", "_scale", "_scales"});
    if (!scales) return refuse_form(reader, name, "is quantised but has no scales");
    if (scales->count == 1) return read_scalar(reader, scales, &stack->first.factor);

    struct planar *planar = &stack->planar;
    bool has_factor;
    TRY(find_factor(reader, name, &stack->first.factor, &has_factor));
    planar->scales = scales->format ? scales->format : has_factor ? NUMBER_E4M3 : NUMBER_E8M0;
    if (planar->values == NUMBER_E2M1 && planar->scales != (has_factor ? NUMBER_E4M3 : NUMBER_E8M0))
        return refuse_form(reader, name, "has the scales of neither MXFP4 nor NVFP4");
    uint64_t matrices = of_experts ? reader->experts : 1, rows = scales->shape[of_experts];
    uint64_t cols = scales->count / matrices / rows;
    if ((of_experts && scales->shape[0] != matrices) ||
        !find_shift(stack->rows, rows, &planar->row_shift) ||
        !find_shift(stack->cols, cols, &planar->col_shift) || planar->col_shift < OCTET_SHIFT)
        return refuse_form(reader, name, "has scales for blocks of an unusual size");
    planar->scale_step = (uint32_t)cols;
    stack->first.scales = scales->range;
    stack->first.scales.bytes = stack->scales_stride = scales->range.bytes / matrices;
    return DS4P_OK;
}

ds4p_status stack_find(struct reader *reader, const char *name, bool of_experts,
                       struct stack *stack) {
    *stack = (struct stack){.first.factor = 1};
    const struct stored *values =
        take_any(reader, name, (const char *[]){"", "_packed", "_blocks"});
    if (!values) return DS4P_OK;
    enum number_format format = values->format ? values->format : NUMBER_E2M1;
    uint64_t matrices = of_experts ? reader->experts : 1, rows = values->shape[of_experts];
    uint64_t cols = values->count / matrices / rows * (format == NUMBER_E2M1 ? 2 : 1);
    if (values->dimensions < 2u + of_experts || (of_experts && values->shape[0] != matrices) ||
        rows > MAX_SIDE || cols > MAX_SIDE)
        return refuse_damaged(reader, "the shape of %s does not fit config.json", name);
    if (format == NUMBER_E8M0) return refuse_form(reader, name, "has the type F8_E8M0");
    stack->rows = (uint32_t)rows;
    stack->cols = (uint32_t)cols;
    stack->planar = (struct planar){.values = format, .row_step = stack->cols, .col_step = 1};
    stack->first.values = values->range;
    stack->first.values.bytes = stack->values_stride = values->range.bytes / matrices;
    return is_float(format) ? DS4P_OK : find_scales(reader, name, of_experts, stack);
}

struct stored_matrix stack_matrix(const struct stack *stack, uint32_t index) {
    struct stored_matrix matrix = stack->first;
    matrix.values.offset += index * stack->values_stride;
    matrix.scales.offset += index * stack->scales_stride;
    return matrix;
}
