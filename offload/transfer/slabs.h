/* The memory behind one store's slots, in a few large pieces. */
#pragma once

#include "kernels/device.h"
#include "machine/fallbacks.h"
#include "machine/topology.h"
#include "offload/cache/budget.h"
#include "offload/cache/slot_table.h"

struct slab {
    char *memory;
    uint64_t slot_bytes;
    uint32_t pool, first_slot, slots;
    /* A bit for each card that has pinned it. It changes without the lock, until the slab is ready
     * and while it is given back. */
    uint32_t pinned;
    bool given_back; /* see pressure.h, and spilling.c for VRAM; guarded by the mover's lock */
};

static inline size_t slab_bytes(const struct slab *slab) {
    return slab->slots * slab->slot_bytes;
}

static inline struct slot_range slab_slots(const struct slab *slab) {
    return (struct slot_range){slab->pool, slab->first_slot, slab->slots};
}

struct slabs {
    struct device *device;
    struct device *cards[MAX_CARDS]; /* those that copy from RAM; `device` is the first */
    uint32_t card_count;
    const struct catalog *catalog;
    uint32_t store;
    ds4p_tier tier;
    char *supplied;    /* what is left of the caller's own memory; NULL if the slabs are ours */
    struct slab *list; /* every class's first slab, then every class's second, and so on */
    uint32_t count;
    uint32_t *slab_of; /* by slot */
};

/* How many slots a slab of this size class has at most. The first has at least as many as a
 * loan can take. */
uint32_t slabs_slots_in_each(uint32_t store, const struct catalog *catalog,
                             const struct budget *budget, uint32_t pool);

/* RAM is only mapped: see slabs_prepare(). VRAM is cut from `supplied`, unless that is NULL. Free
 * them even if this fails. */
ds4p_status slabs_allocate(struct slabs *slabs, struct device *device, uint32_t store,
                           const struct catalog *catalog, const struct budget *budget,
                           void *supplied, ds4p_error *error);
void slabs_free(struct slabs *slabs);

/* For a card's own slabs, which no transfer may touch between these two. */
void slabs_free_vram(struct slabs *slabs);
ds4p_status slabs_allocate_vram(struct slabs *slabs, ds4p_error *error);

/* Whether they are the main card's, and are cut small so as to follow the system's budget. */
bool slabs_follow_budget(const struct slabs *slabs);
/* The same two for one of those. */
void slabs_free_one(const struct slabs *slabs, struct slab *slab);
ds4p_status slabs_allocate_one(struct slabs *slabs, struct slab *slab, ds4p_error *error);

/* Has RAM pinned for the next card too. Call it before any slab is prepared. */
void slabs_serve(struct slabs *slabs, struct device *card);

/* Gives a slab of RAM its pages, near the card, and pins them. Its slots must not be used before.
 */
ds4p_status slabs_prepare(struct slabs *slabs, uint32_t index, const struct topology *topology,
                          struct fallbacks *fallbacks, ds4p_error *error);

bool slabs_is_pinned_for(const struct slabs *slabs, const struct slab *slab, uint32_t card);

/* Undoes slabs_prepare(). It may wait for every stream of the device. */
void slabs_discard(const struct slabs *slabs, struct slab *slab);

/* Before it is prepared again. False if the system will not promise the memory. */
bool slabs_reclaim(const struct slab *slab);

/* Where a part of the expert with this image lies, in a slot. */
char *slabs_part(const struct slabs *slabs, uint32_t slot, const struct image *image,
                 uint32_t part);

/* The number that callers know a slot by. */
uint32_t slabs_slot_number(const struct slabs *slabs, uint32_t slot);

/* Not for slots in banks, which are not in one piece. */
static inline char *slabs_address(const struct slabs *slabs, uint32_t slot) {
    const struct slab *slab = &slabs->list[slabs->slab_of[slot]];
    return slab->memory + (slot - slab->first_slot) * slab->slot_bytes;
}
