#include "offload/policy/key_lists.h"

#include <stdlib.h>

bool key_lists_init(struct key_lists *lists, uint32_t keys, uint32_t pools) {
    lists->keys = keys;
    lists->pools = pools;
    lists->links = calloc((size_t)keys + pools, sizeof *lists->links);
    if (!lists->links) return false;
    for (uint32_t i = 0; i < keys + pools; i++) lists->links[i] = (struct key_link){i, i};
    return true;
}

void key_lists_free(struct key_lists *lists) {
    free(lists->links);
}

bool key_lists_hold(const struct key_lists *lists, uint32_t key) {
    return lists->links[key].next != key;
}

static void insert_after(struct key_link *links, uint32_t previous, uint32_t key) {
    links[key] = (struct key_link){previous, links[previous].next};
    links[links[key].next].previous = key;
    links[previous].next = key;
}

void key_lists_prepend(struct key_lists *lists, uint32_t pool, uint32_t key) {
    insert_after(lists->links, lists->keys + pool, key);
}

void key_lists_append(struct key_lists *lists, uint32_t pool, uint32_t key) {
    insert_after(lists->links, lists->links[lists->keys + pool].previous, key);
}

void key_lists_remove(struct key_lists *lists, uint32_t key) {
    struct key_link *links = lists->links, link = links[key];
    links[link.previous].next = link.next;
    links[link.next].previous = link.previous;
    links[key] = (struct key_link){key, key};
}

uint32_t key_lists_first(const struct key_lists *lists, uint32_t pool, const bool *pinned) {
    uint32_t head = lists->keys + pool;
    for (uint32_t key = lists->links[head].next; key != head; key = lists->links[key].next)
        if (!pinned[key]) return key;
    return NO_KEY;
}

uint32_t key_lists_after(const struct key_lists *lists, uint32_t key) {
    key = lists->links[key == NO_KEY ? lists->keys : key].next;
    while (key >= lists->keys) {
        if (key + 1 == lists->keys + lists->pools) return NO_KEY;
        key = lists->links[key + 1].next;
    }
    return key;
}
