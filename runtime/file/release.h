/* Releases of a model often share their shapes and keys, and differ only in name. */
#pragma once

#include "runtime/file/model_file.h"

/* In its own name, or in the name or version that it gives for itself or its base model. */
bool file_names_release(const struct model_file *file, const char *release);
