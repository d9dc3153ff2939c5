#include "runtime/sequence/state_copy.h"

#include "base/error.h"

struct extent {
    size_t offset, bytes;
};

/* The next run of device memory in `part`, from region `*index` on. Neighbouring rolling regions
 * make one run, padding and all, since each copy has a fixed cost. */
static struct extent next_extent(const struct state_layout *layout, struct state_part part,
                                 uint32_t *index) {
    const struct state_region *region = &layout->regions[(*index)++];
    if (part.is_rolling != (region->tokens_per_row == 0)) return (struct extent){0};
    if (!part.is_rolling) {
        size_t first = part.start / region->tokens_per_row, end = part.end / region->tokens_per_row;
        return (struct extent){region->offset + first * region->bytes,
                               (end - first) * region->bytes};
    }
    const struct state_region *last = region;
    while (*index < layout->region_count && layout->regions[*index].tokens_per_row == 0)
        last = &layout->regions[(*index)++];
    return (struct extent){region->offset, last->offset + last->bytes - region->offset};
}

size_t state_part_bytes(const struct state_layout *layout, struct state_part part) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < layout->region_count;) bytes += next_extent(layout, part, &i).bytes;
    return bytes;
}

ds4p_status state_copy(const struct device_state *state, struct state_part part,
                       enum copy_direction direction, char *packed, ds4p_error *error) {
    const struct backend *backend = state->device->backend;
    bool saves = direction == COPY_TO_HOST;
    ds4p_status status = DS4P_OK;
    for (uint32_t i = 0; i < state->layout->region_count && status == DS4P_OK;) {
        struct extent extent = next_extent(state->layout, part, &i);
        if (extent.bytes == 0) continue;
        char *placed = state->layout->arena.base + extent.offset;
        status = check_device(backend->copy(state->device, state->stream, direction,
                                            saves ? packed : placed, saves ? placed : packed,
                                            extent.bytes),
                              error);
        packed += extent.bytes;
    }
    /* Even after a failure, no copy may outlive `packed`. */
    device_fault fault = backend->stream_sync(state->device, state->stream);
    return status != DS4P_OK ? status : check_device(fault, error);
}
