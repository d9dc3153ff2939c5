/* The caller's progress callback, which is also how it cancels. */
#pragma once

#include "base/error.h"
#include "ds4pager/engine.h"

struct progress {
    bool (*callback)(void *user, ds4p_stage stage, uint64_t done, uint64_t total);
    void *user;
    uint64_t before, after; /* the rest of the task, if the present call is only a piece of it */
};

static inline ds4p_status progress_tell(const struct progress *progress, ds4p_stage stage,
                                        uint64_t done, uint64_t total, ds4p_error *error) {
    if (progress->callback && !progress->callback(progress->user, stage, progress->before + done,
                                                  progress->before + total + progress->after))
        return fail(error, DS4P_CANCELLED, "cancelled.");
    return DS4P_OK;
}
