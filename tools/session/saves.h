/* The folder in which `chat` and `serve` keep conversations. The engine's archive has their state,
 * and this file their messages. docs/conversations.md has the formats. Any thread may use it, and
 * every failure is only a warning. */
#pragma once

#include "tools/session/conversation_settings.h"

#include <jansson.h>
#include <limits.h>

struct saves {
    char folder[PATH_MAX]; /* empty if the user has no cache folder */
    uint64_t bytes;        /* 0 if nothing is to be written */
};

void saves_open(struct saves *saves, const struct conversation_settings *settings);

/* A line of the plan. */
void saves_print(const struct saves *saves);

/* Has the engine keep its conversations there. */
void saves_give_to(const struct saves *saves, ds4p_engine *engine);

/* Saves JSON text under a name of letters, digits and underscores. Of the names with that `prefix`,
 * the `most` newest stay. */
void saves_save_messages(const struct saves *saves, const char *name, const char *text,
                         const char *prefix, size_t most);

/* A new reference, or NULL. */
json_t *saves_load_messages(const struct saves *saves, const char *name);

/* The names with this prefix, the oldest first, as a new list of strings. */
json_t *saves_list_messages(const struct saves *saves, const char *prefix);
