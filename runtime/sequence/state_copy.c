#include "runtime/sequence/state_copy.h"

#include "base/bounds.h"
#include "base/error.h"

struct extent {
    uint32_t region;
    size_t skipped, bytes; /* from that region's start */
};

/* The next run of device memory in `part`, from region `*index` on. Neighbouring rolling regions
 * make one run, padding and all, since each copy has a fixed cost. */
static struct extent next_extent(const struct state_layout *layout, struct state_part part,
                                 uint32_t *index) {
    uint32_t first_region = (*index)++;
    const struct state_region *region = &layout->regions[first_region];
    if (part.is_rolling != (region->tokens_per_row == 0)) return (struct extent){0};
    if (!part.is_rolling) {
        size_t first = part.start / region->tokens_per_row, end = part.end / region->tokens_per_row;
        return (struct extent){first_region, first * region->bytes, (end - first) * region->bytes};
    }
    const struct state_region *last = region;
    while (*index < layout->region_count && layout->regions[*index].tokens_per_row == 0)
        last = &layout->regions[(*index)++];
    return (struct extent){first_region, 0, last->offset + last->bytes - region->offset};
}

size_t state_part_bytes(const struct state_layout *layout, struct state_part part) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < layout->region_count;) bytes += next_extent(layout, part, &i).bytes;
    return bytes;
}

size_t state_part_charge(const struct state_layout *layout, struct state_part part) {
    struct state_layout of_model = *layout;
    of_model.region_count = layout->of_model.regions;
    return state_part_bytes(&of_model, part);
}

static char *address_of(const struct state_place *place, struct extent extent) {
    return place->layout->arena.base + place->offsets[extent.region] + extent.skipped;
}

static size_t bytes_with_room(const struct state_place *place, struct extent extent) {
    const struct state_region *region = &place->layout->regions[extent.region];
    if (region->tokens_per_row == 0) return extent.bytes;
    return smaller(extent.bytes,
                   less(place->room / region->tokens_per_row * region->bytes, extent.skipped));
}

/* Even after a failure, no copy may outlive its buffer. */
static ds4p_status finish(const struct device_state *state, ds4p_status status, ds4p_error *error) {
    device_fault fault = state->device->backend->stream_sync(state->device, state->stream);
    return status != DS4P_OK ? status : check_device(fault, error);
}

ds4p_status state_copy(const struct device_state *state, struct state_part part,
                       enum copy_direction direction, char *packed, ds4p_error *error) {
    const struct state_layout *layout = state->place->layout;
    bool saves = direction == COPY_TO_HOST;
    ds4p_status status = DS4P_OK;
    for (uint32_t i = 0; i < layout->region_count && status == DS4P_OK;) {
        struct extent extent = next_extent(layout, part, &i);
        size_t bytes = bytes_with_room(state->place, extent);
        char *placed = address_of(state->place, extent);
        if (bytes > 0)
            status = check_device(state->device->backend->copy(state->device, state->stream,
                                                               direction, saves ? packed : placed,
                                                               saves ? placed : packed, bytes),
                                  error);
        packed += extent.bytes;
    }
    return finish(state, status, error);
}

ds4p_status state_wipe(const struct device_state *state, ds4p_error *error) {
    const struct state_layout *layout = state->place->layout;
    ds4p_status status = DS4P_OK;
    for (uint32_t i = 0; i < layout->region_count && status == DS4P_OK;) {
        struct extent extent = next_extent(layout, (struct state_part){.is_rolling = true}, &i);
        if (extent.bytes > 0)
            status = check_device(state->device->backend->zero(state->device, state->stream,
                                                               address_of(state->place, extent),
                                                               extent.bytes),
                                  error);
    }
    return finish(state, status, error);
}
