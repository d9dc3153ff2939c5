/* Growable arrays. A zeroed list is empty; free(list.items) frees it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count, capacity;                                                                    \
    }

/* Makes room for `more` items beyond the count. False if memory ran out. */
#define list_reserve(list, more)                                                                   \
    ((list)->count + (more) <= (list)->capacity ||                                                 \
     list_grow(&(list)->items, &(list)->capacity, (list)->count + (more), sizeof *(list)->items))

#define list_push(list, item)                                                                      \
    (list_reserve(list, 1) && ((list)->items[(list)->count] = (item), (list)->count += 1, true))

bool list_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_bytes);
