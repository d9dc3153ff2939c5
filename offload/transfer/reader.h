/* The two ways of performing reads. A reader pulls pieces from the disk queue on threads of its
 * own, and knows nothing of experts, urgency or retries. */
#pragma once

#include "ds4pager/pager.h"

enum { READER_DEPTH = 32 }; /* the most pieces that are out at once */

struct disk;

struct piece {
    int descriptor;
    char *to;
    uint64_t offset;
    uint32_t bytes;
    bool copied_by_cpu; /* from the page cache, not by the disk itself */
};

/* The next piece to read, or NULL if none may start now. */
struct piece *disk_take_piece(struct disk *disk);

/* `result` is the count of bytes read, or minus an errno. Afterwards more pieces may start. */
void disk_return_piece(struct disk *disk, struct piece *piece, int64_t result);

struct reader {
    const char *name;
    /* There may be pieces to take. */
    void (*wake)(struct reader *);
    /* Waits for the pieces taken, and frees the reader. */
    void (*stop)(struct reader *);
};

/* DS4P_UNSUPPORTED, with only the cause as its message, if the system does not allow io_uring. */
ds4p_status uring_reader_start(struct disk *disk, struct reader **started, ds4p_error *error);
ds4p_status thread_reader_start(struct disk *disk, struct reader **started, ds4p_error *error);
