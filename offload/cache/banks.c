#include "offload/cache/banks.h"

#include "base/error.h"

#include <inttypes.h>
#include <string.h>

static ds4p_status check_sizes(const ds4p_layout *layout, ds4p_error *error) {
    const ds4p_range *range = layout->ranges;
    for (uint32_t layer = 0; layer < layout->layers; layer++) {
        const ds4p_range *first = range;
        for (uint32_t id = 0; id < layout->experts; id++)
            for (uint32_t part = 0; part < layout->parts; part++, range++)
                if (range->bytes != first[part].bytes)
                    return fail(error, DS4P_INVALID,
                                "in layer %u, part %u has %" PRIu64
                                " bytes in expert 0 but %" PRIu64
                                " in expert %u. Banks need one size; page these without banks.",
                                layer, part, first[part].bytes, range->bytes, id);
    }
    return DS4P_OK;
}

ds4p_status banks_init(struct banks *banks, const ds4p_layout *layout, ds4p_error *error) {
    *banks = (struct banks){0};
    if (!layout->bank_of_part) return DS4P_OK;
    uint32_t used = 0;
    for (uint32_t part = 0; part < layout->parts; part++) {
        uint32_t bank = banks->of_part[part] = layout->bank_of_part[part];
        if (bank >= layout->parts)
            return fail(error, DS4P_INVALID,
                        "part %u is in bank %u. Number the banks from 0, without gaps.", part,
                        bank);
        used |= 1u << bank;
    }
    while (used & 1u << banks->count) banks->count++;
    if (used >> banks->count)
        return fail(error, DS4P_INVALID,
                    "no part is in bank %u. Number the banks from 0, without gaps.", banks->count);
    return check_sizes(layout, error);
}

/* Rows are dense, but each is charged as if it were aligned. That leaves room to align every bank,
 * whatever the number of slots. */
static uint64_t charge(const struct bank_rows *rows, uint32_t banks) {
    uint64_t bytes = 0;
    for (uint32_t bank = 0; bank < banks; bank++)
        bytes += (rows->row_bytes[bank] + DS4P_VRAM_ALIGNMENT - 1) / DS4P_VRAM_ALIGNMENT *
                 DS4P_VRAM_ALIGNMENT;
    return bytes;
}

struct bank_rows banks_measure(const struct banks *banks, const ds4p_range *ranges,
                               uint32_t parts) {
    struct bank_rows rows = {0};
    if (!banks->count) return rows;
    for (uint32_t part = 0; part < parts; part++) {
        uint64_t *row_bytes = &rows.row_bytes[banks->of_part[part]];
        rows.part_at[part] = *row_bytes;
        *row_bytes += ranges[part].bytes;
    }
    rows.slot_bytes = charge(&rows, banks->count);
    return rows;
}

bool bank_rows_equal(const struct bank_rows *a, const struct bank_rows *b) {
    return memcmp(a, b, sizeof *a) == 0;
}

uint64_t bank_offset(const struct bank_rows *rows, uint32_t bank, uint32_t slots) {
    return charge(rows, bank) * slots;
}
