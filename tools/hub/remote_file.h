/* Reads a listed file from the hub, over as many requests as that takes. The reader is given each
 * byte once, in order, and only from answers that are of this file. */
#pragma once

#include "tools/hub/listing.h"

struct remote_read {
    uint64_t have;   /* where to start; it advances after each call of `on_bytes` */
    uint64_t wanted; /* where to stop, within the file; `on_bytes` may lower it */
    bool (*on_bytes)(struct remote_read *read, const char *bytes, size_t length); /* false fails */
    void *user;
    struct trouble trouble; /* on FAILED, which prints nothing */
};

enum outcome remote_file_read(struct client *client, const char *commit,
                              const struct hub_file *file, struct remote_read *read);
