/* Models from Hugging Face, kept in the cache that its own tools use:
 *
 *     models--OWNER--NAME/blobs/HASH                   the bytes, present only once verified
 *                         blobs/HASH.incomplete        a download that can be resumed
 *                         snapshots/COMMIT/PATH        a link to a blob
 *                         refs/main                    the commit last fetched
 *     .locks/models--OWNER--NAME/HASH.lock             held while that blob is written */
#pragma once

#include "ds4pager/engine.h"
#include "tools/io/files.h"

/* Downloads what the cache lacks of REPO[:QUANT], and gives the path of its first shard. */
enum outcome hub_fetch(const char *name, char path[PATH_MAX]);

/* Opens it for planning, and fetches no more of a large model than its headers. */
enum outcome hub_open_header(const char *name, ds4p_model **model);
