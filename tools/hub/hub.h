/* Models from Hugging Face. A model that is whole in the cache runs whatever the hub does.
 *
 *     hub          which copy runs: the hub's latest, or the cached one
 *     listing      a commit's files          choice     which of them are the model
 *     preview      its headers, first        download   a file, resumed and verified
 *     remote_file  a file's bytes            cache      the layout on the disk
 *     patience     pauses between attempts   http       one request
 *     repository   the name, and the environment
 *     head_names   which files are draft heads, and for which model */
#pragma once

#include "ds4pager/engine.h"
#include "tools/io/files.h"

struct hub_request {
    const char *name;       /* REPO[:QUANT] */
    bool updates;           /* without it, a large update of a cached model is only offered */
    const char *drafts_for; /* the path of a model, if its drafter is wanted; or NULL */
};

struct hub_model {
    char path[PATH_MAX];    /* of its first shard */
    char drafter[PATH_MAX]; /* REPO:FILE of a draft head that the hub lists for it; or empty */
    double drafter_bytes;
};

/* Downloads what the cache lacks. */
enum outcome hub_fetch(const struct hub_request *request, struct hub_model *found);

/* Opens the same model for planning, and fetches no more of a large one than its headers. A drafter
 * is added to `*model`, which is otherwise NULL. */
enum outcome hub_open_header(const struct hub_request *request, struct hub_model *found,
                             ds4p_model **model);
