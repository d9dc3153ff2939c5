#include "tools/hub/remote_file.h"

#include "base/bounds.h"
#include "base/buffer.h"
#include "base/units.h"
#include "tools/hub/patience.h"

#include <stdio.h>

enum {
    /* A proxy's page ends within this. An answer of unstated length is held back until it has shown
     * itself to be longer. */
    LONGEST_PAGE_BYTES = 256 << 10,
    /* The hub's store sends its largest files only in bounded ranges. */
    LONGEST_RANGE_BYTES = 1 << 30,
    SHORTEST_RANGE_BYTES = 1 << 18,
    RANGE_DIVISOR = 16,
};

struct attempt {
    const struct hub_file *file;
    struct remote_read *read;
    struct http_request request;
    struct buffer held;
    bool is_trusted, is_foreign, reader_failed;
};

/* Bytes that the reader already has are passed over. False once there is no use for more. */
static bool deliver(struct attempt *attempt, uint64_t offset, const char *bytes, size_t length) {
    struct remote_read *read = attempt->read;
    uint64_t end = smaller(offset + length, read->wanted);
    if (end > read->have) {
        attempt->reader_failed =
            !read->on_bytes(read, bytes + (read->have - offset), end - read->have);
        if (attempt->reader_failed) return false;
        read->have = end;
    }
    return read->have < read->wanted;
}

static bool on_bytes(void *user, uint64_t offset, const char *bytes, size_t length) {
    struct attempt *attempt = user;
    const struct http_request *request = &attempt->request;
    struct buffer *held = &attempt->held;
    uint64_t size = attempt->file->size, start = offset - held->length, end = offset + length;
    attempt->is_foreign = start > attempt->read->have || end > size ||
                          (request->file_bytes != size && request->file_bytes != UNSTATED);
    if (attempt->is_foreign) return false;
    if (offset == 0 && request->from > 0)
        console_note("The server cannot resume, so it sends the first %s again",
                     format_size((double)request->from).text);
    if (attempt->is_trusted || request->file_bytes == size)
        return deliver(attempt, offset, bytes, length);

    buffer_add(held, bytes, length);
    if (held->is_out_of_memory) return false;
    attempt->is_trusted = held->length > LONGEST_PAGE_BYTES || end == size ||
                          (request->count && end == request->from + request->count);
    if (!attempt->is_trusted) return true;
    bool goes_on = deliver(attempt, start, held->bytes, held->length);
    buffer_free(held);
    return goes_on;
}

/* DONE if the read is, or if the answer was sound and brought it further. */
static enum outcome try_once(struct client *client, const char *target, struct attempt *attempt) {
    struct remote_read *read = attempt->read;
    attempt->request =
        (struct http_request){.target = target,
                              .from = read->have,
                              .count = smaller(client->longest_range, read->wanted - read->have),
                              .on_bytes = on_bytes,
                              .user = attempt};
    enum outcome outcome = http_get(client, &attempt->request);
    buffer_free(&attempt->held);
    read->trouble = attempt->request.trouble;
    if (outcome == INTERRUPTED) return outcome;
    if (read->have >= read->wanted) return DONE;
    if (!attempt->is_foreign && (outcome == FAILED || read->have > attempt->request.from))
        return outcome;
    read->trouble =
        (struct trouble){.advice = "Check HF_ENDPOINT and any proxy.", .may_pass = true};
    snprintf(read->trouble.cause, CAUSE_BYTES, "%.200s answered with something other than the file",
             client->repository->endpoint);
    return FAILED;
}

/* Whether a shorter range is worth a try. */
static bool shorten_range(struct client *client, long status) {
    if ((status != 400 && status != 413 && status != 416) ||
        client->longest_range == SHORTEST_RANGE_BYTES)
        return false;
    client->longest_range =
        client->longest_range ? client->longest_range / RANGE_DIVISOR : LONGEST_RANGE_BYTES;
    return true;
}

static bool name_target(const struct repository *repository, const char *commit,
                        const struct hub_file *file, char target[PATH_MAX]) {
    char escaped[PATH_MAX];
    return http_escape_path(file->path, escaped) &&
           snprintf(target, PATH_MAX, "/%s/resolve/%s/%s", repository->name, commit, escaped) <
               PATH_MAX;
}

enum outcome remote_file_read(struct client *client, const char *commit,
                              const struct hub_file *file, struct remote_read *read) {
    char target[PATH_MAX];
    if (!name_target(client->repository, commit, file, target)) {
        read->trouble =
            (struct trouble){.cause = "its name is too long", .advice = "Choose another."};
        return FAILED;
    }
    struct patience patience = {0};
    while (read->have < read->wanted) {
        struct attempt attempt = {.file = file, .read = read};
        enum outcome outcome = try_once(client, target, &attempt);
        if (outcome == INTERRUPTED || attempt.reader_failed) return outcome;
        if (read->have > attempt.request.from) patience = (struct patience){0};
        if (outcome == DONE || shorten_range(client, attempt.request.status)) continue;
        struct label setback =
            make_label("The download stopped at %s", format_size((double)read->have).text);
        TRY(patience_wait(&patience, client, setback.text, &read->trouble));
    }
    return DONE;
}
