/* Planar weights in a batch. They have kernels of their own, which choose the format at run time,
 * so that the block types' kernels carry none of this. */
#pragma once

#include "kernels/formats/planar.h"
#include "kernels/gpu/product.h"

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

/* The weights from `col` on, in a row of the part's `weights` or of its `up`. */
DEVICE octet load_planar_octet(const batch_part &part, const planar_part &planes, bool is_up,
                               uint32_t row, uint32_t col) {
    const uint8_t *values = is_up ? +part.up : +part.weights;
    const planar form = planes.form;
    scaling scaled = {is_up ? +planes.up_scales : +planes.scales,
                      is_up ? +planes.up_factor : +planes.factor};
    size_t index = planar_index(form, row, col);
    octet weights = {};
    if (form.values == NUMBER_E4M3) {
        words<2> codes = read_words<8, 1>(values + index);
        for (uint32_t i = 0; i < OCTET_VALUES; i++)
            weights.at[i] = float_from_e4m3(codes[i / 4] >> i % 4 * 8);
    } else if (form.values == NUMBER_E2M1) {
        uint32_t codes = read_words<4, 1>(values + index / 2)[0];
        for (uint32_t i = 0; i < OCTET_VALUES; i++) weights.at[i] = float_from_e2m1(codes >> 4 * i);
    } else {
        /* Shifting keeps the octet in registers without eight copies of the reading. */
#pragma unroll 1
        for (uint32_t i = 0; i < OCTET_VALUES; i++, index += form.col_step) {
            for (uint32_t k = 0; k + 1 < OCTET_VALUES; k++) weights.at[k] = weights.at[k + 1];
            weights.at[OCTET_VALUES - 1] = planar_number(form.values, values, index);
        }
    }
    float scale = planar_scale(form, scaled, row, col);
    for (float &weight : weights.at) weight *= scale;
    return weights;
}
