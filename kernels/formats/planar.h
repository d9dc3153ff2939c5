/* The definition of planar weights. E4M3, E2M1 and E8M0 are the Open Compute Project's. */
#pragma once

#include "kernels/formats/mxfp4.h"

PORTABLE float float_from_e4m3(uint32_t byte) {
    uint32_t magnitude = byte & 0x7f;
    uint32_t bits = magnitude < 8       ? float_bits((float)magnitude * 0x1p-9f)
                    : magnitude == 0x7f ? 0x7fc00000
                                        : (magnitude << 20) + ((127 - 7) << 23);
    return float_from_bits(bits | (byte & 0x80) << 24);
}

PORTABLE float float_from_e2m1(uint32_t nibble) {
    return 0.5f * (float)mxfp4_doubled((int)(nibble & 15));
}

PORTABLE float float_from_e8m0(uint8_t byte) {
    return 2 * mxfp4_scale(byte);
}

/* Reads bytes, since the array may not be aligned. */
PORTABLE float planar_number(uint32_t format, const void *array, size_t index) {
    const uint8_t *bytes = (const uint8_t *)array;
    if (format == NUMBER_E2M1) return float_from_e2m1(bytes[index / 2] >> index % 2 * 4);
    if (format == NUMBER_E4M3) return float_from_e4m3(bytes[index]);
    if (format == NUMBER_E8M0) return float_from_e8m0(bytes[index]);
    if (format == NUMBER_MXFP8) {
        bytes += index / MXFP8_VALUES * (1 + MXFP8_VALUES);
        return float_from_e8m0(bytes[0]) * float_from_e4m3(bytes[1 + index % MXFP8_VALUES]);
    }
    bytes += index * (format == NUMBER_F32 ? 4 : 2);
    uint16_t low = (uint16_t)(bytes[0] | bytes[1] << 8);
    if (format == NUMBER_F16) return float_from_half(low);
    if (format == NUMBER_BF16) return float_from_bf16(low);
    return float_from_bits(low | (uint32_t)(bytes[2] | bytes[3] << 8) << 16);
}

PORTABLE float planar_scale(struct planar form, struct scaling scaling, uint32_t row,
                            uint32_t col) {
    if (form.scales == NUMBER_NONE) return scaling.factor;
    size_t index = (size_t)(row >> form.row_shift) * form.scale_step + (col >> form.col_shift);
    return planar_number(form.scales, scaling.scales, index) * scaling.factor;
}

PORTABLE size_t planar_index(struct planar form, uint32_t row, uint32_t col) {
    return (size_t)row * form.row_step + (size_t)col * form.col_step;
}
