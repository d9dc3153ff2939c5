/* How the program's functions end. Whoever meets a failure prints it, once; callers pass it up. */
#pragma once

#include "ds4pager/pager.h"
#include "tools/io/console.h"

/* The first three are exit statuses. UNHEARD: the reader of stdout has gone away, as `head` does.
 */
enum outcome { DONE = 0, FAILED = 1, MISUSED = 2, INTERRUPTED, UNHEARD };

/* Macros, so that analysers see the value. */
#define failed(...) (console_complain(__VA_ARGS__), FAILED)
#define misused(...) (console_complain(__VA_ARGS__), MISUSED)
#define out_of_memory() failed("out of memory. Close other programs, or lower --ram.")

/* Returns from the calling function unless `call` gives DONE. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum outcome tried = (call);                                                               \
        if (tried != DONE) return tried;                                                           \
    } while (0)

static inline enum outcome outcome_of(ds4p_status status, const ds4p_error *error) {
    if (status == DS4P_OK) return DONE;
    if (status == DS4P_CANCELLED) return INTERRUPTED;
    console_complain("%s", error->message);
    return status == DS4P_INVALID ? MISUSED : FAILED;
}
