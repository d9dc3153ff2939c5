#include "runtime/archive/folder.h"

#include "base/bounds.h"
#include "base/list.h"
#include "base/stamp.h"
#include "platform/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAME_DIGITS = 16, BLOCK_BYTES = 512 };

/* ---- Names ---- */

static struct path joined(const char *folder, const char *name) {
    struct path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= PATH_MAX)
        path.text[0] = '\0';
    return path;
}

static struct path numbered(const char *folder, uint64_t number, const char *suffix) {
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%0*" PRIx64 "%s", NAME_DIGITS, number, suffix);
    return joined(folder, name);
}

struct path conversation_path(const char *folder, uint64_t name) {
    return numbered(folder, name, ".conversation");
}

struct path unfinished_path(const char *folder, uint64_t name) {
    return numbered(folder, name, ".tmp");
}

struct path manifest_path(struct path conversation) {
    return joined(conversation.text, "manifest");
}

struct path part_path(struct path conversation, uint64_t id) {
    return numbered(conversation.text, id, ".state");
}

/* What follows the number in a name of ours; "" for any other. */
static const char *suffix_of(const char *entry) {
    return strspn(entry, "0123456789abcdef") == NAME_DIGITS ? entry + NAME_DIGITS : "";
}

int folder_claim(struct path unfinished) {
    int descriptor = open(unfinished.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0 || file_claim(descriptor)) return descriptor;
    close(descriptor);
    return -1;
}

/* ---- Walking ---- */

/* Returns a folder's share of the disk: a file counts by the part of its links that is there. If it
 * `removes` the folder, that is what was freed. */
static uint64_t walk(struct path path, bool removes) {
    int descriptor = open(path.text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing) {
        if (descriptor >= 0) close(descriptor);
        return 0;
    }
    uint64_t bytes = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat file;
        if (strcmp(entry->d_name, "..") == 0 ||
            fstatat(descriptor, entry->d_name, &file, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        uint64_t links = S_ISDIR(file.st_mode) ? 1 : larger(file.st_nlink, 1);
        if (!removes || links == 1) bytes += file.st_blocks * BLOCK_BYTES / links;
        if (removes) unlinkat(descriptor, entry->d_name, 0);
    }
    closedir(listing);
    return !removes || rmdir(path.text) == 0 ? bytes : 0;
}

void folder_remove(struct path conversation) {
    walk(conversation, true);
}

/* If `bytes` is given, it gains the size of all of ours that stays. */
static void survey(const char *folder, void (*visit)(void *user, uint64_t name), void *user,
                   uint64_t *bytes) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *suffix = suffix_of(entry->d_name);
        struct path path = joined(folder, entry->d_name);
        int claim = strcmp(suffix, ".tmp") == 0 ? folder_claim(path) : -1;
        if (claim >= 0) {
            folder_remove(path);
            close(claim);
        }
        if (bytes && *suffix) *bytes += walk(path, false);
        if (strcmp(suffix, ".conversation") == 0) visit(user, strtoull(entry->d_name, NULL, 16));
    }
    closedir(listing);
}

void folder_list(const char *folder, void (*visit)(void *user, uint64_t name), void *user) {
    survey(folder, visit, user, NULL);
}

/* ---- The budget ---- */

struct dated {
    uint64_t name;
    double used_at;
};

struct census {
    const char *folder;
    LIST(struct dated) conversations;
};

static void add_dated(void *user, uint64_t name) {
    struct census *census = user;
    struct stat found;
    if (lstat(conversation_path(census->folder, name).text, &found) != 0) return;
    struct dated dated = {name, stamp_written_at(&found)};
    (void)list_push(&census->conversations, dated);
}

static int newest_first(const void *first, const void *second) {
    const struct dated *a = first, *b = second;
    return (a->used_at < b->used_at) - (a->used_at > b->used_at);
}

bool folder_make_room(const char *folder, uint64_t budget, uint64_t bytes) {
    struct census census = {.folder = folder};
    survey(folder, add_dated, &census, &bytes);
    struct dated *all = census.conversations.items;
    size_t count = census.conversations.count;
    if (count > 1) qsort(all, count, sizeof *all, newest_first);
    while (count > 0 && (bytes > budget || count >= MOST_ARCHIVED))
        bytes = less(bytes, walk(conversation_path(folder, all[--count].name), true));
    free(all);
    return bytes <= budget;
}
