#include "tools/server/access.h"

#include "platform/program/sockets.h"

#include <stdio.h>
#include <string.h>

static const char *without_scheme(const char *origin) {
    const char *separator = strstr(origin, "://");
    return separator ? separator + 3 : origin;
}

static bool is_listed(const struct access *access, const char *wanted, bool has_scheme) {
    for (const char *at = access->origins ? access->origins : ""; *(at += strspn(at, ", "));) {
        size_t length = strcspn(at, ", ");
        char entry[256];
        snprintf(entry, sizeof entry, "%.*s", (int)(length - (at[length - 1] == '/')), at);
        if (strcmp(entry, "*") == 0 ||
            strcasecmp(has_scheme ? entry : without_scheme(entry), wanted) == 0)
            return true;
        at += length;
    }
    return false;
}

bool access_lists_origin(const struct access *access, const char *origin) {
    return origin && is_listed(access, origin, true);
}

/* Whether it is an address or "localhost", which no other site's DNS can stand behind. */
static bool is_own_host(const char *host) {
    char name[64];
    bool is_bracketed = host[0] == '[';
    host += is_bracketed;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, is_bracketed ? "]" : ":"), host);
    return strcasecmp(name, "localhost") == 0 || is_numeric_address(name, is_bracketed);
}

void access_check_site(const struct access *access, const char *host, const char *origin,
                       struct refusal *refusal) {
    /* On a network, programs reach the server by any name; only pages are held to the list. */
    if (host && !access->api_key && (access->is_loopback || origin) && !is_own_host(host) &&
        !is_listed(access, host, false))
        refuse(refusal, HTTP_FORBIDDEN, NULL,
               "this server does not answer to the name %.200s. Use its address, or start it with "
               "--api-key or --allow-origin http://%.200s.",
               host, host);
    bool is_same_site = origin && host && strcasecmp(without_scheme(origin), host) == 0;
    if (origin && !is_same_site && !access_lists_origin(access, origin))
        refuse(
            refusal, HTTP_FORBIDDEN, NULL,
            "pages from %.200s may not use this server. To let them, name that in --allow-origin.",
            origin);
}

/* Takes as long wherever they differ. */
static bool is_key(const char *key, size_t length, const char *given) {
    size_t given_length = strlen(given);
    volatile size_t difference = length ^ given_length;
    for (size_t i = 0; i < given_length; i++)
        difference |= (unsigned char)(given[i] ^ key[i % length]);
    return difference == 0;
}

static bool is_among(const char *keys, const char *given) {
    bool is_found = false;
    for (size_t length; given && *(keys += strspn(keys, "\n")); keys += length) {
        length = strcspn(keys, "\n");
        is_found |= is_key(keys, length, given);
    }
    return is_found;
}

void access_check_key(const struct access *access, const char *authorization, const char *api_key,
                      struct refusal *refusal) {
    static const char bearer[] = "Bearer ";
    bool has_bearer = authorization && strncasecmp(authorization, bearer, strlen(bearer)) == 0;
    if (refusal->status || !access->api_key || is_among(access->api_key, api_key) ||
        (has_bearer && is_among(access->api_key, authorization + strlen(bearer))))
        return;
    refuse(
        refusal, HTTP_UNAUTHORIZED, NULL,
        "the API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key`.");
    refusal->code = "invalid_api_key";
}
