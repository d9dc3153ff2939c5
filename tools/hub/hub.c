#include "tools/hub/hub.h"

#include "base/buffer.h"
#include "base/units.h"
#include "tools/hub/cache.h"
#include "tools/hub/choice.h"
#include "tools/hub/download.h"
#include "tools/hub/preview.h"
#include "tools/hub/remote_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double largest_unasked_update = 8 * 0x1p30;

enum { LARGEST_INDEX_BYTES = 96 << 20 };

struct fetch {
    struct repository repository;
    struct client client;
    struct wish wish;
    bool updates;
    ds4p_model **header;   /* if set, it is opened in place of a large download */
    bool is_previewed;     /* it has been */
    struct listing listed; /* all that the hub has */
    struct listing latest, cached;
    bool is_cached;               /* `cached` is a whole model */
    const struct listing *chosen; /* one of the two */
};

static const char *model_name(const struct fetch *fetch, const struct listing *listing) {
    return listing->is_checkpoint ? fetch->repository.name : listing->files[0].path;
}

/* ---- The latest files ---- */

static bool collect(struct remote_read *read, const char *bytes, size_t length) {
    struct buffer *text = read->user;
    buffer_add(text, bytes, length);
    return !text->is_out_of_memory;
}

/* The caller frees `text`, even after a failure. */
static enum outcome read_index(struct fetch *fetch, const struct hub_file *file, char **text,
                               size_t *length) {
    char path[PATH_MAX];
    if (file->size > LARGEST_INDEX_BYTES)
        return failed("%s of %s takes %s, and the limit is %s.", file->path, fetch->repository.name,
                      format_size((double)file->size).text, format_size(LARGEST_INDEX_BYTES).text);
    if (cache_find(&fetch->repository, fetch->latest.commit, file, path))
        return file_read(path, text, length);
    struct buffer index = {0};
    struct remote_read read = {.wanted = file->size, .on_bytes = collect, .user = &index};
    enum outcome outcome = remote_file_read(&fetch->client, fetch->latest.commit, file, &read);
    *text = index.bytes;
    *length = index.length;
    if (outcome != FAILED) return outcome;
    if (index.is_out_of_memory) return out_of_memory();
    return failed("cannot download %s: %s. %s", file->path, read.trouble.cause,
                  read.trouble.advice);
}

/* If a file is missing, the preview will say which, in the engine's words. */
static enum outcome follow_index(struct fetch *fetch, bool *is_complete) {
    const struct hub_file *file = listing_find(&fetch->latest, SHARD_INDEX);
    char *text = NULL;
    size_t length = 0;
    enum outcome outcome = file ? read_index(fetch, file, &text, &length) : DONE;
    if (outcome == DONE) *is_complete = choice_keep_shards(&fetch->latest, text, length);
    free(text);
    return outcome;
}

static enum outcome check_checksums(const struct fetch *fetch) {
    for (size_t i = 0; i < fetch->latest.count; i++) {
        const struct hub_file *file = &fetch->latest.files[i];
        if (!file->hash[0] &&
            !cache_has_in_snapshot(&fetch->repository, fetch->latest.commit, file))
            return failed("the hub withholds the checksum of %s. If %s is gated, accept its terms "
                          "and set HF_TOKEN.",
                          file->path, fetch->repository.name);
    }
    return DONE;
}

static enum outcome download_latest(struct fetch *fetch, double missing, bool needs_preview) {
    const struct listing *listing = &fetch->latest;
    TRY(check_checksums(fetch));
    if (missing > 0) TRY(cache_check_room(&fetch->repository, missing));
    if (needs_preview) TRY(preview_check(&fetch->client, listing, fetch->wish.drafts_for));
    if (missing > 0)
        console_note("Downloading %s%s (%s) to %s", fetch->is_cached ? "an update, " : "",
                     model_name(fetch, listing), format_size(missing).text,
                     fetch->repository.folder);
    for (size_t i = 0; i < listing->count; i++) {
        char task[64] = "Downloading";
        if (listing->count > 1)
            snprintf(task, sizeof task, "%s %zu/%zu", listing->is_checkpoint ? "File" : "Shard",
                     i + 1, listing->count);
        TRY(download_file(&fetch->client, listing->commit, &listing->files[i], task));
    }
    cache_move_ref(&fetch->repository, listing->commit);
    return DONE;
}

/* ---- Updates ---- */

