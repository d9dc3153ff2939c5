/* Binds a network's n-gram tables. */
#pragma once

#include "runtime/network/binder.h"

/* One for each of the layers that the file lists, if any. All are in one tensor, or as in ds4's
 * files each has its own. How tokens are counted is left to the caller. */
void bind_ngram_tables(struct binder *binder);
