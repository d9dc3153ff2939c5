/* Brings one file of a repository into the cache's blobs. */
#pragma once

#include "tools/hub/listing.h"

/* How many of the file's bytes are not on the disk yet. */
uint64_t download_bytes_left(const struct repository *repository, const struct hub_file *file);

/* What to ask the hub for, as in struct http_request. */
enum outcome download_target(const struct repository *repository, const char *commit,
                             const struct hub_file *file, char target[PATH_MAX]);

/* Resumes an earlier attempt, waits for another program's, and checks the hash. `task` titles the
 * progress bar. */
enum outcome download_blob(const struct repository *repository, const char *commit,
                           const struct hub_file *file, const char *task);
