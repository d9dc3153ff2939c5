#include "offload/transfer/mover.h"

#include "base/clock.h"
#include "base/error.h"

#include <assert.h>
#include <stdlib.h>

/* Enough to keep the bus busy; demand may have to wait behind as many. */
enum { BACKGROUND_UPLOADS = 2 };

static ds4p_tier destination(const struct move *move) {
    return move->kind == MOVE_UPLOAD ? DS4P_TIER_VRAM : DS4P_TIER_RAM;
}

static struct slot_traffic *slot_in(const struct mover *mover, const struct move *move, int tier) {
    return &mover->slots[store_of(tier, move->card)][move->slot[tier]];
}

static struct channel *channel_of(struct mover *mover, const struct transfer *copy) {
    struct port *port = &mover->ports[copy->move.card];
    return copy->move.kind == MOVE_UPLOAD ? &port->uploads : &port->write_backs;
}

static struct device *device_at(const struct mover *mover, uint32_t card) {
    return mover->slabs[store_of_card(card)].device;
}

/* Each card has two. */
static uint32_t channel_count(const struct mover *mover) {
    return 2 * mover->residency->cards;
}

static struct channel *channel_at(struct mover *mover, uint32_t index) {
    return index % 2 ? &mover->ports[index / 2].write_backs : &mover->ports[index / 2].uploads;
}

ds4p_status mover_status(const struct mover *mover, ds4p_error *error) {
    return mover->broken.status ? fail_as(error, &mover->broken) : DS4P_OK;
}

/* ---- Waiting ---- */

void mover_wait(struct mover *mover) {
    pthread_cond_wait(&mover->changed, &mover->lock);
}

bool mover_wait_until(struct mover *mover, const struct timespec *deadline) {
    return condition_wait_until(&mover->changed, &mover->lock, deadline) == 0;
}

bool mover_sleep(struct mover *mover, pthread_cond_t *condition, const bool *stopping,
                 double seconds) {
    return condition_sleep(condition, &mover->lock, stopping, seconds);
}

/* ---- Submitting ---- */

ds4p_status mover_reserve(struct mover *mover, uint32_t experts, ds4p_error *error) {
    for (; mover->unused_count < experts * MOVES_PER_EXPERT; mover->unused_count++) {
        struct transfer *transfer = malloc(sizeof *transfer);
        if (!transfer) return fail_out_of_memory(error);
        TAILQ_INSERT_TAIL(&mover->unused, transfer, link);
    }
    return DS4P_OK;
}

static void hasten(struct mover *mover, struct transfer *transfer, enum urgency urgency) {
    if (!transfer || transfer->urgency <= urgency) return;
    transfer->urgency = urgency;
    if (transfer->started && transfer->move.kind == MOVE_READ)
        disk_hasten(mover->disk, &transfer->read, urgency);
    for (int tier = 0; tier < TIERS; tier++) hasten(mover, transfer->before[tier], urgency);
}

static void submit(struct mover *mover, const struct move *move) {
    static const enum urgency urgencies[] = {[CAUSE_DEMAND] = URGENCY_DEMAND,
                                             [CAUSE_UPKEEP] = URGENCY_SOON,
                                             [CAUSE_HINT] = URGENCY_SOON,
                                             [CAUSE_FILL] = URGENCY_IDLE};
    struct transfer *transfer = TAILQ_FIRST(&mover->unused);
    TAILQ_REMOVE(&mover->unused, transfer, link);
    mover->unused_count--;
    mover->active++;
    mover->fill.active += move->cause == CAUSE_FILL;
    transfer->read.image = catalog_image(mover->residency->catalog, move->key);
    transfer->move = *move;
    transfer->urgency = urgencies[move->cause];
    transfer->started = false;
    for (int tier = 0; tier < TIERS; tier++) {
        transfer->before[tier] = transfer->after[tier] = NULL;
        if (move->slot[tier] == NO_SLOT) continue;
        struct slot_traffic *slot = slot_in(mover, move, tier);
        if ((transfer->before[tier] = slot->last)) slot->last->after[tier] = transfer;
        hasten(mover, slot->last, transfer->urgency);
        slot->last = transfer;
    }
    slot_in(mover, move, destination(move))->writer = transfer;
    TAILQ_INSERT_TAIL(&mover->waiting, transfer, link);
}

void mover_submit(struct mover *mover, const struct moves *moves) {
    for (uint32_t i = 0; i < moves->count; i++) submit(mover, &moves->list[i]);
}

