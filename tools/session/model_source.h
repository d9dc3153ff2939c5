/* Where the model comes from: -m or -hf. */
#pragma once

#include "tools/cli/options.h"
#include "tools/io/files.h"

struct model_source {
    const char *path, *repository;
};

extern const struct option_spec model_source_options[];

enum outcome model_source_check(const struct model_source *source);

/* The file to open, downloaded first if need be. */
enum outcome model_source_resolve(const struct model_source *source, char path[PATH_MAX]);
