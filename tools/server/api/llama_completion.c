/* llama.cpp's /completion. */
#include "tools/server/api/exchange.h"
#include "tools/server/api/logprobs.h"
#include "tools/server/api/queries.h"
#include "tools/server/request/fields.h"
#include "tools/server/request/settings.h"

#include <string.h>

static void read_request(struct request *request) {
    const json_t *body = request->body;
    read_common_fields(request, "prompt|n|n_cmpl|n_probs|return_tokens");
    if (!(request->prompt = field(body, "prompt")))
        reject(request, "prompt", "`prompt` is missing.");
    read_samples(request);
    read_scoring(request, "n_probs");
    request->scoring.is_wanted = request->scoring.alternatives > 0;
}

/* `text`, whose reference it takes, with the tokens and scores that the cursor has not passed. */
static json_t *piece_of(const struct exchange *exchange, struct cursor *cursor, json_t *text) {
    const struct choice *choice = &exchange->job.choices[cursor->choice];
    json_t *tokens = json_array();
    bool lists_tokens =
        exchange->request.streams || json_is_true(field(exchange->request.body, "return_tokens"));
    for (; cursor->tokens < choice->tokens.count; cursor->tokens++)
        if (lists_tokens)
            json_array_append_new(tokens, json_integer(choice->tokens.items[cursor->tokens]));
    // clang-format off
    return json_pack("{sI so so sb si sI sI so*}",
        "index", (json_int_t)cursor->choice,
        "content", text ? text : json_string(""),
        "tokens", tokens,
        "stop", false,
        "id_slot", 0,
        "tokens_predicted", (json_int_t)cursor->tokens,
        "tokens_evaluated", (json_int_t)choice->generation.prompt_tokens,
        "completion_probabilities", logprobs_by_token(choice, cursor));
    // clang-format on
}

static json_t *last_piece_of(const struct exchange *exchange, struct cursor *cursor, json_t *text) {
    const struct request *request = &exchange->request;
    const struct choice *choice = &exchange->job.choices[cursor->choice];
    const struct generation *generation = &choice->generation;
    json_t *piece = piece_of(exchange, cursor, text);
    // clang-format off
    json_object_update_new(piece, json_pack("{sb ss so so sb sb ss ss sI so}",
        "stop", true,
        "model", request->model,
        "prompt", choice_prompt_text(choice),
        "generation_settings", describe_sampling(&request->sampling, request->limit),
        "has_new_line", choice->blocks && strchr(buffer_text(&choice->blocks->text), '\n'),
        "truncated", generation->ending == ENDING_CONTEXT,
        "stop_type", choice_is_cut_short(choice) ? "limit" : choice->stop ? "word" : "eos",
        "stopping_word", choice->stop ? choice->stop : "",
        "tokens_cached", (json_int_t)generation->prompt_tokens + (json_int_t)generation->decoded_tokens,
        "timings", timings_of(generation)));
    // clang-format on
    return piece;
}

static json_t *whole_choice(const struct exchange *exchange, size_t index) {
    return last_piece_of(exchange, &(struct cursor){.choice = index},
                         joined_text(&exchange->job.choices[index], DS4P_REPLY_TEXT));
}

static json_t *whole_answer(const struct exchange *exchange) {
    if (exchange->job.choice_count == 1) return whole_choice(exchange, 0);
    json_t *answers = json_array();
    for (size_t i = 0; i < exchange->job.choice_count; i++)
        json_array_append_new(answers, whole_choice(exchange, i));
    return answers;
}

static void extend(struct exchange *exchange, const struct block *block, json_t *text) {
    (void)block;
    exchange_send(exchange, NULL, piece_of(exchange, &exchange->sent, text));
}

static void keep_alive(struct exchange *exchange) {
    json_t *piece = piece_of(exchange, &exchange->sent, NULL),
           *progress = exchange_progress(exchange);
    if (progress) json_object_set_new(piece, "prompt_progress", progress);
    exchange_send(exchange, NULL, piece);
}

static void end_choice(struct exchange *exchange) {
    exchange_send(exchange, NULL, last_piece_of(exchange, &exchange->sent, NULL));
}

const struct protocol llama_protocol = {
    .read = read_request,
    .error = openai_error,
    .answer = whole_answer,
    .extend = extend,
    .end_choice = end_choice,
    .fail = openai_fail,
    .keep_alive = keep_alive,
};
