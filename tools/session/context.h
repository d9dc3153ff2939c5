/* The memory that `chat` and `serve` take, which `plan` tells too: a long context when -c does not
 * say, and room for the prompt cache. */
#pragma once

#include "tools/session/session.h"

/* The plan with such a cache, and the longest context that is affordable. The session must have
 * been planned, for `machine` or, if that is NULL, for its own device. */
ds4p_engine_plan affordable_plan(const struct session *session, const ds4p_machine *machine,
                                 uint64_t cache_bytes);

/* Warns if the session's plan could not leave the cache its room there. */
void review_cache_room(const struct session *session, const ds4p_machine *machine);
