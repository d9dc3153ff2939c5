#include "tools/hub/http.h"

#include "tools/io/interrupt.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct transfer {
    CURL *curl;
    struct http_request *request;
    uint64_t received;
};

static long status_of(CURL *curl) {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_body(char *bytes, size_t size, size_t count, void *user) {
    struct transfer *transfer = user;
    const struct http_request *request = transfer->request;
    uint64_t offset = transfer->received + (status_of(transfer->curl) == 206 ? request->from : 0);
    transfer->received += size * count;
    return request->on_bytes(request->user, offset, bytes, size * count) ? size * count : 0;
}

/* Only the query is kept of `Link: <URL>; rel="next"`: the URL might name another host. */
static size_t on_header(char *bytes, size_t size, size_t count, void *user) {
    struct http_request *request = user;
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%.*s", (int)(size * count), bytes);
    char *relation = strncasecmp(line, "link:", 5) == 0 ? strstr(line, "rel=\"next\"") : NULL;
    if (relation) {
        *relation = '\0';
        const char *url = strrchr(line, '<'), *query = url ? strchr(url, '?') : NULL;
        if (query)
            snprintf(request->next_query, PATH_MAX, "%.*s", (int)strcspn(query + 1, ">"),
                     query + 1);
    }
    return size * count;
}

static int on_tick(void *user, curl_off_t total, curl_off_t done, curl_off_t up_total,
                   curl_off_t up_done) {
    (void)user, (void)total, (void)done, (void)up_total, (void)up_done;
    return interrupt_signal() != 0;
}

static void set_connection(CURL *curl, const struct repository *repository) {
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ds4-pager/" DS4P_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 15L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 60L);
    const char *certificates = environment("SSL_CERT_FILE");
    if (certificates) curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
    /* libcurl withholds it from any other host that a redirect names. */
    if (repository->token[0]) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, repository->token);
    }
}

static CURLcode perform(struct transfer *transfer, const struct repository *repository) {
    CURL *curl = transfer->curl;
    char url[2 * PATH_MAX], range[32];
    snprintf(url, sizeof url, "%s%s", repository->endpoint, transfer->request->target);
    snprintf(range, sizeof range, "%" PRIu64 "-", transfer->request->from);
    set_connection(curl, repository);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    if (transfer->request->from > 0) curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer->request);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return curl_easy_perform(curl);
}

static const char *advice_for(long status, bool has_token) {
    if (status == 404) return "Check the name.";
    if (status != 401 && status != 403) return "Try again later.";
    return has_token ? "Check the name, and that your token has access to it."
                     : "Check the name. If it is gated or private, set HF_TOKEN.";
}

static void explain(struct http_request *request, const struct repository *repository,
                    CURLcode code, long status) {
    bool refused = code == CURLE_HTTP_RETURNED_ERROR;
    request->worth_retrying = refused ? status == 429 || status >= 500 : code != CURLE_WRITE_ERROR;
    if (refused)
        snprintf(request->problem, sizeof request->problem, "%.200s answered HTTP %ld. %s",
                 repository->endpoint, status, advice_for(status, repository->token[0]));
    else
        snprintf(request->problem, sizeof request->problem,
                 "no answer from %.200s (%s). Check the network.", repository->endpoint,
                 curl_easy_strerror(code));
}

enum outcome http_get(const struct repository *repository, struct http_request *request) {
    request->next_query[0] = '\0';
    struct transfer transfer = {.curl = curl_easy_init(), .request = request};
    CURLcode code = transfer.curl ? perform(&transfer, repository) : CURLE_OUT_OF_MEMORY;
    if (code != CURLE_OK) explain(request, repository, code, status_of(transfer.curl));
    curl_easy_cleanup(transfer.curl);
    return interrupt_signal() ? INTERRUPTED : code == CURLE_OK ? DONE : FAILED;
}

bool http_escape_path(const char *path, char escaped[PATH_MAX]) {
    if (3 * strlen(path) >= PATH_MAX) return false;
    *escaped = '\0';
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        escaped += snprintf(escaped, 4, isalnum(*c) || strchr("/-._~", *c) ? "%c" : "%%%02X", *c);
    return true;
}