void mover_demand(struct mover *mover, uint32_t store, uint32_t slot) {
    hasten(mover, mover->slots[store][slot].writer, URGENCY_DEMAND);
}

/* ---- Ending ---- */

static void spoil(struct mover *mover, const struct transfer *transfer, enum damage damage) {
    const struct move *move = &transfer->move;
    ds4p_tier tier = destination(move);
    if (damage == DAMAGE_FAILED && move->cause == CAUSE_FILL) mover->fill.error = mover->failure;
    slot_in(mover, move, tier)->spoiled = damage;
    if (slot_in(mover, move, tier)->writer == transfer)
        residency_forget(mover->residency, store_of(tier, move->card), move->slot[tier]);
}

/* The cause of DAMAGE_FAILED is in the mover's `failure`. */
static void end(struct mover *mover, struct transfer_list *list, struct transfer *transfer,
                enum damage damage) {
    const struct move *move = &transfer->move;
    if (damage) spoil(mover, transfer, damage);
    for (int tier = 0; tier < TIERS; tier++) {
        if (move->slot[tier] == NO_SLOT) continue;
        struct slot_traffic *slot = slot_in(mover, move, tier);
        struct transfer *before = transfer->before[tier], *after = transfer->after[tier];
        if (before) before->after[tier] = after;
        *(after ? &after->before[tier] : &slot->last) = before;
        if (slot->writer == transfer) slot->writer = NULL;
    }
    if (move->cause == CAUSE_FILL) {
        mover->fill.active--;
        if (move->kind == MOVE_READ) mover->fill.bytes_read += transfer->read.image.expert_bytes;
    }
    TAILQ_REMOVE(list, transfer, link);
    TAILQ_INSERT_HEAD(&mover->unused, transfer, link);
    mover->unused_count++;
    mover->active--;
}

static void on_read(void *user, struct disk_read *read, const ds4p_error *failure) {
    struct mover *mover = user;
    mover_lock(mover);
    if (failure) mover->failure = *failure;
    end(mover, &mover->reading, (struct transfer *)read, failure ? DAMAGE_FAILED : DAMAGE_NONE);
    mover_advance(mover);
    mover_unlock(mover);
}

static void end_finished_copies(struct channel *channel) {
    for (struct transfer *copy;
         (copy = TAILQ_FIRST(&channel->started)) && copy->ticket <= channel->lane.finished;)
        end(channel->mover, &channel->started, copy, DAMAGE_NONE);
}

void mover_poll(struct mover *mover) {
    uint32_t active = mover->active;
    for (uint32_t i = 0; i < channel_count(mover); i++) {
        lane_poll(&channel_at(mover, i)->lane);
        end_finished_copies(channel_at(mover, i));
    }
    if (mover->active != active) mover_advance(mover);
}

/* A stream that fails twice to drain has lost its context, and so has nothing running either. */
static void abandon(struct channel *channel) {
    if (lane_drain(&channel->lane)) lane_drain(&channel->lane);
    for (struct transfer *copy; (copy = TAILQ_FIRST(&channel->started));)
        end(channel->mover, &channel->started, copy, DAMAGE_STRANDED);
    lane_finish(&channel->lane, channel->lane.issued);
}

static void drop_card(struct mover *mover, uint32_t card, device_fault fault) {
    if (mover->residency->dropped[card]) return;
    ds4p_error error;
    if (fallback_take(mover->fallbacks, fallback_of_dropped(card), &error,
                      "the helper card %s has failed (%s)", device_at(mover, card)->info.id,
                      fault) != DS4P_OK)
        mover->broken = error;
    residency_drop_card(mover->residency, card);
    mover->dropped_cards++;
    abandon(&mover->ports[card].uploads);
    abandon(&mover->ports[card].write_backs);
}

void mover_drop_card(struct mover *mover, uint32_t card, device_fault fault) {
    drop_card(mover, card, fault);
    mover_advance(mover);
}

/* With a copy's fate unknown, so are the contents of its slots. */
static void check_waited(struct channel *channel, device_fault fault) {
    struct mover *mover = channel->mover;
    if (fault && channel->card)
        drop_card(mover, channel->card, fault);
    else if (fault)
        error_set(&mover->broken, DS4P_DEVICE, "the device failed while copying an expert: %s",
                  fault);
}

static void want(struct channel *channel, uint64_t ticket) {
    if (ticket <= channel->wanted) return;
    channel->wanted = ticket;
    pthread_cond_signal(&channel->called);
}

