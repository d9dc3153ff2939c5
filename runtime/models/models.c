#include "runtime/models/models.h"

#include "base/error.h"
#include "runtime/models/dialects.h"

#include <stdio.h>
#include <string.h>

#define LIST_ARCHITECTURE(name) &name##_architecture,
static const struct architecture *const architectures[] = {ARCHITECTURES(LIST_ARCHITECTURE)};

bool is_only_a_head(const struct model_file *file) {
    bool drafts = draft_head_find(file);
    for (size_t i = 0; i < file->tensor_count; i++)
        drafts |= strstr(file->tensors[i].name, ".nextn.") != NULL;
    return drafts && !model_file_has_block(file, 0);
}

static ds4p_status refuse_head(const struct model_file *file, ds4p_error *error) {
    return fail(error, DS4P_UNSUPPORTED,
                "%s is a draft head, for speculative decoding, and not a model. Name the model's "
                "own file with -m, and this one with -md.",
                model_file_path(file));
}

ds4p_status architecture_find(const struct model_file *file,
                              const struct architecture **architecture, ds4p_error *error) {
    const char *name = gguf_string(model_file_value(file, "general.architecture"), 0, NULL);
    if (is_only_a_head(file)) return refuse_head(file, error);
    char known[256] = "";
    for (size_t i = 0; i < sizeof architectures / sizeof architectures[0]; i++) {
        *architecture = architectures[i];
        if (architecture_name_in(architectures[i], file))
            return dialect_check(file, architectures[i]->name, error);
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                 architectures[i]->name);
    }
    if (draft_head_find(file)) return refuse_head(file, error);
    return fail(error, DS4P_UNSUPPORTED,
                "%s: the architecture \"%s\" is not supported. Choose a model that is one of: %s.",
                model_file_path(file), gguf_printable(name ? name : "").text, known);
}

#define LIST_DRAFT_HEAD(name) &name##_head,
static const struct draft_head *const draft_heads[] = {DRAFT_HEADS(LIST_DRAFT_HEAD) NULL};

const struct draft_head *draft_head_find(const struct model_file *file) {
    const struct draft_head *const *head = draft_heads;
    while (*head && !(*head)->is_in(file)) head++;
    return *head;
}

bool architecture_takes_head(const struct architecture *architecture) {
    const struct draft_head *const *head = draft_heads;
    while (*head && (*head)->architecture != architecture) head++;
    return *head;
}
