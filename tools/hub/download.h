/* Brings one file of a repository into a snapshot of the cache. */
#pragma once

#include "tools/hub/listing.h"

/* Uses a copy that the cache has; else resumes an earlier attempt, or waits for another program's,
 * and checks the hash. `task` titles the progress bar. */
enum outcome download_file(struct client *client, const char *commit, const struct hub_file *file,
                           const char *task);
