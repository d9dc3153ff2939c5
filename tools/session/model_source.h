/* Where the model comes from, -m or -hf, and its chat format if not from there. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/cli/options.h"
#include "tools/io/files.h"

struct model_source {
    const char *path, *repository;
    const char *chat_format, *template_file;
};

extern const struct option_spec model_source_options[];

enum outcome model_source_check(const struct model_source *source);

/* These download the model first if need be. Close it even after a failure. */
enum outcome model_source_open(const struct model_source *source, ds4p_model **model);
enum outcome model_source_open_tokenizer(const struct model_source *source,
                                         ds4p_tokenizer **tokenizer);
