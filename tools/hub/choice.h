/* Which of a repository's files QUANT means. A model is one file, or all the shards of one. */
#pragma once

#include "tools/hub/listing.h"

/* Cuts the listing down to that model's shards, in order. False, with the listing's models kept,
 * unless exactly one matches and all its shards are there. `quant` may be NULL. */
bool choice_make(struct listing *listing, const char *quant);

/* Follows that for a checkpoint, given the text of its SHARD_INDEX, or NULL if it has none. Keeps
 * the weights that it names, and tells whether every file that the model needs is listed. */
bool choice_keep_shards(struct listing *listing, char *index, size_t length);

/* Says why choice_make() failed, and what there is to choose from. */
enum outcome choice_explain(const struct listing *listing, const char *repository,
                            const char *quant);
