/* The context that `chat` and `serve` take when -c does not say, which `plan` tells too. */
#pragma once

#include "tools/session/session.h"

/* The plan with the longest context that is affordable. The session must have been planned, for
 * `machine` or, if that is NULL, for its own device. */
ds4p_engine_plan affordable_plan(const struct session *session, const ds4p_machine *machine);
