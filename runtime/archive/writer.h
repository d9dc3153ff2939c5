/* The thread that writes conversations, so that the engine's never waits for a disk. A conversation
 * is these tasks, in this order:
 *
 *   BEGIN, LINK for each part that is on disk, MAKE_ROOM, WRITE for each other, PUBLISH or DISCARD,
 *   and REMOVE for each that it supersedes
 *
 * After a failure, its other tasks are passed over, and nothing is left of it. */
#pragma once

#include "base/threads.h"
#include "runtime/archive/saved_state.h"

#include <sys/queue.h>

enum task_kind {
    TASK_BEGIN,
    TASK_LINK,
    TASK_MAKE_ROOM,
    TASK_WRITE,
    TASK_PUBLISH,
    TASK_DISCARD,
    TASK_REMOVE
};

struct task {
    enum task_kind kind;
    uint64_t name;   /* of the new conversation, of a link's source, or of one to remove */
    uint64_t number; /* a link's id, or the bytes to make room for */
    struct saved_state *saved; /* what is written: a part, or a manifest whose id is 0 */
    TAILQ_ENTRY(task) link;
};

struct writer {
    const ds4p_archive_options *options;
    struct thread thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, task) tasks;
    uint64_t waiting_bytes;
    bool is_closing;
    _Atomic uint64_t queued, done; /* tasks */
    _Atomic uint64_t published, failures;

    /* The thread's own. */
    uint64_t name;
    int claim; /* from folder_claim() */
    bool is_spoiled, has_warned;
};

/* Keeps `options`. Close it even if this fails. */
ds4p_status writer_open(struct writer *writer, const ds4p_archive_options *options,
                        ds4p_error *error);
/* Finishes what is queued. */
void writer_close(struct writer *writer);

/* Becomes an owner of what is to be written. It waits only if the disk is far behind. False if
 * memory ran out. */
bool writer_queue(struct writer *writer, struct task task);
/* Waits until so many tasks are done. */
void writer_await(struct writer *writer, uint64_t tasks);
