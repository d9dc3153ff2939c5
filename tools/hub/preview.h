/* Finds out whether a model is supported before its large download, from the files' headers. */
#pragma once

#include "ds4pager/engine.h"
#include "tools/hub/listing.h"

/* Whether what is left to download is much more than the headers. */
bool preview_is_worthwhile(const struct repository *repository, const struct listing *listing);

/* As ds4p_model_open_header(). */
enum outcome preview_open(const struct repository *repository, const struct listing *listing,
                          ds4p_model **model);

/* Fails only if the model is known not to be. Any other trouble is left for the download, or the
 * opening that follows it, to report. */
enum outcome preview_model(const struct repository *repository, const struct listing *listing);
