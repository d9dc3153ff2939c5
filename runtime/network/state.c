#include "runtime/network/state.h"

#include <stdlib.h>

static int compare_offset(const void *offset, const void *region) {
    size_t wanted = *(const size_t *)offset, found = ((const struct state_region *)region)->offset;
    return (wanted > found) - (wanted < found);
}

void *state_at(const struct state_place *place, void *region) {
    if (!place || place->is_as_laid_out || !region) return region;
    const struct state_layout *layout = place->layout;
    size_t offset = (char *)region - layout->arena.base;
    const struct state_region *found =
        bsearch(&offset, layout->regions, layout->region_count, sizeof *found, compare_offset);
    return layout->arena.base + place->offsets[found - layout->regions];
}
