#include "runtime/sequence/archived_history.h"

#include "base/bounds.h"
#include "base/error.h"

#include <string.h>

static struct state_part part_at(const struct manifest *manifest, uint32_t index) {
    if (index < manifest->page_count) return page_part(index, manifest->length);
    return (struct state_part){.is_rolling = true, .end = manifest->parts[index].end};
}

/* ---- Archiving ---- */

struct archiving {
    struct prompt_cache *cache;
    struct history *history;
    ds4p_sequence *sequence;
    struct manifest *manifest;
};

/* The host's copy of the manifest's part, or NULL. */
static struct saved_state *copy_on_host(const struct archiving *archiving, uint32_t index) {
    const struct history *history = archiving->history;
    uint32_t pages = archiving->manifest->page_count;
    if (index < pages) return history->pages[index];
    return index - pages < history->snapshot_count ? history->snapshots[index - pages] : NULL;
}

static struct saved_state *give_part(void *user, uint32_t index) {
    const struct archiving *archiving = user;
    struct saved_state *saved = saved_state_share(copy_on_host(archiving, index));
    if (saved) return saved;
    const struct context_pool *pool = archiving->cache->pool;
    struct state_part part = part_at(archiving->manifest, index);
    struct device_state state = context_pool_state(pool, archiving->sequence);
    saved = saved_state_create(part, archiving->manifest->parts[index].id,
                               state_part_bytes(pool->layout, part), (struct charge){0});
    if (saved && state_copy(&state, part, COPY_TO_HOST, saved->packed, NULL) == DS4P_OK)
        return saved;
    saved_state_release(saved);
    return NULL;
}

static void list_parts(const struct archiving *archiving, size_t *sizes) {
    struct manifest *manifest = archiving->manifest;
    for (uint32_t i = 0; i < manifest_parts(manifest); i++) {
        const struct saved_state *saved = copy_on_host(archiving, i);
        manifest->parts[i].end = saved ? saved->part.end : manifest->length;
        struct state_part part = part_at(manifest, i);
        uint64_t id = saved ? saved->id
                            : history_id_for(archiving->history, part, &archiving->cache->last_id);
        manifest->parts[i] = (struct listed_part){id, part.end, part.is_rolling};
        sizes[i] = state_part_bytes(archiving->cache->pool->layout, part);
    }
}

bool history_is_unarchived(struct prompt_cache *cache, struct history *history) {
    struct archive *archive = &cache->archive;
    if (!archive->options.folder || history->is_private || history->settled == 0 ||
        history->archived_epoch == archive_epoch(archive))
        return false;
    archive_review(archive);
    /* Some write has failed since this was queued, but perhaps another's. */
    for (size_t i = 0; history->archived_epoch && i < archive->conversations.count; i++)
        if (archived_common_prefix(&archive->conversations.items[i], history->tokens,
                                   history->length) == history->length)
            return false;
    return true;
}

void history_archive(struct prompt_cache *cache, struct history *history, ds4p_sequence *sequence) {
    if (!history_is_unarchived(cache, history)) return;
    history->archived_epoch = archive_epoch(&cache->archive);
    const struct saved_state *last = history_snapshot_before(history, history->length);
    bool adds_snapshot =
        sequence && cache->rolling_bytes && (!last || last->part.end < history->length);
    struct manifest *manifest = manifest_create(history->length, pages_for(history->length),
                                                history->snapshot_count + adds_snapshot);
    size_t *sizes = manifest ? calloc(manifest_parts(manifest), sizeof *sizes) : NULL;
    if (!sizes) {
        free(manifest);
        return;
    }
    manifest->settled = history->settled;
    memcpy(manifest_tokens(manifest), history->tokens, history->length * sizeof *history->tokens);
    struct archiving archiving = {cache, history, sequence, manifest};
    list_parts(&archiving, sizes);
    archive_add(&cache->archive, ++cache->last_id, manifest, sizes, give_part, &archiving);
    free(sizes);
}

/* ---- Loading ---- */

uint32_t archived_reachable(const struct prompt_cache *cache, const struct archived *archived,
                            uint32_t position) {
    const struct manifest *manifest = archived->manifest;
    if (manifest->page_count != pages_for(manifest->length)) return 0;
    if (!cache->rolling_bytes) return position;
    uint32_t reached = 0;
    for (uint32_t i = manifest->page_count; i < manifest_parts(manifest); i++)
        if (manifest->parts[i].end <= position) reached = larger(reached, manifest->parts[i].end);
    return reached;
}