/* If the commit is the same, weights that its snapshot lacks are no update. They are another model,
 * or the cached one is damaged. */
static bool cache_has_other_weights(const struct fetch *fetch) {
    const struct listing *latest = &fetch->latest;
    if (strcmp(latest->commit, fetch->cached.commit) != 0) return false;
    for (size_t i = 0; i < latest->count; i++)
        if (path_is_weights(latest->files[i].path) &&
            !cache_has_in_snapshot(&fetch->repository, latest->commit, &latest->files[i]))
            return !latest->is_checkpoint || listing_find(&fetch->cached, latest->files[i].path);
    return false;
}

static bool may_have_unchanged_files(const struct fetch *fetch) {
    for (size_t i = 0; i < fetch->latest.count; i++) {
        const struct hub_file *file = &fetch->latest.files[i];
        char path[PATH_MAX];
        if (!cache_find(&fetch->repository, fetch->latest.commit, file, path) &&
            cache_has_in_snapshot(&fetch->repository, fetch->cached.commit, file))
            return true;
    }
    return false;
}

static bool is_unchanged(const struct fetch *fetch, const struct listing *earlier,
                         const struct hub_file *file) {
    const struct hub_file *was = listing_find(earlier, file->path);
    return was && was->hash[0] && strcmp(was->hash, file->hash) == 0 &&
           cache_has_in_snapshot(&fetch->repository, earlier->commit, file);
}

/* A cache without links has no hashes for names, so the hub is asked what they were. Otherwise a
 * change to the README would pass for an update, and one to a shard cost them all. True if the
 * cached copy is the latest. */
static bool reuse_unchanged_files(struct fetch *fetch) {
    if (!fetch->is_cached || !may_have_unchanged_files(fetch)) return false;
    const struct listing *latest = &fetch->latest;
    struct listing earlier = {0};
    memcpy(earlier.commit, fetch->cached.commit, sizeof earlier.commit);
    bool is_known = listing_from_hub(&earlier, &fetch->client, &(struct trouble){0}) == DONE;
    bool is_same = is_known;
    for (size_t i = 0; is_same && i < latest->count; i++)
        is_same = is_unchanged(fetch, &earlier, &latest->files[i]);
    for (size_t i = 0; is_known && !is_same && i < latest->count; i++)
        if (is_unchanged(fetch, &earlier, &latest->files[i]))
            cache_restore_blob(&fetch->repository, earlier.commit, &latest->files[i]);
    listing_clear(&earlier);
    return is_same;
}

static bool keeps_cached(struct fetch *fetch, double missing) {
    if (!fetch->is_cached || fetch->updates || missing <= largest_unasked_update) return false;
    console_note("Using the cached copy of %s. The hub has a newer upload, %s: add --update to "
                 "download its %s.",
                 model_name(fetch, &fetch->cached), model_name(fetch, &fetch->latest),
                 format_size(missing).text);
    return true;
}

static enum outcome use_latest(struct fetch *fetch) {
    bool is_complete = true;
    if (fetch->latest.is_checkpoint) TRY(follow_index(fetch, &is_complete));
    if (fetch->is_cached && cache_has_other_weights(fetch))
        fetch->is_cached = fetch->client.is_hurried = false;
    if (reuse_unchanged_files(fetch)) return DONE;
    double missing = cache_bytes_missing(&fetch->repository, &fetch->latest);
    if (keeps_cached(fetch, missing)) return DONE;
    bool is_large = missing >= WORTH_A_PREVIEW_BYTES;
    /* However small, an update must not put a model that is refused in the place of one that runs.
     */
    bool needs_preview = is_large || !is_complete || (fetch->is_cached && missing > 0);
    fetch->is_previewed = fetch->header && (is_large || (needs_preview && fetch->wish.drafts_for));
    TRY(fetch->is_previewed ? preview_open(&fetch->client, &fetch->latest, fetch->header)
                            : download_latest(fetch, missing, needs_preview));
    fetch->chosen = &fetch->latest;
    return DONE;
}

/* ---- Which copy runs ---- */

static enum outcome fall_back(const struct fetch *fetch, const char *cause) {
    console_complain("warning: using the cached copy of %s: %s.", model_name(fetch, &fetch->cached),
                     cause);
    return DONE;
}

