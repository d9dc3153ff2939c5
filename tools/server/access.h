/* Who may use the server. Any page in a browser can send requests to loopback, so listening there
 * is not enough. */
#pragma once

#include "tools/server/request/request.h"

struct access {
    const char *api_key; /* several have a line each; or NULL */
    const char *origins; /* those allowed, with commas between; "*" is all; or NULL */
    bool is_loopback;
};

/* Each header may be NULL. */
void access_check_site(const struct access *access, const char *host, const char *origin,
                       struct refusal *refusal);
void access_check_key(const struct access *access, const char *authorization, const char *api_key,
                      struct refusal *refusal);

bool access_lists_origin(const struct access *access, const char *origin);
