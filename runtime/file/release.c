#include "runtime/file/release.h"

#include "platform/paths.h"

#include <ctype.h>
#include <string.h>

/* As a word of its own: a file may be named after its hash. */
static bool mentions(const char *text, const char *release) {
    for (const char *at = text; at && (at = strstr(at, release)); at++)
        if ((at == text || !isxdigit((unsigned char)at[-1])) &&
            !isalnum((unsigned char)at[strlen(release)]))
            return true;
    return false;
}

bool file_names_release(const struct model_file *file, const char *release) {
    static const char *const keys[] = {"general.name",
                                       "general.version",
                                       "general.basename",
                                       "general.finetune",
                                       "general.base_model.0.name",
                                       "general.base_model.0.version",
                                       "general.base_model.0.repo_url"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (mentions(gguf_string(model_file_value(file, keys[i]), 0, NULL), release)) return true;
    return mentions(path_last_part(model_file_path(file)), release);
}
