#include "tools/server/jobs/job.h"

#include "base/threads.h"
#include "tools/server/request/fields.h"

#include <stdlib.h>
#include <string.h>

/* ---- The answer ---- */

static bool extend_answer(struct job *job, ds4p_reply_part_kind kind, const char *name,
                          const char *text, size_t length) {
    struct block *block = job->last_block;
    if (!block || block->kind != kind || name) {
        if (!(block = calloc(1, sizeof *block))) return false;
        *block = (struct block){.kind = kind, .name = strdup(name ? name : "")};
        if (!block->name) {
            free(block);
            return false;
        }
        *(job->last_block ? &job->last_block->next : &job->blocks) = block;
        job->last_block = block;
    }
    buffer_add(&block->text, text, length);
    return !block->text.is_out_of_memory;
}

static void publish(struct job *job, ds4p_reply_part_kind kind, const char *name, const char *text,
                    size_t length) {
    if (length == 0) return;
    pthread_mutex_lock(&job->lock);
    bool is_kept = extend_answer(job, kind, name, text, length);
    pthread_mutex_unlock(&job->lock);
    if (job->request->streams) pthread_cond_signal(&job->changed);
    if (is_kept) return;
    refuse_for_memory(&job->failure);
    job->generation.is_stopped = true;
}

static void release_held(struct job *job, size_t length) {
    publish(job, DS4P_REPLY_TEXT, NULL, job->held.bytes, length);
    buffer_drop(&job->held, length);
}

/* Gives out the held text up to the first stop sequence, or up to where one may be starting. */
static void watch_for_stops(struct job *job) {
    const char *text = buffer_text(&job->held);
    size_t length = job->held.length, first = length, safe = length;
    for (size_t i = 0; i < json_array_size(job->request->stops); i++) {
        const char *stop = json_string_value(json_array_get(job->request->stops, i));
        const char *found = memmem(text, length, stop, strlen(stop));
        if (found && (size_t)(found - text) < first) {
            first = found - text;
            job->stop = stop;
        }
        size_t begun = strnlen(stop, length);
        while (begun > 0 && memcmp(text + length - begun, stop, begun) != 0) begun--;
        if (length - begun < safe) safe = length - begun;
    }
    release_held(job, job->stop ? first : safe);
    if (job->stop) job->generation.is_stopped = true;
}

static void on_part(void *user, const ds4p_reply_part *part) {
    struct job *job = user;
    if (job->generation.is_stopped) return;
    if (part->kind == DS4P_REPLY_TEXT) {
        buffer_add(&job->held, part->text, part->length);
        watch_for_stops(job);
    } else {
        release_held(job, job->held.length);
        publish(job, part->kind, part->name, part->text, part->length);
    }
}

bool job_made_calls(const struct job *job) {
    for (const struct block *block = job->blocks; block; block = block->next)
        if (block->kind == DS4P_REPLY_CALL) return true;
    return false;
}

/* ---- Preparing ---- */

static bool check(struct job *job, ds4p_status status, const ds4p_error *error) {
    if (status != DS4P_OK)
        refuse(&job->request->refusal, status == DS4P_NO_MEMORY ? HTTP_FAILED : HTTP_BAD_REQUEST,
               NULL, "%s", error->message);
    return status == DS4P_OK;
}

/* The library's memory is for ds4p_free() alone; a job's is always ours. */
static void adopt_tokens(struct job *job, ds4p_token *tokens, size_t count) {
    if ((job->tokens = calloc(count + 1, sizeof *tokens))) {
        memcpy(job->tokens, tokens, count * sizeof *tokens);
        job->generation.prompt_tokens = count;
    } else {
        refuse_for_memory(&job->request->refusal);
    }
    ds4p_free(tokens);
}

static void take_ids(struct job *job, const json_t *ids) {
    uint32_t vocabulary = ds4p_model_describe(job->request->offer->model)->vocabulary;
    if (!(job->tokens = calloc(json_array_size(ids) + 1, sizeof *job->tokens)))
        refuse_for_memory(&job->request->refusal);
    for (size_t i = 0; job->tokens && i < json_array_size(ids); i++) {
        json_int_t id = json_integer_value(json_array_get(ids, i));
        if (!json_is_integer(json_array_get(ids, i)) || id < 0 || id >= vocabulary)
            reject(job->request, "prompt",
                   "`prompt` must be one string, or one list of token ids from 0 to %u.",
                   vocabulary - 1);
        job->tokens[job->generation.prompt_tokens++] = (ds4p_token)id;
    }
}

static void prepare_text(struct job *job, const ds4p_tokenizer *tokenizer) {
    const json_t *prompt = job->request->prompt;
    ds4p_error error;
    ds4p_token *tokens;
    size_t count;
    if (!json_is_string(prompt))
        take_ids(job, prompt);
    else if (check(job,
                   ds4p_tokenize(tokenizer, json_string_value(prompt), json_string_length(prompt),
                                 DS4P_TOKENIZE_ADD_BOS | DS4P_TOKENIZE_PARSE_SPECIAL, &tokens,
                                 &count, &error),
                   &error))
        adopt_tokens(job, tokens, count);
    if (job->generation.prompt_tokens == 0)
        reject(job->request, "prompt",
               "`prompt` must be a string or a list of ids, and not empty.");
    check(job, ds4p_reply_open(tokenizer, NULL, on_part, job, &job->generation.reply, &error),
          &error);
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static void fill_messages(const json_t *given, ds4p_message *messages, ds4p_tool_call *calls) {
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *message = json_array_get(given, i), *made = json_object_get(message, "calls");
        messages[i] = (ds4p_message){.size = sizeof *messages,
                                     .role = json_integer_value(json_object_get(message, "role")),
                                     .content = text_at(message, "content"),
                                     .reasoning = text_at(message, "reasoning"),
                                     .calls = calls,
                                     .call_count = json_array_size(made)};
        for (size_t k = 0; k < json_array_size(made); k++)
            *calls++ = (ds4p_tool_call){sizeof *calls, text_at(json_array_get(made, k), "name"),
                                        text_at(json_array_get(made, k), "arguments")};
    }
}

