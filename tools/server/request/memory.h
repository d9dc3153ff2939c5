/* The conversations of the latest responses, for `previous_response_id`. Any thread may use it. */
#pragma once

#include "tools/session/saves.h"

#include <pthread.h>

enum { REMEMBERED_RESPONSES = 64 };

struct memory {
    const struct saves *saves;
    pthread_mutex_t lock;
    json_t *conversations; /* by id, the oldest first */
};

/* It starts with those that were saved, and saves each new one there. */
void memory_init(struct memory *memory, const struct saves *saves);
void memory_destroy(struct memory *memory);

/* Takes the reference to `items`. */
void memory_keep(struct memory *memory, const char *id, json_t *items);
/* These two give a new reference, or NULL. */
json_t *memory_recall(struct memory *memory, const char *id);
/* The latest conversation that has an item with this id. */
json_t *memory_recall_by_item(struct memory *memory, const char *item_id);
