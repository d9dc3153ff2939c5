#include "offload/transfer/slabs.h"

#include "base/bounds.h"
#include "base/error.h"
#include "base/threads.h"
#include "base/units.h"
#include "platform/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* RAM is given back by the slab, so even a small tier has several, if each can hold a layer. */
enum { RAM_SLABS_AT_LEAST = 4 };

/* Likewise VRAM, where the system's budget may shrink. */
enum { YIELDING_SHARE = 16, YIELDING_BYTES = 512 << 20 };

enum { MAX_TOUCHERS = 8, BYTES_PER_TOUCHER = 64 << 20 };

/* Drivers cope badly with pinning more than 1 GiB at once, and some put an allocation of more than
 * 4 GiB in system memory. */
static const uint64_t slab_limit[TIERS] = {
    [DS4P_TIER_VRAM] = UINT64_C(4) << 30, [DS4P_TIER_RAM] = UINT64_C(1) << 30};

uint32_t slabs_slots_in_each(uint32_t store, const struct catalog *catalog,
                             const struct budget *budget, uint32_t pool) {
    ds4p_tier tier = tier_of_store(store);
    if (catalog_is_banked(catalog, tier))
        return budget->slots[store][pool]; /* a bank is one array */
    uint64_t slots = slab_limit[tier] / catalog->classes[pool].slot_bytes;
    uint32_t share = (budget->slots[store][pool] + RAM_SLABS_AT_LEAST - 1) / RAM_SLABS_AT_LEAST;
    if (tier == DS4P_TIER_RAM && share < slots && share >= catalog->experts) slots = share;
    return slots ? (uint32_t)slots : 1;
}

bool slabs_follow_budget(const struct slabs *slabs) {
    return slabs->store == STORE_MAIN && slabs->device->info.budget_bytes && !slabs->supplied &&
           !catalog_is_banked(slabs->catalog, slabs->tier);
}

/* How many of a class's slots lie in its first so many slabs. */
static uint32_t slots_in_first(const struct slabs *slabs, const struct budget *budget,
                               uint32_t pool, uint32_t count) {
    uint64_t all = budget->slots[slabs->store][pool];
    uint64_t first = slabs_slots_in_each(slabs->store, slabs->catalog, budget, pool), later = first;
    if (slabs_follow_budget(slabs)) {
        first = smaller(first, (all + 1) / 2);
        later = larger(smaller(all / YIELDING_SHARE,
                               YIELDING_BYTES / slabs->catalog->classes[pool].slot_bytes),
                       1);
    }
    return count ? (uint32_t)smaller(all, first + (count - 1) * later) : 0;
}

ds4p_status slabs_allocate_one(struct slabs *slabs, struct slab *slab, ds4p_error *error) {
    if (slabs->supplied) {
        slab->memory = slabs->supplied;
        slabs->supplied += slab_bytes(slab);
        return DS4P_OK;
    }
    struct device *device = slabs->device;
    void *memory;
    device_fault fault = device->backend->alloc(device, slab_bytes(slab), &memory);
    if (fault)
        return fail(error, DS4P_NO_MEMORY,
                    "cannot allocate %s for experts on %s (%s). Lower --vram.",
                    format_size(slab_bytes(slab)).text, device->info.id, fault);
    slab->memory = memory;
    return DS4P_OK;
}

static ds4p_status map_ram(struct slab *slab, ds4p_error *error) {
    size_t bytes = slab_bytes(slab);
    void *memory = region_reserve(bytes);
    if (!memory)
        return fail(error, DS4P_NO_MEMORY, "cannot map %s of RAM for experts (%s). Lower --ram.",
                    format_size(bytes).text, strerror(errno));
    /* Copy-on-write after a fork would part our view of a page from the card's. */
    region_keep_private(memory, bytes);
    if (region_commit(memory, bytes)) {
        slab->memory = memory;
        return DS4P_OK;
    }
    region_release(memory, bytes);
    return fail(error, DS4P_NO_MEMORY,
                "the system will not commit another %s of RAM for experts. Lower --ram, or "
                "enlarge the page file.",
                format_size(bytes).text);
}