void mover_watch(struct mover *mover, const struct transfer *transfer) {
    if (transfer->started && transfer->move.kind != MOVE_READ)
        want(channel_of(mover, transfer), transfer->ticket);
}

ds4p_status mover_settle(struct mover *mover, ds4p_error *error) {
    while (mover->active && mover->broken.status == DS4P_OK) {
        for (uint32_t i = 0; i < channel_count(mover); i++)
            want(channel_at(mover, i), channel_at(mover, i)->lane.issued);
        mover_wait(mover);
    }
    return mover_status(mover, error);
}

ds4p_status mover_drain_uploads(struct mover *mover, ds4p_error *error) {
    struct channel *uploads = &mover->ports[0].uploads;
    /* A fault that goes away on a second try has left nothing running. */
    if (lane_drain(&uploads->lane)) check_waited(uploads, lane_drain(&uploads->lane));
    return mover_status(mover, error);
}

static void *watch(void *argument) {
    struct channel *channel = argument;
    struct mover *mover = channel->mover;
    mover_lock(mover);
    while (!mover->closing) {
        uint64_t ticket = channel->lane.finished + 1;
        if (ticket > channel->wanted) {
            pthread_cond_wait(&channel->called, &mover->lock);
            continue;
        }
        mover_unlock(mover);
        device_fault fault = lane_await(&channel->lane, ticket);
        double seen_at = clock_seconds();
        mover_lock(mover);
        check_waited(channel, fault);
        lane_finish_at(&channel->lane, ticket, seen_at);
        end_finished_copies(channel);
        mover_advance(mover);
    }
    mover_unlock(mover);
    return NULL;
}

/* ---- Starting ---- */

static bool starts_from_tray(const struct mover *mover, const struct move *move) {
    return mover->tray.memory && mover->tray.key == move->key && move->kind == MOVE_UPLOAD &&
           move->card == 0;
}

/* An upload from the tray does not yield, since it would soon cost the whole expert. */
static bool lane_has_room(struct mover *mover, const struct transfer *copy) {
    struct channel *channel = channel_of(mover, copy);
    bool yields = copy->move.kind == MOVE_UPLOAD && copy->urgency != URGENCY_DEMAND &&
                  !starts_from_tray(mover, &copy->move);
    uint64_t depth = yields ? BACKGROUND_UPLOADS : LANE_DEPTH;
    if (channel->lane.issued - channel->lane.finished < depth) return true;
    want(channel, channel->lane.issued - depth + 1);
    return false;
}

/* If not, arranges for the mover to be advanced when that may have changed. */
static bool can_start(struct mover *mover, const struct transfer *transfer) {
    const struct move *move = &transfer->move;
    if (mover->slabs[DS4P_TIER_RAM].slab_of[move->slot[DS4P_TIER_RAM]] >= mover->ready_slabs)
        return false;
    for (int tier = 0; tier < TIERS; tier++) {
        const struct transfer *before = transfer->before[tier];
        if (!before) continue;
        if (!before->started || before->move.kind == MOVE_READ) return false;
        if (move->kind == MOVE_READ || before->move.card != move->card) {
            mover_watch(mover, before);
            return false;
        }
    }
    return move->kind == MOVE_READ || lane_has_room(mover, transfer);
}

static char *address_in(const struct mover *mover, const struct move *move, int tier) {
    return slabs_address(&mover->slabs[store_of(tier, move->card)], move->slot[tier]);
}

bool mover_is_staged(const struct mover *mover, uint32_t ram_slot, uint32_t card) {
    const struct slabs *ram = &mover->slabs[STORE_RAM];
    uint32_t index = ram->slab_of[ram_slot];
    return index < mover->ready_slabs && !ram->list[index].given_back &&
           !slabs_is_pinned_for(ram, &ram->list[index], card);
}

static void mark_started(struct mover *mover, struct transfer *transfer,
                         struct transfer_list *list) {
    transfer->started = true;
    slot_in(mover, &transfer->move, destination(&transfer->move))->spoiled = DAMAGE_NONE;
    TAILQ_REMOVE(&mover->waiting, transfer, link);
    TAILQ_INSERT_TAIL(list, transfer, link);
}

static void start_read(struct mover *mover, struct transfer *transfer) {
    mark_started(mover, transfer, &mover->reading);
    transfer->read.slot = address_in(mover, &transfer->move, DS4P_TIER_RAM);
    transfer->read.urgency = transfer->urgency;
    disk_submit(mover->disk, &transfer->read);
}

