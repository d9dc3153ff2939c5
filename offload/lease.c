/* Lends experts out.
 *
 * ds4p_lease_next() sleeps while none of the lease's remaining experts is in its slot or queued on
 * a lane. Mostly they wait for the disk, but a slab that is not yet prepared, a full lane or a copy
 * on another card holds them up too.
 *
 * Invariants:
 *  (1) A lease pins its slots from acquire to release, so their last writer is the one it needs.
 *  (2) A device address is handed out only with the caller's stream ordered after its upload; a
 *      host address only once its bytes are there.
 *  (3) A slot of the main card that was handed out gets a fence before it is unpinned, unless the
 *      caller has seen its kernels end.
 *  (4) The tray is one lease's, and the copy to it has ended before that lease is unpinned. */
#include "base/error.h"
#include "base/units.h"
#include "offload/state.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

/* Transfers outlive a lease that is released early, so they need a bound of their own. */
enum { MAX_BACKLOG = 4096, MAX_BACKLOG_FOR_HINTS = 256 };

/* Double buffering needs two. */
enum { LEASES_AT_FIRST = 2 };

struct ds4p_lease {
    ds4p_pager *pager;
    uint32_t count, remaining;
    uint32_t drafted; /* as in struct lease_terms */
    ds4p_phase phase;
    bool fetching, has_tray;
    /* Each has room for a whole layer. */
    struct placement *placements;
    bool *handed_out;
    ds4p_expert *experts;
    const ds4p_expert **group;
    ds4p_lease *next_unused;
};

static ds4p_tier tier_of(const struct placement *placement) {
    return placement->on_host ? DS4P_TIER_RAM : DS4P_TIER_VRAM;
}

static uint32_t lending_store(const struct placement *placement) {
    return store_of(tier_of(placement), placement->card);
}

static struct slot_traffic *slot_of(const ds4p_pager *pager, const struct placement *placement) {
    return &pager->mover.slots[lending_store(placement)][placement->slot[tier_of(placement)]];
}

/* ---- The stock of leases ---- */

static void free_lease(ds4p_lease *lease) {
    free(lease->placements);
    free(lease->handed_out);
    free(lease->experts);
    free(lease->group);
    free(lease);
}

static void shelve(ds4p_lease *lease) {
    lease->next_unused = lease->pager->lending.unused_leases;
    lease->pager->lending.unused_leases = lease;
}

static ds4p_status add_lease(ds4p_pager *pager, ds4p_error *error) {
    ds4p_lease *lease = calloc(1, sizeof *lease);
    if (!lease) return fail_out_of_memory(error);
    uint32_t experts = pager->catalog.experts;
    lease->pager = pager;
    lease->placements = calloc(experts, sizeof *lease->placements);
    lease->handed_out = calloc(experts, sizeof *lease->handed_out);
    lease->experts = calloc(experts, sizeof *lease->experts);
    lease->group = calloc(experts, sizeof(const ds4p_expert *));
    if (!lease->placements || !lease->handed_out || !lease->experts || !lease->group) {
        free_lease(lease);
        return fail_out_of_memory(error);
    }
    shelve(lease);
    return DS4P_OK;
}

ds4p_status lending_open(ds4p_pager *pager, ds4p_error *error) {
    struct lending *lending = &pager->lending;
    size_t experts = pager->catalog.experts;
    lending->moves.list = calloc(experts * MOVES_PER_EXPERT, sizeof *lending->moves.list);
    lending->named = calloc(experts, sizeof *lending->named);
    lending->unleased = calloc(experts, sizeof *lending->unleased);
    lending->drafted = calloc((size_t)DECODE_MAX_TOKENS * pager->catalog.layers,
                              pager->catalog.top_k * sizeof *lending->drafted);
    if (!lending->drafted || !lending->moves.list || !lending->named || !lending->unleased)
        return fail_out_of_memory(error);
    for (int i = 0; i < LEASES_AT_FIRST; i++) TRY(add_lease(pager, error));
    return DS4P_OK;
}

void lending_close(struct lending *lending) {
    assert(lending->open_leases == 0); /* as ds4p_pager_close() requires of its caller */
    for (ds4p_lease *next, *lease = lending->unused_leases; lease; lease = next) {
        next = lease->next_unused;
        free_lease(lease);
    }
    free(lending->moves.list);
    free(lending->named);
    free(lending->drafted);
    free(lending->unleased);
}