/* Adds the `round`-th slab of each class that has so many. */
static ds4p_status add_round(struct slabs *slabs, const struct catalog *catalog,
                             const struct budget *budget, uint32_t round, ds4p_error *error) {
    const uint32_t *class_slots = budget->slots[slabs->store];
    for (uint32_t i = 0, first = 0; i < catalog->class_count; first += class_slots[i++]) {
        uint32_t begin = slots_in_first(slabs, budget, i, round),
                 end = slots_in_first(slabs, budget, i, round + 1);
        if (begin == end) continue;
        struct slab *slab = &slabs->list[slabs->count];
        *slab = (struct slab){.slot_bytes = catalog_slot_bytes(catalog, slabs->tier, i),
                              .pool = i,
                              .first_slot = first + begin,
                              .slots = end - begin};
        TRY(slabs->tier == DS4P_TIER_VRAM ? slabs_allocate_one(slabs, slab, error)
                                          : map_ram(slab, error));
        for (uint32_t slot = 0; slot < slab->slots; slot++)
            slabs->slab_of[slab->first_slot + slot] = slabs->count;
        slabs->count++;
    }
    return DS4P_OK;
}

ds4p_status slabs_allocate(struct slabs *slabs, struct device *device, uint32_t store,
                           const struct catalog *catalog, const struct budget *budget,
                           void *supplied, ds4p_error *error) {
    *slabs = (struct slabs){.device = device,
                            .catalog = catalog,
                            .store = store,
                            .tier = tier_of_store(store),
                            .supplied = supplied};
    slabs_serve(slabs, device);
    uint32_t slots = budget_of(budget, store)->slots;
    slabs->list = calloc(slots, sizeof *slabs->list); /* no slab is without a slot */
    slabs->slab_of = calloc(slots, sizeof *slabs->slab_of);
    if (!slabs->list || !slabs->slab_of) return fail_out_of_memory(error);
    for (uint32_t round = 0, before = UINT32_MAX; slabs->count != before; round++) {
        before = slabs->count;
        TRY(add_round(slabs, catalog, budget, round, error));
    }
    return DS4P_OK;
}

void slabs_serve(struct slabs *slabs, struct device *card) {
    slabs->cards[slabs->card_count++] = card;
}

static void unpin(const struct slabs *slabs, struct slab *slab) {
    for (uint32_t i = 0; i < slabs->card_count; i++)
        if (slab->pinned >> i & 1) slabs->cards[i]->backend->unpin(slabs->cards[i], slab->memory);
    slab->pinned = 0;
}

void slabs_free_one(const struct slabs *slabs, struct slab *slab) {
    if (slab->memory) slabs->device->backend->free(slabs->device, slab->memory);
    slab->memory = NULL;
}

void slabs_free_vram(struct slabs *slabs) {
    for (uint32_t i = 0; i < slabs->count && !slabs->supplied; i++)
        slabs_free_one(slabs, &slabs->list[i]);
}

ds4p_status slabs_allocate_vram(struct slabs *slabs, ds4p_error *error) {
    for (uint32_t i = 0; i < slabs->count; i++)
        if (!slabs->list[i].given_back) TRY(slabs_allocate_one(slabs, &slabs->list[i], error));
    return DS4P_OK;
}

void slabs_free(struct slabs *slabs) {
    if (slabs->tier == DS4P_TIER_VRAM) slabs_free_vram(slabs);
    for (uint32_t i = 0; i < slabs->count && slabs->tier == DS4P_TIER_RAM; i++) {
        unpin(slabs, &slabs->list[i]);
        region_release(slabs->list[i].memory, slab_bytes(&slabs->list[i]));
    }
    free(slabs->list);
    free(slabs->slab_of);
}

uint32_t slabs_slot_number(const struct slabs *slabs, uint32_t slot) {
    if (!catalog_is_banked(slabs->catalog, slabs->tier)) return slot;
    return slot - slabs->list[slabs->slab_of[slot]].first_slot;
}

char *slabs_part(const struct slabs *slabs, uint32_t slot, const struct image *image,
                 uint32_t part) {
    const struct catalog *catalog = slabs->catalog;
    if (!catalog_is_banked(catalog, slabs->tier))
        return slabs_address(slabs, slot) + image->part_at[part];
    const struct slab *slab = &slabs->list[slabs->slab_of[slot]];
    const struct bank_rows *rows = &catalog->classes[slab->pool].rows;
    uint32_t bank = catalog->banks.of_part[part];
    return slab->memory + bank_offset(rows, bank, slab->slots) +
           (slot - slab->first_slot) * rows->row_bytes[bank] + rows->part_at[part];
}

