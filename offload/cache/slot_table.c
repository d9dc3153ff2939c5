#include "offload/cache/slot_table.h"

#include <stdlib.h>

static uint32_t *queued(const struct slot_table *table, const struct pool *pool, uint32_t place) {
    return &table->queues[pool->first + (pool->queue_head + place) % pool->slots];
}

static void enqueue(struct slot_table *table, uint32_t pool, uint32_t slot) {
    *queued(table, &table->pools[pool], table->pools[pool].free++) = slot;
}

bool slot_table_init(struct slot_table *table, uint32_t keys, const uint32_t *pool_slots,
                     uint32_t pool_count) {
    *table = (struct slot_table){.keys = keys, .pool_count = pool_count};
    if (!(table->pools = calloc(pool_count, sizeof *table->pools))) return false;
    for (uint32_t pool = 0; pool < pool_count; pool++) {
        table->pools[pool] = (struct pool){
            .first = table->slots, .slots = pool_slots[pool], .free = pool_slots[pool]};
        table->slots += pool_slots[pool];
    }
    if (!table->slots) return false;
    table->slot_of = calloc(keys, sizeof *table->slot_of);
    table->pinned = calloc(keys, sizeof *table->pinned);
    table->key_of = calloc(table->slots, sizeof *table->key_of);
    table->pins = calloc(table->slots, sizeof *table->pins);
    table->queues = calloc(table->slots, sizeof *table->queues);
    if (!table->slot_of || !table->pinned || !table->key_of || !table->pins || !table->queues)
        return false;
    for (uint32_t key = 0; key < keys; key++) table->slot_of[key] = NO_SLOT;
    for (uint32_t slot = 0; slot < table->slots; slot++) {
        table->key_of[slot] = NO_KEY;
        table->queues[slot] = slot;
    }
    return true;
}

void slot_table_free(struct slot_table *table) {
    free(table->pools);
    free(table->slot_of);
    free(table->pinned);
    free(table->key_of);
    free(table->pins);
    free(table->queues);
}

uint32_t slot_table_place(struct slot_table *table, uint32_t pool, uint32_t key) {
    struct pool *from = &table->pools[pool];
    uint32_t slot = *queued(table, from, 0);
    from->queue_head = (from->queue_head + 1) % from->slots;
    from->free--;
    table->key_of[slot] = key;
    table->slot_of[key] = slot;
    return slot;
}

void slot_table_remove(struct slot_table *table, uint32_t pool, uint32_t key) {
    uint32_t slot = table->slot_of[key];
    table->slot_of[key] = NO_SLOT;
    table->departures++;
    table->pinned[key] = false;
    table->key_of[slot] = NO_KEY;
    if (!table->pins[slot]) enqueue(table, pool, slot);
}

uint32_t slot_table_pin(struct slot_table *table, uint32_t pool, uint32_t key) {
    uint32_t slot = table->slot_of[key];
    if (!table->pins[slot]++) table->pools[pool].pinned++;
    table->pinned[key] = true;
    return slot;
}

void slot_table_unpin(struct slot_table *table, uint32_t pool, uint32_t slot) {
    if (--table->pins[slot]) return;
    table->pools[pool].pinned--;
    if (table->key_of[slot] == NO_KEY)
        enqueue(table, pool, slot);
    else
        table->pinned[table->key_of[slot]] = false;
}

void slot_table_withdraw(struct slot_table *table, struct slot_range range) {
    struct pool *pool = &table->pools[range.pool];
    uint32_t still_free = 0;
    for (uint32_t place = 0; place < pool->free; place++) {
        uint32_t slot = *queued(table, pool, place);
        if (slot - range.first >= range.count) *queued(table, pool, still_free++) = slot;
    }
    pool->free = still_free;
    pool->withdrawn += range.count;
    for (uint32_t slot = range.first; slot < range.first + range.count; slot++) {
        if (!table->pins[slot]++) pool->pinned++;
        if (table->key_of[slot] != NO_KEY) table->pinned[table->key_of[slot]] = true;
    }
}

void slot_table_reinstate(struct slot_table *table, struct slot_range range) {
    table->pools[range.pool].withdrawn -= range.count;
    for (uint32_t i = 0; i < range.count; i++) slot_table_unpin(table, range.pool, range.first + i);
}

static bool is_free(const struct slot_table *table, uint32_t slot) {
    return table->key_of[slot] == NO_KEY && !table->pins[slot];
}

static const char *check_pool(const struct slot_table *table, const struct pool *pool) {
    uint32_t free_slots = 0, pinned = 0;
    uint64_t free_sum = 0, queued_sum = 0;
    for (uint32_t slot = pool->first; slot < pool->first + pool->slots; slot++) {
        uint32_t key = table->key_of[slot];
        if (key != NO_KEY && table->slot_of[key] != slot) return "a slot's expert is elsewhere";
        pinned += table->pins[slot] > 0;
        free_slots += is_free(table, slot);
        free_sum += is_free(table, slot) ? slot : 0;
    }
    for (uint32_t place = 0; place < pool->free; place++) {
        if (!is_free(table, *queued(table, pool, place))) return "a slot in use is queued as free";
        queued_sum += *queued(table, pool, place);
    }
    if (free_slots != pool->free || free_sum != queued_sum) return "a free slot is not queued";
    return pinned == pool->pinned ? NULL : "the count of pinned slots is wrong";
}

const char *slot_table_check(const struct slot_table *table) {
    for (uint32_t key = 0; key < table->keys; key++) {
        uint32_t slot = table->slot_of[key];
        if (slot != NO_SLOT && table->key_of[slot] != key) return "an expert's slot holds another";
        if (table->pinned[key] != (slot != NO_SLOT && table->pins[slot]))
            return "an expert's pinned flag is wrong";
    }
    const char *broken = NULL;
    for (uint32_t pool = 0; !broken && pool < table->pool_count; pool++)
        broken = check_pool(table, &table->pools[pool]);
    return broken;
}
