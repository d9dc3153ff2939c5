#include "tools/model_source.h"

#define FIELD(name) .offset = offsetof(struct model_source, name)

// clang-format off
const struct option_spec model_source_options[] = {
    {{"-m", "--model"}, "PATH", OPTION_TEXT, FIELD(path),
     .help = "a GGUF file, or any shard of one"},
    OPTIONS_END,
};
// clang-format on

enum outcome model_source_check(const struct model_source *source) {
    if (!source->path) return misused("name a model with -m PATH.");
    return DONE;
}

enum outcome model_source_resolve(const struct model_source *source, char path[PATH_MAX]) {
    return path_format(path, "%s", source->path);
}
