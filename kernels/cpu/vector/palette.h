/* The formats of kernels/formats/palette.h. Their own definitions gather the picks, a unit at a
 * time, and vectors do the rest. */
#pragma once

#include "kernels/cpu/vector/unpack.h"
#include "kernels/formats/palette_types.h"

/* LANES of struct palette_unit. */
struct palette_tile {
    words picks[4], fifth_bits;
    words sub_scales; /* an int16 for each half */
    words halves;     /* the scale, then the minimum */
    uint32_t levels[4];
    int32_t b;
    float factor;
};

typedef void palette_reader(const void *blocks, struct palette_tile *);

VECTOR void set_lane(struct palette_tile *tile, uint32_t lane, struct palette_unit unit) {
    UNROLLED for (int e = 0; e < 4; e++) {
        tile->picks[e][lane] = unit.picks[e];
        tile->levels[e] = unit.levels[e];
    }
    tile->fifth_bits[lane] = unit.fifth_bits;
    tile->sub_scales[lane] = (uint16_t)unit.sub_scales[0] | (uint32_t)unit.sub_scales[1] << 16;
    tile->halves[lane] = unit.scale | (uint32_t)unit.minimum << 16;
    tile->b = unit.b;
    tile->factor = unit.factor;
}

#define DEFINE_READER(NAME, name, block_values, has_minimum)                                       \
    __attribute__((target(TARGET))) static void read_##name(const void *blocks,                    \
                                                            struct palette_tile *restrict tile) {  \
        const struct block_##name *first = blocks;                                                 \
        uint32_t units = (block_values) / UNIT_VALUES;                                             \
        ROLLED for (uint32_t lane = 0; lane < LANES; lane++)                                       \
            set_lane(tile, lane, name##_palette(first + lane / units, lane % units));              \
    }
PALETTE_TYPES(DEFINE_READER)

#define READER(NAME, name, block_values, has_minimum) [TYPE_##NAME] = read_##name,
static palette_reader *const PALETTE_READERS[TYPE_ID_LIMIT] = {PALETTE_TYPES(READER)};

VECTOR void unpack_palette(palette_reader *read, const void *blocks, struct weight_tile *tile) {
    struct palette_tile from;
    read(blocks, &from);
    *tile = (struct weight_tile){.scaling = SCALED_BY_HALF, .has_minimum = from.b != 0};
    words levels = load_quads(from.levels, (struct strides){0});
    UNROLLED for (int j = 0; j < UNIT_WORDS; j++) tile->codes[j] =
        look_up_bytes(levels, from.picks[j / 2] >> j % 2 * 4 & each_byte(15));
    if (tile->has_minimum) add_fifth_bits(from.fifth_bits, tile->codes);
    take_codes_as_signed(tile);
    tile->sub_scales = from.sub_scales;
    tile->sub_minimums = each_int16(from.b);
    tile->d = floats_from_low_halves(from.halves) * from.factor;
    tile->m = floats_from_low_halves(from.halves >> 16);
}