/* ---- Asking ---- */

static ds4p_status read_request(ds4p_pager *pager, const ds4p_request *request, bool any_card,
                                struct placement *placements, ds4p_error *error) {
    const struct catalog *catalog = &pager->catalog;
    if (request->layer >= catalog->layers)
        return fail(error, DS4P_INVALID, "there is no layer %u: the layout has %u.", request->layer,
                    catalog->layers);
    if (request->phase != DS4P_PHASE_DECODE && request->phase != DS4P_PHASE_PREFILL)
        return fail(error, DS4P_INVALID, "%d is not a ds4p_phase.", (int)request->phase);
    if (request->count && !request->ids) return fail(error, DS4P_INVALID, "`ids` is NULL.");
    uint32_t good = 0, experts = catalog->experts_of_layer[request->layer];
    for (; good < request->count; good++) {
        uint32_t id = request->ids[good];
        if (id >= experts || pager->lending.named[id]) break;
        pager->lending.named[id] = true;
        placements[good] = (struct placement){.key = request->layer * catalog->experts + id,
                                              .on_host = request->on_host && request->on_host[good],
                                              .any_card = any_card};
    }
    for (uint32_t i = 0; i < good; i++) pager->lending.named[request->ids[i]] = false;
    if (good == request->count) return DS4P_OK;
    return fail(error, DS4P_INVALID, "expert %u is named twice, or is not among the layer's %u.",
                request->ids[good], experts);
}

static void rate_links(ds4p_pager *pager) {
    struct residency *residency = &pager->residency;
    double speeds[MAX_CARDS], fastest = 0;
    for (uint32_t card = 0; card < residency->cards; card++) {
        speeds[card] = lane_traffic(&pager->mover.ports[card].uploads.lane).bytes_per_second;
        if (!residency->dropped[card]) fastest = fmax(fastest, speeds[card]);
    }
    for (uint32_t card = 0; card < residency->cards; card++)
        residency->slowness[card] = slowness_of(speeds[card], fastest);
}

static void demand(ds4p_pager *pager, const struct placement *placements, uint32_t count) {
    mover_submit(&pager->mover, &pager->lending.moves);
    for (const struct placement *expert = placements; expert < placements + count; expert++)
        mover_demand(&pager->mover, lending_store(expert), expert->slot[tier_of(expert)]);
}

/* Polling is a call to the driver, so it is left for later unless it could change a hit. */
static bool any_is_being_copied(const ds4p_pager *pager, const struct placement *experts,
                                uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        struct location at = residency_find(&pager->residency, experts[i].key);
        if (at.tier != DS4P_TIER_DISK &&
            pager->mover.slots[store_of(at.tier, at.card)][at.slot].writer)
            return true;
    }
    return false;
}

typedef bool pinning(struct residency *, ds4p_phase, struct placement *, uint32_t count,
                     struct moves *);

/* For the lease that has just been filled in. Residency takes the request for one of `treated_as`.
 */
static ds4p_status pin(ds4p_pager *pager, const ds4p_request *request, pinning *take,
                       ds4p_phase treated_as, ds4p_error *error) {
    struct mover *mover = &pager->mover;
    const ds4p_lease *lease = pager->lending.unused_leases;
    struct placement *placements = lease->placements;
    ds4p_request certain = *request;
    certain.count -= lease->drafted;
    if (any_is_being_copied(pager, placements, request->count)) mover_poll(mover);
    while (mover->active > MAX_BACKLOG) mover_wait(mover);
    TRY(mover_status(mover, error));
    TRY(mover_reserve(mover, request->count, error));
    if (request->layer == 0) rate_links(pager);
    record_request(&pager->recorder, mover, &certain);
    if (!take(&pager->residency, treated_as, placements, request->count, &pager->lending.moves))
        return fail(
            error, DS4P_INVALID,
            "%u more expert%s would pass layer %u's limit of %u on lease at once. Release a "
            "lease, or ask for fewer.",
            request->count, plural(request->count), request->layer,
            residency_lease_limit(&pager->residency, request->layer));
    counters_note_request(&pager->counters, mover, request, placements, lease->drafted);
    demand(pager, placements, request->count);
    pager->lending.open_leases++;
    return DS4P_OK;
}

