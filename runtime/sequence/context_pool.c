#include "runtime/sequence/context_pool.h"

#include "base/bounds.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

bool context_pool_add(struct context_pool *pool, ds4p_sequence *sequence) {
    size_t regions = pool->layout->region_count;
    TAILQ_INSERT_TAIL(&pool->sequences, sequence, link);
    sequence->place =
        (struct state_place){.layout = pool->layout, .offsets = calloc(regions, sizeof(size_t))};
    sequence->next_offsets = calloc(regions, sizeof(size_t));
    return sequence->place.offsets && sequence->next_offsets &&
           history_allocate(&sequence->live, pool->context);
}

void context_pool_remove(struct context_pool *pool, ds4p_sequence *sequence) {
    TAILQ_REMOVE(&pool->sequences, sequence, link);
    history_free(&sequence->live);
    free(sequence->place.offsets);
    free(sequence->next_offsets);
    free(sequence->parked);
}

/* ---- Sizes ---- */

static uint32_t room_for(const struct context_pool *pool, size_t length) {
    return smaller(length + DECODE_MAX_TOKENS, pool->context);
}

static size_t region_bytes(const struct context_pool *pool, const struct state_region *region,
                           uint32_t room) {
    uint32_t each = region->tokens_per_row;
    size_t rows = each ? region->rows - pool->context / each + room / each : 1;
    return arena_rounded(rows * region->bytes);
}

static size_t block_bytes(const struct context_pool *pool, uint32_t room) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < pool->layout->region_count; i++)
        bytes += region_bytes(pool, &pool->layout->regions[i], room);
    return bytes;
}

size_t context_pool_bytes_for(const struct context_pool *pool, size_t length) {
    return block_bytes(pool, room_for(pool, length));
}

/* If every sequence with a `next_room` had so much more. */
static bool next_rooms_fit(const struct context_pool *pool, uint32_t more) {
    size_t bytes = 0;
    const ds4p_sequence *sequence;
    TAILQ_FOREACH(sequence, &pool->sequences, link) {
        if (sequence->next_room)
            bytes += block_bytes(pool, smaller(sequence->next_room + more, pool->context));
    }
    return bytes <= pool->layout->arena.used;
}

/* ---- Parking ---- */

static ds4p_status copy_parked(const struct context_pool *pool, ds4p_sequence *sequence,
                               enum copy_direction direction, ds4p_error *error) {
    struct device_state state = context_pool_state(pool, sequence);
    struct state_part rolling = {.is_rolling = true}, rows = {.end = sequence->live.length};
    TRY(state_copy(&state, rolling, direction, sequence->parked, error));
    return state_copy(&state, rows, direction,
                      sequence->parked + state_part_bytes(pool->layout, rolling), error);
}

static void forget_parked(ds4p_sequence *sequence) {
    free(sequence->parked);
    sequence->parked = NULL;
}

static ds4p_status park(struct context_pool *pool, ds4p_sequence *sequence, ds4p_error *error) {
    if (sequence->place.room && sequence->live.length) {
        size_t bytes =
            state_part_bytes(pool->layout, (struct state_part){.is_rolling = true}) +
            state_part_bytes(pool->layout, (struct state_part){.end = sequence->live.length});
        if (!(sequence->parked = malloc(bytes + 1))) return fail_out_of_memory(error);
        ds4p_status status = copy_parked(pool, sequence, COPY_TO_HOST, error);
        if (status != DS4P_OK) forget_parked(sequence);
        TRY(status);
        pool->parkings++;
    }
    sequence->place.room = sequence->next_room = 0;
    return DS4P_OK;
}

ds4p_status context_pool_park_all(struct context_pool *pool, ds4p_error *error) {
    ds4p_sequence *sequence;
    TAILQ_FOREACH(sequence, &pool->sequences, link) TRY(park(pool, sequence, error));
    return DS4P_OK;
}

static ds4p_sequence *longest_unused(const struct context_pool *pool) {
    ds4p_sequence *sequence, *found = NULL;
    TAILQ_FOREACH(sequence, &pool->sequences, link) {
        if (sequence->next_room && (!found || sequence->last_turn < found->last_turn))
            found = sequence;
    }
    return found;
}

/* ---- Moving ---- */

static void share_out_spare_room(struct context_pool *pool) {
    uint32_t more = 0;
    for (uint32_t step = 1U << (31 - __builtin_clz(pool->context)); step > 0; step /= 2)
        if (next_rooms_fit(pool, more + step)) more += step;
    size_t used = 0;
    ds4p_sequence *sequence;
    TAILQ_FOREACH(sequence, &pool->sequences, link) {
        if (!sequence->next_room) continue;
        sequence->next_room = smaller(sequence->next_room + more, pool->context);
        for (uint32_t i = 0; i < pool->layout->region_count; i++) {
            sequence->next_offsets[i] = used;
            used += region_bytes(pool, &pool->layout->regions[i], sequence->next_room);
        }
    }
}

