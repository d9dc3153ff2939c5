/* Gives a model the drafter that its user names, if the two belong together. */
#include "base/bounds.h"
#include "base/error.h"
#include "runtime/model.h"
#include "runtime/models/models.h"

#include <string.h>

/* A family's models differ in a few special tokens at the end. */
enum { MOST_EXTRA_TOKENS = 128 };

static ds4p_status add_head(ds4p_model *model, const struct draft_head *head, ds4p_error *error) {
    if (head->architecture != model->architecture)
        return fail(error, DS4P_UNSUPPORTED,
                    "%s is a draft head (%s) for %s models, but %s is of the architecture %s. "
                    "Choose the drafter that was made for this model.",
                    model_file_path(model->head_file), head->name, head->architecture->name,
                    model_file_path(model->file), model->architecture->name);
    TRY(model_file_attach(model->file, model->head_file, error));
    model->draft_head = head;
    return model_survey(model, error);
}

static ds4p_status compare_vocabularies(const ds4p_model *model, ds4p_error *error) {
    const ds4p_tokenizer *ours = model->tokenizer, *theirs = model->draft_model->tokenizer;
    uint32_t sizes[] = {ds4p_vocabulary_size(ours), ds4p_vocabulary_size(theirs)};
    ds4p_token same = 0;
    for (; (uint32_t)same < smaller(sizes[0], sizes[1]); same++) {
        size_t length, their_length;
        const char *text = ds4p_token_text(ours, same, &length);
        const char *their_text = ds4p_token_text(theirs, same, &their_length);
        if (length != their_length || memcmp(text, their_text, length) != 0) break;
    }
    if (larger(sizes[0], sizes[1]) - same <= smaller(MOST_EXTRA_TOKENS, same / 16)) return DS4P_OK;
    return fail(error, DS4P_UNSUPPORTED,
                "%s cannot draft for %s: their vocabularies, of %u and %u tokens, differ from "
                "token %d on. Choose a smaller model of the same family.",
                model_file_path(model->draft_model->file), model_file_path(model->file), sizes[1],
                sizes[0], same);
}

static ds4p_status add_model(ds4p_model *model, const char *path, ds4p_error *error) {
    TRY((model->file->may_be_cut ? ds4p_model_open_header
                                 : ds4p_model_open)(path, &model->draft_model, error));
    TRY(compare_vocabularies(model, error));
    model->draft_head = NULL;
    TRY(model_survey(model, error));
    const ds4p_model_info *drafter = &model->draft_model->info;
    model->info.is_whole &= drafter->is_whole;
    model->info.drafter = drafter->name;
    model->info.draft_layers = drafter->layers;
    model->info.draft_experts = drafter->total_experts;
    model->info.draft_expert_bytes = drafter->expert_bytes;
    model->info.draft_dense_bytes = drafter->dense_bytes;
    return DS4P_OK;
}

/* With a head of its own. */
static bool is_whole_model(const struct model_file *file, const struct draft_head *head) {
    return architecture_name_in(head->architecture, file) && model_file_has_block(file, 0);
}

ds4p_status ds4p_model_add_drafter(ds4p_model *model, const char *path, ds4p_error *error) {
    if (model->head_file || model->draft_model)
        return fail(error, DS4P_INVALID, "the model has been given a drafter already.");
    model->head_flaw.status = DS4P_OK;
    TRY((model->file->may_be_cut ? model_file_open_header
                                 : model_file_open)(path, &model->head_file, error));
    const struct draft_head *head = draft_head_find(model->head_file);
    if (head && !is_whole_model(model->head_file, head)) return add_head(model, head, error);
    bool is_other_head = is_only_a_head(model->head_file);
    model_file_close(model->head_file);
    model->head_file = NULL;
    if (is_other_head)
        return fail(error, DS4P_UNSUPPORTED,
                    "%s is a draft head of a kind that is not supported. Leave it out, or name a "
                    "small model with the same vocabulary.",
                    path);
    return add_model(model, path, error);
}