/* An image is copied whole, unless its parts go to banks or come from them. */
static struct span_list list_spans(const struct mover *mover, const struct transfer *copy,
                                   ds4p_tier from, ds4p_tier to) {
    const struct catalog *catalog = mover->residency->catalog;
    const struct image *image = &copy->read.image;
    const struct move *move = &copy->move;
    if (starts_from_tray(mover, move))
        return tray_completing(&mover->tray, image, catalog->parts, address_in(mover, move, from),
                               address_in(mover, move, to));
    struct span_list list = {.useful_bytes = image->expert_bytes};
    if (!catalog_is_banked(catalog, DS4P_TIER_VRAM)) {
        list.spans[list.count++] =
            (struct span){.to = address_in(mover, move, to) + image->begin,
                          .from = address_in(mover, move, from) + image->begin,
                          .bytes = image->end - image->begin};
        return list;
    }
    for (uint32_t part = 0; part < catalog->parts; part++)
        list.spans[list.count++] =
            (struct span){.to = slabs_part(&mover->slabs[to], move->slot[to], image, part),
                          .from = slabs_part(&mover->slabs[from], move->slot[from], image, part),
                          .bytes = image->ranges[part].bytes};
    return list;
}

static enum ram_state ram_state_of(const struct mover *mover, const struct move *move) {
    if (mover_is_staged(mover, move->slot[DS4P_TIER_RAM], move->card)) return RAM_STAGED;
    return move->kind == MOVE_UPLOAD && move->cause == CAUSE_UPKEEP ? RAM_CACHED : RAM_PINNED;
}

static device_fault queue_copy(struct mover *mover, const struct transfer *copy, ds4p_tier from,
                               ds4p_tier to) {
    struct lane *lane = &channel_of(mover, copy)->lane;
    uint64_t fence = slot_in(mover, &copy->move, to)->fence;
    bool is_held_up = fence > mover->fences.passed || copy->before[from] || copy->before[to];
    device_fault fault = fences_pass(&mover->fences, fence);
    for (int tier = 0; !fault && tier < TIERS; tier++) {
        const struct transfer *before = copy->before[tier];
        if (before)
            fault = lane_order(&channel_of(mover, before)->lane, before->ticket, lane->stream);
    }
    if (fault) return fault;
    struct span_list list = list_spans(mover, copy, from, to);
    list.is_held_up = is_held_up;
    list.ram = ram_state_of(mover, &copy->move);
    return lane_copy(lane, &list);
}

static void start_copy(struct mover *mover, struct transfer *copy) {
    ds4p_tier to = destination(&copy->move);
    ds4p_tier from = to == DS4P_TIER_VRAM ? DS4P_TIER_RAM : DS4P_TIER_VRAM;
    struct channel *channel = channel_of(mover, copy);
    enum damage damage = mover->residency->dropped[channel->card]
                             ? DAMAGE_STRANDED
                             : slot_in(mover, &copy->move, from)->spoiled;
    device_fault fault = damage ? NULL : queue_copy(mover, copy, from, to);
    if (fault && channel->card) {
        drop_card(mover, channel->card, fault);
        damage = DAMAGE_STRANDED;
    } else if (fault) {
        error_set(&mover->failure, DS4P_DEVICE, "cannot copy an expert: %s", fault);
        check_waited(channel, lane_drain(&channel->lane));
        damage = DAMAGE_FAILED;
    }
    if (damage) {
        end(mover, &mover->waiting, copy, damage);
        return;
    }
    copy->ticket = channel->lane.issued;
    mark_started(mover, copy, &channel->started);
    if (copy->move.cause == CAUSE_FILL || lane_wants_watching(&channel->lane))
        want(channel, copy->ticket);
}

/* By (1) and (3), a transfer's turn comes after those of all that it waits for. */
static void start_all(struct mover *mover) {
    for (enum urgency urgency = 0; urgency < URGENCIES && !mover->closing; urgency++)
        for (struct transfer *next, *transfer = TAILQ_FIRST(&mover->waiting); transfer;
             transfer = next) {
            next = TAILQ_NEXT(transfer, link);
            if (transfer->urgency == urgency && can_start(mover, transfer))
                (transfer->move.kind == MOVE_READ ? start_read : start_copy)(mover, transfer);
        }
}

/* Dropping a card ends transfers that earlier ones may have been passed over for. */
void mover_advance(struct mover *mover) {
    uint32_t dropped;
    do {
        dropped = mover->dropped_cards;
        start_all(mover);
    } while (dropped != mover->dropped_cards);
    assert(!mover_check(mover));
    mover_signal(mover);
}