static void fill_tools(const json_t *given, ds4p_tool *tools) {
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i);
        tools[i] = (ds4p_tool){.size = sizeof *tools,
                               .name = text_at(tool, "name"),
                               .description = text_at(tool, "description"),
                               .parameters = text_at(tool, "parameters"),
                               .strict = json_is_true(json_object_get(tool, "strict"))};
    }
}

static void open_chat(struct job *job, const ds4p_tokenizer *tokenizer, const ds4p_chat *chat) {
    ds4p_error error;
    ds4p_token *tokens;
    size_t count;
    if (!check(job, ds4p_reply_open(tokenizer, chat, on_part, job, &job->generation.reply, &error),
               &error))
        return;
    if (check(job, ds4p_chat_tokenize(tokenizer, chat, &tokens, &count, &error), &error))
        adopt_tokens(job, tokens, count);
}

static void prepare_chat(struct job *job, const ds4p_tokenizer *tokenizer) {
    struct request *request = job->request;
    request_join_texts(request);
    ds4p_chat chat = request->chat;
    chat.message_count = json_array_size(request->messages);
    chat.tool_count = json_array_size(request->tools);
    chat.schema = json_string_value(request->schema);
    size_t call_count = 0;
    for (size_t i = 0; i < chat.message_count; i++)
        call_count +=
            json_array_size(json_object_get(json_array_get(request->messages, i), "calls"));
    ds4p_message *messages = calloc(chat.message_count + 1, sizeof *messages);
    ds4p_tool_call *calls = calloc(call_count + 1, sizeof *calls);
    ds4p_tool *tools = calloc(chat.tool_count + 1, sizeof *tools);
    if (!ds4p_chat_format(tokenizer)) {
        reject(request, NULL,
               "this model has no chat format that ds4-pager knows. Use /v1/completions.");
    } else if (messages && calls && tools) {
        fill_messages(request->messages, messages, calls);
        fill_tools(request->tools, tools);
        chat.messages = messages;
        chat.tools = tools;
        open_chat(job, tokenizer, &chat);
    } else {
        refuse_for_memory(&request->refusal);
    }
    free(messages);
    free(calls);
    free(tools);
}

void job_open(struct job *job, struct request *request, const char *route) {
    *job = (struct job){.request = request,
                        .route = route,
                        .generation = {.is_chat = !request->prompt,
                                       .fresh = request->fresh,
                                       .ignore_eos = request->ignore_eos,
                                       .limit = request->limit}};
    pthread_mutex_init(&job->lock, NULL);
    condition_init(&job->changed);
    if (request->refusal.status) return;
    const ds4p_tokenizer *tokenizer = ds4p_model_tokenizer(request->offer->model);
    if (request->prompt)
        prepare_text(job, tokenizer);
    else
        prepare_chat(job, tokenizer);
    job->generation.prompt = job->tokens;
}

void job_check_length(struct job *job) {
    struct request *request = job->request;
    size_t count = job->generation.prompt_tokens;
    if (request->refusal.status || count < request->offer->context) return;
    /* Agents look for these phrases, and shorten their conversation. */
    reject(request, NULL,
           "prompt is too long: %zu tokens > %u maximum. This model's maximum context length is %u "
           "tokens; shorten the messages, or raise the server's --ctx.",
           count, request->offer->context - 1, request->offer->context);
    request->refusal.code = "context_length_exceeded";
}

void job_close(struct job *job) {
    while (job->blocks) {
        struct block *block = job->blocks;
        job->blocks = block->next;
        buffer_free(&block->text);
        free(block->name);
        free(block);
    }
    buffer_free(&job->held);
    ds4p_reply_close(job->generation.reply);
    free(job->tokens);
    pthread_cond_destroy(&job->changed);
    pthread_mutex_destroy(&job->lock);
}

/* ---- Running ---- */

void job_run(struct job *job, struct session *session) {
    struct generation *generation = &job->generation;
    if (ds4p_sampler_open(ds4p_model_describe(session->model)->vocabulary, &job->request->sampling,
                          &generation->sampler, &generation->error) == DS4P_OK)
        generation_run(generation, session);
    else
        generation->ending = ENDING_ERROR;
    ds4p_sampler_close(generation->sampler);
    if (!generation->is_stopped) release_held(job, job->held.length);
    if (job->held.is_out_of_memory) refuse_for_memory(&job->failure);
    if (generation->ending == ENDING_CANCELLED)
        refuse(&job->failure, HTTP_UNAVAILABLE, NULL, "the server is stopping.");
    else if (generation->ending == ENDING_ERROR && generation->error.status == DS4P_UNSUPPORTED)
        refuse(&job->failure, HTTP_BAD_REQUEST, NULL, "%s", generation->error.message);
    else if (generation->ending >= ENDING_ERROR)
        refuse(&job->failure, HTTP_FAILED, NULL, "%s", generation->error.message);
}

void job_finish(struct job *job) {
    pthread_mutex_lock(&job->lock);
    job->is_finished = true;
    pthread_cond_signal(&job->changed);
    pthread_mutex_unlock(&job->lock);
}

void job_await(struct job *job, double seconds) {
    condition_wait(&job->changed, &job->lock, seconds);
}
