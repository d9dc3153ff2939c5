#include "offload/cache/catalog.h"

#include "base/bounds.h"
#include "base/error.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static ds4p_status check_shape(const ds4p_layout *layout, ds4p_error *error) {
    uint64_t keys = (uint64_t)layout->layers * layout->experts;
    if (!keys || keys > MAX_EXPERTS)
        return fail(error, DS4P_INVALID,
                    "the layout has %u layer%s of %u expert%s. It needs 1 to %" PRIu64 " in all.",
                    layout->layers, plural(layout->layers), layout->experts,
                    plural(layout->experts), MAX_EXPERTS);
    if (layout->draft_layers >= layout->layers)
        return fail(error, DS4P_INVALID, "the layout has no layer besides its %u draft layer%s.",
                    layout->draft_layers, plural(layout->draft_layers));
    if (!layout->top_k || layout->top_k > layout->experts)
        return fail(error, DS4P_INVALID, "the layout's top_k is %u. It must be from 1 to %u.",
                    layout->top_k, layout->experts);
    for (uint32_t layer = 0; layout->experts_of_layer && layer < layout->layers; layer++) {
        uint32_t count = layout->experts_of_layer[layer];
        if (count < layout->top_k || count > layout->experts)
            return fail(error, DS4P_INVALID,
                        "layer %u of the layout has %u expert%s. It needs %u to %u.", layer, count,
                        plural(count), layout->top_k, layout->experts);
    }
    if (!layout->parts || layout->parts > DS4P_MAX_PARTS)
        return fail(error, DS4P_INVALID, "the layout's experts have %u parts. They need 1 to %d.",
                    layout->parts, DS4P_MAX_PARTS);
    if (!layout->ranges) return fail(error, DS4P_INVALID, "the layout has no ranges.");
    return DS4P_OK;
}

static ds4p_status check_ranges(const ds4p_layout *layout, size_t count, ds4p_error *error) {
    for (size_t i = 0; i < count; i++) {
        const ds4p_range *range = &layout->ranges[i];
        if (range->file >= layout->file_count)
            return fail(error, DS4P_INVALID,
                        "range %zu is in file %u, but the layout has %u file%s.", i, range->file,
                        layout->file_count, plural(layout->file_count));
        if (!range->bytes || range->bytes > MAX_PART_BYTES || range->offset > MAX_OFFSET)
            return fail(error, DS4P_INVALID,
                        "range %zu, %" PRIu64 " bytes at %" PRIu64 ", is empty or too large.", i,
                        range->bytes, range->offset);
    }
    return DS4P_OK;
}

struct image catalog_image(const struct catalog *catalog, uint32_t key) {
    struct image image = {.ranges = &catalog->ranges[(size_t)key * catalog->parts]};
    image.begin = image.end = image.ranges[0].offset % DISK_BLOCK < PART_MARGIN ? DISK_BLOCK : 0;
    for (uint32_t part = 0; part < catalog->parts; part++) {
        image.part_at[part] = image.end + image.ranges[part].offset % DISK_BLOCK;
        image.end = block_ceiling(image.part_at[part] + image.ranges[part].bytes);
        image.expert_bytes += image.ranges[part].bytes;
    }
    return image;
}

static struct size_class measure_layer(const struct catalog *catalog, uint32_t layer) {
    struct size_class size = {0};
    uint32_t last = catalog->parts - 1;
    for (uint32_t id = 0; id < catalog->experts; id++) {
        struct image image = catalog_image(catalog, layer * catalog->experts + id);
        uint64_t reach = image.part_at[last] + image.ranges[last].bytes + PART_MARGIN;
        size.expert_bytes = larger(size.expert_bytes, image.expert_bytes);
        size.slot_bytes = larger(size.slot_bytes, block_ceiling(reach));
    }
    const ds4p_range *first = catalog_image(catalog, layer * catalog->experts).ranges;
    size.rows = banks_measure(&catalog->banks, first, catalog->parts);
    return size;
}

static bool can_share(const struct size_class *a, const struct size_class *b) {
    return a->expert_bytes == b->expert_bytes && bank_rows_equal(&a->rows, &b->rows);
}

static void classify_layer(struct catalog *catalog, uint32_t layer) {
    struct size_class size = measure_layer(catalog, layer);
    uint32_t index = 0;
    while (index < catalog->class_count && !can_share(&catalog->classes[index], &size)) index++;
    if (index == catalog->class_count) catalog->classes[catalog->class_count++] = size;
    struct size_class *shared = &catalog->classes[index];
    shared->slot_bytes = larger(shared->slot_bytes, size.slot_bytes);
    shared->members += catalog->experts_of_layer[layer];
    catalog->class_of_layer[layer] = index;
}

static void copy_layer(struct catalog *catalog, const ds4p_layout *layout, size_t layer) {
    uint32_t count = layout->experts_of_layer ? layout->experts_of_layer[layer] : layout->experts;
    catalog->total_experts += catalog->experts_of_layer[layer] = count;
    if (layer < catalog->model_layers) catalog->model_experts += count;
    size_t first = layer * layout->experts, parts = layout->parts;
    for (uint32_t id = 0; id < layout->experts; id++)
        memcpy(&catalog->ranges[(first + id) * parts],
               &layout->ranges[(first + (id < count ? id : 0)) * parts],
               parts * sizeof(ds4p_range));
}

ds4p_status catalog_init(struct catalog *catalog, const ds4p_layout *layout, ds4p_error *error) {
    *catalog = (struct catalog){.layers = layout->layers,
                                .experts = layout->experts,
                                .top_k = layout->top_k,
                                .parts = layout->parts,
                                .model_layers = layout->layers - layout->draft_layers};
    TRY(check_shape(layout, error));
    size_t count = (size_t)layout->layers * layout->experts * layout->parts;
    catalog->ranges = calloc(count, sizeof *catalog->ranges);
    catalog->experts_of_layer = calloc(layout->layers, sizeof *catalog->experts_of_layer);
    catalog->classes = calloc(layout->layers, sizeof *catalog->classes);
    catalog->class_of_layer = calloc(layout->layers, sizeof *catalog->class_of_layer);
    if (!catalog->ranges || !catalog->experts_of_layer || !catalog->classes ||
        !catalog->class_of_layer)
        return fail_out_of_memory(error);
    for (uint32_t layer = 0; layer < layout->layers; layer++) copy_layer(catalog, layout, layer);
    ds4p_layout copied = catalog_layout(catalog, layout);
    TRY(check_ranges(&copied, count, error));
    TRY(banks_init(&catalog->banks, &copied, error));
    for (uint32_t layer = 0; layer < layout->layers; layer++) classify_layer(catalog, layer);
    return DS4P_OK;
}

ds4p_layout catalog_layout(const struct catalog *catalog, const ds4p_layout *layout) {
    ds4p_layout copied = *layout;
    copied.ranges = catalog->ranges;
    return copied;
}

void catalog_free(struct catalog *catalog) {
    free(catalog->experts_of_layer);
    free(catalog->ranges);
    free(catalog->classes);
    free(catalog->class_of_layer);
}