/* ---- Preparing RAM ---- */

struct touching {
    const struct slab *slab;
    atomic_size_t next; /* the first byte that no thread has taken on */
};

static void *touch_pages(void *argument) {
    struct touching *work = argument;
    size_t bytes = slab_bytes(work->slab);
    for (size_t first; (first = atomic_fetch_add(&work->next, BYTES_PER_TOUCHER)) < bytes;)
        for (size_t at = first; at < bytes && at < first + BYTES_PER_TOUCHER; at += DISK_BLOCK)
            work->slab->memory[at] = 0;
    return NULL;
}

/* The kernel clears each page on first touch, and one thread alone would take a minute. */
static void touch_slab(const struct slab *slab, uint32_t cores) {
    struct touching work = {.slab = slab};
    struct thread helpers[MAX_TOUCHERS] = {0};
    for (size_t i = 1; i < MAX_TOUCHERS && i < cores; i++)
        if (i * BYTES_PER_TOUCHER < slab_bytes(slab))
            thread_start(&helpers[i], "ds4p-touch", touch_pages, &work, NULL);
    touch_pages(&work); /* and so does the share of any that did not start */
    for (size_t i = 1; i < MAX_TOUCHERS; i++) thread_join(&helpers[i]);
}

/* Pinning until it is refused would leave the driver none for its own needs. */
static bool may_pin(struct device *card, size_t bytes) {
    struct device_usage usage;
    return !card->info.pinnable_bytes || card->backend->usage(card, &usage) ||
           bytes <= usage.pinnable_bytes;
}

static ds4p_status pin(struct slabs *slabs, uint32_t index, uint32_t pinner,
                       struct fallbacks *fallbacks, ds4p_error *error) {
    struct slab *slab = &slabs->list[index];
    struct device *card = slabs->cards[pinner];
    if (!may_pin(card, slab_bytes(slab)))
        return fallback_take(fallbacks, FALLBACK_PIN_LIMIT, error,
                             "the system lets %s pin no more than %s of RAM", card->info.id,
                             format_size(card->info.pinnable_bytes).text);
    device_fault fault = card->backend->pin(card, slab->memory, slab_bytes(slab));
    slab->pinned |= (uint32_t)!fault << pinner;
    if (!fault) return DS4P_OK;
    uint64_t pinned = 0;
    for (uint32_t i = 0; i < index; i++)
        if (slabs->list[i].pinned >> pinner & 1) pinned += slab_bytes(&slabs->list[i]);
    return fallback_take(fallbacks, FALLBACK_UNPINNED, error,
                         "pinning RAM%s%s was refused after %s (%s)", pinner ? " for " : "",
                         pinner ? card->info.id : "", format_size(pinned).text, fault);
}

ds4p_status slabs_prepare(struct slabs *slabs, uint32_t index, const struct topology *topology,
                          struct fallbacks *fallbacks, ds4p_error *error) {
    struct slab *slab = &slabs->list[index];
    if (!topology_place_memory(topology, slab->memory, slab_bytes(slab)))
        TRY(fallback_take(fallbacks, FALLBACK_ANY_NODE, error,
                          "RAM cannot be placed near the card (%s)", strerror(errno)));
    touch_slab(slab, topology_cores(topology));
    /* A driver's pinning serves all its cards, so the first that has not been dropped does it. */
    bool served[DEVICE_CUDA + 1] = {0};
    for (uint32_t card = 0; card < slabs->card_count; card++) {
        enum device_kind kind = slabs->cards[card]->info.kind;
        if (served[kind] || (card && fallback_message(fallbacks, fallback_of_dropped(card))))
            continue;
        served[kind] = true;
        TRY(pin(slabs, index, card, fallbacks, error));
    }
    return DS4P_OK;
}

bool slabs_is_pinned_for(const struct slabs *slabs, const struct slab *slab, uint32_t card) {
    for (uint32_t i = 0; i < slabs->card_count; i++)
        if (slab->pinned >> i & 1 && slabs->cards[i]->info.kind == slabs->cards[card]->info.kind)
            return true;
    return false;
}

bool slabs_reclaim(const struct slab *slab) {
    return region_commit(slab->memory, slab_bytes(slab));
}

void slabs_discard(const struct slabs *slabs, struct slab *slab) {
    unpin(slabs, slab);
    region_decommit(slab->memory, slab_bytes(slab));
}
