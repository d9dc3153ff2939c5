/* Reads weights round the page cache. Filling it is slower than the disk, and it would compete with
 * the RAM tier for memory. */
#pragma once

#include "base/disk_block.h"
#include "runtime/file/model_file.h"

enum { BULK_PADDING = 2 * DISK_BLOCK };

/* Whether the page cache is known to lack the middle of this tensor. */
bool bulk_is_uncached(const struct model_file *file, const struct file_tensor *tensor);

/* As model_file_read(), but `buffer` starts on a DISK_BLOCK and has BULK_PADDING to spare. `data`
 * is set to where in it the bytes are. */
ds4p_status bulk_read(const struct model_file *file, const struct file_tensor *tensor,
                      uint64_t offset, size_t bytes, char *buffer, const char **data,
                      ds4p_error *error);
