/* Progress through long work: a bar on a terminal, an occasional line anywhere else. Short work
 * shows nothing. */
#pragma once

#include <stdint.h>

enum progress_unit { PROGRESS_BYTES, PROGRESS_TOKENS };

struct progress {
    const char *task; /* NULL between tasks */
    enum progress_unit unit;
    uint64_t done_at_start;
    double started, shown;
};

/* `task` is ASCII, and must last until progress_end(). */
void progress_begin(struct progress *progress, const char *task, enum progress_unit unit,
                    uint64_t done);
/* Cheap enough to call at any rate. Does nothing between tasks. */
void progress_update(struct progress *progress, uint64_t done, uint64_t total);
void progress_end(struct progress *progress);
