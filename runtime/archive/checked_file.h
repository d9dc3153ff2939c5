/* A file that ends with a checksum: XXH3 of its other bytes, under a seed that says what it should
 * be. Only its owner can read it. A failure's message is a reason, such as "it is cut short". */
#pragma once

#include "ds4pager/pager.h"

enum { CHECKSUM_BYTES = 8 };

/* Fails with DS4P_IO. The file must not exist. */
ds4p_status checked_file_write(const char *path, uint64_t seed, const void *bytes, size_t length,
                               ds4p_error *error);

/* These fail with DS4P_BAD_FILE if it is damaged or missing, and else with DS4P_IO. The second
 * reads a beginning, and checks nothing. */
ds4p_status checked_file_read(const char *path, uint64_t seed, void *bytes, size_t length,
                              ds4p_error *error);
ds4p_status checked_file_peek(const char *path, void *bytes, size_t length, ds4p_error *error);
