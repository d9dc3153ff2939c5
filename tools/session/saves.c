#include "tools/session/saves.h"

#include "base/disk_block.h"
#include "base/list.h"
#include "base/stamp.h"
#include "base/units.h"
#include "tools/io/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define MESSAGES_HEAD "ds4-pager messages "
#define MESSAGES_VERSION "1"

static const uint64_t default_bytes = 8ULL << 30;

/* Messages get this part of the budget, and state the rest. */
enum { MESSAGES_SHARE = 8 };

static uint64_t budget_of(const struct conversation_settings *settings) {
    const struct integer *disk = &settings->cache_disk, *ram = &settings->cache_ram;
    if (settings->no_history) return 0;
    if (disk->given) return disk->value < 0 ? INT64_MAX : disk->value;
    return ram->given && ram->value == 0 ? 0 : default_bytes;
}

static void give_up(struct saves *saves, const char *cause) {
    console_complain(
        "warning: conversations will not outlast this run: %s. Set XDG_CACHE_HOME to a "
        "folder that you can write to, or give --cache-disk off.",
        cause);
    saves->bytes = 0;
}

void saves_open(struct saves *saves, const struct conversation_settings *settings) {
    *saves = (struct saves){.bytes = budget_of(settings)};
    if (!path_in_home(saves->folder, "XDG_CACHE_HOME", ".cache", "ds4-pager/conversations")) {
        saves->folder[0] = '\0';
        if (saves->bytes) give_up(saves, "there is no home folder");
    }
    if (!saves->bytes) return;
    int cause = file_make_parents(saves->folder);
    if (!cause && mkdir(saves->folder, 0700) != 0 && errno != EEXIST) cause = errno;
    if (!cause && chmod(saves->folder, 0700) != 0) cause = errno;
    char words[PATH_MAX + 100];
    snprintf(words, sizeof words, "%s cannot be used (%s)", saves->folder, strerror(cause));
    if (cause) give_up(saves, words);
}

void saves_print(const struct saves *saves) {
    if (saves->bytes == 0)
        console_note("Saved    no conversations");
    else if (saves->bytes == INT64_MAX)
        console_note("Saved    conversations without limit, in %s", saves->folder);
    else
        console_note("Saved    up to %s of conversations, in %s", format_size(saves->bytes).text,
                     saves->folder);
}

static void warn(void *user, const char *message) {
    (void)user;
    console_complain("warning: %s", message);
}

void saves_give_to(const struct saves *saves, ds4p_engine *engine) {
    ds4p_archive_options options = {.size = sizeof options,
                                    .folder = saves->folder,
                                    .bytes = saves->bytes - saves->bytes / MESSAGES_SHARE,
                                    .on_warning = warn};
    ds4p_error error;
    if (saves->bytes && ds4p_engine_open_archive(engine, &options, &error) != DS4P_OK)
        warn(NULL, error.message);
}

/* ---- Messages ---- */

static bool messages_path(const struct saves *saves, const char *name, char path[PATH_MAX]) {
    return *saves->folder &&
           snprintf(path, PATH_MAX, "%s/%s.messages", saves->folder, name) < PATH_MAX;
}

struct saved {
    char name[NAME_MAX + 1];
    double written_at;
    uint64_t bytes;
};

typedef LIST(struct saved) saved_list;

static int oldest_first(const void *first, const void *second) {
    const struct saved *a = first, *b = second;
    return (a->written_at > b->written_at) - (a->written_at < b->written_at);
}

static saved_list list_saved(const struct saves *saves) {
    saved_list all = {0};
    DIR *listing = opendir(saves->folder);
    if (!listing) return all;
    int descriptor = dirfd(listing);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(listing));) {
        int length = (int)strcspn(entry->d_name, ".");
        struct saved saved;
        struct stat file;
        snprintf(saved.name, sizeof saved.name, "%.*s", length, entry->d_name);
        if (file_is_abandoned(entry->d_name, make_label("%s.messages", saved.name).text))
            unlinkat(descriptor, entry->d_name, 0);
        if (strcmp(entry->d_name + length, ".messages") != 0 ||
            fstatat(descriptor, entry->d_name, &file, 0) != 0 || !S_ISREG(file.st_mode))
            continue;
        saved.written_at = stamp_written_at(&file);
        saved.bytes = block_ceiling(file.st_size);
        (void)list_push(&all, saved);
    }
    closedir(listing);
    if (all.count > 1) qsort(all.items, all.count, sizeof *all.items, oldest_first);
    return all;
}

