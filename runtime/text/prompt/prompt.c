#include "runtime/text/prompt/prompt.h"

#include <stdlib.h>
#include <string.h>

void prompt_text_part(struct prompt *prompt, const char *start, const char *end) {
    size_t length = end - start;
    if (!list_reserve(&prompt->text, length + 1)) {
        prompt->is_out_of_memory = true;
        return;
    }
    memcpy(prompt->text.items + prompt->text.count, start, length);
    prompt->text.count += length;
    prompt->text.items[prompt->text.count] = '\0';
}

void prompt_range(struct prompt *prompt, struct text_range range) {
    prompt_text_part(prompt, range.start, range.end);
}

void prompt_text(struct prompt *prompt, const char *text) {
    prompt_text_part(prompt, text, strchr(text, '\0'));
}

void prompt_markup(struct prompt *prompt, const char *markup) {
    struct markup_span span = {prompt->text.count, prompt->text.count + strlen(markup)};
    prompt_text(prompt, markup);
    if (!list_push(&prompt->spans, span)) prompt->is_out_of_memory = true;
}

void prompt_token(struct prompt *prompt, ds4p_token token) {
    if (token != NO_TOKEN) prompt_markup(prompt, prompt->vocabulary->tokens[token].text);
}

void prompt_free(struct prompt *prompt) {
    free(prompt->text.items);
    free(prompt->spans.items);
}
