/* Where the model comes from, -m or -hf, and its chat format if not from there. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/cli/options.h"
#include "tools/io/files.h"

struct model_source {
    const char *path, *repository, *file, *drafter;
    const char *chat_format, *template_file;
    bool updates;
};

extern const struct option_spec model_source_options[];

enum outcome model_source_check(const struct model_source *source);

/* REPO[:QUANT], as -hf and -hff say together. */
enum outcome model_source_hub_name(const struct model_source *source, char name[PATH_MAX]);

/* These download the model first if need be. Close it even after a failure. */
enum outcome model_source_open(const struct model_source *source, ds4p_model **model);
enum outcome model_source_open_tokenizer(const struct model_source *source,
                                         ds4p_tokenizer **tokenizer);

/* For a model that was opened otherwise. */
enum outcome model_source_add_drafter(const struct model_source *source, ds4p_model *model);