static bool has_prefix(const struct saved *saved, const char *prefix) {
    return strncmp(saved->name, prefix, strlen(prefix)) == 0;
}

/* Removes older ones with that prefix, until `name` would fit. False if it never would. */
static bool make_room(const struct saves *saves, const char *name, uint64_t bytes,
                      const char *prefix, size_t most) {
    saved_list all = list_saved(saves);
    uint64_t budget = saves->bytes / MESSAGES_SHARE;
    for (size_t i = 0; i < all.count; i++)
        bytes += has_prefix(&all.items[i], prefix) ? 0 : all.items[i].bytes;
    bool fits = bytes <= budget;
    for (size_t i = all.count, kept = 1; fits && i-- > 0;) {
        const struct saved *saved = &all.items[i];
        char path[PATH_MAX];
        if (!has_prefix(saved, prefix) || strcmp(saved->name, name) == 0) continue;
        bytes += saved->bytes;
        if ((++kept > most || bytes > budget) && messages_path(saves, saved->name, path))
            unlink(path);
    }
    free(all.items);
    return fits;
}

static struct label head_for(const char *text, size_t length) {
    return make_label(MESSAGES_HEAD MESSAGES_VERSION " %016" PRIx64 "\n",
                      (uint64_t)XXH3_64bits(text, length));
}

void saves_save_messages(const struct saves *saves, const char *name, const char *text,
                         const char *prefix, size_t most) {
    char path[PATH_MAX], *whole;
    if (!saves->bytes || !text || !messages_path(saves, name, path)) return;
    int length = asprintf(&whole, "%s%s", head_for(text, strlen(text)).text, text);
    if (length < 0) whole = NULL;
    mkdir(saves->folder, 0700); /* the user may have cleared it away */
    bool fits = !whole || make_room(saves, name, block_ceiling(length), prefix, most);
    int cause = !whole ? ENOMEM : fits ? file_replace_privately(path, whole) : 0;
    free(whole);
    if (!fits)
        console_complain(
            "warning: %s is not saved, since messages get an eighth of --cache-disk. Raise that.",
            path);
    else if (cause)
        console_complain(
            "warning: %s could not be saved: %s. Make room there, or give --cache-disk off.", path,
            strerror(cause));
}

/* NULL, or why the text after the first line cannot be used. */
static const char *flaw_of(const char *whole, size_t length) {
    const char *line_end = strchr(whole, '\n');
    if (strncmp(whole, MESSAGES_HEAD, strlen(MESSAGES_HEAD)) != 0)
        return "it is not of ds4-pager's format";
    if (strncmp(whole, MESSAGES_HEAD MESSAGES_VERSION " ",
                strlen(MESSAGES_HEAD MESSAGES_VERSION " ")) != 0)
        return "it is of another version";
    size_t head = line_end ? line_end + 1 - whole : 0;
    bool is_sound =
        head > 0 && strncmp(whole, head_for(whole + head, length - head).text, head) == 0;
    return is_sound ? NULL : "it is damaged";
}

json_t *saves_load_messages(const struct saves *saves, const char *name) {
    char path[PATH_MAX], *whole;
    size_t length;
    if (!messages_path(saves, name, path) || access(path, F_OK) != 0 ||
        file_read(path, &whole, &length) != DONE)
        return NULL;
    const char *flaw = flaw_of(whole, length);
    json_t *messages = flaw ? NULL : json_loads(strchr(whole, '\n'), JSON_ALLOW_NUL, NULL);
    free(whole);
    if (json_is_array(messages)) return messages;
    json_decref(messages);
    console_complain("warning: %s is passed over: %s.", path, flaw ? flaw : "it holds no list");
    return NULL;
}

json_t *saves_list_messages(const struct saves *saves, const char *prefix) {
    saved_list all = list_saved(saves);
    json_t *names = json_array();
    for (size_t i = 0; i < all.count; i++)
        if (has_prefix(&all.items[i], prefix))
            json_array_append_new(names, json_string(all.items[i].name));
    free(all.items);
    return names;
}