uint32_t archived_same_pages(const struct archived *archived, const struct history *history) {
    uint32_t same = 0, most = smaller(archived->manifest->length, history->length) / PAGE_TOKENS;
    while (same < most && archived->manifest->parts[same].id == history->page_ids[same]) same++;
    return same;
}

struct loading {
    struct prompt_cache *cache;
    ds4p_sequence *sequence;
    const struct archived *archived; /* NULL once a file has failed */
};

/* `saved` is a new reference, or NULL if the file failed. */
static ds4p_status read_part(struct loading *loading, uint32_t index, size_t *account,
                             struct saved_state **saved, ds4p_error *error) {
    const struct manifest *manifest = loading->archived->manifest;
    struct state_part part = part_at(manifest, index);
    const struct state_layout *layout = loading->cache->pool->layout;
    *saved = saved_state_create(part, manifest->parts[index].id, state_part_bytes(layout, part),
                                (struct charge){account, state_part_charge(layout, part)});
    if (!*saved) return fail_out_of_memory(error);
    if (archive_read(&loading->cache->archive, loading->archived, *saved)) return DS4P_OK;
    saved_state_release(*saved);
    *saved = NULL;
    loading->archived = NULL;
    return DS4P_OK;
}

static ds4p_status load_part(struct loading *loading, uint32_t index, ds4p_error *error) {
    struct saved_state *saved;
    TRY(read_part(loading, index, NULL, &saved, error));
    struct device_state state = context_pool_state(loading->cache->pool, loading->sequence);
    ds4p_status status =
        saved ? state_copy(&state, saved->part, COPY_TO_DEVICE, saved->packed, error) : DS4P_OK;
    saved_state_release(saved);
    return status;
}

static ds4p_status load_pages(struct loading *loading, uint32_t length, ds4p_error *error) {
    struct history *live = &loading->sequence->live;
    uint32_t same = smaller(archived_same_pages(loading->archived, live), length / PAGE_TOKENS);
    history_truncate(live, same * PAGE_TOKENS);
    memcpy(live->tokens, manifest_tokens(loading->archived->manifest),
           length * sizeof *live->tokens);
    for (uint32_t i = same; i < pages_for(length); i++) {
        TRY(load_part(loading, i, error));
        if (!loading->archived) break;
        live->length = page_part(i, length).end;
        if (i < length / PAGE_TOKENS) live->page_ids[i] = loading->archived->manifest->parts[i].id;
    }
    return DS4P_OK;
}

/* The earlier ones go to the host, as far as there is room, since the next save would lose them. */
static ds4p_status load_snapshots(struct loading *loading, ds4p_error *error) {
    struct prompt_cache *cache = loading->cache;
    struct history *live = &loading->sequence->live;
    const struct manifest *manifest = loading->archived->manifest;
    for (uint32_t i = manifest->page_count; loading->archived && i < manifest_parts(manifest);
         i++) {
        uint32_t end = manifest->parts[i].end, count = live->snapshot_count;
        if (end == live->length) return load_part(loading, i, error);
        if (end > live->length || (count > 0 && live->snapshots[count - 1]->part.end >= end))
            continue;
        while (!history_has_room_for_snapshot(live, cache->rolling_bytes, cache->budget))
            history_thin_snapshots(live);
        if (cache->bytes + cache->rolling_bytes > cache->budget) continue;
        struct saved_state *saved;
        TRY(read_part(loading, i, &cache->bytes, &saved, error));
        if (saved) live->snapshots[live->snapshot_count++] = saved;
    }
    return DS4P_OK;
}

ds4p_status history_load(struct prompt_cache *cache, ds4p_sequence *sequence,
                         const struct archived *archived, uint32_t length, ds4p_error *error) {
    struct loading loading = {cache, sequence, archived};
    TRY(load_pages(&loading, length, error));
    if (loading.archived && cache->rolling_bytes) TRY(load_snapshots(&loading, error));
    if (!loading.archived) prompt_cache_recover(cache, sequence);
    return DS4P_OK;
}
