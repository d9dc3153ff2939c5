/* The server's log. A client's words never start a line of it. Any thread may call these. */
#pragma once

#include "tools/server/request/request.h"

/* Agents repeat themselves in every request, so each warning is given once. */
__attribute__((format(printf, 1, 2))) void warn_once(const char *format, ...);
void log_refusal(const char *path, const struct refusal *refusal);
