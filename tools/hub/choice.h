/* Which of a repository's files QUANT means. A model is one file, or all the shards of one. */
#pragma once

#include "tools/hub/listing.h"

struct wish {
    const char *quant;      /* may be NULL */
    const char *drafts_for; /* the path of a model, if a drafter is wanted; or NULL */
    bool shares_repository; /* with that model, so its other quantisations are no choice */
};

/* Cuts the listing down to that model's shards, in order. False, with the listing's models kept,
 * unless exactly one matches and all its shards are there. */
bool choice_make(struct listing *listing, const struct wish *wish);

/* Follows that for a checkpoint, given the text of its SHARD_INDEX, or NULL if it has none. Keeps
 * the weights that it names, and tells whether every file that the model needs is listed. */
bool choice_keep_shards(struct listing *listing, char *index, size_t length);

/* Says why choice_make() failed, and what there is to choose from. */
enum outcome choice_explain(const struct listing *listing, const char *repository,
                            const struct wish *wish);
