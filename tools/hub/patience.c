#include "tools/hub/patience.h"

#include "base/units.h"
#include "tools/io/interrupt.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* As parts of the repository's patience; by default 1 s, 30 s and 6 s. A hub that has not answered
 * once is likelier a wrong address, or a computer off the network, than trouble that will pass. */
enum { FIRST_PAUSE_SHARE = 600, LONGEST_PAUSE_SHARE = 20, UNANSWERED_SHARE = 100 };

enum { LONGEST_NAMED_WAIT_SECONDS = 3600 };

enum outcome patience_wait(struct patience *patience, const struct client *client,
                           const char *setback, struct trouble *trouble) {
    double whole = client->repository->patience;
    if (!trouble->may_pass || client->is_hurried) return FAILED;
    size_t length = strlen(trouble->cause);
    if (trouble->wait_seconds > 0)
        snprintf(trouble->cause + length, sizeof trouble->cause - length,
                 ", and asks for a wait of %s", format_duration(trouble->wait_seconds).text);
    if (patience->paused >= (client->has_answered ? whole : whole / UNANSWERED_SHARE) ||
        trouble->wait_seconds > LONGEST_NAMED_WAIT_SECONDS)
        return FAILED;

    patience->last_pause = fmin(fmax(2 * patience->last_pause, whole / FIRST_PAUSE_SHARE),
                                whole / LONGEST_PAUSE_SHARE);
    double seconds = fmax(patience->last_pause, trouble->wait_seconds);
    patience->paused += seconds;
    console_note("%s: %s; trying again in %s.", setback, trouble->cause,
                 format_duration(seconds).text);
    return interrupt_sleep(seconds) ? DONE : INTERRUPTED;
}
