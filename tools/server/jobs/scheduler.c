#include "tools/server/jobs/scheduler.h"

#include "base/bounds.h"
#include "base/clock.h"

#include <stdlib.h>

enum {
    READING_PER_DECODING = 8,
    /* A prompt waits for another that is being read, if it could then reuse so many more tokens. */
    WORTH_WAITING_FOR = 512,
};

struct slot_list {
    struct slot *slots[MOST_GENERATIONS];
    size_t count;
};

static int by_arrival(const void *first, const void *second) {
    const struct slot *a = *(struct slot *const *)first, *b = *(struct slot *const *)second;
    return (a->began > b->began) - (a->began < b->began);
}

/* Those with a job that has more to do, or else those with only a conversation. The oldest first.
 */
static struct slot_list list_slots(struct scheduler *scheduler, bool are_busy) {
    struct slot_list list = {0};
    for (struct slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->slot_count;
         slot++)
        if (are_busy ? slot->job && !slot->is_done
                     : !slot->job && slot->sequence && ds4p_sequence_position(slot->sequence) > 0)
            list.slots[list.count++] = slot;
    qsort((void *)list.slots, list.count, sizeof(struct slot *), by_arrival);
    return list;
}

/* ---- Room ---- */

struct demand {
    uint32_t lengths[MOST_GENERATIONS + 1];
    size_t count;
};

static uint32_t length_of(const struct slot *slot) {
    const struct generation *generation = slot->job ? job_generation(slot->job) : NULL;
    return generation && generation->stage < GENERATION_DECODING
               ? generation->prompt_tokens
               : ds4p_sequence_position(slot->sequence);
}

static struct demand demand_of(const struct slot_list *list) {
    struct demand demand = {.count = list->count};
    for (size_t i = 0; i < list->count; i++) demand.lengths[i] = length_of(list->slots[i]);
    return demand;
}

static bool fits(const struct scheduler *scheduler, const struct demand *demand) {
    return demand->count <= 1 ||
           ds4p_engine_fits(scheduler->session->engine, demand->lengths, demand->count);
}

/* Leaves in `busy` those that go on now, and moves idle conversations out of their way. */
static ds4p_status make_room(struct scheduler *scheduler, struct slot_list *busy,
                             ds4p_error *error) {
    struct demand demand = demand_of(busy);
    while (!fits(scheduler, &demand)) demand.count = --busy->count;
    struct slot_list idle = list_slots(scheduler, false);
    for (size_t i = idle.count; i-- > 0;) {
        demand.lengths[demand.count++] = length_of(idle.slots[i]);
        /* Waking is left to a request, which can be told if it fails. */
        if (fits(scheduler, &demand) || scheduler->session->activity.is_asleep) continue;
        demand.count--;
        ds4p_status status = ds4p_sequence_put_away(idle.slots[i]->sequence, error);
        if (status != DS4P_OK) return status;
    }
    return DS4P_OK;
}

/* ---- Coming and going ---- */

/* The one that has most of the prompt, or else the first. So requests that come one by one keep to
 * one sequence, which then has the whole context. */
static struct slot *choose_slot(struct scheduler *scheduler, const struct generation *generation) {
    struct slot *best = NULL;
    size_t most = 0;
    for (struct slot *slot = scheduler->slots; slot < scheduler->slots + scheduler->slot_count;
         slot++) {
        if (slot->job) continue;
        size_t common = slot->sequence
                            ? ds4p_sequence_common_prefix(slot->sequence, generation->prompt,
                                                          generation->prompt_tokens)
                            : 0;
        if (best && common <= most) continue;
        best = slot;
        most = common;
    }
    return best;
}

bool scheduler_admit(struct scheduler *scheduler, struct job *job) {
    if (scheduler->running == scheduler->slot_count) return false;
    ds4p_engine *engine = scheduler->session->engine;
    struct slot_list busy = list_slots(scheduler, true);
    struct demand demand = demand_of(&busy);
    demand.lengths[demand.count++] = job_generation(job)->prompt_tokens;
    if (!fits(scheduler, &demand)) return false;
    scheduler->slots[0].sequence = ds4p_engine_sequence(engine);
    struct slot *slot = choose_slot(scheduler, job_generation(job));
    /* Without memory for another, it waits for the first. */
    if (!slot || (!slot->sequence && ds4p_sequence_open(engine, &slot->sequence, NULL) != DS4P_OK))
        return false;
    *slot = (struct slot){.job = job, .sequence = slot->sequence, .began = ++scheduler->clock};
    scheduler->running++;
    return true;
}

