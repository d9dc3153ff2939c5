/* A stream of copies in one direction. Copies are numbered from 1 by tickets and end in that order.
 * The caller serialises calls, except where one says otherwise.
 *
 * Invariants:
 *  (1) finished <= issued <= finished + LANE_DEPTH, and every copy up to `finished` has ended.
 *  (2) Each later ticket's event was recorded after its copy, and not since. */
#pragma once

#include "kernels/device.h"
#include "offload/transfer/disk.h"

enum { LANE_DEPTH = 128 };

/* The state of a copy's RAM, which sets its speed. Each is timed by itself. */
enum ram_state {
    RAM_PINNED,
    RAM_STAGED, /* by the driver, since it is not pinned */
    RAM_CACHED, /* the CPU has just read it. From a Xeon's caches it comes at half the speed */
    RAM_STATES,
};

struct samples {
    double bytes, seconds;
};

struct lane {
    struct device *device;
    enum copy_direction direction;
    struct jitter *jitter;
    struct stream *stream;
    struct event *events[LANE_DEPTH];
    uint64_t issued, finished;
    double free_at; /* when the copies should have ended, at the speed seen so far */
    /* Timing every copy would slow them all, so one pair of events samples them. Where events
     * mistime copies, the host's clock does, from queueing one on an idle lane to seeing it end. */
    struct stopwatch {
        struct event *start, *stop;
        bool running;
        /* Of the latest copy timed. */
        enum ram_state ram;
        uint64_t ticket, bytes;
        double queued_at;
    } stopwatch;
    struct lane_record {
        uint64_t bytes, timed_ticket;
        struct samples all, recent; /* the second fading */
    } records[RAM_STATES];
};

/* Close it even if this fails. */
device_fault lane_open(struct lane *lane, struct device *device, enum copy_direction direction,
                       struct jitter *jitter);
void lane_close(struct lane *lane);

struct span {
    void *to;
    const void *from;
    size_t bytes;
    bool within_device; /* else it goes the lane's way */
};

struct span_list {
    struct span spans[DS4P_MAX_PARTS + 1];
    uint32_t count;
    uint64_t useful_bytes; /* that cross the bus */
    bool is_partial;       /* of an expert: its time would say little of the link's speed */
    bool is_held_up;       /* its stream has been told to wait for another */
    enum ram_state ram;
};

/* Queues a copy, whose ticket is then `issued`. After a fault, it may be running without a ticket:
 * call lane_drain(). */
device_fault lane_copy(struct lane *lane, const struct span_list *list);

/* Makes later work on `stream` wait for a copy. */
device_fault lane_order(const struct lane *lane, uint64_t ticket, struct stream *stream);

/* Advances `finished` as far as can be told without waiting. */
void lane_poll(struct lane *lane);

/* These wait for one copy, or for all. They change nothing, so need not be serialised. */
device_fault lane_await(const struct lane *lane, uint64_t ticket);
device_fault lane_drain(const struct lane *lane);

/* Notes that the copies up to this one have ended. */
void lane_finish(struct lane *lane, uint64_t ticket);
/* The same, if that was seen earlier, by clock_seconds(). */
void lane_finish_at(struct lane *lane, uint64_t ticket, double seen_at);

/* Whether the latest copy is being timed by the host, so that its end must be seen at once. */
bool lane_wants_watching(const struct lane *lane);

struct traffic lane_traffic(const struct lane *lane);

/* Of the latest few dozen samples, or 0. The CPU's experts slow copies down. */
double lane_recent_speed(const struct lane *lane, enum ram_state ram);

/* How long a new copy would wait. It asks the device nothing. */
double lane_backlog_seconds(const struct lane *lane);
