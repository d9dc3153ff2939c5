/* The disk queue: reads whole experts into slots, the most urgent first. Any thread may call it. */
#pragma once

#include "base/threads.h"
#include "offload/transfer/files.h"

#include <sys/queue.h>

enum urgency { URGENCY_DEMAND, URGENCY_SOON, URGENCY_IDLE, URGENCIES };

/* It and its slot belong to the disk from disk_submit() until `on_read` is called. */
struct disk_read {
    struct image image;
    char *slot;
    enum urgency urgency;
    /* The rest is the disk's own. */
    uint32_t part;      /* the next to be cut into pieces */
    uint64_t part_done; /* bytes of its blocks that have been */
    uint32_t pieces_out;
    bool queued;
    ds4p_error error;
    TAILQ_ENTRY(disk_read) link;
};

struct disk_settings {
    struct files *files;
    uint32_t parts;
    ds4p_io io;
    struct jitter *jitter;
    /* Called on a reader's thread, without the disk's lock. `failure` is NULL if all was read. */
    void (*on_read)(void *user, struct disk_read *read, const ds4p_error *failure);
    void *user;
};

struct traffic {
    uint64_t bytes;
    double busy_seconds, bytes_per_second;
};

struct disk;

ds4p_status disk_open(const struct disk_settings *settings, struct disk **opened,
                      ds4p_error *error);

/* Waits for the pieces being read, and abandons the rest. Takes NULL. */
void disk_close(struct disk *disk);

void disk_submit(struct disk *disk, struct disk_read *read);

/* Makes a submitted read more urgent. */
void disk_hasten(struct disk *disk, struct disk_read *read, enum urgency urgency);

const char *disk_reader_name(const struct disk *disk);
struct traffic disk_traffic(struct disk *disk);
