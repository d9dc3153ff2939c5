/* The symbols form a linked list, from which a symbol that joins its left neighbour drops out with
 * length zero. The heap holds every pair that can join, and stale pairs, known by their length. */
#include "runtime/text/tokenizer/merger.h"

#include <stdlib.h>

struct candidate {
    struct merge merge;
    uint32_t left, length;
};

static bool goes_before(const struct candidate *a, const struct candidate *b) {
    return a->merge.cost != b->merge.cost ? a->merge.cost < b->merge.cost : a->left < b->left;
}

static bool push(struct merger *merger, struct candidate candidate) {
    if (!list_reserve(&merger->heap, 1)) return false;
    struct candidate *heap = merger->heap.items;
    size_t hole = merger->heap.count++;
    for (; hole > 0 && goes_before(&candidate, &heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = candidate;
    return true;
}

static struct candidate pop(struct merger *merger) {
    struct candidate *heap = merger->heap.items;
    size_t count = --merger->heap.count, hole = 0;
    struct candidate best = heap[0], last = heap[count];
    for (size_t child = 1; child < count; child = 2 * hole + 1) {
        if (child + 1 < count && goes_before(&heap[child + 1], &heap[child])) child++;
        if (!goes_before(&heap[child], &last)) break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = last;
    return best;
}

/* Offers the pair that starts at `left`, if there is one. */
static bool offer(struct merger *merger, uint32_t left, merge_rule *rule, const void *context) {
    const struct symbol *symbols = merger->symbols.items;
    if (left >= merger->symbols.count || symbols[left].next >= merger->symbols.count) return true;
    const struct symbol *right = &symbols[symbols[left].next];
    struct candidate candidate = {.left = left, .length = symbols[left].length + right->length};
    return !rule(context, &symbols[left], right, &candidate.merge) || push(merger, candidate);
}

bool merger_run(struct merger *merger, merge_rule *rule, const void *context) {
    struct symbol *symbols = merger->symbols.items;
    uint32_t count = (uint32_t)merger->symbols.count;
    merger->heap.count = 0;
    for (uint32_t i = 0; i < count; i++) {
        symbols[i].previous = i - 1; /* out of range for the first */
        symbols[i].next = i + 1;
        if (!offer(merger, i, rule, context)) return false;
    }
    while (merger->heap.count > 0) {
        struct candidate best = pop(merger);
        struct symbol *left = &symbols[best.left];
        if (left->length == 0 || left->next == count) continue;
        struct symbol *right = &symbols[left->next];
        if (left->length + right->length != best.length) continue;
        left->token = best.merge.token;
        left->length = best.length;
        left->next = right->next;
        right->length = 0;
        if (left->next < count) symbols[left->next].previous = best.left;
        if (!offer(merger, left->previous, rule, context)) return false;
        if (!offer(merger, best.left, rule, context)) return false;
    }
    merger->symbols.count = 0;
    for (uint32_t i = 0; i < count; i++)
        if (symbols[i].length > 0) symbols[merger->symbols.count++] = symbols[i];
    return true;
}

void merger_free(struct merger *merger) {
    free(merger->symbols.items);
    free(merger->heap.items);
}
