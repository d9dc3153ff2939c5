/* Drops lines rather than wait for a reader who has stopped reading, and says how many once there
 * is room again. */
#pragma once

#include <stddef.h>

/* To stderr's descriptor. One thread at a time. */
void lossy_log_write(const char *bytes, size_t length);
