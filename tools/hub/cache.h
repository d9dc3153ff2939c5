/* The cache that the hub's own tools use:
 *
 *     models--OWNER--NAME/blobs/HASH                   the bytes, present only once verified
 *                         blobs/HASH.incomplete        a download that can be resumed
 *                         snapshots/COMMIT/PATH        a link to a blob; without links, the bytes
 *                         refs/main                    the commit last fetched
 *     blobs/XE/XET_HASH                                bytes that repositories share; we only read
 *     .locks/models--OWNER--NAME/HASH.lock             held while that blob is written */
#pragma once

#include "tools/hub/choice.h"

/* Finds a whole model that is wished for, in the latest snapshot that has one. If there is none,
 * `listing` is left with the files to explain that by. */
bool cache_choose(struct listing *listing, const struct repository *repository,
                  const struct wish *wish);

enum outcome cache_name_in_snapshot(const struct repository *repository, const char *commit,
                                    const struct hub_file *file, char path[PATH_MAX]);
enum outcome cache_name_blob(const struct repository *repository, const struct hub_file *file,
                             char blob[PATH_MAX], char partial[PATH_MAX]);

bool cache_has_in_snapshot(const struct repository *repository, const char *commit,
                           const struct hub_file *file);
/* A whole copy, wherever in the cache it lies. */
bool cache_find(const struct repository *repository, const char *commit,
                const struct hub_file *file, char path[PATH_MAX]);
/* How many of the files' bytes are not on the disk yet. */
double cache_bytes_missing(const struct repository *repository, const struct listing *listing);

/* Gives a file that was moved into a snapshot its blob again, if the disk has hard links. */
void cache_restore_blob(const struct repository *repository, const char *commit,
                        const struct hub_file *file);

/* The next two need the file's lock. */

/* Whether the repository has the blob, or could take it from the shared store. */
bool cache_take_blob(const struct repository *repository, const struct hub_file *file);
/* `is_new` says that no other snapshot can be using the blob. */
enum outcome cache_enter_snapshot(const struct repository *repository, const char *commit,
                                  const struct hub_file *file, bool is_new);

/* A failure only warns, since the snapshot is whole without it. */
void cache_move_ref(const struct repository *repository, const char *commit);

/* Fails, and says so, unless the cache's disk has that much free. */
enum outcome cache_check_room(const struct repository *repository, double bytes);
