#include "tools/hub/http.h"

#include "base/clock.h"
#include "tools/io/interrupt.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An update that comes slower than this is not worth holding up a cached model for. */
static const long hurried_bytes_per_second = 1 << 20;

/* What the headers of the last answer said. Those of a redirect are forgotten. */
struct answer {
    bool has_range;
    uint64_t first, file_bytes; /* from Content-Range */
    double reset_seconds;       /* from RateLimit */
    char error_message[160];
};

struct transfer {
    CURL *curl;
    const struct client *client;
    struct http_request *request;
    struct answer answer;
    uint64_t received;
    double began;
    bool sends_token, has_told;
};

/* ---- The answer ---- */

static long status_of(CURL *curl) {
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static bool is_success(long status) {
    return status == 200 || status == 206;
}

static uint64_t stated_file_bytes(const struct transfer *transfer, bool is_part) {
    if (is_part && transfer->answer.has_range) return transfer->answer.file_bytes;
    curl_off_t length = -1;
    curl_easy_getinfo(transfer->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (length < 0 || (is_part && transfer->request->count)) return UNSTATED;
    return length + (is_part ? transfer->request->from : 0);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *user) {
    struct transfer *transfer = user;
    struct http_request *request = transfer->request;
    long status = status_of(transfer->curl);
    if (!is_success(status)) return 0;
    bool is_part = status == 206;
    uint64_t first = transfer->answer.has_range ? transfer->answer.first : request->from;
    uint64_t offset = transfer->received + (is_part ? first : 0);
    request->file_bytes = stated_file_bytes(transfer, is_part);
    transfer->received += size * count;
    return request->on_bytes(request->user, offset, bytes, size * count) ? size * count : 0;
}

/* Only the query is kept of `<URL>; rel="next"`: the URL might name another host. */
static void read_link(char *value, struct http_request *request) {
    char *relation = strstr(value, "rel=\"next\"");
    if (!relation) return;
    *relation = '\0';
    const char *url = strrchr(value, '<'), *query = url ? strchr(url, '?') : NULL;
    if (query)
        snprintf(request->next_query, PATH_MAX, "%.*s", (int)strcspn(query + 1, ">"), query + 1);
}

/* `bytes FIRST-LAST/SIZE`, where SIZE may be a star. */
static void read_range(const char *value, struct answer *answer) {
    const char *slash = strchr(value, '/');
    answer->has_range = slash != NULL;
    answer->first = strtoull(value + strcspn(value, "0123456789"), NULL, 10);
    answer->file_bytes =
        slash && isdigit((unsigned char)slash[1]) ? strtoull(slash + 1, NULL, 10) : UNSTATED;
}

/* `"NAME";r=REQUESTS;t=SECONDS`, for each of the limits. Only one that is used up counts. */
static void read_rate_limit(char *value, struct answer *answer) {
    for (char *limit; (limit = strsep(&value, ","));) {
        const char *left = strstr(limit, "r="), *reset = strstr(limit, "t=");
        if (reset && (!left || strtod(left + 2, NULL) == 0))
            answer->reset_seconds = fmax(answer->reset_seconds, strtod(reset + 2, NULL));
    }
}

static size_t on_header(char *bytes, size_t size, size_t count, void *user) {
    struct transfer *transfer = user;
    struct answer *answer = &transfer->answer;
    char name[PATH_MAX], *value = name;
    snprintf(name, sizeof name, "%.*s", (int)(size * count), bytes);
    if (strncmp(name, "HTTP/", 5) == 0) *answer = (struct answer){0};
    strsep(&value, ":");
    if (!value) return size * count;
    value += strspn(value, " \t");
    if (strcasecmp(name, "Link") == 0) read_link(value, transfer->request);
    if (strcasecmp(name, "Content-Range") == 0) read_range(value, answer);
    if (strcasecmp(name, "RateLimit") == 0) read_rate_limit(value, answer);
    if (strcasecmp(name, "X-Error-Message") == 0)
        snprintf(answer->error_message, sizeof answer->error_message, " (%.*s)",
                 (int)fmin((double)strcspn(value, "\r\n"), sizeof answer->error_message - 4),
                 value);
    return size * count;
}

static int on_tick(void *user, curl_off_t total, curl_off_t done, curl_off_t up_total,
                   curl_off_t up_done) {
    (void)total, (void)done, (void)up_total, (void)up_done;
    struct transfer *transfer = user;
    const struct repository *repository = transfer->client->repository;
    if (!transfer->received && !transfer->has_told &&
        clock_seconds() - transfer->began > repository->hurry / 4) {
        console_note("Waiting for an answer from %s", repository->endpoint);
        transfer->has_told = true;
    }
    return interrupt_signal() != 0;
}

/* ---- The request ---- */

static void set_connection(CURL *curl) {
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L); /* or a timeout waits for the name server */
#endif
#ifdef CURLSSLOPT_REVOKE_BEST_EFFORT
    /* Schannel would refuse a proxy's certificate, which has no list of revocations. */
    curl_easy_setopt(curl, CURLOPT_SSL_OPTIONS, (long)CURLSSLOPT_REVOKE_BEST_EFFORT);
#endif
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "ds4-pager/" DS4P_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    const char *certificates = environment("SSL_CERT_FILE");
    if (certificates) curl_easy_setopt(curl, CURLOPT_CAINFO, certificates);
}

static void set_timeouts(const struct transfer *transfer) {
    CURL *curl = transfer->curl;
    const struct client *client = transfer->client;
    long silence =
        (long)ceil(client->is_hurried ? client->repository->hurry : client->repository->stall);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, silence < 15 ? silence : 15L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, silence);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT,
                     client->is_hurried ? hurried_bytes_per_second : 1L);
    if (transfer->request->deadline > 0)
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                         (long)fmax(1000 * (transfer->request->deadline - clock_seconds()), 1));
}

