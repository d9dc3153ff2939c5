#include "base/list.h"

#include <stdlib.h>
#include <string.h>

bool list_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_bytes) {
    size_t wanted = needed > 2 * *capacity ? needed : 2 * *capacity;
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    if (!(items = reallocarray(items, wanted, item_bytes))) return false;
    memcpy(items_pointer, &items, sizeof items);
    *capacity = wanted;
    return true;
}
