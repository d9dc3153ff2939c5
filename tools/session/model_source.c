#include "tools/session/model_source.h"

#include "tools/hub/hub.h"

#define FIELD(name) .offset = offsetof(struct model_source, name)

// clang-format off
const struct option_spec model_source_options[] = {
    {{"-m", "--model"}, "PATH", OPTION_TEXT, FIELD(path),
     .help = "a GGUF file, any shard of one, or a safetensors checkpoint's folder"},
    {{"-hf", "--hf-repo"}, "REPO[:QUANT]", OPTION_TEXT, FIELD(repository),
     .help = "a model on Hugging Face, downloaded once; QUANT is a word like Q4_K_M, or a file name"},
    OPTIONS_END,
};
// clang-format on

enum outcome model_source_check(const struct model_source *source) {
    if (!source->path == !source->repository)
        return misused("name one model: -m PATH or -hf REPO[:QUANT].");
    return DONE;
}

enum outcome model_source_resolve(const struct model_source *source, char path[PATH_MAX]) {
    if (source->repository) return hub_fetch(source->repository, path);
    return path_format(path, "%s", source->path);
}
