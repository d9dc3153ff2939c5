#include "tools/server/request/memory.h"

#include <string.h>

static const char id_prefix[] = "resp_";

/* Conversations are kept as text, so that threads share no JSON. Takes the reference to `items`. */
static void keep(struct memory *memory, const char *id, json_t *items, bool is_new) {
    char *text = json_dumps(items, JSON_COMPACT);
    json_decref(items);
    pthread_mutex_lock(&memory->lock);
    json_t *all = memory->conversations;
    json_object_set_new(all, id, json_string_nocheck(text));
    if (json_object_size(all) > REMEMBERED_RESPONSES)
        json_object_del(all, json_object_iter_key(json_object_iter(all)));
    if (is_new) saves_save_messages(memory->saves, id, text, id_prefix, REMEMBERED_RESPONSES);
    pthread_mutex_unlock(&memory->lock);
    free(text);
}

void memory_init(struct memory *memory, const struct saves *saves) {
    pthread_mutex_init(&memory->lock, NULL);
    memory->saves = saves;
    memory->conversations = json_object();
    json_t *ids = saves->bytes ? saves_list_messages(saves, id_prefix) : NULL;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *id = json_string_value(json_array_get(ids, i));
        json_t *items = saves_load_messages(saves, id);
        if (items) keep(memory, id, items, false);
    }
    json_decref(ids);
}

void memory_destroy(struct memory *memory) {
    json_decref(memory->conversations);
    pthread_mutex_destroy(&memory->lock);
}

void memory_keep(struct memory *memory, const char *id, json_t *items) {
    keep(memory, id, items, true);
}

json_t *memory_recall(struct memory *memory, const char *id) {
    pthread_mutex_lock(&memory->lock);
    const char *text = json_string_value(json_object_get(memory->conversations, id));
    json_t *items = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    pthread_mutex_unlock(&memory->lock);
    return items;
}

json_t *memory_recall_by_item(struct memory *memory, const char *item_id) {
    json_t *member = json_sprintf("\"id\":\"%s\"", item_id), *conversation;
    const char *id, *latest = NULL;
    pthread_mutex_lock(&memory->lock);
    json_object_foreach(memory->conversations, id, conversation) {
        if (member && strstr(json_string_value(conversation), json_string_value(member)))
            latest = json_string_value(conversation);
    }
    json_t *items = latest ? json_loads(latest, JSON_ALLOW_NUL, NULL) : NULL;
    pthread_mutex_unlock(&memory->lock);
    json_decref(member);
    return items;
}
