#include "tools/session/model_source.h"

#include "base/units.h"
#include "tools/hub/hub.h"
#include "tools/io/text_file.h"

#include <stdlib.h>
#include <string.h>

#define FIELD(name) .offset = offsetof(struct model_source, name)

// clang-format off
const struct option_spec model_source_options[] = {
    {{"-m", "--model"}, "PATH", OPTION_TEXT, FIELD(path),
     .help = "a GGUF file, any shard of one, or a safetensors checkpoint's folder"},
    {{"-hf", "--hf-repo"}, "REPO[:QUANT]", OPTION_TEXT, FIELD(repository),
     .help = "a model on Hugging Face, downloaded once; QUANT is a word like Q4_K_M, or a file name"},
    {{"-hff", "--hf-file"}, "FILE", OPTION_TEXT, FIELD(file), .help = "that file name, in place of QUANT"},
    {{"-md", "--model-draft", "--spec-draft-model"}, "PATH", OPTION_TEXT, FIELD(drafter),
     .help = "a draft head that was made for the model, or a smaller model with its vocabulary"},
    {{"-hfd", "--hf-repo-draft", "--spec-draft-hf"}, "REPO[:QUANT]", OPTION_TEXT,
     FIELD(drafter_repository), .help = "such a drafter on Hugging Face, downloaded once"},
    {{"--update"}, NULL, OPTION_FLAG, FIELD(updates),
     .help = "download a newer upload of a cached model even if it takes more than 8 GiB"},
    {{"--chat-template", "--chat-format"}, "FORMAT", OPTION_TEXT, FIELD(chat_format),
     .help = "a built-in chat format, such as chatml; default: the one that the model's template "
             "matches"},
    {{"--chat-template-file"}, "FILE", OPTION_TEXT, FIELD(template_file),
     .help = "the built-in chat format that this Jinja template matches; it is not run"},
    OPTIONS_END,
};
// clang-format on

enum outcome model_source_check(const struct model_source *source) {
    if (!source->path == !source->repository)
        return misused("name one model: -m PATH or -hf REPO[:QUANT].");
    if (source->file && !source->repository)
        return misused("--hf-file names a file on Hugging Face. Write -hf REPO in place of -m, or "
                       "leave --hf-file out.");
    if (source->drafter && source->drafter_repository)
        return misused("name one drafter: -md PATH or -hfd REPO[:QUANT].");
    if (source->updates && !source->repository && !source->drafter_repository)
        return misused("--update is for a model on Hugging Face. Write -hf REPO in place of -m, or "
                       "leave --update out.");
    if (source->chat_format && source->template_file)
        return misused("--chat-template and --chat-template-file both choose the chat format. Give "
                       "one.");
    return DONE;
}

/* With `header`, it is opened there too. */
static enum outcome resolve(const struct model_source *source, struct hub_model *found,
                            ds4p_model **header) {
    const char *repository = source->repository;
    if (!repository) {
        *found = (struct hub_model){0};
        TRY(path_format(found->path, "%s", source->path));
        ds4p_error error;
        return header ? outcome_of(ds4p_model_open_header(found->path, header, &error), &error)
                      : DONE;
    }
    char name[PATH_MAX];
    struct hub_request request = {.name = source->file ? name : repository,
                                  .updates = source->updates};
    if (source->file)
        TRY(path_format(name, "%.*s:%s", (int)strcspn(repository, ":"), repository, source->file));
    return header ? hub_open_header(&request, found, header) : hub_fetch(&request, found);
}

static enum outcome add_drafter(const struct model_source *source, const char *model_path,
                                bool only_header, ds4p_model *model) {
    struct hub_model fetched;
    struct hub_request request = {source->drafter_repository, source->updates, model_path};
    if (request.name && only_header) return hub_open_header(&request, &fetched, &model);
    if (request.name) TRY(hub_fetch(&request, &fetched));
    const char *path = request.name ? fetched.path : source->drafter;
    ds4p_error error;
    return path ? outcome_of(ds4p_model_add_drafter(model, path, &error), &error) : DONE;
}

static void offer_drafter(const struct hub_model *found, const ds4p_model *model) {
    const ds4p_model_info *info = ds4p_model_describe(model);
    if (!found->drafter[0] || info->drafter || !info->takes_draft_head) return;
    console_note("This model has a draft head (%s), which may speed up replies. To use it, add: "
                 "-hfd %s",
                 format_size(found->drafter_bytes).text, found->drafter);
}

/* The template that the options give, or NULL. llama.cpp takes one in place of a name too. */
static enum outcome read_template(const struct model_source *source, char **jinja) {
    *jinja = NULL;
    if (source->template_file) return text_file_read(source->template_file, jinja, &(size_t){0});
    if (!source->chat_format || !strchr(source->chat_format, '{')) return DONE;
    return (*jinja = strdup(source->chat_format)) ? DONE : out_of_memory();
}

static const char *format_name(const struct model_source *source, const char *jinja) {
    return jinja ? NULL : source->chat_format;
}

static enum outcome outcome_of_choice(const struct model_source *source, ds4p_status status,
                                      const ds4p_error *error) {
    if (status != DS4P_OK && source->template_file)
        return failed("%s: %s", source->template_file, error->message);
    return outcome_of(status, error);
}

enum outcome model_source_open_header(const struct model_source *source, bool drafts,
                                      ds4p_model **model) {
    struct hub_model found;
    *model = NULL;
    TRY(resolve(source, &found, model));
    TRY(add_drafter(source, found.path, true, *model));
    if (drafts) offer_drafter(&found, *model);
    return DONE;
}

enum outcome model_source_open(const struct model_source *source, bool drafts, ds4p_model **model) {
    char *jinja;
    struct hub_model found;
    TRY(read_template(source, &jinja));
    ds4p_error error;
    enum outcome outcome = resolve(source, &found, NULL);
    if (outcome == DONE) outcome = outcome_of(ds4p_model_open(found.path, model, &error), &error);
    if (outcome == DONE) outcome = add_drafter(source, found.path, false, *model);
    if (outcome == DONE && drafts) offer_drafter(&found, *model);
    if (outcome == DONE && (jinja || source->chat_format))
        outcome = outcome_of_choice(
            source, ds4p_model_choose_format(*model, format_name(source, jinja), jinja, &error),
            &error);
    free(jinja);
    return outcome;
}

enum outcome model_source_open_tokenizer(const struct model_source *source,
                                         ds4p_tokenizer **tokenizer) {
    char *jinja;
    struct hub_model found;
    TRY(read_template(source, &jinja));
    ds4p_error error;
    enum outcome outcome = resolve(source, &found, NULL);
    if (outcome == DONE)
        outcome = outcome_of(ds4p_tokenizer_open(found.path, tokenizer, &error), &error);
    if (outcome == DONE && (jinja || source->chat_format))
        outcome = outcome_of_choice(
            source,
            ds4p_tokenizer_choose_format(*tokenizer, format_name(source, jinja), jinja, &error),
            &error);
    free(jinja);
    return outcome;
}
