/* Models from Hugging Face. A model that is whole in the cache runs whatever the hub does.
 *
 *     hub          which copy runs: the hub's latest, or the cached one
 *     listing      a commit's files          choice     which of them are the model
 *     preview      its headers, first        download   a file, resumed and verified
 *     remote_file  a file's bytes            cache      the layout on the disk
 *     patience     pauses between attempts   http       one request
 *     repository   the name, and the environment */
#pragma once

#include "ds4pager/engine.h"
#include "tools/io/files.h"

/* Downloads what the cache lacks of REPO[:QUANT], and gives the path of its first shard. A large
 * update of a cached model is only offered, unless `updates`. */
enum outcome hub_fetch(const char *name, bool updates, char path[PATH_MAX]);

/* Opens the same model for planning, and fetches no more of a large one than its headers. */
enum outcome hub_open_header(const char *name, bool updates, ds4p_model **model);