/* Fills in the next unused lease. */
static ds4p_status fill_in_lease(ds4p_pager *pager, const ds4p_request *request,
                                 struct lease_terms terms, ds4p_error *error) {
    if (!pager->lending.unused_leases) TRY(add_lease(pager, error));
    ds4p_lease *lease = pager->lending.unused_leases;
    TRY(read_request(pager, request, terms.any_card, lease->placements, error));
    lease->drafted = terms.drafted;
    lease->count = lease->remaining = request->count;
    lease->phase = request->phase;
    lease->fetching = lease->has_tray = false;
    for (uint32_t i = 0; i < request->count; i++) lease->handed_out[i] = false;
    return DS4P_OK;
}

static ds4p_lease *take_filled_in(ds4p_pager *pager) {
    ds4p_lease *lease = pager->lending.unused_leases;
    pager->lending.unused_leases = lease->next_unused;
    return lease;
}

static void fetch(ds4p_lease *lease) {
    lease->fetching = true;
    if (!TAILQ_EMPTY(&lease->pager->mover.waiting)) mover_poll(&lease->pager->mover);
    mover_advance(&lease->pager->mover);
}

ds4p_status ds4p_pager_acquire(ds4p_pager *pager, const ds4p_request *request, ds4p_lease **lease,
                               ds4p_error *error) {
    *lease = NULL;
    ds4p_request ours;
    TRY(struct_import(&ours, sizeof ours, request, error));
    TRY(fill_in_lease(pager, &ours, (struct lease_terms){0}, error));
    mover_lock(&pager->mover);
    ds4p_status status = pin(pager, &ours, residency_acquire, ours.phase, error);
    if (status == DS4P_OK) {
        *lease = take_filled_in(pager);
        fetch(*lease);
        counters_catch_up(&pager->counters);
    }
    mover_unlock(&pager->mover);
    return status;
}

void pager_get_ready(ds4p_pager *pager, uint32_t layer) {
    mover_lock(&pager->mover);
    residency_get_ready(&pager->residency, layer);
    mover_unlock(&pager->mover);
}

ds4p_status pager_pin(ds4p_pager *pager, const ds4p_request *request, struct lease_terms terms,
                      ds4p_lease **lease, ds4p_error *error) {
    *lease = NULL;
    TRY(fill_in_lease(pager, request, terms, error));
    mover_lock(&pager->mover);
    ds4p_phase treated_as = pager->residency.sweeping ? DS4P_PHASE_PREFILL : DS4P_PHASE_DECODE;
    ds4p_status status = pin(pager, request, residency_pin, treated_as, error);
    mover_unlock(&pager->mover);
    if (status == DS4P_OK) *lease = take_filled_in(pager);
    return status;
}

void lease_fetch(ds4p_lease *lease) {
    mover_lock(&lease->pager->mover);
    fetch(lease);
    mover_unlock(&lease->pager->mover);
}

void lease_teach(ds4p_lease *lease, uint32_t layer, const uint32_t *chosen, uint32_t tokens) {
    mover_lock(&lease->pager->mover);
    residency_learn(&lease->pager->residency, layer, chosen, tokens);
    counters_catch_up(&lease->pager->counters);
    mover_unlock(&lease->pager->mover);
}

ds4p_status pager_hint(ds4p_pager *pager, const ds4p_request *request, bool any_card,
                       ds4p_error *error) {
    ds4p_request ours;
    TRY(struct_import(&ours, sizeof ours, request, error));
    TRY(read_request(pager, &ours, any_card, pager->lending.unleased, error));
    struct mover *mover = &pager->mover;
    mover_lock(mover);
    mover_poll(mover);
    if (mover->active < MAX_BACKLOG_FOR_HINTS &&
        mover_reserve(mover, ours.count, NULL) == DS4P_OK) {
        residency_hint(&pager->residency, pager->lending.unleased, ours.count, ours.is_guess,
                       &pager->lending.moves);
        counters_note_hint(&pager->counters, &pager->lending.moves);
        mover_submit(mover, &pager->lending.moves);
        mover_advance(mover);
    }
    mover_unlock(mover);
    return DS4P_OK;
}