static enum outcome do_without_hub(const struct fetch *fetch, const struct trouble *trouble) {
    const char *name = fetch->repository.name;
    if (fetch->is_cached)
        return fetch->repository.offline ? DONE : fall_back(fetch, trouble->cause);
    if (fetch->cached.count == 0 || fetch->cached.is_checkpoint)
        return failed("cannot get %s%s: %s. %s", fetch->cached.count ? "the rest of " : "", name,
                      trouble->cause, trouble->advice);
    console_complain("only the cached files of %s are at hand: %s. %s", name, trouble->cause,
                     trouble->advice);
    return choice_explain(&fetch->cached, name, &fetch->wish);
}

static enum outcome obtain(struct fetch *fetch) {
    const struct repository *repository = &fetch->repository;
    fetch->chosen = &fetch->cached;
    fetch->is_cached = cache_choose(&fetch->cached, repository, &fetch->wish);
    fetch->client = (struct client){.repository = repository,
                                    .is_hurried = fetch->is_cached && !fetch->updates};
    struct trouble trouble = {.advice = "Unset it to download."};
    if (repository->offline) {
        snprintf(trouble.cause, sizeof trouble.cause, "%s is set", repository->offline);
        return do_without_hub(fetch, &trouble);
    }
    enum outcome outcome = listing_from_hub(&fetch->latest, &fetch->client, &trouble);
    if (outcome != DONE) return outcome == FAILED ? do_without_hub(fetch, &trouble) : outcome;
    if (!listing_copy(&fetch->listed, &fetch->latest)) return out_of_memory();
    if (!choice_make(&fetch->latest, &fetch->wish))
        return fetch->is_cached
                   ? fall_back(fetch, "the repository now has no such model, or more than one")
                   : choice_explain(&fetch->latest, repository->name, &fetch->wish);
    outcome = use_latest(fetch);
    if (outcome != FAILED || !fetch->is_cached) return outcome;
    /* A model that has refused a drafter can take no other. */
    if (fetch->is_previewed && fetch->wish.drafts_for) return outcome;
    fetch->is_previewed = false;
    return fall_back(fetch, "the update failed");
}

static void find_drafter(struct fetch *fetch, struct hub_model *found) {
    struct listing *heads = &fetch->listed;
    struct wish wish = {.drafts_for = model_name(fetch, fetch->chosen), .shares_repository = true};
    if (!choice_make(heads, &wish) ||
        path_format(found->drafter, "%s:%s", fetch->repository.name, heads->files[0].path) != DONE)
        return;
    for (size_t i = 0; i < heads->count; i++) found->drafter_bytes += (double)heads->files[i].size;
}

static enum outcome open_whole(const char *path, ds4p_model **model) {
    ds4p_error error;
    return outcome_of(*model ? ds4p_model_add_drafter(*model, path, &error)
                             : ds4p_model_open_header(path, model, &error),
                      &error);
}

static bool lies_in(const char *path, const char *folder) {
    return path && strncmp(path, folder, strlen(folder)) == 0 && path[strlen(folder)] == '/';
}

static enum outcome fetch_model(const struct hub_request *request, struct hub_model *found,
                                ds4p_model **header) {
    const char *name = request->name;
    size_t length = strcspn(name, ":");
    struct fetch fetch = {
        .wish = {.quant = name[length] && name[length + 1] ? name + length + 1 : NULL,
                 .drafts_for = request->drafts_for},
        .updates = request->updates,
        .header = header};
    *found = (struct hub_model){0};
    TRY(repository_locate(&fetch.repository, name, length));
    fetch.wish.shares_repository = lies_in(request->drafts_for, fetch.repository.folder);
    enum outcome outcome = obtain(&fetch);
    const struct listing *chosen = fetch.chosen;
    if (outcome == DONE)
        outcome =
            cache_name_in_snapshot(&fetch.repository, chosen->commit, chosen->files, found->path);
    if (outcome == DONE && chosen->is_checkpoint) *strrchr(found->path, '/') = '\0';
    if (outcome == DONE) find_drafter(&fetch, found);
    if (outcome == DONE && header && !fetch.is_previewed) outcome = open_whole(found->path, header);
    listing_clear(&fetch.listed);
    listing_clear(&fetch.latest);
    listing_clear(&fetch.cached);
    return outcome;
}

enum outcome hub_fetch(const struct hub_request *request, struct hub_model *found) {
    return fetch_model(request, found, NULL);
}

enum outcome hub_open_header(const struct hub_request *request, struct hub_model *found,
                             ds4p_model **model) {
    return fetch_model(request, found, model);
}
