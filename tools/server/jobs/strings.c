#include "tools/server/jobs/strings.h"

#include "base/buffer.h"
#include "base/units.h"
#include "tools/io/safe_text.h"

#include <stdlib.h>
#include <string.h>

static json_t *lenient_bytes(const char *bytes, size_t length) {
    struct buffer valid = {0};
    safe_text_collect((struct safe_text){0}, bytes, length, &valid);
    json_t *string =
        valid.is_out_of_memory ? NULL : json_stringn(buffer_text(&valid), valid.length);
    buffer_free(&valid);
    return string;
}

json_t *lenient_string(const char *text) {
    return lenient_bytes(text, strlen(text));
}

const char *token_text(const ds4p_model *model, ds4p_token token, size_t *length) {
    const char *text = ds4p_token_text(ds4p_model_tokenizer(model), token, length);
    if (!text) *length = 0;
    return text ? text : "";
}

json_t *detokenize(const ds4p_model *model, const ds4p_token *tokens, size_t count) {
    struct buffer bytes = {0};
    for (size_t i = 0, length; i < count; i++) {
        const char *text = token_text(model, tokens[i], &length);
        buffer_add(&bytes, text, length);
    }
    json_t *text = bytes.is_out_of_memory ? NULL : lenient_bytes(buffer_text(&bytes), bytes.length);
    buffer_free(&bytes);
    return text;
}

json_t *token_string(const ds4p_model *model, ds4p_token token) {
    size_t length;
    const char *text = token_text(model, token, &length);
    json_t *string = json_stringn(text, length);
    if (string) return string;
    struct buffer spelled = {0};
    buffer_add_text(&spelled, "bytes:");
    for (size_t i = 0; i < length; i++)
        buffer_add_text(&spelled, make_label("\\x%02x", (unsigned char)text[i]).text);
    string = json_string(buffer_text(&spelled));
    buffer_free(&spelled);
    return string;
}

json_t *token_bytes(const ds4p_model *model, ds4p_token token) {
    size_t length;
    const char *text = token_text(model, token, &length);
    json_t *bytes = json_array();
    for (size_t i = 0; i < length; i++)
        json_array_append_new(bytes, json_integer((unsigned char)text[i]));
    return bytes;
}
