/* Which of a repository's files QUANT means. A model is one file, or all the shards of one. */
#pragma once

#include "tools/hub/listing.h"

/* Cuts the listing down to that model's shards, in order. False, with the listing's contents kept,
 * unless exactly one model matches and all its shards are there. `quant` may be NULL. */
bool choice_make(struct listing *listing, const char *quant);

/* Says why choice_make() failed, and what there is to choose from. */
enum outcome choice_explain(const struct listing *listing, const char *repository,
                            const char *quant);
