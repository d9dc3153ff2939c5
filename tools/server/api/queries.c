#include "tools/server/api/queries.h"

#include "tools/server/api/exchange.h"
#include "tools/server/request/fields.h"

#include <stdlib.h>

static json_t *count_tokens(struct request *request, const struct protocol *protocol,
                            const char *object) {
    struct prompts prompts;
    protocol->read(request);
    prompts_open(&prompts, request);
    json_t *answer = request->refusal.status
                         ? NULL
                         : json_pack("{ss* sI}", "object", object, "input_tokens",
                                     (json_int_t)prompts.each->count);
    prompts_close(&prompts);
    return answer;
}

json_t *count_response_tokens(struct request *request) {
    return count_tokens(request, &responses_protocol, "response.input_tokens");
}

json_t *count_message_tokens(struct request *request) {
    return count_tokens(request, &messages_protocol, NULL);
}

json_t *count_chat_tokens(struct request *request) {
    return count_tokens(request, &chat_protocol, "response.input_tokens");
}

json_t *answer_apply_template(struct request *request) {
    struct prompts prompts;
    chat_protocol.read(request);
    prompts_open(&prompts, request);
    char *text = NULL;
    ds4p_error error;
    if (!request->refusal.status)
        check_library(request,
                      ds4p_chat_render(ds4p_model_tokenizer(request->offer->model), &prompts.chat,
                                       &text, &error),
                      &error);
    json_t *answer = text ? json_pack("{so}", "prompt", lenient_string(text)) : NULL;
    ds4p_free(text);
    prompts_close(&prompts);
    return answer;
}

static json_t *with_piece(const ds4p_model *model, ds4p_token token) {
    size_t length;
    const char *text = token_text(model, token, &length);
    json_t *piece = json_stringn(text, length);
    return json_pack("{si so}", "id", token, "piece", piece ? piece : token_bytes(model, token));
}

/* vLLM's clients send `prompt` and `add_special_tokens`, and read `count`. */
json_t *answer_tokenize(struct request *request) {
    const json_t *body = request->body;
    const char *key = field(body, "prompt") ? "prompt" : "content";
    bool adds_bos =
        field_flag(request, body, "add_special",
                   field_flag(request, body, "add_special_tokens", field(body, "prompt")));
    uint32_t flags =
        (adds_bos ? DS4P_TOKENIZE_ADD_BOS : 0) |
        (field_flag(request, body, "parse_special", true) ? DS4P_TOKENIZE_PARSE_SPECIAL : 0);
    bool has_pieces = field_flag(request, body, "with_pieces", false);
    token_list tokens = {0};
    tokenize_given(request, key, field(body, key), flags, &tokens);
    json_t *listed = json_array();
    for (size_t i = 0; i < tokens.count; i++)
        json_array_append_new(listed, has_pieces
                                          ? with_piece(request->offer->model, tokens.items[i])
                                          : json_integer(tokens.items[i]));
    free(tokens.items);
    return json_pack("{so sI}", "tokens", listed, "count", (json_int_t)tokens.count);
}

json_t *answer_detokenize(struct request *request) {
    token_list tokens = {0};
    tokenize_given(request, "tokens", field(request->body, "tokens"), 0, &tokens);
    json_t *text = detokenize(request->offer->model, tokens.items, tokens.count);
    free(tokens.items);
    return json_pack("{sO so}", "content", text, "prompt", text);
}

json_t *describe_sampling(const ds4p_sampler_options *sampling, int64_t limit) {
    // clang-format off
    return json_pack("{sf sI sf sf sf sf sf sI sI}",
        "temperature", as_typed(sampling->temperature),
        "top_k", (json_int_t)sampling->top_k,
        "top_p", sampling->top_p ? as_typed(sampling->top_p) : 1,
        "min_p", as_typed(sampling->min_p),
        "repeat_penalty", sampling->repeat_penalty ? as_typed(sampling->repeat_penalty) : 1,
        "presence_penalty", as_typed(sampling->presence_penalty),
        "frequency_penalty", as_typed(sampling->frequency_penalty),
        "n_predict", (json_int_t)limit,
        "max_tokens", (json_int_t)limit);
    // clang-format on
}
