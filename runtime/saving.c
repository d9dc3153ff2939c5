/* Gives an engine its archive, and saves its conversations there. */
#include "platform/process.h"
#include "runtime/engine.h"
#include "runtime/sequence/archived_history.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <xxhash.h>

/* ---- What state is tied to ---- */

static void mix_bytes(uint64_t *hash, const void *bytes, size_t length) {
    *hash = XXH3_64bits_withSeed(bytes, length, *hash);
}

static void mix_number(uint64_t *hash, uint64_t number) {
    mix_bytes(hash, &number, sizeof number);
}

static void mix_text(uint64_t *hash, const char *text) {
    mix_bytes(hash, text, strlen(text) + 1);
}

/* Hashing the weights would take minutes. No write leaves a file's change time as it was. */
static void mix_weights(uint64_t *hash, const struct model_file *model_file) {
    for (uint32_t i = 0; i < model_file->file_count; i++) {
        const struct stat *file = &model_file->files[i].opened;
        uint64_t facts[] = {file->st_ino,          file->st_size,        file->st_mtim.tv_sec,
                            file->st_mtim.tv_nsec, file->st_ctim.tv_sec, file->st_ctim.tv_nsec};
        mix_bytes(hash, facts, sizeof facts);
    }
}

static void mix_code(void *hash, const void *bytes, size_t length) {
    mix_bytes(hash, bytes, length);
}

static void mix_arithmetic(uint64_t *hash, const ds4p_engine *engine) {
    const struct device *device = engine->device;
    mix_text(hash, DS4P_VERSION);
    process_identify_code((uintptr_t)mix_code, mix_code, hash);
    process_identify_code((uintptr_t)device->backend->launch, mix_code, hash);
    mix_number(hash, device->info.kind);
    /* Every instruction set gives the same bits. */
    if (device->info.kind != DEVICE_CPU) mix_text(hash, device->info.architecture);
    mix_number(hash, device->portable_tiles);
    mix_number(hash, engine->options.no_rounding);
}

static uint64_t identity_of(const ds4p_engine *engine) {
    uint64_t hash = 0;
    mix_weights(&hash, engine->model->file);
    mix_arithmetic(&hash, engine);
    const struct state_layout *layout = engine->pool.layout;
    for (uint32_t i = 0; i < layout->region_count; i++) {
        mix_number(&hash, layout->regions[i].bytes);
        mix_number(&hash, layout->regions[i].tokens_per_row);
    }
    return hash;
}

ds4p_status ds4p_engine_open_archive(ds4p_engine *engine, const ds4p_archive_options *options,
                                     ds4p_error *error) {
    struct prompt_cache *cache = &engine->cache;
    ds4p_archive_options ours;
    TRY(struct_import(&ours, sizeof ours, options, error));
    if (cache->archive.options.folder || cache->prompts > 0)
        return fail(error, DS4P_INVALID, "an engine takes one archive, before its first prompt.");
    if (getrandom(&cache->last_id, sizeof cache->last_id, 0) < 0)
        return fail(error, DS4P_IO, "cannot draw random names: %s.", strerror(errno));
    ds4p_status status = archive_open(&cache->archive, &ours, identity_of(engine), error);
    if (status != DS4P_OK) archive_close(&cache->archive);
    return status;
}

/* ---- Saving ---- */

struct unarchived {
    struct history *history;
    ds4p_sequence *sequence;
};

static void consider(struct unarchived *oldest, struct unarchived other, uint64_t after) {
    uint64_t used = other.history->last_used;
    if (used > after && (!oldest->history || used < oldest->history->last_used)) *oldest = other;
}

/* Each prompt is the last use of one history at most, but for a copy of its sequence. */
static struct unarchived next_used_after(ds4p_engine *engine, uint64_t after) {
    struct unarchived oldest = {0};
    ds4p_sequence *sequence;
    TAILQ_FOREACH(sequence, &engine->pool.sequences, link) {
        if (sequence->live.length > 0)
            consider(&oldest, (struct unarchived){&sequence->live, sequence}, after);
    }
    for (uint32_t i = 0; i < engine->cache.held_count; i++)
        consider(&oldest, (struct unarchived){&engine->cache.held[i], NULL}, after);
    return oldest;
}

/* The newest go last, so that they stay if the archive is small. */
ds4p_status ds4p_engine_save(ds4p_engine *engine, ds4p_error *error) {
    struct unarchived next;
    for (uint64_t after = 0; (next = next_used_after(engine, after)).history;
         after = next.history->last_used) {
        if (!history_is_unarchived(&engine->cache, next.history)) continue;
        if (next.sequence && engine->counters.is_asleep) continue;
        if (next.sequence) TRY(engine_bring_back(next.sequence, error));
        history_archive(&engine->cache, next.history, next.sequence);
    }
    return DS4P_OK;
}