ds4p_status ds4p_pager_hint(ds4p_pager *pager, const ds4p_request *request, ds4p_error *error) {
    return pager_hint(pager, request, false, error);
}

/* ---- Looking, without fetching ---- */

ds4p_tier ds4p_pager_locate(ds4p_pager *pager, uint32_t layer, uint32_t id) {
    if (layer >= pager->catalog.layers || id >= pager->catalog.experts) return DS4P_TIER_DISK;
    uint32_t key = layer * pager->catalog.experts + id;
    mover_lock(&pager->mover);
    mover_poll(&pager->mover);
    ds4p_tier tier = mover_source(&pager->mover, residency_find(&pager->residency, key));
    mover_unlock(&pager->mover);
    return tier;
}

uint32_t ds4p_pager_lease_limit(const ds4p_pager *pager, uint32_t layer) {
    if (layer >= pager->catalog.layers) return 0;
    struct mover *mover = (struct mover *)&pager->mover; /* for its lock alone */
    mover_lock(mover);
    uint32_t limit = residency_lease_limit(&pager->residency, layer);
    mover_unlock(mover);
    return limit;
}

static struct conditions observe(struct mover *mover) {
    struct conditions conditions = {.read_bytes_per_second =
                                        disk_traffic(mover->disk).bytes_per_second};
    for (uint32_t card = 0; card < mover->residency->cards; card++) {
        const struct lane *lane = &mover->ports[card].uploads.lane;
        struct link *link = &conditions.links[card];
        *link = (struct link){.bytes_per_second = lane_recent_speed(lane, RAM_PINNED),
                              .staged_bytes_per_second = lane_recent_speed(lane, RAM_STAGED)};
        /* Until a helper's link has been timed, the main card's is the best guess. */
        if (link->bytes_per_second == 0) *link = conditions.links[0];
        link->backlog_seconds = lane_backlog_seconds(lane);
    }
    return conditions;
}

static bool is_staged(const ds4p_pager *pager, const struct placement *expert) {
    if (expert->found != DS4P_TIER_RAM) return false;
    uint32_t slot = pager->residency.tables[STORE_RAM].slot_of[expert->key];
    return slot != NO_SLOT && mover_is_staged(&pager->mover, slot, expert->card);
}

struct conditions pager_survey(ds4p_pager *pager, uint32_t layer, const uint32_t *ids,
                               uint32_t count, bool any_card, struct standing *standings) {
    struct placement *experts = pager->lending.unleased;
    for (uint32_t i = 0; i < count; i++)
        experts[i] = (struct placement){.key = layer * pager->catalog.experts + ids[i],
                                        .any_card = any_card};
    mover_lock(&pager->mover);
    deal(&pager->residency, experts, count);
    for (uint32_t i = 0; i < count; i++)
        standings[i] = (struct standing){
            experts[i].found, experts[i].card,
            experts[i].found == DS4P_TIER_VRAM ||
                residency_admits(&pager->residency, experts[i].card, experts[i].key),
            is_staged(pager, &experts[i])};
    struct conditions conditions = observe(&pager->mover);
    mover_unlock(&pager->mover);
    return conditions;
}

static bool is_resident(const ds4p_pager *pager, uint32_t layer) {
    const struct catalog *catalog = &pager->catalog;
    if (!residency_holds_all(&pager->residency, STORE_MAIN, catalog->class_of_layer[layer]))
        return false;
    const uint32_t *slots =
        pager->residency.tables[STORE_MAIN].slot_of + (size_t)layer * catalog->experts;
    for (uint32_t id = 0; id < catalog->experts_of_layer[layer]; id++) {
        if (slots[id] == NO_SLOT) return false;
        const struct slot_traffic *slot = &pager->mover.slots[STORE_MAIN][slots[id]];
        if (slot->writer || slot->spoiled) return false;
    }
    return true;
}

