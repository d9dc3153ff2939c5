#include "runtime/archive/writer.h"

#include "base/error.h"
#include "base/units.h"
#include "runtime/archive/checked_file.h"
#include "runtime/archive/folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Host memory that waits to be written, beyond the prompt cache's budget. */
enum { MOST_WAITING_BYTES = 512 << 20 };

static ds4p_status check_call(int result, ds4p_error *error) {
    return result == 0 ? DS4P_OK : fail(error, DS4P_IO, "%s", strerror(errno));
}

static ds4p_status perform(struct writer *writer, const struct task *task, ds4p_error *error) {
    const char *folder = writer->options->folder;
    struct path unfinished = unfinished_path(folder, writer->name);
    const struct saved_state *saved = task->saved;
    switch (task->kind) {
    case TASK_BEGIN:
        mkdir(folder, 0700); /* the user may have cleared it away */
        TRY(check_call(mkdir(unfinished.text, 0700), error));
        writer->claim = folder_claim(unfinished);
        return DS4P_OK;
    case TASK_LINK:
        if (link(part_path(conversation_path(folder, task->name), task->number).text,
                 part_path(unfinished, task->number).text) == 0)
            return DS4P_OK;
        /* If its source has gone meanwhile, the next try will write it. */
        return errno == ENOENT ? fail(error, DS4P_CANCELLED, "gone") : check_call(-1, error);
    case TASK_MAKE_ROOM:
        if (folder_make_room(folder, writer->options->bytes, task->number)) return DS4P_OK;
        return fail(error, DS4P_IO, "it does not fit in %s",
                    format_size(writer->options->bytes).text);
    case TASK_WRITE:
        return checked_file_write(part_path(unfinished, saved->id).text, saved->id, saved->packed,
                                  saved->bytes, error);
    case TASK_PUBLISH:
        TRY(checked_file_write(manifest_path(unfinished).text, 0, saved->packed, saved->bytes,
                               error));
        TRY(check_call(rename(unfinished.text, conversation_path(folder, writer->name).text),
                       error));
        writer->has_warned = false;
        writer->published++;
        return DS4P_OK;
    case TASK_REMOVE:
        folder_remove(conversation_path(folder, task->name));
        return DS4P_OK;
    default:
        return fail(error, DS4P_CANCELLED, "discarded");
    }
}

static void give_up(struct writer *writer, const ds4p_error *cause) {
    const ds4p_archive_options *options = writer->options;
    folder_remove(unfinished_path(options->folder, writer->name));
    writer->is_spoiled = true;
    writer->failures++;
    if (cause->status == DS4P_CANCELLED || writer->has_warned || !options->on_warning) return;
    writer->has_warned = true;
    ds4p_error warning;
    error_set(&warning, cause->status,
              "a conversation could not be saved in %s (%s), and will be read again after a "
              "restart. Make room there, or change --cache-disk.",
              options->folder, cause->message);
    options->on_warning(options->user, warning.message);
}

static void drop_claim(struct writer *writer) {
    if (writer->claim >= 0) close(writer->claim);
    writer->claim = -1;
}

static void run(struct writer *writer, const struct task *task) {
    if (task->kind == TASK_BEGIN) {
        drop_claim(writer);
        writer->name = task->name;
        writer->is_spoiled = false;
    }
    ds4p_error error;
    if (!writer->is_spoiled && perform(writer, task, &error) != DS4P_OK) give_up(writer, &error);
}

static void *work(void *argument) {
    struct writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    for (;;) {
        struct task *task = TAILQ_FIRST(&writer->tasks);
        if (!task && writer->is_closing) break;
        if (!task) {
            pthread_cond_wait(&writer->changed, &writer->lock);
            continue;
        }
        TAILQ_REMOVE(&writer->tasks, task, link);
        pthread_mutex_unlock(&writer->lock);
        run(writer, task);
        size_t bytes = task->saved ? task->saved->bytes : 0;
        if (task->saved) saved_state_disown(task->saved);
        free(task);
        pthread_mutex_lock(&writer->lock);
        writer->waiting_bytes -= bytes;
        writer->done++;
        pthread_cond_broadcast(&writer->changed);
    }
    pthread_mutex_unlock(&writer->lock);
    return NULL;
}

ds4p_status writer_open(struct writer *writer, const ds4p_archive_options *options,
                        ds4p_error *error) {
    writer->options = options;
    writer->claim = -1;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->changed, NULL);
    TAILQ_INIT(&writer->tasks);
    return thread_start(&writer->thread, "ds4p-archive", work, writer, error);
}

void writer_close(struct writer *writer) {
    if (!writer->options) return;
    pthread_mutex_lock(&writer->lock);
    writer->is_closing = true;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    thread_join(&writer->thread);
    drop_claim(writer);
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
}

bool writer_queue(struct writer *writer, struct task task) {
    struct task *queued = malloc(sizeof *queued);
    if (!queued) return false;
    *queued = task;
    if (task.saved) task.saved->owners++;
    pthread_mutex_lock(&writer->lock);
    while (writer->waiting_bytes > MOST_WAITING_BYTES)
        pthread_cond_wait(&writer->changed, &writer->lock);
    writer->waiting_bytes += task.saved ? task.saved->bytes : 0;
    writer->queued++;
    TAILQ_INSERT_TAIL(&writer->tasks, queued, link);
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    return true;
}

void writer_await(struct writer *writer, uint64_t tasks) {
    pthread_mutex_lock(&writer->lock);
    while (writer->done < tasks) pthread_cond_wait(&writer->changed, &writer->lock);
    pthread_mutex_unlock(&writer->lock);
}
