#include "offload/mover.h"

#include "offload/error.h"

#include <stdlib.h>

/* Enough to keep the bus busy; demand may have to wait behind as many. */
enum { BACKGROUND_UPLOADS = 2 };

static ds4p_tier destination(const struct move *move) {
    return move->kind == MOVE_UPLOAD ? DS4P_TIER_VRAM : DS4P_TIER_RAM;
}

static struct slot_traffic *slot_in(const struct mover *mover, const struct move *move, int tier) {
    return &mover->slots[tier][move->slot[tier]];
}

static struct route *route_of(struct mover *mover, const struct transfer *copy) {
    return copy->move.kind == MOVE_UPLOAD ? &mover->uploads : &mover->write_backs;
}

ds4p_status mover_status(const struct mover *mover, ds4p_error *error) {
    return mover->broken.status ? fail_as(error, &mover->broken) : DS4P_OK;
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

void mover_demand(struct mover *mover, ds4p_tier tier, uint32_t slot) {
    hasten(mover, mover->slots[tier][slot].writer, URGENCY_DEMAND);
}

/* ---- Ending ---- */

static void note_failure(struct mover *mover, const struct transfer *transfer,
                         const ds4p_error *failure) {
    const struct move *move = &transfer->move;
    ds4p_tier tier = destination(move);
    if (failure != &mover->failure) mover->failure = *failure;
    if (move->cause == CAUSE_FILL) mover->fill.error = *failure;
    slot_in(mover, move, tier)->spoiled = true;
    if (slot_in(mover, move, tier)->writer == transfer)
        residency_forget(mover->residency, tier, move->slot[tier]);
}

static void end(struct mover *mover, struct transfer_list *list, struct transfer *transfer,
                const ds4p_error *failure) {
    const struct move *move = &transfer->move;
    if (failure) note_failure(mover, transfer, failure);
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
    pthread_mutex_lock(&mover->lock);
    end(mover, &mover->reading, (struct transfer *)read, failure);
    mover_advance(mover);
    pthread_mutex_unlock(&mover->lock);
}

static void end_finished_copies(struct route *route) {
    for (struct transfer *copy;
         (copy = TAILQ_FIRST(&route->started)) && copy->ticket <= route->lane.finished;)
        end(route->mover, &route->started, copy, NULL);
}

void mover_poll(struct mover *mover) {
    struct route *routes[] = {&mover->uploads, &mover->write_backs};
    uint32_t active = mover->active;
    for (int i = 0; i < 2; i++) {
        lane_poll(&routes[i]->lane);
        end_finished_copies(routes[i]);
    }
    if (mover->active != active) mover_advance(mover);
}

/* With a copy's fate unknown, so are the contents of its slots. */
static void check_waited(struct mover *mover, device_fault fault) {
    if (fault)
        error_set(&mover->broken, DS4P_DEVICE, "the device failed while copying an expert: %s",
                  fault);
}

static void want(struct route *route, uint64_t ticket) {
    if (ticket <= route->wanted) return;
    route->wanted = ticket;
    pthread_cond_signal(&route->called);
}

void mover_watch(struct mover *mover, const struct transfer *transfer) {
    if (transfer->started && transfer->move.kind != MOVE_READ)
        want(route_of(mover, transfer), transfer->ticket);
}

ds4p_status mover_settle(struct mover *mover, ds4p_error *error) {
    while (mover->active && mover->broken.status == DS4P_OK) {
        want(&mover->uploads, mover->uploads.lane.issued);
        want(&mover->write_backs, mover->write_backs.lane.issued);
        pthread_cond_wait(&mover->changed, &mover->lock);
    }
    return mover_status(mover, error);
}

ds4p_status mover_drain_uploads(struct mover *mover, ds4p_error *error) {
    /* A fault that goes away on a second try has left nothing running. */
    if (lane_drain(&mover->uploads.lane)) check_waited(mover, lane_drain(&mover->uploads.lane));
    return mover_status(mover, error);
}

static void *watch(void *argument) {
    struct route *route = argument;
    struct mover *mover = route->mover;
    pthread_mutex_lock(&mover->lock);
    while (!mover->closing) {
        uint64_t ticket = route->lane.finished + 1;
        if (ticket > route->wanted) {
            pthread_cond_wait(&route->called, &mover->lock);
            continue;
        }
        pthread_mutex_unlock(&mover->lock);
        device_fault fault = lane_await(&route->lane, ticket);
        pthread_mutex_lock(&mover->lock);
        check_waited(mover, fault);
        lane_finish(&route->lane, ticket);
        end_finished_copies(route);
        mover_advance(mover);
    }
    pthread_mutex_unlock(&mover->lock);
    return NULL;
}

/* ---- Starting ---- */

static bool lane_has_room(struct mover *mover, const struct transfer *copy) {
    struct route *route = route_of(mover, copy);
    bool yields = copy->move.kind == MOVE_UPLOAD && copy->urgency != URGENCY_DEMAND;
    uint64_t depth = yields ? BACKGROUND_UPLOADS : LANE_DEPTH;
    if (route->lane.issued - route->lane.finished < depth) return true;
    want(route, route->lane.issued - depth + 1);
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
        if (move->kind == MOVE_READ) {
            mover_watch(mover, before);
            return false;
        }
    }
    return move->kind == MOVE_READ || lane_has_room(mover, transfer);
}

