/* Opens a model that has not been downloaded, from the headers of its files. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/hub/listing.h"

/* A download of less is not much more than the headers. */
enum { WORTH_A_PREVIEW_BYTES = 48 << 20 };

/* As ds4p_model_open_header(); or if there is a `*model` already, as ds4p_model_add_drafter(). */
enum outcome preview_open(struct client *client, const struct listing *listing, ds4p_model **model);

/* Fails if the model would be refused once it was downloaded, or if the hub does not send its
 * headers. If this machine cannot hold them, it only warns. `drafts_for` is as in struct wish. */
enum outcome preview_check(struct client *client, const struct listing *listing,
                           const char *drafts_for);
