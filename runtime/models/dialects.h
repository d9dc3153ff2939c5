/* Files that name an architecture of ours, but hold something that we do not read. */
#pragma once

#include "runtime/file/model_file.h"

/* Refuses those by name. The binder would call some of them damaged, and misread the others. */
ds4p_status dialect_check(const struct model_file *file, const char *architecture,
                          ds4p_error *error);
