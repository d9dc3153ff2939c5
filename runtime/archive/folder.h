/* The archive's folder. Each conversation is a folder within it, which is built under a temporary
 * name and then renamed. Conversations share a part by a hard link, so removing one harms no other,
 * and several processes may use the folder at once. */
#pragma once

#include "ds4pager/pager.h"

#include <limits.h>

enum { MOST_ARCHIVED = 256, LONGEST_FOLDER = PATH_MAX - 2 * (NAME_MAX + 1) };

struct path {
    char text[PATH_MAX];
};

struct path conversation_path(const char *folder, uint64_t name);
struct path unfinished_path(const char *folder, uint64_t name);
struct path manifest_path(struct path conversation);
struct path part_path(struct path conversation, uint64_t id);

/* Locks it until the descriptor is closed, so that nobody takes it for abandoned. Negative if that
 * fails, as when another has it. */
int folder_claim(struct path unfinished);

/* Calls `visit` for each conversation, having removed what killed processes left unfinished. */
void folder_list(const char *folder, void (*visit)(void *user, uint64_t name), void *user);

void folder_remove(struct path conversation);

/* Removes the conversations that were used longest ago, until another one, with so many bytes of
 * its own, would fit within `budget` and MOST_ARCHIVED. False if that is not enough. */
bool folder_make_room(const char *folder, uint64_t budget, uint64_t bytes);
