/* Finds out whether a model is supported before its large download, from the files' headers. */
#pragma once

#include "tools/hub/listing.h"

/* Fails only if the model is known not to be. Any other trouble is left for the download, or the
 * opening that follows it, to report. */
enum outcome preview_model(const struct repository *repository, const struct listing *listing);