static ds4p_status copy_within(const struct context_pool *pool, void *to, const void *from,
                               size_t bytes, ds4p_error *error) {
    return check_device(pool->device->backend->copy(pool->device, pool->stream, COPY_WITHIN_DEVICE,
                                                    to, from, bytes),
                        error);
}

/* As memmove(). */
static ds4p_status move(const struct context_pool *pool, char *to, const char *from, size_t bytes,
                        ds4p_error *error) {
    if (to + bytes <= from || from + bytes <= to) return copy_within(pool, to, from, bytes, error);
    for (size_t done = 0, piece; done < bytes; done += piece) {
        piece = smaller(bytes - done, pool->bounce_bytes);
        size_t at = to < from ? done : bytes - done - piece;
        TRY(copy_within(pool, pool->bounce, from + at, piece, error));
        TRY(copy_within(pool, to + at, pool->bounce, piece, error));
    }
    return DS4P_OK;
}

static ds4p_status move_regions(const struct context_pool *pool, const ds4p_sequence *sequence,
                                bool upward, ds4p_error *error) {
    const struct state_layout *layout = pool->layout;
    if (!sequence->place.room || !sequence->live.length) return DS4P_OK;
    for (uint32_t turn = 0; turn < layout->region_count; turn++) {
        uint32_t i = upward ? layout->region_count - 1 - turn : turn;
        const struct state_region *region = &layout->regions[i];
        size_t from = sequence->place.offsets[i], to = sequence->next_offsets[i];
        size_t bytes = region->tokens_per_row
                           ? sequence->live.length / region->tokens_per_row * region->bytes
                           : arena_rounded(region->bytes);
        if (bytes > 0 && (upward ? to > from : to < from))
            TRY(move(pool, layout->arena.base + to, layout->arena.base + from, bytes, error));
    }
    return DS4P_OK;
}

/* The regions keep their order. So none lands on one that has yet to move, if those that go down go
 * lowest first, and those that go up highest first. */
static ds4p_status move_all(struct context_pool *pool, ds4p_error *error) {
    ds4p_sequence *sequence;
    TAILQ_FOREACH(sequence, &pool->sequences, link) TRY(move_regions(pool, sequence, false, error));
    TAILQ_FOREACH_REVERSE(sequence, &pool->sequences, sequence_list, link) {
        TRY(move_regions(pool, sequence, true, error));
    }
    return DS4P_OK;
}

static ds4p_status settle_in(struct context_pool *pool, ds4p_sequence *sequence, ds4p_status status,
                             ds4p_error *error) {
    struct state_place *place = &sequence->place;
    place->room = sequence->next_room;
    if (!place->room) return status;
    memcpy(place->offsets, sequence->next_offsets, pool->layout->region_count * sizeof(size_t));
    place->is_as_laid_out = place->room == pool->context && place->offsets[0] == 0;
    if (status == DS4P_OK && sequence->parked)
        status = copy_parked(pool, sequence, COPY_TO_DEVICE, error);
    forget_parked(sequence);
    if (status != DS4P_OK) sequence_empty(sequence);
    return status;
}

static ds4p_status rearrange(struct context_pool *pool, ds4p_error *error) {
    while (!next_rooms_fit(pool, 0)) TRY(park(pool, longest_unused(pool), error));
    share_out_spare_room(pool);
    ds4p_status status = move_all(pool, error);
    device_fault fault = pool->device->backend->stream_sync(pool->device, pool->stream);
    if (status == DS4P_OK) status = check_device(fault, error);
    ds4p_sequence *sequence;
    TAILQ_FOREACH(sequence, &pool->sequences, link)
    status = settle_in(pool, sequence, status, error);
    return status;
}

ds4p_status context_pool_make_room(struct context_pool *pool, ds4p_sequence *const *sequences,
                                   const uint32_t *lengths, size_t count, ds4p_error *error) {
    bool has_room = true;
    pool->turn++;
    for (size_t i = 0; i < count; i++) {
        sequences[i]->last_turn = pool->turn;
        has_room &= sequences[i]->place.room >= room_for(pool, lengths[i]);
    }
    if (has_room) return DS4P_OK;
    ds4p_sequence *other;
    TAILQ_FOREACH(other, &pool->sequences, link) {
        uint32_t length = other->live.length;
        other->next_room = other->place.room && length ? room_for(pool, length) : 0;
    }
    for (size_t i = 0; i < count; i++) {
        sequences[i]->next_room = room_for(pool, lengths[i]);
        if (sequences[i]->place.room) continue;
        TAILQ_REMOVE(&pool->sequences, sequences[i], link);
        TAILQ_INSERT_TAIL(&pool->sequences, sequences[i], link);
    }
    return rearrange(pool, error);
}

ds4p_status context_pool_bring_back(struct context_pool *pool, ds4p_sequence *sequence,
                                    ds4p_error *error) {
    if (!sequence->parked) return DS4P_OK;
    return context_pool_make_room(pool, &sequence, &sequence->live.length, 1, error);
}
