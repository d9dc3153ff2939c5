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

static void forget_stored(struct reader *reader) {
    while (reader->stored_count > 0) free(reader->stored[--reader->stored_count].name);
}

/* A checkpoint runs without a head that is missing, cut short or in a form that we cannot read. */
static void add_head(struct reader *reader) {
    struct model_file *file = reader->file;
    uint32_t files = file->file_count;
    size_t tensors = file->tensor_count;
    ds4p_error *error = reader->error, ignored;
    forget_stored(reader);
    reader->reads_head = true;
    reader->error = &ignored;
    if (read_safetensors(reader) == DS4P_OK && name_head(reader) == DS4P_OK) {
        set_key(reader, "qwen35moe.block_count", json_integer(reader->layers + 1));
        set_key(reader, "qwen35moe.nextn_predict_layers", json_integer(1));
    } else {
        model_file_keep_first(file, files, tensors);
    }
    reader->error = error;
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
    if (member_is(reader->keys, "general.architecture", "qwen35moe")) add_head(reader);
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
    forget_stored(&reader);
    free(reader.stored);
    json_decref(reader.keys);
    json_decref(config);
    return status;
}
