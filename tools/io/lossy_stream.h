/* A stream that drops lines rather than wait for a reader who has stopped reading, and says how
 * many once there is room again. */
#pragma once

#include <stdio.h>

/* It writes to stderr's descriptor, a line at a time. There is one; NULL if memory ran out. */
FILE *lossy_stream_open(void);