static CURLcode perform(struct transfer *transfer) {
    CURL *curl = transfer->curl;
    const struct repository *repository = transfer->client->repository;
    const struct http_request *request = transfer->request;
    char url[2 * PATH_MAX], range[48];
    snprintf(url, sizeof url, "%s%s", repository->endpoint, request->target);
    int length = snprintf(range, sizeof range, "%" PRIu64 "-", request->from);
    if (request->count)
        snprintf(range + length, sizeof range - length, "%" PRIu64,
                 request->from + request->count - 1);
    set_connection(curl);
    set_timeouts(transfer);
    /* libcurl withholds it from any other host that a redirect names. */
    if (transfer->sends_token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, repository->token);
    }
    curl_easy_setopt(curl, CURLOPT_URL, url);
    if (request->from || request->count) curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return curl_easy_perform(curl);
}

/* ---- Failures ---- */

static bool denies_access(long status) {
    return status == 401 || status == 403 || status == 404;
}

static const char *advice_for(long status, const struct client *client) {
    bool has_token = client->repository->token[0];
    if (!denies_access(status)) return "Try again later.";
    if (has_token && (status == 401 || client->drops_token))
        return "Check the name. Your token may have expired: renew it with `hf auth login`, or in "
               "HF_TOKEN.";
    if (status == 404) return "Check the name.";
    return has_token ? "Check the name, and that your token has access to it."
                     : "Check the name. If it is gated or private, set HF_TOKEN.";
}

static void explain_refusal(const struct transfer *transfer, struct trouble *trouble) {
    long status = transfer->request->status;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &retry_after);
    trouble->may_pass = status == 408 || status == 429 || status >= 500;
    trouble->wait_seconds = fmax((double)retry_after, transfer->answer.reset_seconds);
    trouble->advice = advice_for(status, transfer->client);
    snprintf(trouble->cause, sizeof trouble->cause, "%.200s answered HTTP %ld%s",
             transfer->client->repository->endpoint, status, transfer->answer.error_message);
}

static void explain_silence(const struct transfer *transfer, CURLcode code,
                            struct trouble *trouble) {
    bool is_address = code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT ||
                      code == CURLE_TOO_MANY_REDIRECTS;
    bool is_trust = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    trouble->may_pass = !is_address && !is_trust && code != CURLE_WRITE_ERROR;
    trouble->advice = is_address ? "Check HF_ENDPOINT and any proxy."
                      : is_trust ? "SSL_CERT_FILE names the certificates to trust."
                                 : "Check the network.";
    snprintf(trouble->cause, sizeof trouble->cause, "%s from %.200s (%s)",
             transfer->received ? "no whole answer" : "no answer",
             transfer->client->repository->endpoint, curl_easy_strerror(code));
}

static enum outcome get(struct client *client, struct http_request *request, bool sends_token) {
    struct transfer transfer = {.curl = curl_easy_init(),
                                .client = client,
                                .request = request,
                                .began = clock_seconds(),
                                .sends_token = sends_token};
    request->next_query[0] = '\0';
    request->trouble = (struct trouble){0};
    CURLcode code = transfer.curl ? perform(&transfer) : CURLE_OUT_OF_MEMORY;
    request->status = status_of(transfer.curl);
    client->has_answered |= request->status != 0;
    bool succeeded = code == CURLE_OK && is_success(request->status);
    /* After a redirect that led nowhere, the status is still the redirect's. */
    if (request->status >= 400 || (code == CURLE_OK && !succeeded))
        explain_refusal(&transfer, &request->trouble);
    else if (!succeeded)
        explain_silence(&transfer, code, &request->trouble);
    curl_easy_cleanup(transfer.curl);
    return interrupt_signal() ? INTERRUPTED : succeeded ? DONE : FAILED;
}

enum outcome http_get(struct client *client, struct http_request *request) {
    bool sends_token = client->repository->token[0] && !client->drops_token;
    enum outcome outcome = get(client, request, sends_token);
    if (outcome != FAILED || request->status != 401 || !sends_token) return outcome;
    /* The hub refuses an expired token even where it needs none. */
    struct trouble refusal = request->trouble;
    outcome = get(client, request, false);
    if (denies_access(request->status)) request->trouble = refusal;
    if (!is_success(request->status)) return outcome;
    console_complain("warning: going on without your token, which may have expired: %s.",
                     refusal.cause);
    client->drops_token = true;
    return outcome;
}

bool http_escape_path(const char *path, char escaped[PATH_MAX]) {
    if (3 * strlen(path) >= PATH_MAX) return false;
    *escaped = '\0';
    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        escaped += snprintf(escaped, 4, isalnum(*c) || strchr("/-._~", *c) ? "%c" : "%%%02X", *c);
    return true;
}
