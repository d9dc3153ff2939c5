#include "offload/counters/reuse.h"

#include <stdlib.h>
#include <string.h>

enum { WORD_STAMPS = 64, BLOCK_WORDS = 8, BLOCK_STAMPS = WORD_STAMPS * BLOCK_WORDS };

static void hold(struct reuse *reuse, uint32_t stamp) {
    reuse->held[stamp / WORD_STAMPS] |= UINT64_C(1) << stamp % WORD_STAMPS;
    reuse->block_counts[stamp / BLOCK_STAMPS]++;
}

static void give_up(struct reuse *reuse, uint32_t stamp) {
    reuse->held[stamp / WORD_STAMPS] &= ~(UINT64_C(1) << stamp % WORD_STAMPS);
    reuse->block_counts[stamp / BLOCK_STAMPS]--;
}

static uint32_t held_after(const struct reuse *reuse, uint32_t stamp) {
    uint32_t word = stamp / WORD_STAMPS;
    uint32_t count = __builtin_popcountll(reuse->held[word] >> stamp % WORD_STAMPS >> 1);
    while (++word % BLOCK_WORDS) count += __builtin_popcountll(reuse->held[word]);
    for (uint32_t block = word / BLOCK_WORDS; block * BLOCK_STAMPS < reuse->next; block++)
        count += reuse->block_counts[block];
    return count;
}

static void hold_the_oldest(struct reuse *reuse) {
    memset(reuse->held, 0, reuse->stamps / WORD_STAMPS * sizeof *reuse->held);
    memset(reuse->block_counts, 0, reuse->stamps / BLOCK_STAMPS * sizeof *reuse->block_counts);
    for (reuse->next = 0; reuse->next < reuse->keys; reuse->next++) hold(reuse, reuse->next);
}

static void renumber(struct reuse *reuse) {
    for (struct reuse_entry *entry = reuse->entries; entry < reuse->entries + reuse->keys; entry++)
        entry->stamp = reuse->keys - 1 - held_after(reuse, entry->stamp);
    hold_the_oldest(reuse);
}

bool reuse_init(struct reuse *reuse, uint32_t layers, uint32_t experts,
                const uint32_t *experts_of_layer) {
    uint32_t keys = layers * experts;
    *reuse = (struct reuse){.keys = keys,
                            .stamps = (keys / BLOCK_STAMPS + 1) * BLOCK_STAMPS * 4,
                            .bin_slots = (keys + REUSE_BINS - 1) / REUSE_BINS};
    reuse->entries = calloc(keys, sizeof *reuse->entries);
    reuse->held = calloc(reuse->stamps / WORD_STAMPS, sizeof *reuse->held);
    reuse->block_counts = calloc(reuse->stamps / BLOCK_STAMPS, sizeof *reuse->block_counts);
    if (!reuse->entries || !reuse->held || !reuse->block_counts) return false;
    /* As a fill leaves them, so that a first use can hit in a tier that has room to spare. */
    uint32_t oldest = 0, newest = keys;
    for (uint32_t id = 0; id < experts; id++)
        for (uint32_t layer = 0; layer < layers; layer++)
            reuse->entries[layer * experts + id].stamp =
                !experts_of_layer || id < experts_of_layer[layer] ? --newest : oldest++;
    hold_the_oldest(reuse);
    return true;
}

void reuse_free(struct reuse *reuse) {
    free(reuse->entries);
    free(reuse->held);
    free(reuse->block_counts);
}

static void count_use(struct reuse *reuse, uint32_t key) {
    if (reuse->next == reuse->stamps) renumber(reuse);
    struct reuse_entry *entry = &reuse->entries[key];
    reuse->bins[held_after(reuse, entry->stamp) / reuse->bin_slots]++;
    give_up(reuse, entry->stamp);
    entry->stamp = reuse->next++;
    hold(reuse, entry->stamp);
    entry->uses += entry->uses < UINT32_MAX;
}

void reuse_flush(struct reuse *reuse) {
    for (uint32_t i = 0; i < reuse->queued; i++) count_use(reuse, reuse->queue[i]);
    reuse->queued = 0;
}

void reuse_note(struct reuse *reuse, uint32_t key) {
    if (reuse->queued == REUSE_QUEUE) reuse_flush(reuse);
    reuse->queue[reuse->queued++] = key;
}
