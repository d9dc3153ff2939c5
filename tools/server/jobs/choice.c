#include "tools/server/jobs/choice.h"

#include "tools/server/jobs/strings.h"
#include "tools/server/request/fields.h"

#include <stdlib.h>
#include <string.h>

/* ---- Blocks, under the lock ---- */

static struct block *add_block(struct choice *choice, struct block contents) {
    struct block *block = malloc(sizeof *block);
    if (!block) {
        free(contents.name);
        return NULL;
    }
    *block = contents;
    *(choice->last_block ? &choice->last_block->next : &choice->blocks) = block;
    return choice->last_block = block;
}

static struct block *start_call(struct choice *choice, const char *name) {
    const json_t *tool = tools_find(choice->request, name);
    struct block call = {.kind = DS4P_REPLY_CALL,
                         .name = strdup(tool ? text_at(tool, "name") : name),
                         .space = text_at(tool, "namespace"),
                         .tool_kind = json_integer_value(field(tool, "kind"))};
    buffer_free(&choice->custom_input.arguments);
    choice->custom_input = (struct custom_input){0};
    return call.name ? add_block(choice, call) : NULL;
}

/* Gives the block that took the part, or NULL if memory ran out. */
static struct block *take_part(struct choice *choice, const ds4p_reply_part *part) {
    struct block *block = choice->last_block;
    if (part->kind == DS4P_REPLY_CALL_START) return start_call(choice, part->name);
    if (part->kind == DS4P_REPLY_CALL) {
        if (block->tool_kind == TOOL_CUSTOM) custom_input_end(&choice->custom_input, &block->text);
        block->is_closed = true;
    } else if (part->kind == DS4P_REPLY_CALL_PIECE && block->tool_kind == TOOL_CUSTOM) {
        custom_input_add(&choice->custom_input, part->text, part->length, &block->text);
    } else {
        if (part->kind != DS4P_REPLY_CALL_PIECE && (!block || block->kind != part->kind))
            block = add_block(choice, (struct block){.kind = part->kind});
        if (block) buffer_add(&block->text, part->text, part->length);
    }
    return block;
}

/* ---- What the engine's thread hands over ---- */

static void check_memory(struct choice *choice, bool had_enough) {
    if (!had_enough) choice->is_out_of_memory = choice->generation.is_stopped = true;
}

static void publish(struct choice *choice, const ds4p_reply_part *part) {
    if (choice->is_out_of_memory) return;
    pthread_mutex_lock(choice->lock);
    const struct block *block = take_part(choice, part);
    check_memory(choice, block && !block->text.is_out_of_memory);
    pthread_mutex_unlock(choice->lock);
    if (choice->request->streams) pthread_cond_signal(choice->changed);
}

static void publish_text(struct choice *choice, const char *text, size_t length) {
    if (length > 0)
        publish(choice,
                &(ds4p_reply_part){.kind = DS4P_REPLY_TEXT, .text = text, .length = length});
}

static void release_held(struct choice *choice, size_t length) {
    publish_text(choice, choice->held.bytes, length);
    buffer_drop(&choice->held, length);
}

/* Gives out the held text up to the first stop sequence, or up to where one may be starting. */
static void watch_for_stops(struct choice *choice) {
    const struct request *request = choice->request;
    const char *text = buffer_text(&choice->held);
    size_t length = choice->held.length, first = length, safe = length;
    for (size_t i = 0; i < json_array_size(request->stops); i++) {
        const char *stop = json_string_value(json_array_get(request->stops, i));
        const char *found = memmem(text, length, stop, strlen(stop));
        if (found && (size_t)(found - text) < first) {
            first = found - text;
            choice->stop = stop;
        }
        size_t begun = strnlen(stop, length);
        while (begun > 0 && memcmp(text + length - begun, stop, begun) != 0) begun--;
        if (length - begun < safe) safe = length - begun;
    }
    if (choice->stop && request->keeps_stop) first += strlen(choice->stop);
    release_held(choice, choice->stop ? first : safe);
    if (choice->stop) choice->generation.is_stopped = true;
}

static void on_part(void *user, const ds4p_reply_part *part) {
    struct choice *choice = user;
    if (choice->generation.is_stopped) return;
    if (part->kind == DS4P_REPLY_TEXT) {
        buffer_add(&choice->held, part->text, part->length);
        check_memory(choice, !choice->held.is_out_of_memory);
        watch_for_stops(choice);
    } else if (part->kind != DS4P_REPLY_REASONING ||
               (part->length > 0 && !choice->request->hides_reasoning)) {
        release_held(choice, choice->held.length);
        publish(choice, part);
    }
}

