/* Shares the engine among the jobs that are running. Each has a slot, whose sequence keeps its
 * conversation afterwards, until another job needs the slot or the room.
 *
 * A step is one pass for all that decode, or one piece of one prompt. Between the pieces of a long
 * one, as many new prompts may begin as there are slots, and decoding gets an eighth as much time.
 * If the context cannot hold them all, the newest wait.
 *
 * Only the engine's thread calls these. */
#pragma once

#include "tools/server/jobs/job.h"

struct slot {
    struct job *job;         /* or NULL; set under the queue's lock */
    ds4p_sequence *sequence; /* NULL until it is first needed */
    uint64_t began, read; /* on the scheduler's clock: its job or idleness, and its latest piece */
    bool has_begun, is_done; /* of its job */
};

/* Set the first two, and zero the rest. For a new engine, forget the slots' sequences. */
struct scheduler {
    struct session *session;
    uint32_t slot_count;
    struct slot slots[MOST_GENERATIONS];
    uint32_t running;
    uint64_t clock;
    uint32_t newcomers;     /* prompts begun since a paused one last went on */
    double decoding_credit; /* in seconds */
    bool has_just_read;
};

/* Gives the job a slot, unless it has to wait for one, or for room in the context. */
bool scheduler_admit(struct scheduler *scheduler, struct job *job);

/* Afterwards some slots may be `is_done`. */
void scheduler_step(struct scheduler *scheduler);

/* Frees a slot, and returns its job. */
struct job *scheduler_release(struct scheduler *scheduler, struct slot *slot);
