/* Takes the input as the JSON files of a checkpoint, with a NUL after each, and then the header of
 * its one shard, whose weights are zero. */
#include "ds4pager/engine.h"
#include "tests/fuzz/input.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SHARD_BYTES = 8 << 20, FILES = 5 };

static const char *const NAMES[FILES] = {"config.json", "tokenizer.json", "tokenizer_config.json",
                                         "generation_config.json", "model.safetensors"};
static char path[] = "/tmp/ds4-pager-fuzz-XXXXXX";
static int folder = -1;

static void remove_folder(void) {
    for (int i = 0; i < FILES; i++) unlinkat(folder, NAMES[i], 0);
    rmdir(path);
}

static void write_file(const char *name, const char *text, uint64_t length, bool is_shard) {
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file < 0 || (is_shard && write(file, &length, sizeof length) != sizeof length) ||
        write(file, text, length) != (ssize_t)length ||
        (is_shard && ftruncate(file, SHARD_BYTES) != 0))
        abort();
    close(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (folder < 0 && (!mkdtemp(path) || (folder = open(path, O_DIRECTORY | O_CLOEXEC)) < 0 ||
                       atexit(remove_folder) != 0))
        abort();
    const char *text = (const char *)data, *end = text + size;
    for (int i = 0; i < FILES; i++) {
        size_t length = strnlen(text, end - text);
        write_file(NAMES[i], text, length, i == FILES - 1);
        text += length + (text + length < end);
    }
    ds4p_model *model;
    if (ds4p_model_open(path, &model, NULL) == DS4P_OK) ds4p_model_close(model);
    return 0;
}