uint64_t pager_resident_stamp(ds4p_pager *pager, uint32_t layer, resident_visitor *visit,
                              void *user) {
    const struct catalog *catalog = &pager->catalog;
    const struct slot_table *table = &pager->residency.tables[STORE_MAIN];
    mover_lock(&pager->mover);
    uint64_t stamp = is_resident(pager, layer) ? 1 + table->departures : 0;
    for (uint32_t id = 0; stamp && visit && id < catalog->experts_of_layer[layer]; id++) {
        uint32_t key = layer * catalog->experts + id;
        struct image image = catalog_image(catalog, key);
        const void *parts[DS4P_MAX_PARTS];
        for (uint32_t part = 0; part < catalog->parts; part++)
            parts[part] = slabs_part(&pager->slabs[STORE_MAIN], table->slot_of[key], &image, part);
        visit(user, id, parts);
    }
    mover_unlock(&pager->mover);
    return stamp;
}

/* ---- Handing out ---- */

/* In the order in which experts are seen to. */
enum arrival { STRANDED, ARRIVED, UPLOADING, AWAITED, LOST };

static enum arrival arrival_of(const ds4p_lease *lease, uint32_t index) {
    const struct placement *placement = &lease->placements[index];
    if (placement->slot[tier_of(placement)] == NO_SLOT) return LOST;
    if (!placement->on_host && lease->pager->residency.dropped[placement->card]) return STRANDED;
    const struct slot_traffic *slot = slot_of(lease->pager, placement);
    if (!slot->writer)
        return slot->spoiled == DAMAGE_STRANDED ? STRANDED : slot->spoiled ? LOST : ARRIVED;
    return slot->writer->started && slot->writer->move.kind == MOVE_UPLOAD ? UPLOADING : AWAITED;
}

static enum arrival earliest_arrival(const ds4p_lease *lease) {
    enum arrival earliest = LOST;
    for (uint32_t i = 0; i < lease->count; i++) {
        if (lease->handed_out[i]) continue;
        enum arrival arrival = arrival_of(lease, i);
        if (arrival < earliest) earliest = arrival;
        if (arrival == AWAITED)
            mover_watch(&lease->pager->mover, slot_of(lease->pager, &lease->placements[i])->writer);
    }
    return earliest;
}

static device_fault order_after_upload(ds4p_pager *pager, uint32_t card, uint64_t ticket,
                                       ds4p_stream stream) {
    if (ticket > pager->lending.awaited_uploads[card])
        pager->lending.awaited_uploads[card] = ticket;
    return lane_order(&pager->mover.ports[card].uploads.lane, ticket, stream);
}

/* A card's uploads end in order, so one wait covers them all. */
static device_fault order_after_uploads(const ds4p_lease *lease, uint32_t card,
                                        ds4p_stream stream) {
    ds4p_pager *pager = lease->pager;
    uint64_t ticket = 0;
    for (uint32_t i = 0; i < lease->count; i++) {
        const struct placement *placement = &lease->placements[i];
        if (lease->handed_out[i] || placement->card != card || arrival_of(lease, i) != UPLOADING)
            continue;
        const struct transfer *upload = slot_of(pager, placement)->writer;
        if (upload->ticket > ticket) ticket = upload->ticket;
    }
    return order_after_upload(pager, card, ticket, stream);
}

/* False if a helper was dropped, which changes what has arrived. */
static bool order_helpers(const ds4p_lease *lease) {
    struct mover *mover = &lease->pager->mover;
    for (uint32_t card = 1; card < lease->pager->residency.cards; card++) {
        device_fault fault = order_after_uploads(lease, card, mover->ports[card].kernels);
        if (!fault) continue;
        mover_drop_card(mover, card, fault);
        return false;
    }
    return true;
}

/* Places an expert afresh. If there is no room, it is lost. */
static void rescue(ds4p_pager *pager, struct placement *expert) {
    struct mover *mover = &pager->mover;
    residency_release(&pager->residency, expert, 1);
    expert->slot[DS4P_TIER_VRAM] = expert->slot[DS4P_TIER_RAM] = NO_SLOT;
    if (mover_reserve(mover, 1, &mover->failure) != DS4P_OK) return;
    if (residency_reacquire(&pager->residency, expert, &pager->lending.moves)) {
        demand(pager, expert, 1);
        mover_advance(mover);
    } else {
        error_set(&mover->failure, DS4P_DEVICE,
                  "a helper card has failed, and no slot is free for its expert. Try again.");
    }
}

