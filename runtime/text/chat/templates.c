/* Chooses a chat format: from a model's file, from a template, or by name. */
#include "base/error.h"
#include "runtime/file/release.h"
#include "runtime/text/chat/chat_format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first that fits a file is its format. */
static const struct chat_format *const formats[] = {
    &deepseek4_1_1017_format,
    &deepseek4_1_format,
    &deepseek4_0731_format,
    &deepseek4_format,
    &harmony_format,
    &glm_5_3_format,
    &glm_4_5_format,
    &glm_4_7_format,
    &minimax_m2_format,
    &qwen3_8_format,
    &qwen3_6_format,
    &qwen3_5_format,
    &qwen3_format,
    &qwen3_thinking_format,
    &qwen3_coder_next_format,
    &qwen3_coder_format,
    &smollm2_format,
    &chatml_format,
    &granite_3_1_format,
    &granite_3_0_format,
    &olmoe_format,
    &mixtral_v3_format,
    &mixtral_format,
};
enum { FORMATS = sizeof formats / sizeof formats[0] };

static bool has_marks(const struct chat_format *format, const char *template) {
    for (size_t i = 0; i < sizeof format->template_has / sizeof *format->template_has; i++)
        if (format->template_has[i] && !strstr(template, format->template_has[i])) return false;
    return true;
}

static bool has_token(const struct chat_format *format, const ds4p_tokenizer *tokenizer) {
    return !format->token || vocabulary_has_markup(&tokenizer->vocabulary, format->token);
}

static bool has_architecture(const struct chat_format *format, const struct model_file *file) {
    const char *name = gguf_string(model_file_value(file, "general.architecture"), 0, NULL);
    if (!format->architecture) return true;
    return name && (strcmp(name, format->architecture) == 0 ||
                    (format->early_architecture && strcmp(name, format->early_architecture) == 0));
}

static bool fits_file(const struct chat_format *format, const struct model_file *file,
                      const ds4p_tokenizer *tokenizer) {
    const char *template = tokenizer->chat_template;
    if (!has_architecture(format, file) || !has_token(format, tokenizer)) return false;
    if (template && has_marks(format, template)) return true;
    if (format->release) return file_names_release(file, format->release);
    return template ? format->fits_any_template : format->token != NULL;
}

ds4p_status chat_detect_format(const struct model_file *file, ds4p_tokenizer *tokenizer,
                               ds4p_error *error) {
    const char *template = gguf_string(model_file_value(file, "tokenizer.chat_template"), 0, NULL);
    if (template && !(tokenizer->chat_template = strdup(template)))
        return fail_out_of_memory(error);
    for (size_t i = 0; i < FORMATS && !tokenizer->chat_format; i++)
        if (fits_file(formats[i], file, tokenizer)) tokenizer->chat_format = formats[i];
    return DS4P_OK;
}

/* The user vouches for the template, so the architecture does not matter. */
static const struct chat_format *match_template(const ds4p_tokenizer *tokenizer,
                                                const char *template) {
    for (size_t i = 0; i < FORMATS; i++)
        if (has_marks(formats[i], template) &&
            (!formats[i]->is_told_by_token || has_token(formats[i], tokenizer)))
            return formats[i];
    return NULL;
}

static const char *choice_name(const struct chat_format *format) {
    return format->release ? format->alias : format->name;
}

static const struct chat_format *match_name(const char *name) {
    for (size_t i = 0; i < FORMATS; i++)
        if (strcmp(name, choice_name(formats[i])) == 0 ||
            (formats[i]->alias && strcmp(name, formats[i]->alias) == 0))
            return formats[i];
    return NULL;
}

static ds4p_status fail_to_choose(const char *name, ds4p_error *error) {
    char names[512];
    size_t length = 0;
    for (size_t i = 0; i < FORMATS; i++)
        length += snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "",
                           choice_name(formats[i]));
    if (name)
        return fail(error, DS4P_INVALID, "no chat format is named \"%s\". There are: %s.",
                    gguf_printable(name).text, names);
    return fail(error, DS4P_UNSUPPORTED,
                "the template matches no built-in chat format, and templates are not run. Name "
                "one with --chat-template: %s.",
                names);
}

ds4p_status ds4p_tokenizer_choose_format(ds4p_tokenizer *tokenizer, const char *name,
                                         const char *jinja, ds4p_error *error) {
    if (!name == !jinja)
        return fail(error, DS4P_INVALID, "give either a chat format's name or a template.");
    if (!tokenizer->encoder) return fail_no_vocabulary(error);
    const struct chat_format *format = name ? match_name(name) : match_template(tokenizer, jinja);
    if (!format) return fail_to_choose(name, error);
    char *template = jinja ? strdup(jinja) : NULL;
    if (jinja && !template) return fail_out_of_memory(error);
    free(tokenizer->chat_template);
    tokenizer->chat_template = template;
    /* The file knows best which release of the format it needs. */
    const struct chat_format *own = tokenizer->chat_format;
    if (!own || format->release || strcmp(own->name, format->name) != 0)
        tokenizer->chat_format = format;
    return DS4P_OK;
}

const char *ds4p_chat_format(const ds4p_tokenizer *tokenizer) {
    return tokenizer->chat_format ? tokenizer->chat_format->name : NULL;
}

const char *ds4p_chat_template(const ds4p_tokenizer *tokenizer) {
    return tokenizer->chat_template;
}