ds4p_tier mover_source(const struct mover *mover, struct location at) {
    ds4p_tier tier = at.tier;
    if (tier == DS4P_TIER_DISK) return tier;
    const struct transfer *writer = mover->slots[store_of(tier, at.card)][at.slot].writer;
    if (!writer || (writer->move.cause != CAUSE_HINT && writer->move.cause != CAUSE_FILL))
        return tier;
    const struct transfer *first = tier == DS4P_TIER_RAM ? writer : writer->before[DS4P_TIER_RAM];
    return first && first->move.kind == MOVE_READ ? DS4P_TIER_DISK : DS4P_TIER_RAM;
}

/* ---- The tray ---- */

ds4p_status mover_fill_tray(struct mover *mover, struct tray tray, uint32_t ram_slot,
                            ds4p_error *error) {
    const struct catalog *catalog = mover->residency->catalog;
    struct channel *uploads = &mover->ports[0].uploads;
    while (uploads->lane.issued - uploads->lane.finished == LANE_DEPTH) {
        want(uploads, uploads->lane.finished + 1);
        mover_wait(mover);
    }
    struct image image = catalog_image(catalog, tray.key);
    struct span_list list = tray_filling(&tray, &image, catalog->parts,
                                         slabs_address(&mover->slabs[STORE_RAM], ram_slot));
    list.ram = mover_is_staged(mover, ram_slot, 0) ? RAM_STAGED : RAM_PINNED;
    device_fault fault = lane_copy(&uploads->lane, &list);
    if (fault) {
        ds4p_status status = fail(error, DS4P_DEVICE, "cannot copy an expert: %s", fault);
        check_waited(uploads, lane_drain(&uploads->lane));
        return status;
    }
    mover->tray = tray;
    mover->tray.ticket = uploads->lane.issued;
    return DS4P_OK;
}

void mover_clear_tray(struct mover *mover) {
    struct channel *uploads = &mover->ports[0].uploads;
    if (mover->tray.ticket > uploads->lane.finished)
        check_waited(uploads, lane_await(&uploads->lane, mover->tray.ticket));
    mover->tray = (struct tray){0};
}

/* ---- Checking ---- */

static const char *check_chain(const struct mover *mover, const struct transfer *transfer,
                               int tier) {
    const struct move *move = &transfer->move;
    const struct transfer *before = transfer->before[tier], *after = transfer->after[tier];
    if ((before && before->after[tier] != transfer) ||
        (after ? after->before[tier] : slot_in(mover, move, tier)->last) != transfer)
        return "a slot's chain is broken";
    if (!before) return NULL;
    if (before->urgency > transfer->urgency) return "a transfer waits for a less urgent one";
    bool streams_can_order = before->started && before->move.kind != MOVE_READ &&
                             move->kind != MOVE_READ && before->move.card == move->card;
    return transfer->started && !streams_can_order ? "a transfer has started out of turn" : NULL;
}

/* Takes the list's transfers off `uncounted`. */
static const char *check_list(const struct mover *mover, const struct transfer_list *list,
                              uint32_t *uncounted) {
    const struct transfer *transfer;
    TAILQ_FOREACH(transfer, list, link) {
        --*uncounted;
        for (int tier = 0; tier < TIERS; tier++) {
            if (transfer->move.slot[tier] == NO_SLOT) continue;
            const char *broken = check_chain(mover, transfer, tier);
            if (broken) return broken;
        }
        if (transfer->started == (list == &mover->waiting)) return "a transfer is on a wrong list";
        if (transfer->started && mover->residency->dropped[transfer->move.card])
            return "a copy is running on a dropped card";
    }
    return NULL;
}

static const char *check_store(const struct mover *mover, uint32_t store) {
    const struct slot_table *table = &mover->residency->tables[store];
    for (uint32_t slot = 0; slot < table->slots; slot++) {
        const struct slot_traffic *traffic = &mover->slots[store][slot];
        if (traffic->writer && !traffic->last) return "a slot waits for a transfer that has ended";
        if (traffic->spoiled && !traffic->writer && table->key_of[slot] != NO_KEY)
            return "a spoiled slot is taken to hold an expert";
    }
    return NULL;
}

