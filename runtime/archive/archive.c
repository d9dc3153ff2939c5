#include "runtime/archive/archive.h"

#include "base/bounds.h"
#include "base/disk_block.h"
#include "base/error.h"
#include "base/units.h"
#include "platform/files.h"
#include "runtime/archive/checked_file.h"
#include "runtime/archive/folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define warn(archive, ...)                                                                         \
    do {                                                                                           \
        ds4p_error warning;                                                                        \
        error_set(&warning, DS4P_IO, __VA_ARGS__);                                                 \
        if ((archive)->options.on_warning)                                                         \
            (archive)->options.on_warning((archive)->options.user, warning.message);               \
    } while (0)

static struct path path_of(const struct archive *archive, uint64_t name) {
    return conversation_path(archive->options.folder, name);
}

/* What is damaged would only be warned of again. What is foreign may be another version's. */
static void pass_over(const struct archive *archive, uint64_t name, const ds4p_error *cause) {
    struct path path = path_of(archive, name);
    if (access(path.text, F_OK) != 0) return; /* another process has removed it */
    bool is_damaged = cause->status == DS4P_BAD_FILE;
    if (is_damaged) folder_remove(path);
    warn(archive,
         "the saved conversation %s is %s: %s. Its text will be read again if it is wanted.",
         path.text, is_damaged ? "damaged, and has been removed" : "passed over", cause->message);
}

static void forget(struct archive *archive, size_t index) {
    struct archived *all = archive->conversations.items;
    free(all[index].manifest);
    all[index] = all[--archive->conversations.count];
}

/* ---- Opening and closing ---- */

struct listing {
    struct archive *archive;
    uint32_t stale;
};

static void take_in(void *user, uint64_t name) {
    struct listing *listing = user;
    struct archive *archive = listing->archive;
    struct archived archived = {.name = name};
    ds4p_error error;
    if (manifest_read(manifest_path(path_of(archive, name)).text, &archived.manifest, &error) !=
        DS4P_OK) {
        pass_over(archive, name, &error);
        return;
    }
    bool is_stale = archived.manifest->identity != archive->identity;
    listing->stale += is_stale;
    if (is_stale || !list_push(&archive->conversations, archived)) free(archived.manifest);
}

ds4p_status archive_open(struct archive *archive, const ds4p_archive_options *options,
                         uint64_t identity, ds4p_error *error) {
    const char *folder = options->folder;
    if (!folder || !*folder || strlen(folder) > LONGEST_FOLDER || options->bytes == 0)
        return fail(error, DS4P_INVALID,
                    "an archive needs a folder, of at most %d bytes, and a size.", LONGEST_FOLDER);
    if ((mkdir(folder, 0700) != 0 && errno != EEXIST) || access(folder, R_OK | W_OK | X_OK) != 0)
        return fail(error, DS4P_IO, "cannot keep conversations in %s: %s.", folder,
                    strerror(errno));
    archive->options = *options;
    archive->identity = identity;
    if (!(archive->options.folder = strdup(folder))) return fail_out_of_memory(error);
    struct listing listing = {archive, 0};
    folder_list(folder, take_in, &listing);
    if (listing.stale > 0)
        warn(archive,
             "%u saved conversation%s in %s %s made with other weights, another device or "
             "another build, and will be read again if wanted.",
             listing.stale, plural(listing.stale), folder, listing.stale == 1 ? "was" : "were");
    return writer_open(&archive->writer, &archive->options, error);
}

void archive_close(struct archive *archive) {
    writer_close(&archive->writer);
    while (archive->conversations.count > 0) forget(archive, 0);
    free(archive->conversations.items);
    free((void *)archive->options.folder);
    archive->conversations.items = NULL;
    archive->conversations.capacity = 0;
    archive->options = (ds4p_archive_options){0};
    archive->writer.options = NULL;
}

/* ---- Reading ---- */

void archive_review(struct archive *archive) {
    for (size_t i = archive->conversations.count; i-- > 0;) {
        const struct archived *archived = &archive->conversations.items[i];
        if (archived->tasks <= archive->writer.done &&
            access(path_of(archive, archived->name).text, F_OK) != 0)
            forget(archive, i);
    }
}

uint32_t archived_common_prefix(const struct archived *archived, const ds4p_token *tokens,
                                size_t count) {
    const ds4p_token *ours = manifest_tokens(archived->manifest);
    uint32_t common = 0, most = smaller(count, archived->manifest->length);
    while (common < most && ours[common] == tokens[common]) common++;
    return common;
}

bool archive_prepare_to_read(struct archive *archive, const struct archived *archived) {
    writer_await(&archive->writer, archived->tasks);
    if (file_touch(path_of(archive, archived->name).text) || errno != ENOENT) return true;
    forget(archive, archived - archive->conversations.items);
    return false;
}

