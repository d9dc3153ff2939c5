#include "tools/server/jobs/job.h"

#include "base/threads.h"

#include <stdlib.h>

static const ds4p_chat *chat_of(const struct job *job) {
    return job->request->prompt ? NULL : &job->prompts.chat;
}

static void check_length(struct request *request, size_t count) {
    if (request->refusal.status || count < request->offer->context) return;
    /* Agents look for these phrases, and shorten their conversation. */
    reject(request, NULL,
           "prompt is too long: %zu tokens > %u maximum. This model's maximum context length is %u "
           "tokens; shorten the messages, or raise the server's --ctx.",
           count, request->offer->context - 1, request->offer->context);
    request->refusal.code = "context_length_exceeded";
}

static struct choice make_choice(struct job *job, size_t prompt) {
    const struct request *request = job->request;
    return (struct choice){.request = request,
                           .given_prompt = job->prompts.given ? job->prompts.given[prompt] : NULL,
                           .lock = &job->lock,
                           .changed = &job->changed,
                           .generation = {.watch = &job->watch,
                                          .prompt = job->prompts.each[prompt].items,
                                          .prompt_tokens = job->prompts.each[prompt].count,
                                          .is_chat = !request->prompt,
                                          .fresh = request->fresh,
                                          .is_private = request->is_private,
                                          .ignore_eos = request->ignore_eos,
                                          .limit = request->limit},
                           .scores.width =
                               request->scoring.is_wanted ? 1 + request->scoring.alternatives : 0};
}

void job_open(struct job *job, struct request *request, const char *route) {
    *job = (struct job){.request = request, .route = route};
    pthread_mutex_init(&job->lock, NULL);
    condition_init(&job->changed);
    prompts_open(&job->prompts, request);
    for (size_t i = 0; i < job->prompts.count; i++)
        check_length(request, job->prompts.each[i].count);
    if (request->late_effort) job->prompts.chat.effort = request->late_effort;
    size_t count = job->prompts.count * request->samples;
    if (request->refusal.status || count == 0) return;
    if (!(job->choices = calloc(count, sizeof *job->choices))) {
        refuse_for_memory(&request->refusal);
        return;
    }
    for (; job->choice_count < count; job->choice_count++)
        job->choices[job->choice_count] = make_choice(job, job->choice_count / request->samples);
    ds4p_error error;
    check_library(request, choice_open_reply(job->choices, chat_of(job), &error), &error);
}

void job_close(struct job *job) {
    for (size_t i = 0; i < job->choice_count; i++) choice_close(&job->choices[i]);
    free(job->choices);
    prompts_close(&job->prompts);
    pthread_cond_destroy(&job->changed);
    pthread_mutex_destroy(&job->lock);
}

static void add_to_total(struct job *job, const struct choice *choice, bool is_first_sample) {
    struct generation *total = &job->total;
    const struct generation *part = &choice->generation;
    if (is_first_sample) {
        total->prompt_tokens += part->prompt_tokens;
        total->reused_tokens += part->reused_tokens;
        total->prompt_seconds += part->prompt_seconds;
    }
    total->generated_tokens += part->generated_tokens;
    total->decoded_tokens += part->decoded_tokens;
    total->reply_seconds += part->reply_seconds;
    total->ending = part->ending;
    total->error = part->error;
    job->reasoning_tokens += choice->reasoning_tokens;
}

static void note_failure(struct job *job, const struct choice *choice) {
    const struct generation *generation = &choice->generation;
    bool lacks_memory =
        generation->ending == ENDING_ERROR && generation->error.status == DS4P_NO_MEMORY;
    if (choice->is_out_of_memory) refuse_for_memory(&job->failure);
    if (generation->ending == ENDING_CANCELLED)
        refuse(&job->failure, HTTP_UNAVAILABLE, NULL, "the server is stopping.");
    else if (generation->ending == ENDING_ERROR && generation->error.status == DS4P_UNSUPPORTED)
        refuse(&job->failure, HTTP_BAD_REQUEST, NULL, "%s", generation->error.message);
    else if (lacks_memory)
        refuse(&job->failure, HTTP_UNAVAILABLE, NULL, "%s", generation->error.message);
    else if (generation->ending >= ENDING_ERROR)
        refuse(&job->failure, HTTP_FAILED, NULL, "%s", generation->error.message);
    job->failure.is_passing =
        generation->ending == ENDING_FAULT || lacks_memory || generation_failed_to_read(generation);
}

void job_begin(struct job *job, ds4p_sequence *sequence) {
    const struct request *request = job->request;
    job_generation(job)->sequence = sequence;
    choice_begin(&job->choices[job->turn], chat_of(job),
                 request->sampling.seed + job->turn % request->samples);
}

bool job_goes_on(struct job *job) {
    while (job_generation(job)->stage == GENERATION_ENDED) {
        struct choice *choice = &job->choices[job->turn];
        choice_end(choice);
        add_to_total(job, choice, job->turn % job->request->samples == 0);
        note_failure(job, choice);
        pthread_mutex_lock(&job->lock);
        choice->is_finished = !job->failure.status;
        pthread_mutex_unlock(&job->lock);
        if (job->failure.status || job->turn + 1 == job->choice_count) return false;
        job->turn++;
        job_begin(job, choice->generation.sequence);
    }
    return true;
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
