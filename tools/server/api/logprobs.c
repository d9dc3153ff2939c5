#include "tools/server/api/logprobs.h"

#include <math.h>
#include <string.h>

/* JSON has no infinity, and this is what OpenAI writes for it. */
static const double impossible = -9999;

static json_t *logprob_of(struct score score) {
    return isnan(score.logprob) ? json_null() : json_real(fmax(score.logprob, impossible));
}

static json_t *entry_of(const ds4p_model *model, struct score score) {
    return json_pack("{si so so so}", "id", score.token, "token", token_string(model, score.token),
                     "bytes", token_bytes(model, score.token), "logprob", logprob_of(score));
}

json_t *logprobs_by_token(const struct choice *choice, struct cursor *cursor) {
    const struct scores *scores = &choice->scores;
    const ds4p_model *model = choice->request->offer->model;
    json_t *entries = scores->width ? json_array() : NULL;
    for (; cursor->scores < scores_count(scores); cursor->scores++) {
        const struct score *row = scores->rows.items + cursor->scores * scores->width;
        if (!choice->request->ignore_eos &&
            ds4p_token_ends_reply(ds4p_model_tokenizer(model), row->token))
            continue;
        json_t *entry = entry_of(model, *row), *likeliest = json_array();
        for (uint32_t i = 1; i < scores->width; i++)
            json_array_append_new(likeliest, entry_of(model, row[i]));
        json_object_set_new(entry, "top_logprobs", likeliest);
        json_array_append_new(entries, entry);
    }
    return entries;
}

/* The likeliest, and then the token itself. Of two that are spelled alike, the likelier stays. */
static json_t *likeliest_by_name(const ds4p_model *model, const struct score *row, uint32_t width) {
    if (isnan(row->logprob)) return json_null();
    json_t *likeliest = json_object();
    for (uint32_t i = 1; i <= width; i++) {
        json_t *name = token_string(model, row[i % width].token);
        const char *key = json_string_value(name);
        if (key && !json_object_get(likeliest, key))
            json_object_set_new(likeliest, key, logprob_of(row[i % width]));
        json_decref(name);
    }
    return likeliest;
}

/* What a token adds to the choice's text. A control token adds nothing, unless a prompt spelled it.
 */
static size_t characters_shown(const struct choice *choice, size_t index, ds4p_token token) {
    const ds4p_model *model = choice->request->offer->model;
    size_t length, characters = 0;
    const char *text = token_text(model, token, &length),
               *given = json_string_value(choice->given_prompt);
    bool is_echo = choice->request->echoes && index < choice->generation.prompt_tokens;
    bool is_added = is_echo && index == 0 && given && strncmp(given, text, length) != 0;
    if (ds4p_token_is_control(ds4p_model_tokenizer(model), token) && (!is_echo || is_added))
        return 0;
    for (size_t i = 0; i < length; i++) characters += (text[i] & 0xc0) != 0x80;
    return characters;
}

json_t *logprobs_in_columns(const struct choice *choice, struct cursor *cursor) {
    const struct scores *scores = &choice->scores;
    const ds4p_model *model = choice->request->offer->model;
    if (!scores->width) return NULL;
    json_t *tokens = json_array(), *logprobs = json_array(), *likeliest = json_array(),
           *offsets = json_array();
    for (; cursor->scores < scores_count(scores); cursor->scores++) {
        const struct score *row = scores->rows.items + cursor->scores * scores->width;
        json_array_append_new(tokens, token_string(model, row->token));
        json_array_append_new(logprobs, logprob_of(*row));
        json_array_append_new(likeliest, likeliest_by_name(model, row, scores->width));
        json_array_append_new(offsets, json_integer((json_int_t)cursor->characters));
        cursor->characters += characters_shown(choice, cursor->scores, row->token);
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", logprobs, "top_logprobs",
                     likeliest, "text_offset", offsets);
}
