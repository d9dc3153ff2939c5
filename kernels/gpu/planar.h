/* Planar weights in a batch. They have kernels of their own, which choose the format at run time,
 * so that the block types' kernels carry none of this. */
#pragma once

#include "kernels/formats/planar.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/weights/minifloats.h"

/* What a batch_part lacks. Its `weights` and `up` have the same form. */
struct planar_part {
    planar form;
    const void *scales, *up_scales;
    float factor, up_factor;
};

struct planar_parts {
    planar_part at[EXPERTS_MAX_JOBS];
};
static_assert(sizeof(batch) + sizeof(planar_parts) + 64 <= 4096, "a kernel's arguments");

/* In the order of decode arithmetic for float weights. */
device_fault multiply_planar(const queue &on, batch &work, const planar_parts &planes);

/* As multiply_matrices(). */
device_fault multiply_planar_matrices(const queue &on, batch &work, const planar_parts &planes,
                                      void *scratch);

/* Also copies out the part's planes. */
DEVICE place find_place(const batch &work, const planar_parts &all, planar_part &planes) {
    uint32_t index = find_part(work);
    planes = all.at[index];
    if (!ARGUMENTS_ARE_REMOTE) return place_in_part(work, index);
    /* As words, since AMD's compiler reads narrower fields with vector loads, past the cache. */
    words<sizeof(planar) / sizeof(uint32_t)> form;
    __builtin_memcpy(&form, &all.at[index].form, sizeof form);
    __builtin_memcpy(&planes.form, &form, sizeof form);
    return place_in_part(work, index, form[0], form[1], form[2], form[3], planes.scales,
                         planes.up_scales, planes.factor, planes.up_factor);
}

/* The values from number `index + ahead` on. `ahead` is a constant multiple of MXFP8_VALUES. */
DEVICE octet load_planar_values(planar form, const uint8_t *values, size_t index, uint32_t ahead) {
    if (form.values == NUMBER_E4M3)
        return expand_e4m3(read_words<8>(reader<1>{ahead}, values + index));
    if (form.values == NUMBER_E2M1)
        return expand_e2m1(read_word(reader<1>{ahead / 2}, values + index / 2));
    octet weights = {};
    if (form.values == NUMBER_MXFP8) {
        const uint8_t *block = values + index / MXFP8_VALUES * (1 + MXFP8_VALUES);
        reader<1> at = {ahead / MXFP8_VALUES * (1 + MXFP8_VALUES)};
        weights = expand_e4m3(read_words<8>(at, block + 1 + index % MXFP8_VALUES));
        float power = float_from_e8m0(read_value(at, block));
        for (float &weight : weights.at) weight *= power;
        return weights;
    }
    /* Shifting keeps the octet in registers without eight copies of the reading. */
    index += (size_t)ahead * form.col_step;
#pragma unroll 1
    for (uint32_t i = 0; i < OCTET_VALUES; i++, index += form.col_step) {
        for (uint32_t k = 0; k + 1 < OCTET_VALUES; k++) weights.at[k] = weights.at[k + 1];
        weights.at[OCTET_VALUES - 1] = planar_number(form.values, values, index);
    }
    return weights;
}

/* The weights from `col + ahead` on, in a row of the part's `weights` or of its `up`. */
DEVICE octet load_planar_octet(const batch_part &part, const planar_part &planes, bool is_up,
                               uint32_t row, uint32_t col, uint32_t ahead = 0) {
    const planar form = planes.form;
    scaling scaled = {is_up ? +planes.up_scales : +planes.scales,
                      is_up ? +planes.up_factor : +planes.factor};
    octet weights = load_planar_values(form, is_up ? +part.up : +part.weights,
                                       planar_index(form, row, col), ahead);
    float scale = planar_scale(form, scaled, row, col + ahead);
    for (float &weight : weights.at) weight *= scale;
    return weights;
}