struct job *scheduler_release(struct scheduler *scheduler, struct slot *slot) {
    struct job *job = slot->job;
    slot->job = NULL;
    slot->began = ++scheduler->clock;
    scheduler->running--;
    return job;
}

/* ---- A step ---- */

static bool is_needed_elsewhere(void *user) {
    const struct scheduler *scheduler = user;
    return scheduler->running > 1 ||
           (scheduler->slot_count > 1 && scheduler->session->activity.requests_waiting > 0);
}

static bool should_wait_for(const struct generation *generation, const struct generation *other) {
    if (generation->stage != GENERATION_NEW || generation->fresh ||
        other->stage != GENERATION_READING)
        return false;
    size_t common = 0, most = smaller(generation->prompt_tokens, other->prompt_tokens);
    while (common < most && generation->prompt[common] == other->prompt[common]) common++;
    size_t at_hand =
        larger(ds4p_sequence_position(other->sequence),
               ds4p_sequence_common_prefix(generation->sequence, generation->prompt, common));
    return common >= at_hand + WORTH_WAITING_FOR;
}

/* The one that has waited longest for a piece of its prompt, or NULL. */
static struct slot *next_reader(const struct slot_list *busy, bool is_new) {
    struct slot *next = NULL;
    for (size_t i = 0; i < busy->count; i++) {
        const struct generation *generation = job_generation(busy->slots[i]->job);
        bool is_ready = generation->stage == (is_new ? GENERATION_NEW : GENERATION_READING);
        for (size_t j = 0; is_ready && j < busy->count; j++)
            is_ready = !should_wait_for(generation, job_generation(busy->slots[j]->job));
        if (is_ready && (!next || busy->slots[i]->read < next->read)) next = busy->slots[i];
    }
    return next;
}

static void work(struct scheduler *scheduler, const struct slot_list *busy) {
    struct generation *decoding[MOST_GENERATIONS];
    size_t count = 0;
    for (size_t i = 0; i < busy->count; i++)
        if (job_generation(busy->slots[i]->job)->stage == GENERATION_DECODING)
            decoding[count++] = job_generation(busy->slots[i]->job);
    struct slot *paused = next_reader(busy, false), *newcomer = next_reader(busy, true);
    if (!paused) scheduler->newcomers = 0;
    if (!paused || (count == 0 && !newcomer)) scheduler->decoding_credit = 0;
    struct slot *reader = count > 0 && scheduler->has_just_read                      ? NULL
                          : newcomer && scheduler->newcomers < scheduler->slot_count ? newcomer
                          : count == 0 || scheduler->decoding_credit <= 0            ? paused
                                                                                     : NULL;
    double started = clock_seconds();
    if (reader) {
        reader->read = ++scheduler->clock;
        scheduler->newcomers = reader == newcomer ? scheduler->newcomers + 1 : 0;
        generation_read(job_generation(reader->job), scheduler->session,
                        (struct pause){is_needed_elsewhere, scheduler});
    } else if (count > 0) {
        generation_decode(decoding, count, scheduler->session);
    }
    double seconds = clock_seconds() - started;
    scheduler->decoding_credit += reader ? seconds / READING_PER_DECODING : -seconds;
    scheduler->has_just_read = reader;
}

/* True if any job is done. */
static bool review(struct scheduler *scheduler, const struct slot_list *busy) {
    bool any_is_done = false;
    for (size_t i = 0; i < busy->count; i++) {
        struct slot *slot = busy->slots[i];
        if (!slot->has_begun) job_begin(slot->job, slot->sequence);
        slot->has_begun = true;
        generation_heed_cancel(job_generation(slot->job), scheduler->session);
        any_is_done |= slot->is_done = !job_goes_on(slot->job);
    }
    return any_is_done;
}

void scheduler_step(struct scheduler *scheduler) {
    struct slot_list busy = list_slots(scheduler, true);
    if (review(scheduler, &busy)) return;
    ds4p_error error;
    if (make_room(scheduler, &busy, &error) == DS4P_OK)
        work(scheduler, &busy);
    else
        for (size_t i = 0; i < busy.count; i++)
            generation_fail(job_generation(busy.slots[i]->job), scheduler->session, &error);
    review(scheduler, &busy);
}
