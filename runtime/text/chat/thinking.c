#include "runtime/text/chat/thinking.h"

#include "base/error.h"
#include "runtime/sampling/sampler.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* A loop is the very same tokens so many times over, and this long in all. Sound thinking
     * repeats a row of zeros or a draft, but not for so long without one change. */
    FEWEST_LAPS = 4,
    SHORTEST_LOOP = 1024,
    MOST_REFUSED_ENDS = 8, /* a model that still has nothing to say may then stop */
};

/* Tokens of reasoning, for formats that have no way to ask for less. */
static const uint32_t effort_budgets[DS4P_EFFORT_MAX + 1] = {
    [DS4P_EFFORT_LOW] = 1024, [DS4P_EFFORT_MEDIUM] = 8192};

void thinking_start(struct thinking_guard *guard, const ds4p_tokenizer *tokenizer,
                    struct reply_parser *parser, const struct conversation *conversation) {
    guard->tokenizer = tokenizer;
    guard->parser = parser;
    if (!conversation) return;
    const ds4p_chat *chat = &conversation->chat;
    guard->checks_calls = chat->tool_name;
    for (size_t i = 0; i < json_array_size(conversation->strict); i++)
        guard->checks_calls |= json_is_true(json_array_get(conversation->strict, i));
    guard->budget = chat->thinking_budget;
    const struct chat_format *format = tokenizer->chat_format;
    bool is_stated = chat->effort == DS4P_EFFORT_LOW ? format->states_low : format->states_medium;
    if (!guard->budget && !is_stated) guard->budget = effort_budgets[chat->effort];
}

void thinking_free(struct thinking_guard *guard) {
    free(guard->forced);
}

static bool is_thinking(const struct thinking_guard *guard) {
    return guard->parser->zone == ZONE_REASONING;
}

void thinking_count(struct thinking_guard *guard, ds4p_token token) {
    if (!is_thinking(guard)) return;
    guard->loops = false;
    for (uint32_t period = 1; period <= LONGEST_PERIOD && period <= guard->tokens; period++) {
        uint32_t *repeats = &guard->repeats[period - 1];
        bool is_same = guard->recent[(guard->tokens - period) % LONGEST_PERIOD] == token;
        *repeats = is_same ? *repeats + 1 : 0;
        guard->loops |=
            *repeats + period >= SHORTEST_LOOP && *repeats >= (FEWEST_LAPS - 1) * period;
    }
    guard->recent[guard->tokens++ % LONGEST_PERIOD] = token;
}

/* The model is left to choose between a call and text, unless it has gone back to thinking once. */
static ds4p_status close_thinking(struct thinking_guard *guard, ds4p_error *error) {
    const struct reply_syntax *syntax = guard->parser->syntax;
    bool opens_text = syntax->text_open && (guard->closings++ > 0 || !is_thinking(guard));
    char markup[128];
    snprintf(markup, sizeof markup, "%s%s", is_thinking(guard) ? syntax->think_close : "",
             opens_text ? syntax->text_open : "");
    guard->parser->thinking_ends_at = guard->parser->text.count + 1;
    free(guard->forced);
    guard->forced_next = 0;
    return ds4p_tokenize(guard->tokenizer, markup, strlen(markup), DS4P_TOKENIZE_PARSE_SPECIAL,
                         &guard->forced, &guard->forced_count, error);
}

static bool take_forced(struct thinking_guard *guard, ds4p_token *token) {
    if (guard->forced_next == guard->forced_count) return false;
    *token = guard->forced[guard->forced_next++];
    return true;
}

static bool prefers_end(const struct thinking_guard *guard, const float *logits, ds4p_token *best) {
    ds4p_token count = (ds4p_token)ds4p_vocabulary_size(guard->tokenizer), found = 0;
    for (ds4p_token id = 1; logits && id < count; id++)
        if (logits[id] > logits[found]) found = id;
    *best = found;
    return logits && ds4p_token_ends_reply(guard->tokenizer, found);
}

static bool may_end(struct thinking_guard *guard) {
    if (!guard->parser->has_thought || guard->refused_ends >= MOST_REFUSED_ENDS) return true;
    guard->has_answer = guard->has_answer || reply_parser_would_answer(guard->parser);
    return guard->has_answer;
}

static bool starts_answer(const struct thinking_guard *guard, ds4p_token id) {
    const char *text = ds4p_token_text(guard->tokenizer, id, NULL);
    return text && text[strspn(text, WHITE_SPACE)] &&
           !ds4p_token_ends_reply(guard->tokenizer, id) &&
           (!ds4p_token_is_control(guard->tokenizer, id) ||
            reply_parser_wants(guard->parser, text)) &&
           !strstr(text, THINK_OPEN) && !strstr(text, THINK_CLOSE);
}

/* Leaves `token` as it is if biases allow nothing but the end. */
static ds4p_status sample_answer(const struct thinking_guard *guard, struct constraint *constraint,
                                 ds4p_sampler *sampler, const float *logits, ds4p_token *token,
                                 ds4p_error *error) {
    uint32_t count = sampler_vocabulary(sampler);
    float *allowed = malloc(count * sizeof *allowed);
    if (!allowed) return fail_out_of_memory(error);
    for (uint32_t id = 0; id < count; id++)
        allowed[id] = starts_answer(guard, (ds4p_token)id) ? logits[id] : -INFINITY;
    ds4p_token chosen;
    if (constraint_sample(constraint, sampler, allowed, &chosen, NULL) == DS4P_OK) *token = chosen;
    free(allowed);
    return DS4P_OK;
}

ds4p_status thinking_sample(struct thinking_guard *guard, struct constraint *constraint,
                            ds4p_sampler *sampler, const float *logits, ds4p_token *token,
                            ds4p_error *error) {
    if (take_forced(guard, token)) return DS4P_OK;
    /* A constraint would have the model think on instead, after which it seldom answers. */
    bool wants_end = is_thinking(guard) && constraint && prefers_end(guard, logits, token);
    if (wants_end && !guard->checks_calls && reply_parser_would_answer(guard->parser))
        return DS4P_OK;
    if (wants_end || (is_thinking(guard) &&
                      (guard->loops || (guard->budget && guard->tokens >= guard->budget)))) {
        TRY(close_thinking(guard, error));
        if (take_forced(guard, token)) return DS4P_OK;
    }
    TRY(constraint_sample(constraint, sampler, logits, token, error));
    if (!ds4p_token_ends_reply(guard->tokenizer, *token) || may_end(guard)) return DS4P_OK;
    guard->refused_ends++;
    if (guard->parser->zone == ZONE_TEXT)
        return sample_answer(guard, constraint, sampler, logits, token, error);
    TRY(close_thinking(guard, error));
    take_forced(guard, token);
    return DS4P_OK;
}