bool archive_read(struct archive *archive, const struct archived *archived,
                  struct saved_state *part) {
    ds4p_error error;
    if (checked_file_read(part_path(path_of(archive, archived->name), part->id).text, part->id,
                          part->packed, part->bytes, &error) == DS4P_OK)
        return true;
    pass_over(archive, archived->name, &error);
    forget(archive, archived - archive->conversations.items);
    return false;
}

/* ---- Writing ---- */

/* One that has the manifest's part `index`, or NULL. A page has one place in any. */
static const struct archived *holder_of(const struct archive *archive,
                                        const struct manifest *manifest, uint32_t index) {
    const struct listed_part *part = &manifest->parts[index];
    for (size_t i = 0; i < archive->conversations.count; i++) {
        const struct manifest *other = archive->conversations.items[i].manifest;
        uint32_t first = part->is_snapshot ? other->page_count : index;
        uint32_t end =
            part->is_snapshot ? manifest_parts(other) : smaller(index + 1, other->page_count);
        for (uint32_t at = first; at < end; at++)
            if (other->parts[at].id == part->id) return &archive->conversations.items[i];
    }
    return NULL;
}

static bool queue(struct archive *archive, enum task_kind kind, uint64_t name, uint64_t number) {
    return writer_queue(&archive->writer,
                        (struct task){.kind = kind, .name = name, .number = number});
}

/* Takes over `saved`, which may be NULL. */
static bool queue_bytes(struct archive *archive, enum task_kind kind, struct saved_state *saved) {
    bool is_queued =
        saved && writer_queue(&archive->writer, (struct task){.kind = kind, .saved = saved});
    saved_state_release(saved);
    return is_queued;
}

static uint64_t bytes_on_disk(size_t bytes) {
    return block_ceiling(bytes + CHECKSUM_BYTES);
}

static bool queue_links(struct archive *archive, const struct manifest *manifest,
                        const size_t *sizes) {
    uint64_t own_bytes = bytes_on_disk(manifest_bytes(manifest));
    for (uint32_t i = 0; i < manifest_parts(manifest); i++) {
        const struct archived *holder = holder_of(archive, manifest, i);
        if (!holder)
            own_bytes += bytes_on_disk(sizes[i]);
        else if (!queue(archive, TASK_LINK, holder->name, manifest->parts[i].id))
            return false;
    }
    return queue(archive, TASK_MAKE_ROOM, 0, own_bytes);
}

static bool queue_files(struct archive *archive, const struct manifest *manifest,
                        part_source *source, void *user) {
    for (uint32_t i = 0; i < manifest_parts(manifest); i++)
        if (!holder_of(archive, manifest, i) && !queue_bytes(archive, TASK_WRITE, source(user, i)))
            return false;
    struct saved_state *copy =
        saved_state_create((struct state_part){0}, 0, manifest_bytes(manifest), (struct charge){0});
    if (copy) memcpy(copy->packed, manifest, copy->bytes);
    return queue_bytes(archive, TASK_PUBLISH, copy);
}

static void supersede(struct archive *archive, const struct manifest *manifest) {
    for (size_t i = archive->conversations.count; i-- > 0;) {
        const struct archived *older = &archive->conversations.items[i];
        if (archived_common_prefix(older, manifest_tokens(manifest), manifest->length) >=
                older->manifest->settled &&
            queue(archive, TASK_REMOVE, older->name, 0))
            forget(archive, i);
    }
}

/* Making room for one that can never fit would only cost the others their places. */
static bool could_fit(struct archive *archive, const struct manifest *manifest,
                      const size_t *sizes) {
    uint64_t bytes = bytes_on_disk(manifest_bytes(manifest)) + DISK_BLOCK;
    for (uint32_t i = 0; i < manifest_parts(manifest); i++) bytes += bytes_on_disk(sizes[i]);
    bool fits = bytes <= archive->options.bytes;
    if (!fits && !archive->has_refused_one)
        warn(archive, "a conversation of %s token%s is not saved: it takes %s. Raise --cache-disk.",
             format_count(manifest->length).text, plural(manifest->length),
             format_size(bytes).text);
    archive->has_refused_one |= !fits;
    return fits;
}

void archive_add(struct archive *archive, uint64_t name, struct manifest *manifest,
                 const size_t *sizes, part_source *source, void *user) {
    manifest->identity = archive->identity;
    if (!could_fit(archive, manifest, sizes) || !list_reserve(&archive->conversations, 1) ||
        !queue(archive, TASK_BEGIN, name, 0)) {
        free(manifest);
    } else if (!queue_links(archive, manifest, sizes) ||
               !queue_files(archive, manifest, source, user)) {
        queue(archive, TASK_DISCARD, 0, 0);
        free(manifest);
    } else {
        struct archived archived = {name, archive->writer.queued, manifest};
        supersede(archive, manifest);
        archive->conversations.items[archive->conversations.count++] = archived;
    }
}
