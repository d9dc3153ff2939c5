/* The pauses between attempts at a request. */
#pragma once

#include "tools/hub/http.h"

/* Zero it at first, and whenever an attempt gets somewhere. */
struct patience {
    double last_pause, paused;
};

/* Says what went wrong, after `setback`, and pauses. FAILED, with nothing printed, if it is time to
 * give up instead. */
enum outcome patience_wait(struct patience *patience, const struct client *client,
                           const char *setback, struct trouble *trouble);
