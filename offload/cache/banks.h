/* The arrangement of VRAM as banks: arrays with a row for each slot. A size class's banks lie one
 * after another in a single slab. RAM holds images regardless, since direct reads need them. */
#pragma once

#include "ds4pager/pager.h"

struct banks {
    uint32_t count; /* 0 if the layout has none */
    uint32_t of_part[DS4P_MAX_PARTS];
};

/* The banks of one size class. All zero without banks. */
struct bank_rows {
    uint64_t row_bytes[DS4P_MAX_PARTS]; /* by bank */
    uint64_t part_at[DS4P_MAX_PARTS];   /* within its row */
    uint64_t slot_bytes;                /* a row of each bank, and room to align the banks */
};

/* The layout's shape and ranges must have been checked. */
ds4p_status banks_init(struct banks *banks, const ds4p_layout *layout, ds4p_error *error);

/* For experts with these ranges. */
struct bank_rows banks_measure(const struct banks *banks, const ds4p_range *ranges, uint32_t parts);
bool bank_rows_equal(const struct bank_rows *a, const struct bank_rows *b);

/* Where a bank starts, in a slab of so many slots. */
uint64_t bank_offset(const struct bank_rows *rows, uint32_t bank, uint32_t slots);
