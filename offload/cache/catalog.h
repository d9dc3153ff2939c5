/* A checked copy of the caller's layout: each expert's bytes, their place in a slot, and the size
 * classes. An expert is named by its key, layer * experts + id. A pruned layer leaves some keys
 * unused: their ranges repeat its first expert's, and nothing may place them. */
#pragma once

#include "base/disk_block.h"
#include "offload/cache/banks.h"

/* Far above any model's, and low enough that no sum of sizes overflows. */
#define MAX_EXPERTS (UINT64_C(1) << 22)
#define MAX_PART_BYTES (UINT64_C(1) << 36)
#define MAX_OFFSET (UINT64_C(1) << 62)

/* Kernels may read this far on either side of a part. */
enum { PART_MARGIN = 64 };

/* Layers whose largest experts are the same size share slots; with banks, part for part. */
struct size_class {
    uint64_t expert_bytes, slot_bytes;
    uint32_t members; /* experts */
    struct bank_rows rows;
};

struct catalog {
    uint32_t layers, experts, top_k, parts;
    uint32_t *experts_of_layer, total_experts;
    uint32_t model_layers, model_experts; /* without the layout's draft layers, which come last */
    ds4p_range *ranges;
    struct banks banks;
    uint32_t class_count;
    struct size_class *classes;
    uint32_t *class_of_layer;
};

/* An expert in a slot, outside banks. Each part lies as far into a block as it does in its file,
 * so that it can be read directly and the whole copied at once. */
struct image {
    const ds4p_range *ranges;
    uint64_t part_at[DS4P_MAX_PARTS];
    uint64_t begin, end;   /* the blocks that hold them */
    uint64_t expert_bytes; /* without padding */
};

/* Free it even if this fails. */
ds4p_status catalog_init(struct catalog *catalog, const ds4p_layout *layout, ds4p_error *error);
void catalog_free(struct catalog *catalog);

/* The layout that it was made from, with its own ranges, all of which may be read. */
ds4p_layout catalog_layout(const struct catalog *catalog, const ds4p_layout *layout);

struct image catalog_image(const struct catalog *catalog, uint32_t key);

static inline bool catalog_has(const struct catalog *catalog, uint32_t key) {
    return key % catalog->experts < catalog->experts_of_layer[key / catalog->experts];
}

static inline bool catalog_is_for_drafts(const struct catalog *catalog, uint32_t key) {
    return key / catalog->experts >= catalog->model_layers;
}

static inline bool catalog_is_banked(const struct catalog *catalog, ds4p_tier tier) {
    return tier == DS4P_TIER_VRAM && catalog->banks.count > 0;
}

/* The memory that one slot of a size class takes. */
static inline uint64_t catalog_slot_bytes(const struct catalog *catalog, ds4p_tier tier,
                                          uint32_t pool) {
    const struct size_class *size = &catalog->classes[pool];
    return catalog_is_banked(catalog, tier) ? size->rows.slot_bytes : size->slot_bytes;
}