/* Returns what can be handed out next, with the helpers' streams ordered after it; or LOST. */
static enum arrival await_arrival(ds4p_lease *lease) {
    struct mover *mover = &lease->pager->mover;
    for (;;) {
        enum arrival arrival = earliest_arrival(lease);
        if (arrival == AWAITED) {
            mover_wait(mover);
        } else if (arrival == STRANDED) {
            for (uint32_t i = 0; i < lease->count; i++)
                if (!lease->handed_out[i] && arrival_of(lease, i) == STRANDED)
                    rescue(lease->pager, &lease->placements[i]);
        } else if (arrival != UPLOADING || order_helpers(lease)) {
            return arrival;
        }
    }
}

static const ds4p_expert *hand_out(ds4p_lease *lease, uint32_t index) {
    const struct catalog *catalog = &lease->pager->catalog;
    const struct placement *placement = &lease->placements[index];
    ds4p_tier tier = tier_of(placement);
    const struct slabs *slabs = &lease->pager->slabs[lending_store(placement)];
    ds4p_expert *expert = &lease->experts[index];
    *expert = (ds4p_expert){.index = index,
                            .id = placement->key % catalog->experts,
                            .slot = slabs_slot_number(slabs, placement->slot[tier]),
                            .tier = tier};
    struct image image = catalog_image(catalog, placement->key);
    for (uint32_t part = 0; part < catalog->parts; part++)
        expert->parts[part] = slabs_part(slabs, placement->slot[tier], &image, part);
    lease->handed_out[index] = true;
    lease->remaining--;
    return expert;
}

/* A failure is told only when the lease's other experts have arrived or failed too, so that a
 * retry starts afresh. */
static ds4p_status next_group(ds4p_lease *lease, ds4p_stream stream, uint32_t *count,
                              ds4p_error *error) {
    struct mover *mover = &lease->pager->mover;
    enum arrival arrival = await_arrival(lease);
    TRY(mover_status(mover, error));
    if (arrival == LOST) return fail_as(error, &mover->failure);
    if (arrival == UPLOADING) TRY(check_device(order_after_uploads(lease, 0, stream), error));
    for (uint32_t i = 0; i < lease->count; i++)
        if (!lease->handed_out[i] && arrival_of(lease, i) == arrival)
            lease->group[(*count)++] = hand_out(lease, i);
    return DS4P_OK;
}

ds4p_status ds4p_lease_next(ds4p_lease *lease, ds4p_stream stream,
                            const ds4p_expert *const **experts, uint32_t *count,
                            ds4p_error *error) {
    *experts = lease->group;
    *count = 0;
    if (!lease->remaining) return DS4P_OK;
    mover_lock(&lease->pager->mover);
    ds4p_status status = next_group(lease, stream, count, error);
    mover_unlock(&lease->pager->mover);
    return status;
}

void lease_await(ds4p_lease *lease) {
    mover_lock(&lease->pager->mover);
    await_arrival(lease);
    mover_unlock(&lease->pager->mover);
}

uint32_t lease_take_on_host(ds4p_lease *lease, const ds4p_expert *const **experts) {
    uint32_t count = 0;
    *experts = lease->group;
    mover_lock(&lease->pager->mover);
    for (uint32_t i = 0; i < lease->count; i++)
        if (lease->placements[i].on_host && !lease->handed_out[i] &&
            arrival_of(lease, i) == ARRIVED)
            lease->group[count++] = hand_out(lease, i);
    mover_unlock(&lease->pager->mover);
    return count;
}

ds4p_status lease_fill_tray(ds4p_lease *lease, const ds4p_expert *expert, const uint64_t *heads,
                            void *memory, const void **parts, ds4p_error *error) {
    ds4p_pager *pager = lease->pager;
    const struct placement *placement = &lease->placements[expert->index];
    struct image image = catalog_image(&pager->catalog, placement->key);
    assert(image.end <= pager_tray_bytes(image.expert_bytes));
    struct tray tray = {.memory = memory, .key = placement->key};
    for (uint32_t part = 0; part < pager->catalog.parts; part++) {
        tray.heads[part] = heads[part];
        parts[part] = tray.memory + image.part_at[part];
    }
    mover_lock(&pager->mover);
    ds4p_status status =
        mover_fill_tray(&pager->mover, tray, placement->slot[DS4P_TIER_RAM], error);
    mover_unlock(&pager->mover);
    lease->has_tray = status == DS4P_OK;
    return status;
}