static void add_score(struct choice *choice, ds4p_token token, const float *logits) {
    struct scores *scores = &choice->scores;
    struct score row[1 + MOST_ALTERNATIVES];
    score_token(token, logits, ds4p_model_describe(choice->request->offer->model)->vocabulary, row,
                scores->width);
    pthread_mutex_lock(choice->lock);
    check_memory(choice, list_reserve(&scores->rows, scores->width));
    for (uint32_t i = 0; i < scores->width && !choice->is_out_of_memory; i++)
        scores->rows.items[scores->rows.count++] = row[i];
    pthread_mutex_unlock(choice->lock);
}

static void score_prompt(void *user, size_t position, const float *logits) {
    struct choice *choice = user;
    if (position + 1 < choice->generation.prompt_tokens)
        add_score(choice, choice->generation.prompt[position + 1], logits);
}

static void on_token(void *user, ds4p_token token, const float *logits) {
    struct choice *choice = user;
    const json_t *stops = choice->request->stop_tokens;
    if (choice->scores.width) add_score(choice, token, logits);
    pthread_mutex_lock(choice->lock);
    check_memory(choice, list_push(&choice->tokens, token));
    pthread_mutex_unlock(choice->lock);
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_integer_value(json_array_get(stops, i)) == token)
            choice->generation.is_stopped = true;
}

/* ---- Running ---- */

ds4p_status choice_open_reply(struct choice *choice, const ds4p_chat *chat, ds4p_error *error) {
    return ds4p_reply_open(ds4p_model_tokenizer(choice->request->offer->model), chat, on_part,
                           choice, &choice->generation.reply, error);
}

static void echo_prompt(struct choice *choice) {
    json_t *text = choice_prompt_text(choice);
    check_memory(choice, text);
    publish_text(choice, json_string_value(text), json_string_length(text));
    json_decref(text);
    if (!choice->scores.width) return;
    add_score(choice, choice->generation.prompt[0], NULL);
    choice->generation.on_logits = score_prompt;
    choice->generation.fresh = true;
}

void choice_begin(struct choice *choice, const ds4p_chat *chat, uint64_t seed) {
    struct generation *generation = &choice->generation;
    ds4p_sampler_options sampling = choice->request->sampling;
    sampling.seed = seed;
    generation->on_token = on_token;
    generation->user = choice;
    if (choice->request->echoes) echo_prompt(choice);
    if ((generation->reply || choice_open_reply(choice, chat, &generation->error) == DS4P_OK) &&
        generation_open_sampler(generation, choice->request->offer->model, sampling) == DS4P_OK)
        return;
    generation->ending = ENDING_ERROR;
    generation->stage = GENERATION_ENDED;
}

void choice_end(struct choice *choice) {
    struct generation *generation = &choice->generation;
    if (generation->reply)
        choice->reasoning_tokens = ds4p_reply_reasoning_tokens(generation->reply);
    if (!choice->stop) release_held(choice, choice->held.length);
    ds4p_sampler_close(generation->sampler);
    ds4p_reply_close(generation->reply);
    generation->sampler = NULL;
    generation->reply = NULL;
}

void choice_close(struct choice *choice) {
    while (choice->blocks) {
        struct block *block = choice->blocks;
        choice->blocks = block->next;
        buffer_free(&block->text);
        free(block->name);
        free(block);
    }
    buffer_free(&choice->held);
    buffer_free(&choice->custom_input.arguments);
    ds4p_sampler_close(choice->generation.sampler);
    ds4p_reply_close(choice->generation.reply);
    free(choice->tokens.items);
    free(choice->scores.rows.items);
}

/* A stream has shown even a call that was never closed. */
bool choice_made_calls(const struct choice *choice) {
    for (const struct block *block = choice->blocks; block; block = block->next)
        if (block->kind == DS4P_REPLY_CALL && (block->is_closed || choice->request->streams))
            return true;
    return false;
}

bool choice_is_cut_short(const struct choice *choice) {
    return choice->generation.ending == ENDING_LIMIT || choice->generation.ending == ENDING_CONTEXT;
}

json_t *choice_prompt_text(const struct choice *choice) {
    if (json_is_string(choice->given_prompt)) return json_deep_copy(choice->given_prompt);
    return detokenize(choice->request->offer->model, choice->generation.prompt,
                      choice->generation.prompt_tokens);
}
