#include "runtime/file/checkpoint.h"

#include "runtime/file/checkpoint/reader.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The folder's name, or in the hub's cache the NAME of models--OWNER--NAME/snapshots/COMMIT. */
static void name_model(struct reader *reader) {
    char path[PATH_MAX];
    if (!realpath(reader->file->folder, path)) return;
    char *cached = strstr(path, "/models--"), *end = cached ? strstr(cached, "/snapshots/") : NULL;
    if (end) *end = '\0';
    const char *name = strrchr(path, '/') + 1;
    for (const char *dashes; end && (dashes = strstr(name, "--"));) name = dashes + 2;
    set_key(reader, "general.name", json_string(gguf_printable(name).text));
}

/* The settings come first: they alone can tell that most models are not supported. */
static ds4p_status read_all(struct reader *reader, const json_t *config) {
    if (!config)
        return fail(reader->error, DS4P_BAD_FILE,
                    "%s is a directory without a config.json. Name a .gguf file, or the folder of "
                    "a Hugging Face checkpoint.",
                    reader->file->folder);
    TRY(read_settings(reader, config));
    TRY(read_safetensors(reader));
    TRY(name_tensors(reader));
    TRY(read_tokens(reader));
    name_model(reader);
    return store_keys(reader);
}

ds4p_status checkpoint_load(struct model_file *file, const char *folder, ds4p_error *error) {
    if (!(file->folder = strdup(folder))) return fail_out_of_memory(error);
    file->qk_as_trained = file->value_heads_grouped = true;
    struct reader reader = {.file = file, .error = error, .keys = json_object()};
    json_t *config;
    ds4p_status status = read_object(&reader, "config.json", &config);
    if (status == DS4P_OK) status = read_all(&reader, config);
    for (size_t i = 0; i < reader.stored_count; i++) free(reader.stored[i].name);
    free(reader.stored);
    json_decref(reader.keys);
    json_decref(config);
    return status;
}