device_fault lease_order_after_tray(ds4p_lease *lease, ds4p_stream stream) {
    ds4p_pager *pager = lease->pager;
    mover_lock(&pager->mover);
    device_fault fault = order_after_upload(pager, 0, pager->mover.tray.ticket, stream);
    mover_unlock(&pager->mover);
    return fault;
}

bool ds4p_lease_would_block(ds4p_lease *lease) {
    if (!lease->remaining) return false;
    mover_lock(&lease->pager->mover);
    enum arrival arrival = earliest_arrival(lease);
    mover_unlock(&lease->pager->mover);
    return arrival == AWAITED || arrival == STRANDED;
}

uint32_t lease_card_of(const ds4p_lease *lease, const ds4p_expert *expert) {
    return lease->placements[expert->index].card;
}

struct stream *pager_helper_stream(const ds4p_pager *pager, uint32_t card) {
    return pager->mover.ports[card].kernels;
}

bool pager_await_copies(ds4p_pager *pager, uint32_t card) {
    uint64_t ticket = pager->lending.awaited_uploads[card];
    pager->lending.awaited_uploads[card] = 0;
    struct mover *mover = &pager->mover;
    const struct lane *lane = &mover->ports[card].uploads.lane;
    mover_lock(mover);
    mover_poll(mover);
    bool running = ticket > lane->finished;
    mover_unlock(mover);
    device_fault fault = running ? lane_await(lane, ticket) : NULL;
    if (fault && card) {
        mover_lock(mover);
        mover_drop_card(mover, card, fault);
        mover_unlock(mover);
    }
    return running;
}

/* ---- Taking back ---- */

bool lease_settle_helper(ds4p_lease *lease, uint32_t card, device_fault fault) {
    struct mover *mover = &lease->pager->mover;
    mover_lock(mover);
    if (fault) mover_drop_card(mover, card, fault);
    bool dropped = lease->pager->residency.dropped[card];
    mover_unlock(mover);
    for (uint32_t i = 0; dropped && i < lease->count; i++) {
        if (!lease->handed_out[i] || lending_store(&lease->placements[i]) != store_of_card(card))
            continue;
        lease->handed_out[i] = false;
        lease->remaining++;
    }
    return !dropped;
}

static bool lent_to_kernels(const ds4p_lease *lease, uint32_t index) {
    return lease->handed_out[index] && lending_store(&lease->placements[index]) == STORE_MAIN;
}

static ds4p_status fence_slots(ds4p_lease *lease, ds4p_stream stream, ds4p_error *error) {
    ds4p_pager *pager = lease->pager;
    uint32_t first = 0;
    while (first < lease->count && !lent_to_kernels(lease, first)) first++;
    if (first == lease->count) return DS4P_OK;
    ds4p_status status = check_device(fences_record(&pager->mover.fences, stream), error);
    /* Without a fence, only waiting makes the slots safe to reuse. */
    if (status != DS4P_OK) pager->device->backend->stream_sync(pager->device, stream);
    for (uint32_t i = first; i < lease->count; i++)
        if (lent_to_kernels(lease, i))
            slot_of(pager, &lease->placements[i])->fence = pager->mover.fences.recorded;
    return status;
}

static void unpin(ds4p_lease *lease) {
    ds4p_pager *pager = lease->pager;
    if (lease->has_tray) mover_clear_tray(&pager->mover);
    if (!lease->fetching) fetch(lease); /* residency counts on its moves */
    residency_release(&pager->residency, lease->placements, lease->count);
    pager->lending.open_leases--;
    mover_signal(&pager->mover); /* a fill may be waiting for these slots */
    shelve(lease);
}

ds4p_status ds4p_lease_release(ds4p_lease *lease, ds4p_stream stream, ds4p_error *error) {
    if (!lease) return DS4P_OK;
    struct mover *mover = &lease->pager->mover;
    mover_lock(mover);
    ds4p_status status = fence_slots(lease, stream, error);
    unpin(lease);
    mover_unlock(mover);
    return status;
}

void lease_release_finished(ds4p_lease *lease) {
    if (!lease) return;
    struct mover *mover = &lease->pager->mover;
    mover_lock(mover);
    unpin(lease);
    mover_unlock(mover);
}
