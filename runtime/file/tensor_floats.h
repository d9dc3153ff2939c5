/* Reads part of a tensor as floats, whatever its type. `first` and `count` are whole blocks. */
#pragma once

#include "runtime/file/model_file.h"

ds4p_status tensor_read_floats(const struct model_file *file, const struct file_tensor *tensor,
                               uint64_t first, size_t count, float *floats, ds4p_error *error);

/* Starts the disk on such a read, so that many can be under way at once. */
void tensor_expect_floats(const struct model_file *file, const struct file_tensor *tensor,
                          uint64_t first, size_t count);
