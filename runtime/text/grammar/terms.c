#include "runtime/text/grammar/terms.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_BUCKETS = 256, CHUNK_BYTES = 32 << 10, FIXED_ENTRIES = 2 };

bool terms_init(struct terms *terms, int64_t work) {
    static const uint64_t zeros[32];
    *terms = (struct terms){.buckets = calloc(FIRST_BUCKETS, sizeof *terms->buckets),
                            .bucket_count = FIRST_BUCKETS,
                            .work_left = work};
    for (int i = 0; i < FIXED_ENTRIES; i++)
        terms_push(terms, &terms->entries, (struct term_entry){.data = zeros});
    return terms_require(terms, terms->buckets, OUT_OF_MEMORY);
}

void terms_free(struct terms *terms) {
    for (size_t i = 0; i < terms->chunks.count; i++) free(terms->chunks.items[i]);
    free(terms->chunks.items);
    free(terms->entries.items);
    free(terms->buckets);
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 32;
}

static uint32_t hash_of(uint32_t kind, const unsigned char *bytes, size_t size) {
    uint64_t hash = mix(kind, size << 8), word;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; at < size; at++) word = word << 8 | bytes[at];
    return (uint32_t)mix(hash, word);
}

static uint32_t *bucket_of(const struct terms *terms, uint32_t hash) {
    return &terms->buckets[hash & (terms->bucket_count - 1)];
}

/* Each chain has its newest entry first, which terms_go_back() relies on. */
static void link_entry(struct terms *terms, size_t index) {
    struct term_entry *entry = &terms->entries.items[index];
    entry->chain = *bucket_of(terms, entry->hash);
    *bucket_of(terms, entry->hash) = index;
}

static bool make_room(struct terms *terms, size_t size) {
    if (terms->entries.count >= terms->bucket_count) {
        uint32_t *buckets = calloc(4 * terms->bucket_count, sizeof *buckets);
        if (!buckets) return false;
        free(terms->buckets);
        terms->buckets = buckets;
        terms->bucket_count *= 4;
        for (size_t i = FIXED_ENTRIES; i < terms->entries.count; i++) link_entry(terms, i);
    }
    if (!list_reserve(&terms->entries, 1)) return false;
    if (size <= terms->room) return true;
    size_t room = size > CHUNK_BYTES ? size : CHUNK_BYTES;
    char *chunk = list_reserve(&terms->chunks, 1) ? malloc(room) : NULL;
    if (!chunk) return false;
    terms->chunks.items[terms->chunks.count++] = terms->free_space = chunk;
    terms->bytes += room;
    terms->room = room;
    return true;
}

term terms_add(struct terms *terms, uint32_t kind, bool low_bit, const void *data, size_t size) {
    if (!terms_spend(terms, 1 + size / 64)) return NEVER;
    if (size == 0) data = "";
    uint32_t hash = hash_of(kind, data, size);
    for (uint32_t at = *bucket_of(terms, hash); at; terms->work_left--) {
        const struct term_entry *entry = &terms->entries.items[at];
        if (entry->hash == hash && entry->kind == kind && entry->size == size &&
            memcmp(entry->data, data, size) == 0)
            return at << 1 | low_bit;
        at = entry->chain;
    }
    size_t padded = (size + sizeof(uint64_t)) & -sizeof(uint64_t);
    if (!terms_require(terms, terms->bytes + padded <= MOST_TERM_BYTES, TOO_LARGE) ||
        !terms_require(terms, make_room(terms, padded), OUT_OF_MEMORY))
        return NEVER;
    char *copy = memcpy(terms->free_space, data, size);
    copy[size] = '\0';
    terms->free_space += padded;
    terms->room -= padded;
    terms->bytes += sizeof(struct term_entry);
    size_t index = terms->entries.count++;
    terms->entries.items[index] = (struct term_entry){copy, size, hash, .kind = kind};
    link_entry(terms, index);
    return index << 1 | low_bit;
}

struct terms_mark terms_mark(const struct terms *terms) {
    return (struct terms_mark){terms->entries.count, terms->chunks.count, terms->room, terms->bytes,
                               terms->free_space};
}

void terms_go_back(struct terms *terms, struct terms_mark mark) {
    while (terms->entries.count > mark.entries) {
        const struct term_entry *entry = &terms->entries.items[--terms->entries.count];
        *bucket_of(terms, entry->hash) = entry->chain;
    }
    while (terms->chunks.count > mark.chunks) free(terms->chunks.items[--terms->chunks.count]);
    terms->room = mark.room;
    terms->bytes = mark.bytes;
    terms->free_space = mark.free_space;
}

static int compare_numbers(const void *left, const void *right) {
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

size_t sort_distinct(uint32_t *numbers, size_t count) {
    if (count < 2) return count;
    qsort(numbers, count, sizeof *numbers, compare_numbers);
    size_t kept = 1;
    for (size_t i = 1; i < count; i++)
        if (numbers[i] != numbers[kept - 1]) numbers[kept++] = numbers[i];
    return kept;
}
