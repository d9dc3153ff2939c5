/* Where the model comes from, -m or -hf, and its chat format if not from there. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/cli/options.h"
#include "tools/io/files.h"

struct model_source {
    const char *path, *repository, *file, *drafter, *drafter_repository;
    const char *chat_format, *template_file;
    bool updates;
};

extern const struct option_spec model_source_options[];

enum outcome model_source_check(const struct model_source *source);

/* These download the model first if need be. Close it even after a failure. If it `drafts` and has
 * no drafter, one that its repository has is offered in a note. */
enum outcome model_source_open(const struct model_source *source, bool drafts, ds4p_model **model);
enum outcome model_source_open_tokenizer(const struct model_source *source,
                                         ds4p_tokenizer **tokenizer);

/* As ds4p_model_open_header(), so that no more is fetched of a large model or drafter. */
enum outcome model_source_open_header(const struct model_source *source, bool drafts,
                                      ds4p_model **model);