const char *mover_check(const struct mover *mover) {
    uint32_t uncounted = mover->active;
    const char *broken = check_list(mover, &mover->waiting, &uncounted);
    if (!broken) broken = check_list(mover, &mover->reading, &uncounted);
    for (uint32_t card = 0; !broken && card < mover->residency->cards; card++) {
        const struct port *port = &mover->ports[card];
        broken = check_list(mover, &port->uploads.started, &uncounted);
        if (!broken) broken = check_list(mover, &port->write_backs.started, &uncounted);
    }
    for (uint32_t store = 0; !broken && store < mover->residency->stores; store++)
        broken = check_store(mover, store);
    return broken || !uncounted ? broken : "the count of transfers is wrong";
}

/* ---- Opening and closing ---- */

static void init_locks(struct mover *mover) {
    pthread_mutex_init(&mover->lock, NULL);
    condition_init(&mover->changed);
    for (uint32_t i = 0; i < channel_count(mover); i++)
        pthread_cond_init(&channel_at(mover, i)->called, NULL);
}

static ds4p_status open_channel(struct mover *mover, struct channel *channel, uint32_t card,
                                enum copy_direction direction, ds4p_error *error) {
    channel->mover = mover;
    channel->card = card;
    TAILQ_INIT(&channel->started);
    TRY(check_device(lane_open(&channel->lane, device_at(mover, card), direction, &mover->jitter),
                     error));
    return thread_start(&channel->watcher, "ds4p-copies", watch, channel, error);
}

static ds4p_status open_port(struct mover *mover, uint32_t card, ds4p_error *error) {
    struct port *port = &mover->ports[card];
    struct device *device = device_at(mover, card);
    TRY(open_channel(mover, &port->uploads, card, COPY_TO_DEVICE, error));
    TRY(open_channel(mover, &port->write_backs, card, COPY_TO_HOST, error));
    return check_device(card ? device->backend->stream_create(device, &port->kernels)
                             : fences_open(&mover->fences, device, port->uploads.lane.stream),
                        error);
}

ds4p_status mover_open(struct mover *mover, struct residency *residency, struct slabs *slabs,
                       struct files *files, ds4p_io io, struct fallbacks *fallbacks,
                       ds4p_error *error) {
    *mover = (struct mover){.residency = residency, .slabs = slabs, .fallbacks = fallbacks};
    init_locks(mover);
    jitter_init(&mover->jitter);
    TAILQ_INIT(&mover->waiting);
    TAILQ_INIT(&mover->reading);
    TAILQ_INIT(&mover->unused);
    for (uint32_t store = 0; store < residency->stores; store++)
        if (!(mover->slots[store] = calloc(residency->tables[store].slots, sizeof **mover->slots)))
            return fail_out_of_memory(error);
    TRY(mover_reserve(mover, LANE_DEPTH, error));
    for (uint32_t card = 0; card < residency->cards; card++) TRY(open_port(mover, card, error));
    struct disk_settings disk = {files, residency->catalog->parts, io, &mover->jitter, on_read,
                                 mover};
    return disk_open(&disk, &mover->disk, error);
}

static void free_transfers(struct transfer_list *list) {
    for (struct transfer *next, *transfer = TAILQ_FIRST(list); transfer; transfer = next) {
        next = TAILQ_NEXT(transfer, link);
        free(transfer);
    }
}

static void stop_channel(struct channel *channel) {
    pthread_cond_signal(&channel->called);
    thread_join(&channel->watcher);
    if (channel->lane.stream) lane_drain(&channel->lane);
    pthread_cond_destroy(&channel->called);
}

void mover_close(struct mover *mover) {
    if (!mover->residency) return;
    mover_lock(mover);
    mover->closing = true;
    mover_unlock(mover);
    disk_close(mover->disk);
    /* Each lane's stream may wait for another's events, and a watcher may touch any list. */
    for (uint32_t i = 0; i < channel_count(mover); i++) stop_channel(channel_at(mover, i));
    fences_close(&mover->fences);
    for (uint32_t card = 1; card < mover->residency->cards; card++) {
        struct device *device = device_at(mover, card);
        if (mover->ports[card].kernels)
            device->backend->stream_destroy(device, mover->ports[card].kernels);
    }
    for (uint32_t i = 0; i < channel_count(mover); i++) {
        lane_close(&channel_at(mover, i)->lane);
        free_transfers(&channel_at(mover, i)->started);
    }
    free_transfers(&mover->waiting);
    free_transfers(&mover->reading);
    free_transfers(&mover->unused);
    for (int store = 0; store < MAX_STORES; store++) free(mover->slots[store]);
    pthread_cond_destroy(&mover->changed);
    pthread_mutex_destroy(&mover->lock);
}