static char *address_in(const struct mover *mover, const struct move *move, int tier) {
    return slabs_address(&mover->slabs[tier], move->slot[tier]);
}

static void mark_started(struct mover *mover, struct transfer *transfer,
                         struct transfer_list *list) {
    transfer->started = true;
    slot_in(mover, &transfer->move, destination(&transfer->move))->spoiled = false;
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
static uint32_t list_spans(const struct mover *mover, const struct transfer *copy, ds4p_tier from,
                           ds4p_tier to, struct span spans[DS4P_MAX_PARTS]) {
    const struct catalog *catalog = mover->residency->catalog;
    const struct image *image = &copy->read.image;
    const struct move *move = &copy->move;
    if (!catalog_is_banked(catalog, DS4P_TIER_VRAM)) {
        spans[0] =
            (struct span){address_in(mover, move, to) + image->begin,
                          address_in(mover, move, from) + image->begin, image->end - image->begin};
        return 1;
    }
    for (uint32_t part = 0; part < catalog->parts; part++)
        spans[part] = (struct span){slabs_part(&mover->slabs[to], move->slot[to], image, part),
                                    slabs_part(&mover->slabs[from], move->slot[from], image, part),
                                    image->ranges[part].bytes};
    return catalog->parts;
}

static device_fault queue_copy(struct mover *mover, const struct transfer *copy, ds4p_tier from,
                               ds4p_tier to) {
    struct lane *lane = &route_of(mover, copy)->lane;
    device_fault fault = fences_pass(&mover->fences, slot_in(mover, &copy->move, to)->fence);
    for (int tier = 0; !fault && tier < TIERS; tier++) {
        const struct transfer *before = copy->before[tier];
        if (before)
            fault = lane_order(&route_of(mover, before)->lane, before->ticket, lane->stream);
    }
    if (fault) return fault;
    struct span spans[DS4P_MAX_PARTS];
    uint32_t count = list_spans(mover, copy, from, to, spans);
    return lane_copy(lane, spans, count, copy->read.image.expert_bytes);
}

static void start_copy(struct mover *mover, struct transfer *copy) {
    ds4p_tier to = destination(&copy->move);
    ds4p_tier from = to == DS4P_TIER_VRAM ? DS4P_TIER_RAM : DS4P_TIER_VRAM;
    struct route *route = route_of(mover, copy);
    if (slot_in(mover, &copy->move, from)->spoiled) {
        end(mover, &mover->waiting, copy, &mover->failure);
        return;
    }
    device_fault fault = queue_copy(mover, copy, from, to);
    if (fault) {
        error_set(&mover->failure, DS4P_DEVICE, "cannot copy an expert: %s", fault);
        check_waited(mover, lane_drain(&route->lane));
        end(mover, &mover->waiting, copy, &mover->failure);
        return;
    }
    copy->ticket = route->lane.issued;
    mark_started(mover, copy, &route->started);
    if (copy->move.cause == CAUSE_FILL) want(route, copy->ticket);
}

/* By (1) and (3), a transfer's turn comes after those of all that it waits for. */
void mover_advance(struct mover *mover) {
    for (enum urgency urgency = 0; urgency < URGENCIES && !mover->closing; urgency++)
        for (struct transfer *next, *transfer = TAILQ_FIRST(&mover->waiting); transfer;
             transfer = next) {
            next = TAILQ_NEXT(transfer, link);
            if (transfer->urgency == urgency && can_start(mover, transfer))
                (transfer->move.kind == MOVE_READ ? start_read : start_copy)(mover, transfer);
        }
    pthread_cond_broadcast(&mover->changed);
}

ds4p_tier mover_source(const struct mover *mover, ds4p_tier tier, uint32_t slot) {
    const struct transfer *writer = mover->slots[tier][slot].writer;
    if (!writer || (writer->move.cause != CAUSE_HINT && writer->move.cause != CAUSE_FILL))
        return tier;
    const struct transfer *first = tier == DS4P_TIER_RAM ? writer : writer->before[DS4P_TIER_RAM];
    return first && first->move.kind == MOVE_READ ? DS4P_TIER_DISK : DS4P_TIER_RAM;
}

/* ---- Opening and closing ---- */

static void init_locks(struct mover *mover) {
    pthread_mutex_init(&mover->lock, NULL);
    condition_init(&mover->changed);
    pthread_cond_init(&mover->uploads.called, NULL);
    pthread_cond_init(&mover->write_backs.called, NULL);
}

static ds4p_status open_route(struct mover *mover, struct route *route,
                              enum copy_direction direction, ds4p_error *error) {
    route->mover = mover;
    TAILQ_INIT(&route->started);
    TRY(check_device(lane_open(&route->lane, mover->slabs->device, direction, &mover->jitter),
                     error));
    return thread_start(&route->watcher, "ds4p-copies", watch, route, error);
}

ds4p_status mover_open(struct mover *mover, struct residency *residency, const struct slabs *slabs,
                       struct files *files, ds4p_io io, ds4p_error *error) {
    *mover = (struct mover){.residency = residency, .slabs = slabs};
    init_locks(mover);
    jitter_init(&mover->jitter);
    TAILQ_INIT(&mover->waiting);
    TAILQ_INIT(&mover->reading);
    TAILQ_INIT(&mover->unused);
    for (int tier = 0; tier < TIERS; tier++)
        if (!(mover->slots[tier] = calloc(residency->tables[tier].slots, sizeof **mover->slots)))
            return fail_out_of_memory(error);
    TRY(mover_reserve(mover, LANE_DEPTH, error));
    TRY(open_route(mover, &mover->uploads, COPY_TO_DEVICE, error));
    TRY(open_route(mover, &mover->write_backs, COPY_TO_HOST, error));
    TRY(check_device(fences_open(&mover->fences, slabs->device, mover->uploads.lane.stream),
                     error));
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

static void stop_route(struct route *route) {
    pthread_cond_signal(&route->called);
    thread_join(&route->watcher);
    if (route->lane.stream) lane_drain(&route->lane);
    pthread_cond_destroy(&route->called);
}

void mover_close(struct mover *mover) {
    if (!mover->residency) return;
    pthread_mutex_lock(&mover->lock);
    mover->closing = true;
    pthread_mutex_unlock(&mover->lock);
    disk_close(mover->disk);
    struct route *routes[] = {&mover->uploads, &mover->write_backs};
    /* Each lane's stream may wait for the other's events, and a watcher may touch either list. */
    for (int i = 0; i < 2; i++) stop_route(routes[i]);
    fences_close(&mover->fences);
    for (int i = 0; i < 2; i++) {
        lane_close(&routes[i]->lane);
        free_transfers(&routes[i]->started);
    }
    free_transfers(&mover->waiting);
    free_transfers(&mover->reading);
    free_transfers(&mover->unused);
    for (int tier = 0; tier < TIERS; tier++) free(mover->slots[tier]);
    pthread_cond_destroy(&mover->changed);
    pthread_mutex_destroy(&mover->lock);
}
